#!/usr/bin/env python3
"""Run odd programs on NCCL and on libweft. Whatever passes on NCCL must pass on Weft.

Where only one library runs, every program must pass on it.
"""

from __future__ import annotations

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_", "LD_PRELOAD"))}
SETTINGS = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV",
    "NCCL_NET_PLUGIN": "none",
    "WEFT_TRANSPORTS": "tcp",
}
# What each library, and only that library, logs when it has made a communicator on a GPU.
MARKS = {"nccl": r"NCCL INFO .* - Init COMPLETE", "weft": r"Weft: rank \d+ of \d+, on the "}


@dataclass(frozen=True)
class Program:
    name: str  # with its layout
    ranks: int
    alone: bool
    setting: str

    def needs(self) -> tuple[int, str, str]:
        """Programs with the same needs can share their processes."""
        return self.ranks, self.name.split("/")[1], self.setting


@dataclass(frozen=True)
class Outcome:
    failure: str  # empty if it passed
    seconds: str
    log: str


@dataclass(frozen=True)
class Runner:
    executable: Path
    library: str  # a key of MARKS
    path: Path
    timeout: int
    env: dict[str, str]

    def judge(self, log: str) -> Outcome:
        passed = re.search(r"^passed \w+ in (\S+) s$", log, re.MULTILINE)
        failed = re.search(r"^failed: (.*)", log, re.MULTILINE)
        if failed or not passed:
            return Outcome(failed[1] if failed else "ended without a word", "", log)
        logged = [library for library, mark in MARKS.items() if re.search(mark, log)]
        if logged != [self.library]:
            return Outcome(f"the log is that of {' and '.join(logged) or 'no library'}", "", log)
        return Outcome("", passed[1], log)

    def run(self, batch: list[Program]) -> dict[str, Outcome]:
        """A failure ends the processes, so the programs after it get new ones."""
        outcomes: dict[str, Outcome] = {}
        while names := [program.name for program in batch if program.name not in outcomes]:
            command = [str(self.executable), "--timeout", str(self.timeout), str(self.path), *names]
            done = subprocess.run(
                command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            output = done.stdout.decode(errors="replace")
            if done.returncode:
                output += f"\nfailed: exit status {done.returncode}\n"
            start, *logs = re.split(r"^(?=begin \w+$)", output, flags=re.MULTILINE)
            if not logs:  # No program began, so none is to blame.
                return outcomes | dict.fromkeys(names, self.judge(start))
            for name, log in zip(names, logs):
                outcomes[name] = self.judge(f"$ {' '.join(command)}\n{start}{log}")
        return outcomes


def list_programs(executable: Path, env: dict[str, str], patterns: list[str]) -> list[Program]:
    lines = subprocess.check_output([executable, "--list"], env=env, text=True).splitlines()
    rows = map(str.split, lines)
    programs = [Program(name, int(n), use == "alone", setting) for name, n, use, setting in rows]
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        found = fnmatch.filter([p.name for p in programs], pattern + "/*" * ("/" not in pattern))
        if not found:
            sys.exit(f"No program is named {pattern}. See {executable} --list.")
        chosen.update(found)
    return [program for program in programs if program.name in chosen]


def batches(programs: list[Program], size: int) -> list[list[Program]]:
    """Starting on a GPU takes longer than most programs do, so several share a start."""
    result: list[list[Program]] = []
    for _, group in groupby(sorted(programs, key=Program.needs), Program.needs):
        alike = list(group)
        count = -(-len(alike) // size)
        result += [alike[i::count] for i in range(count)]
    return sorted(result, key=lambda batch: -len(batch) * batch[0].ranks)


def run_all(
    runner: Runner, programs: list[Program], args: argparse.Namespace
) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    start = time.monotonic()

    def run_batch(batch: list[Program]) -> None:
        for name, outcome in runner.run(batch).items():
            outcomes[name] = outcome
            if outcome.failure:
                print(f"{name} on {runner.library}: {outcome.failure}", flush=True)
            if outcome.failure or args.all_logs:
                args.logs.mkdir(parents=True, exist_ok=True)
                file = f"{name.replace('/', '.')}.{runner.library}.log"
                (args.logs / file).write_text(outcome.log)

    for alone in (False, True):
        chosen = [program for program in programs if program.alone == alone]
        with ThreadPoolExecutor(1 if alone else args.jobs) as pool:
            list(pool.map(run_batch, batches(chosen, args.batch)))
    passed = sum(not outcome.failure for outcome in outcomes.values())
    seconds = time.monotonic() - start
    print(f"{runner.library}: {passed} of {len(programs)} passed in {seconds:.0f} s", flush=True)
    return outcomes


def print_table(programs: list[Program], results: dict[str, dict[str, Outcome]]) -> None:
    def cell(outcome: Outcome) -> str:
        if outcome.failure:
            return "HANG" if outcome.failure == "hang" else "FAIL"
        return f"{outcome.seconds} s"

    width = max(len(program.name) for program in programs)
    print(" " * width, *(f"{library:>8}" for library in results))
    for program in programs:
        cells = (f"{cell(outcomes[program.name]):>8}" for outcomes in results.values())
        print(f"{program.name:{width}}", *cells)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("libnccl", nargs="?", help="NVIDIA's libnccl.so.2, from 2.32; - for none")
    parser.add_argument("names", nargs="*", help="PROGRAM or PROGRAM/LAYOUT, with * for any text")
    parser.add_argument("--only", choices=list(MARKS), help="run one library")
    parser.add_argument("--simulated", action="store_true", help="Weft, on the simulated GPU")
    parser.add_argument("--jobs", type=int, default=6, help="programs at a time")
    parser.add_argument("--batch", type=int, default=8, help="programs that share their processes")
    parser.add_argument("--timeout", type=int, default=12, help="seconds for each program")
    parser.add_argument("--logs", type=Path, help="for failures (default: BUILD/program-logs)")
    parser.add_argument("--all-logs", action="store_true", help="keep those of passes too")
    args = parser.parse_intermixed_args()
    if args.simulated:
        args.only = "weft"
    if args.only != "weft" and not Path(args.libnccl or "-").is_file():
        parser.error("give the path of NVIDIA's libnccl.so.2, or --only weft")
    if min(args.jobs, args.batch, args.timeout) < 1:
        parser.error("--jobs, --batch and --timeout must be at least 1")
    args.build = args.build.resolve()
    args.logs = args.logs or args.build / "program-logs"
    return args


def find_weft(build: Path, simulated: bool) -> Path:
    pattern = "tests/gpu/simulated/libweft.so" if simulated else "lib*/**/libweft.so"
    return next(build.glob(pattern), None) or sys.exit(f"{build} has no {pattern}. Build it first.")


def main() -> None:
    args = parse_arguments()
    executable = args.build / "bin" / ("test-programs" + "-simulated" * args.simulated)
    if not executable.exists():
        sys.exit(f"There is no {executable}. Build the tests with CUDA first.")
    env = CLEAN | SETTINGS
    programs = list_programs(executable, env, args.names)
    paths = {
        library: find_weft(args.build, args.simulated)
        if library == "weft"
        else Path(args.libnccl).resolve()
        for library in ([args.only] if args.only else MARKS)
    }
    results = {
        library: run_all(Runner(executable, library, path, args.timeout, env), programs, args)
        for library, path in paths.items()
    }
    print_table(programs, results)

    failed = {
        library: {name for name, outcome in outcomes.items() if outcome.failure}
        for library, outcomes in results.items()
    }
    if not args.only and len(failed["nccl"]) == len(programs):
        sys.exit(f"Nothing passed on NCCL, so nothing was compared. See {args.logs}.")
    wrong = failed[args.only] if args.only else failed["weft"] - failed["nccl"]
    if wrong:
        where = args.only or "Weft but not on NCCL"
        sys.exit(f"Failed on {where}: {' '.join(sorted(wrong))}\nThe logs are in {args.logs}.")


if __name__ == "__main__":
    main()
