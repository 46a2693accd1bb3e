"""The manual's pages on the library agree with its header, its exports and its example."""

import re

from common import LIB, SOURCE, Case


def c_blocks(page: str) -> list[str]:
    return re.findall(r"^```c\n(.*?)^```", (SOURCE / page).read_text(), re.MULTILINE | re.DOTALL)


def without_spaces(prototypes: list[str]) -> list[str]:
    return ["".join(prototype.split()) for prototype in prototypes]


class Manual(Case):
    def test_the_prototypes_are_those_of_the_header(self) -> None:
        header = (SOURCE / "collectives/nccl.h").read_text()
        calls = re.findall(r"^WEFT_CALL\(([^,]+),\s+(\w+),([^;]*)\);", header, re.MULTILINE)
        declared = [f"{result} {name}({parameters})" for result, name, parameters in calls]
        shown = "".join(c_blocks("docs/api.md")).split(";")[:-1]
        self.assertCountEqual(without_spaces(shown), without_spaces(declared))

    def test_the_functions_are_those_that_the_library_exports(self) -> None:
        symbols = self.run_program("nm", "-D", "--defined-only", LIB / "libweft.so").stdout
        exported = set(re.findall(r" ((?:nccl|weft)\w+)$", symbols, re.MULTILINE))
        shown = set(re.findall(r"(\w+)\(", "".join(c_blocks("docs/api.md"))))
        named = set(re.findall(r"`(\w+)`", (SOURCE / "docs/api.md").read_text()))
        self.assertEqual(shown - exported, set(), "the library does not export these")
        self.assertEqual(exported - shown - named, set(), "docs/api.md lacks these")

    def test_the_first_program_is_the_minimal_example(self) -> None:
        example = (SOURCE / "examples/minimal.c").read_text()
        self.assertEqual(c_blocks("docs/library.md")[0], example[example.index("#include") :])
