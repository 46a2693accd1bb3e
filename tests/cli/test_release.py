"""What the last release offered is still there: its interface, its commands and its files.

To list a build's interface for a new release, run this file with TEST_BIN and TEST_LIB set.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from common import BIN, LIB, SOURCE, Case

HERE = Path(__file__).parent
RELEASE = HERE / "release-0.1.0"
TOPOLOGY = SOURCE / "tests/data/topo/nvswitch-8gpu.xml"
DUMPS = HERE / "dumps-v1"
REPORTS = (
    ("info",),
    ("env",),
    ("doctor",),
    ("topo", TOPOLOGY),
    ("plan", "show", "all_reduce", "--topo", TOPOLOGY),
    ("perf", "-s", "8", "-T", "0.01"),
    ("bench", "all_reduce", "-e", "8"),
    ("tune", "all_reduce", "-e", "64", "--rounds", "1", "-o", "weft.table"),
    ("replay", HERE / "recording-v1/job.rec"),
    ("stats", DUMPS),
    ("why", DUMPS),
)


def key_paths(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from key_paths(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from key_paths(member, f"{path}[]")
    else:
        yield path


class Release(Case):
    def setUp(self) -> None:
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        self.settings = {"WEFT_TRACE_DIR": str(self.folder / "traces"), "NCCL_IB_DISABLE": "1"}

    def interface(self) -> Iterator[str]:
        for command in re.findall(r"(?m)^  ([a-z]+)  ", self.weft("--help").stdout):
            text = self.weft(command, "--help").stdout
            for short, long in re.findall(r"(?m)^ +(-\w, )?(--[\w-]+)", text):
                yield f"option {command} {short}{long}"
        for command in REPORTS:
            report = self.weft_json(*command, status=int(command[0] == "why"), **self.settings)
            yield from key_paths(report, f"json {report['format']} {report['version']} ")
            for setting in report["settings"] if command[0] == "env" else ():
                yield f"setting {setting['name']}"
        metrics = self.weft("stats", DUMPS, "--prometheus").stdout
        for name, labels in re.findall(r"(?m)^(\w+)\{(.*)\}", metrics):
            yield from (f"metric {name} {label}" for label in re.findall(r'(\w+)="', labels))
        for library in ("libweft.so", "libnccl-net-weft.so", "librccl-net-weft.so"):
            symbols = self.run_program("nm", "-D", "--defined-only", LIB / library).stdout
            yield from (f"export {library} {name}" for name in re.findall(r"\bnccl\w+", symbols))

    def test_its_options_settings_keys_metrics_and_exports_remain(self) -> None:
        promised = (RELEASE / "interface").read_text().splitlines()
        self.assertEqual(sorted(set(promised) - set(self.interface())), [])

    def test_its_documented_commands_run(self) -> None:
        shutil.copytree(HERE / "recording-v1", ".", dirs_exist_ok=True)
        shutil.copy(HERE / "perf-v1.json", "old.json")
        shutil.copy(HERE / "matrix-v1.json", "matrix.json")
        shutil.copy(TOPOLOGY, "node7.xml")
        Path("new.json").write_text(json.dumps(self.weft_json("perf", "-s8", "-T0.01")))
        path = f"{BIN}:{os.environ['PATH']}"
        for line in re.findall(r"(?m)^[^#\n].*", (RELEASE / "commands").read_text()):
            with self.subTest(line):
                self.run_program("sh", "-c", line.replace("#", ""), PATH=path, **self.settings)

    def test_its_results_of_bench_and_tune_are_drawn(self) -> None:
        for name in ("bench", "tune"):
            self.weft("plot", RELEASE / f"{name}.json", "--label", "released", "-o", "out.svg")
            self.assertIn("released", Path("out.svg").read_text())


if __name__ == "__main__":
    case = Release()
    case.setUp()
    print("\n".join(sorted(set(case.interface()))))
    case.doCleanups()
