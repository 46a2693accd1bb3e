"""Judges each job by its status and its output, and the whole run by its failures and skips."""

from __future__ import annotations

import configparser
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from pool import Result

# Criterion prints the first form, and the scripts and tests/cli/main.py print the second.
SKIP = re.compile(r"(?:\[SKIP\]|^Skipped:) +(.*?)\s*$", re.MULTILINE)
FILTERED_OUT = ": Test is disabled"  # Criterion's word for a test that --filter does not match
ROUTINE = re.compile(
    rf"\[(RUN |PASS)\]|\[====\] Running|\[\d+/\d+\] |.*({FILTERED_OUT}|\.\.\. ok)$"
)
SHOWN_LINES = 200
REPEATED_LINES = 20  # in the summary, since a CI service may keep only the end of a log


@dataclass(frozen=True)
class Skip:
    job: str
    text: str  # the test's name, if it has one, and the reason

    def __str__(self) -> str:
        return f"{self.job}: {self.text}"


def skips_of(result: Result) -> list[Skip]:
    texts = dict.fromkeys(SKIP.findall(result.output()))
    return [Skip(result.job.name, text) for text in texts if not text.endswith(FILTERED_OUT)]


def failure_of(result: Result) -> str | None:
    output = result.output()
    if result.status is None:
        return f"it ran for more than {result.job.timeout:g} s"
    if result.status:
        return f"its exit status is {result.status}"
    # The reason for a skip may name a sanitizer, and is no report of one.
    without_skips = SKIP.sub("", output)
    for pattern in result.job.forbidden:
        if found := re.search(pattern, without_skips):
            return f"it printed '{found[0]}'"
    if "Synthesis: Tested: 0 " in output and not skips_of(result):
        return "its filter matches no test"
    return None


def expected_skips(path: Path, root: Path) -> list[re.Pattern[str]]:
    """Returns the patterns of those entries whose condition holds on this machine."""
    entries = configparser.ConfigParser(interpolation=None)
    entries.read_string(path.read_text())
    patterns = []
    for reason in entries.sections():
        condition = entries[reason].get("if", "true")
        if subprocess.run(["bash", "-c", condition], cwd=root).returncode == 0:
            patterns += entries[reason]["skips"].strip().splitlines()
    return [re.compile(pattern) for pattern in patterns]


class Report:
    def __init__(self, expected: list[re.Pattern[str]], strict: bool) -> None:
        self.expected, self.strict = expected, strict
        self.began = time.monotonic()
        self.cpu_seconds = 0.0
        self.passed = 0
        self.failures: list[str] = []
        self.skips: list[Skip] = []

    def add(self, result: Result) -> bool:
        """Prints the job's line, with its output if it failed. Returns whether it passed."""
        failure = failure_of(result)
        self.skips += skips_of(result)
        self.cpu_seconds += result.cpu_seconds
        print(
            f"{time.monotonic() - self.began:4.0f} s  {'FAILED' if failure else 'ok':6}  "
            f"{result.job.name:52} {result.seconds:5.1f} s, {result.cpu_seconds:5.1f} s of CPU",
            flush=True,
        )
        if not failure:
            self.passed += 1
            return True
        lines = [line for line in result.output().splitlines() if not ROUTINE.match(line)]
        print(*lines[-SHOWN_LINES:], sep="\n", flush=True)
        heading = f"{result.job.name}: {failure}; see {result.log}"
        last = [line for line in lines if not SKIP.search(line)][-REPEATED_LINES:]
        self.failures.append("\n      ".join([heading, *last]))
        return False

    def finish(self) -> int:
        """Prints what was skipped and what failed. Returns the run's exit status."""
        unexpected = [s for s in self.skips if not any(p.search(str(s)) for p in self.expected)]
        print_skips("Skipped, as expected", [s for s in self.skips if s not in unexpected])
        print_skips("Skipped, though tests/expected-skips does not expect it", unexpected)
        if unexpected and self.strict:
            self.failures.append("a strict run allows only the skips of tests/expected-skips")
        if self.failures:
            print("\nFailed:", *self.failures, sep="\n  ")
        seconds = time.monotonic() - self.began
        print(f"\nThe run took {seconds:.0f} s, and {self.cpu_seconds:.0f} s of CPU.")
        print(f"jobs: {self.passed} passed, {len(self.failures)} failed")
        return 1 if self.failures else 0


def print_skips(title: str, skips: list[Skip]) -> None:
    jobs: dict[str, list[str]] = {}
    for skip in skips:
        jobs.setdefault(skip.text, []).append(skip.job)
    if jobs:
        print(f"\n{title}:")
    for text in sorted(jobs):
        print(f"  {text}\n      in {', '.join(sorted(jobs[text]))}")
