#!/usr/bin/env python3
"""Weft beside NCCL's Socket transport, interleaved on one machine, over loopback.

  compare.py plugin    BUILD LIBNCCL    the plugin tables alone; needs no GPU
  compare.py allreduce BUILD LIBNCCL    real NCCL on one GPU

Every figure is a median over the rounds, and every ratio the median of each round's own ratio.
Both programs check their data and fail if it is wrong.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

KIB, MIB = 1 << 10, 1 << 20
ALLREDUCE_SIZES = [8, 512, 4 * KIB, 16 * KIB, 64 * KIB, 128 * KIB, 256 * KIB, 512 * KIB, MIB]


@dataclass(frozen=True)
class Row:
    title: str
    unit: str

    @property
    def best(self) -> Callable[..., Contender]:
        return min if self.unit == "us" else max


@dataclass
class Contender:
    name: str
    weft: bool
    settings: dict[str, str] = field(default_factory=dict)
    values: dict[Row, list[float]] = field(default_factory=lambda: defaultdict(list))
    cpu: dict[Row, list[float]] = field(default_factory=lambda: defaultdict(list))

    def environment(self) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}
        return {**inherited, "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", **self.settings}

    def cell(self, row: Row) -> str:
        cpu = f" ({median(self.cpu[row]):.2f})" if self.cpu[row] else ""
        return f"{median(self.values[row]):.4g}{cpu}"


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"


def make_contenders(args: argparse.Namespace) -> list[Contender]:
    contenders = [Contender("Weft", True), Contender("Socket", False)]
    for shape in filter(None, args.threads.split(",")):
        threads, sockets = shape.split("x")
        settings = {"NCCL_SOCKET_NTHREADS": threads, "NCCL_NSOCKS_PERTHREAD": sockets}
        contenders.append(Contender(f"Socket {shape}", False, settings))
    for variant in args.also:
        contenders.append(Contender(variant, True, dict(s.split("=", 1) for s in variant.split())))
    return contenders


def plugin_round(args: argparse.Namespace, contender: Contender) -> None:
    program = [f"{args.build}/bin/nccl-perf", args.libnccl, "ncclNetSocket"]
    if contender.weft:
        program = [f"{args.build}/bin/weft", "perf"]
    for test, sizes in (("latency", "8,4K"), ("send", "4K,512K,4M")):
        options = ["--json", "--tests", test, "--sizes", sizes, "--time", str(args.time)]
        output = subprocess.check_output(
            program + options, env=contender.environment(), timeout=120
        )
        report = json.loads(output)
        expected = ("Weft" if contender.weft else "Socket", "tcp")
        if (report["plugin"], report["transport"]) != expected:
            sys.exit(f"{contender.name} ran as {report['plugin']} over {report['transport']}")
        for result in report["results"]:
            size = size_text(result["bytes"])
            if test == "latency":
                contender.values[Row(f"latency, {size}", "us")].append(result["one_way_us"]["p50"])
            elif result["bytes"] < 64 * KIB:
                contender.values[Row(f"rate, {size}", "k/s")].append(result["messages_per_s"] / 1e3)
            else:
                row = Row(f"stream, {size}", "GB/s")
                contender.values[row].append(result["gbyte_per_s"])
                contender.cpu[row].append(result["cpu_s_per_gbyte"])


def shuffled(contenders: list[Contender], seed: int) -> list[Contender]:
    return random.Random(seed).sample(contenders, len(contenders))


def run_plugin(args: argparse.Namespace, contenders: list[Contender]) -> None:
    for number in range(args.rounds):
        for contender in shuffled(contenders, number):
            plugin_round(args, contender)


def time_allreduce(process: subprocess.Popen[str], contender: Contender, size: int) -> None:
    assert process.stdin and process.stdout
    repeats = 200 if size < 128 * KIB else 60 if size <= MIB else 5
    print("all_reduce", size, repeats, "float eager", file=process.stdin)
    process.stdin.flush()
    answer = process.stdout.readline().split()
    if len(answer) != 3:
        sys.exit(f"{contender.name} failed at {size} bytes: {answer}")
    wall_us, cpu_us, _ = map(float, answer)
    row = Row(f"all-reduce, {size_text(size)}", "us" if size <= MIB else "GB/s")
    contender.values[row].append(wall_us if size <= MIB else size / wall_us / 1e3)
    if size > MIB:
        contender.cpu[row].append(cpu_us * 1e3 / size)


def run_allreduce(args: argparse.Namespace, contenders: list[Contender]) -> None:
    plugin = next(Path(args.build).glob("lib*/**/libnccl-net-weft.so"))
    with tempfile.TemporaryDirectory() as folder:
        libraries = [shutil.copy(args.libnccl, f"{folder}/nccl{rank}.so") for rank in (0, 1)]
        plugins = [shutil.copy(plugin, f"{folder}/weft{rank}.so") for rank in (0, 1)]
        processes = {
            contender.name: subprocess.Popen(
                [f"{args.build}/bin/gpu-bench", str(64 * MIB), "1"]
                + [
                    word
                    for pair in zip(libraries, plugins if contender.weft else ["none"] * 2)
                    for word in pair
                ],
                env=contender.environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for contender in contenders
        }
        try:
            for contender in contenders:  # so that none is still starting while another is timed
                time_allreduce(processes[contender.name], Contender(contender.name, False), 8)
            for number in range(args.rounds):
                for size in [*ALLREDUCE_SIZES, 64 * MIB]:
                    for contender in shuffled(contenders, number):
                        time_allreduce(processes[contender.name], contender, size)
        finally:
            for process in processes.values():
                process.kill()
                process.wait()


def ratio(ours: Contender, theirs: Contender, row: Row) -> str:
    return f"{median(a / b for a, b in zip(ours.values[row], theirs.values[row])):.2f}x"


def report(args: argparse.Namespace, contenders: list[Contender]) -> None:
    weft, defaults = contenders[:2]
    sockets = [contender for contender in contenders if not contender.weft]
    print(f"TCP over loopback, {len(os.sched_getaffinity(0))} cores, {args.rounds} rounds.")
    print("In brackets: CPU seconds per GB, both ends. AxB: A threads of B sockets each.\n")
    heads = [*(contender.name for contender in contenders), "Weft / defaults", "Weft / best"]
    print("| |", " | ".join(heads), "|\n|---" + "|---:" * len(heads) + "|")
    for row in weft.values:
        best = row.best(sockets, key=lambda contender, row=row: median(contender.values[row]))
        cells = [contender.cell(row) for contender in contenders]
        cells += [ratio(weft, defaults, row), ratio(weft, best, row)]
        print(f"| {row.title}, {row.unit} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("level", choices=["plugin", "allreduce"])
    parser.add_argument("build", help="the build folder")
    parser.add_argument("libnccl", help="NVIDIA's libnccl.so.2, release 2.28 or 2.29")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--time", type=float, default=0.05, help="seconds per plugin measurement")
    parser.add_argument("--threads", default="2x1,4x1,6x2,8x1", help="Socket settings to try")
    parser.add_argument(
        "--also", action="append", default=[], metavar="'A=1 B=2'", help="Weft with settings"
    )
    args = parser.parse_args()
    contenders = make_contenders(args)
    (run_plugin if args.level == "plugin" else run_allreduce)(args, contenders)
    report(args, contenders)


if __name__ == "__main__":
    main()
