#!/usr/bin/env python3
"""Show what NCCL chooses for symmetric windows with and without Weft's RMA table, and its times.

The ranks are threads on one GPU, as under run.py, and every result is checked. A size is that of
the block which one rank gives one other. The figures are medians over the rounds, in each of which
every variant runs once. With --ports the adapter is simulated, so its times mean nothing.
"""

from __future__ import annotations

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from checks import MIB
from job import Job, JobError, Setup
from release import Release

ZERO_CTA = {"NCCL_CTA_POLICY": "2"}
VARIANTS = {
    "off": {"WEFT_RMA": "off"},
    "on": {"WEFT_RMA": "on"},
    "on-no-kernels": {"WEFT_RMA": "on", "NCCL_SYM_GIN_KERNELS_ENABLE": "0"},
    "on-zero-cta": {"WEFT_RMA": "on", **ZERO_CTA},
    "auto": {},
    "auto-zero-cta": ZERO_CTA,
}
OPERATIONS = ("float-all-reduce", "all-gather", "float-reduce-scatter", "all-to-all", "send", "put")
REPEATS = {8: 100, 64 << 10: 50, MIB: 20, 16 * MIB: 4}
IDLE_SECONDS = 0.3
CHOICE = r"Bytes -> (?:Kernel (\S+)|Algo (\S+ )proto (\S+)|.*(RMA proxy))"

Figures = dict[str, tuple[float, str]]  # by row, a number and NCCL's choice


def time_operation(job: Job, operation: str, size: int, repeats: int) -> tuple[float, str]:
    """The first call connects, and shows NCCL's choice. Sends and puts log none."""
    log = job.setup.logs / "rank0.log"
    logged = log.stat().st_size
    job.step("repeat 1")
    job.step(f"{operation} {size}")
    found = re.search(CHOICE, log.read_bytes()[logged:].decode(errors="replace"))
    job.step(f"repeat {repeats}")
    microseconds = job.step(f"{operation} {size}").busy_ns / 1e3 / repeats
    return microseconds, "".join(found.groups("")) if found else ""


def measure(job: Job, args: argparse.Namespace, figures: Figures) -> None:
    before = job.step("count")
    for step in ("open", "window"):
        after = job.step(step)
        figures[f"{step}, ms"] = after.busy_ns / 1e6, ""
        figures[f"{step}, MiB of GPU"] = (before.gpu_free - after.gpu_free) / MIB / args.ranks, ""
        before = after
    for operation in OPERATIONS if before.windows else OPERATIONS[:-1]:
        for size, repeats in REPEATS.items():
            row = f"{operation} {size}, us"
            figures[row] = time_operation(job, operation, size, 1 if args.ports else repeats)
    after = job.step("count")
    figures["operations, MiB of GPU"] = (before.gpu_free - after.gpu_free) / MIB / args.ranks, ""
    time.sleep(IDLE_SECONDS)
    busy = (job.step("count").cpu_ns - after.cpu_ns) / 1e9 / IDLE_SECONDS
    figures["idle, % of a core"] = 100 * busy / args.ranks, ""
    transport = "ib/" if args.ports else "tcp/"
    if not after.received(transport) or after.received(transport) != after.received():
        raise JobError(f"the lanes carried {after.lanes}")
    job.step("deregister")
    job.step("close")
    job.finish()


def run_variant(variant: str, args: argparse.Namespace, folder: Path) -> Figures:
    settings = {
        "WEFT_TRANSPORTS": "ib,tcp" if args.ports else "tcp",
        "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV,TUNING",
        "NCCL_NET_GDR_LEVEL": "SYS",
        **VARIANTS[variant],
    }
    logs = (args.logs or folder).resolve() / variant
    logs.mkdir(parents=True, exist_ok=True)
    figures: Figures = {}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        program = args.build.resolve() / "bin/test-releases"
        setup = Setup(program, folder, Path(scratch), logs, args.ranks, args.timeout)
        job = Job(setup, args.ports, "peermem" if args.ports else "none", settings)
        try:
            measure(job, args, figures)
        except JobError as error:
            print(f"{variant}: {error}", file=sys.stderr)
            args.failed = True
        finally:
            job.stop()
    return figures


def print_table(results: dict[str, list[Figures]]) -> None:
    def cell(rounds: list[Figures], row: str) -> str:
        found = [figures[row] for figures in rounds if row in figures]
        if not found:
            return ""
        return f"{statistics.median(number for number, _ in found):8.0f} {found[0][1][-14:]}"

    rows = dict.fromkeys(row for rounds in results.values() for each in rounds for row in each)
    print(" " * 34 + "".join(f"{variant:>14}{'':9}" for variant in results).rstrip())
    for row in rows:
        print(f"{row:34}" + "".join(f"{cell(each, row):23}" for each in results.values()).rstrip())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("build", type=Path, help="the build folder")
    add("libnccl", type=Path, help="NVIDIA's libnccl.so.2, from 2.30.7")
    add("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    add("--ranks", type=int, choices=range(2, 5), default=2)
    add("--ports", type=int, choices=range(3), default=0, help="simulated, of each rank (0: TCP)")
    add("--rounds", type=int, default=3)
    add("--timeout", type=float, default=120, help="seconds for each job (120)")
    add("--logs", type=Path, help="keep each variant's last logs in this folder")
    args = parser.parse_args(namespace=argparse.Namespace(failed=False))
    plugin = next(args.build.glob("lib*/**/libnccl-net-weft.so"), None)
    if not plugin:
        parser.error(f"{args.build} lacks the plugin")
    results: dict[str, list[Figures]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="weft-choices-") as name:
        folder = Path(name).resolve()
        Release.read(args.libnccl).install(plugin, folder, args.ranks)
        for _ in range(args.rounds):
            for variant in args.variants:
                results[variant].append(run_variant(variant, args, folder))
    print_table(results)
    return int(args.failed)


if __name__ == "__main__":
    sys.exit(main())
