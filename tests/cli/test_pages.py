"""The manual's links lead somewhere, and its `weft` commands have the options that it gives."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from common import SOURCE, Case

PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")])
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SPAN = re.compile(r"`([^`]+)`")
OPTION = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")


def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    """Returns the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(page: Path) -> Iterator[str]:
    """Yields the code in sentences, the lines of scripts, and the commands of sample sessions."""
    yield from SPAN.findall(prose(page))
    for language, block in BLOCK.findall(page.read_text()):
        text = block.replace("\\\n", " ")
        yield from text.splitlines() if language == "sh" else re.findall(r"(?m)^\w*\$ (.*)", text)


def weft_calls(line: str) -> Iterator[list[str]]:
    """Yields the arguments of each `weft` in a line, up to a `--` or the end of its command."""
    for call in re.finditer(r"(?:^|(?<=\s)|(?<=bin/))weft\s(?=(.*))", line.split(" # ")[0]):
        words = shlex.shlex(call[1], posix=True, punctuation_chars=True)
        words.whitespace_split = True
        arguments = []
        for word in words:
            if word == "--" or not word.strip(words.punctuation_chars):
                break
            arguments.append(word)
        if arguments:
            yield arguments


class Pages(Case):
    def test_every_link_within_the_project_resolves(self) -> None:
        known = {page: anchors(page) for page in PAGES}
        links = [
            (page, link)
            for page in PAGES
            for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", SPAN.sub("", prose(page)))
        ]
        broken = []
        for page, link in links:
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in known.get(target, ())):
                broken.append(f"{page.name}: {link}")
        self.assertGreater(len(links), len(PAGES))
        self.assertEqual(broken, [])

    def test_the_readme_lists_every_page(self) -> None:
        readme = (SOURCE / "README.md").read_text()
        pages = [page.name for page in SOURCE.glob("docs/*.md")]
        self.assertEqual([name for name in pages if f"(docs/{name})" not in readme], [])

    def test_every_command_has_only_options_that_its_help_lists(self) -> None:
        usage = self.weft("--help").stdout
        names = re.findall(r"(?m)^  (\w+)  ", usage)
        options = {name: OPTION.findall(self.weft(name, "--help").stdout) for name in names}
        options |= {word: [] for word in ("COMMAND", *OPTION.findall(usage))}
        shown, unknown = set(), []
        for page in PAGES:
            for line in command_lines(page):
                for name, *arguments in weft_calls(line):
                    shown.add(name)
                    used = {found[0] for word in arguments if (found := OPTION.match(word))}
                    if name not in options or used - {"--help", *options[name]}:
                        unknown.append(f"{page.name}: {line}")
        self.assertEqual(unknown, [])
        self.assertEqual(set(names) - shown, set(), "the manual never shows these subcommands")
