#!/usr/bin/env python3
"""Run real releases of NCCL over the plugin, on a host with one NVIDIA GPU.

Build where the CUDA toolkit is, fetch the releases, and run:

  cmake -S . -B build -G Ninja && ninja -C build test-releases
  for v in 2.18.3 2.19.3 2.21.5 2.25.1 2.27.7 2.28.9 2.32.7; do
      pip install --no-deps --target nccl/$v nvidia-nccl-cu12==$v
  done
  tests/releases/run.py build nccl/*/nvidia/nccl/lib/libnccl.so.2

Each job checks all-reduce, all-gather, all-to-all and sends byte by byte under LL, LL128 or
Simple, then with registered buffers, then in a window, with puts if NCCL has Weft's RMA table, and
then on a second communicator. It also checks which table NCCL took, and the bytes on every lane.
The cases are:

  tcp               loopback
  verbs             a simulated adapter for each rank
  gpu-peermem       GPU buffers are handed to the plugin as pointers
  gpu-dmabuf        GPU buffers are handed to the plugin as dma-bufs
  fused             each rank has a card of two ports
  fused-port-lost   with GPU buffers, one of the two goes down in an all-reduce, and up in another
  only-port-lost    a card's only port goes down and up, so that TCP stands in

Every release runs tcp and verbs, and 2.21.5 and 2.32.7 run every case. TMPDIR needs space for a
copy of each library for each rank.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from checks import CASES, INFLATION, MIB, Case, Trial
from job import Job, JobError, Setup
from release import Release

BASIC_CASES = ("tcp", "verbs")
THOROUGH_RELEASES = ("2.21.5", "2.32.7")


@dataclass
class Run:
    release: Release
    case: Case
    protocol: str
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    received: int = 0
    seconds: float = 0

    @property
    def name(self) -> str:
        return f"{self.release.name}-{self.case.name}-{self.protocol}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("build", type=Path, help="the build folder")
    add("libraries", type=Path, nargs="+", metavar="libnccl")
    add("--cases", nargs="+", choices=[c.name for c in CASES], metavar="CASE", help="for them all")
    add("--protocols", nargs="+", choices=list(INFLATION), default=list(INFLATION))
    add("--ranks", type=int, choices=range(2, 5), default=3)
    add("--jobs", type=int, choices=range(1, 17), default=4, metavar="N", help="at once (4)")
    add("--timeout", type=float, default=120, help="seconds for each job (120)")
    add("--logs", type=Path, help="keep every job's logs in this folder")
    args = parser.parse_args()
    args.program = args.build.resolve() / "bin/test-releases"
    args.plugin = next(args.build.glob("lib*/**/libnccl-net-weft.so"), None)
    if not args.program.exists() or not args.plugin:
        parser.error(f"{args.build} lacks test-releases, which is built where the CUDA toolkit is")
    releases = {}
    for library in args.libraries:
        try:
            release = Release.read(library)
        except (OSError, ValueError) as error:
            parser.error(f"{library}: {error}")
        releases[release.version] = release
    args.releases = sorted(releases.values())
    return args


def plan(args: argparse.Namespace) -> list[Run]:
    def is_wanted(release: Release, case: Case) -> bool:
        if args.cases:
            return case.name in args.cases
        return case.name in BASIC_CASES or release.name in THOROUGH_RELEASES

    return [
        Run(release, case, protocol)
        for release in args.releases
        for case in CASES
        for protocol in dict.fromkeys(args.protocols)
        if is_wanted(release, case)
    ]


def perform(run: Run, args: argparse.Namespace, folder: Path) -> None:
    logs = (args.logs or folder / "logs").resolve() / run.name
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        copies = folder / run.release.name
        setup = Setup(args.program, copies, Path(scratch), logs, args.ranks, args.timeout)
        job = Job(setup, run.case.ports, run.case.gpu, run.case.settings(run.protocol))
        trial = Trial(job, run.release, run.case, run.protocol)
        try:
            trial.run()
        except JobError as error:
            warnings = [line for line in job.log().splitlines() if "NCCL WARN" in line]
            trial.faults[:0] = [str(error), *warnings[-2:]]
        finally:
            job.stop()
    run.faults, run.remarks, run.received = trial.faults, trial.remarks, trial.received
    run.seconds = time.monotonic() - job.start
    print(f"{run.name}: {run.faults[0] if run.faults else 'ok'}", file=sys.stderr, flush=True)


def print_table(runs: list[Run]) -> None:
    rows: dict[tuple[Release, Case], list[Run]] = {}
    for run in runs:
        rows.setdefault((run.release, run.case), []).append(run)
    protocols = "".join(f"{name:23}" for name in dict.fromkeys(run.protocol for run in runs))
    print(f"{'NCCL':8}{'ABI':5}{'Case':17}{protocols}".rstrip())
    for (release, case), row in rows.items():
        cells = "".join(
            f"{'FAIL' if run.faults else 'ok':4}{run.received // MIB:5} MiB{run.seconds:5.1f} s   "
            for run in row
        )
        remarks = ", ".join(sorted({remark for run in row for remark in run.remarks}))
        print(f"{release.name:8}v{release.abi:<4}{case.name:17}{cells}{remarks}".rstrip())
    for run in runs:
        for fault in run.faults[:5]:
            print(f"{run.name}: {fault}")


def main() -> int:
    args, start = parse_arguments(), time.monotonic()
    runs = plan(args)
    with tempfile.TemporaryDirectory(prefix="weft-releases-") as name:
        folder = Path(name).resolve()
        for release in args.releases:
            release.install(args.plugin, folder / release.name, args.ranks)
        # Jobs share only the GPU, on which they take turns. The longest go first.
        ordered = sorted(runs, key=lambda run: (not run.case.loses_port, run.case.gpu == "none"))
        with ThreadPoolExecutor(args.jobs) as pool:
            list(pool.map(lambda run: perform(run, args, folder), ordered))
    print_table(runs)
    failed = sum(bool(run.faults) for run in runs)
    seconds = time.monotonic() - start
    print(f"{len(runs) - failed} passed, {failed} failed; {args.ranks} ranks, {seconds:.0f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
