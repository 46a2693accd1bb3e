#!/usr/bin/env python3
"""Weft beside NCCL's Socket transport, interleaved on one machine, over loopback.

  compare.py plugin    BUILD LIBNCCL    the plugin tables alone; needs no GPU
  compare.py allreduce BUILD LIBNCCL    real NCCL on one GPU

Every figure is a median over the rounds, and every ratio the median of each round's own ratio.
Weft and Socket check their data and fail if it is wrong. With --ucx the plugin also meets UCX's TCP
transport, through ucx_perftest, which checks nothing and sends one buffer again and again.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import gpu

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
    transport: str  # Weft, Socket or UCX
    settings: dict[str, str] = field(default_factory=dict)
    values: dict[Row, list[float]] = field(default_factory=lambda: defaultdict(list))
    cpu: dict[Row, list[float]] = field(default_factory=lambda: defaultdict(list))

    def environment(self) -> dict[str, str]:
        return {**gpu.CLEAN, "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", **self.settings}

    def add_latency(self, size: int, microseconds: float) -> None:
        self.values[Row(f"latency, {size_text(size)}", "us")].append(microseconds)

    def add_rate(self, size: int, messages_per_s: float) -> Row:
        if size < 64 * KIB:
            row, value = Row(f"rate, {size_text(size)}", "k/s"), messages_per_s / 1e3
        else:
            row, value = Row(f"stream, {size_text(size)}", "GB/s"), messages_per_s * size / 1e9
        self.values[row].append(value)
        return row

    def cell(self, row: Row) -> str:
        cpu = f" ({median(self.cpu[row]):.2f})" if self.cpu[row] else ""
        return f"{median(self.values[row]):.4g}{cpu}"


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"


def make_contenders(args: argparse.Namespace) -> list[Contender]:
    contenders = [Contender("Weft", "Weft"), Contender("Socket", "Socket")]
    for shape in filter(None, args.threads.split(",")):
        threads, sockets = shape.split("x")
        settings = {"NCCL_SOCKET_NTHREADS": threads, "NCCL_NSOCKS_PERTHREAD": sockets}
        contenders.append(Contender(f"Socket {shape}", "Socket", settings))
    for variant in args.also:
        settings = dict(word.split("=", 1) for word in variant.split())
        contenders.append(Contender(variant, "Weft", settings))
    if args.ucx and args.level == "plugin":
        settings = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "UCX_LOG_LEVEL": "info"}
        contenders.append(Contender("UCX", "UCX", settings))
    return contenders


def plugin_round(args: argparse.Namespace, contender: Contender) -> None:
    program = [f"{args.build}/bin/nccl-perf", args.libnccl, "ncclNetSocket"]
    if contender.transport == "Weft":
        program = [f"{args.build}/bin/weft", "perf"]
    for test, sizes in (("latency", "8,4K"), ("send", "4K,512K,4M")):
        options = ["--json", "--tests", test, "--sizes", sizes, "--time", str(args.time)]
        output = subprocess.check_output(
            program + options, env=contender.environment(), timeout=120
        )
        report = json.loads(output)
        if (report["plugin"], report["transport"]) != (contender.transport, "tcp"):
            sys.exit(f"{contender.name} ran as {report['plugin']} over {report['transport']}")
        for result in report["results"]:
            if test == "latency":
                contender.add_latency(result["bytes"], result["one_way_us"]["p50"])
            else:
                row = contender.add_rate(result["bytes"], result["messages_per_s"])
                if row.unit == "GB/s":
                    contender.cpu[row].append(result["cpu_s_per_gbyte"])


def ucx_perftest(contender: Contender, test: str, size: int, count: int) -> dict[str, float]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        command = ["ucx_perftest", "-p", str(unused.getsockname()[1])]
    options = f"127.0.0.1 -t {test} -s {size} -n {count} -w {count // 4} -f -v".split()
    env = contender.environment()
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        for _ in range(100):  # The server does not say when it listens.
            time.sleep(0.02)
            client = subprocess.run(
                command + options, env=env, capture_output=True, text=True, timeout=60
            )
            if "Connection refused" not in client.stdout + client.stderr:
                break
        server.kill()
    if client.returncode or "tag(tcp/lo)" not in client.stdout:
        sys.exit(f"UCX failed, or took the wrong transport:\n{client.stdout}{client.stderr}")
    names, figures = (line for line in client.stdout.splitlines() if not line.startswith("["))
    return dict(zip(names.split(","), map(float, figures.split(","))))


def ucx_round(args: argparse.Namespace, contender: Contender) -> None:
    """ucx_perftest takes counts, so these are chosen to last about as long as the others' tests."""
    for size in (8, 4 * KIB):
        result = ucx_perftest(contender, "tag_lat", size, int(args.time * 5e4))
        contender.add_latency(size, result["50.0_percentile_lat"])
    for size in (4 * KIB, 512 * KIB, 4 * MIB):
        count = int(args.time * min(2e5, 4e9 / size)) + 1
        contender.add_rate(size, ucx_perftest(contender, "tag_bw", size, count)["overall_mr"])


def shuffled(contenders: list[Contender], seed: int) -> list[Contender]:
    return random.Random(seed).sample(contenders, len(contenders))


def run_plugin(args: argparse.Namespace, contenders: list[Contender]) -> None:
    for number in range(args.rounds):
        for contender in shuffled(contenders, number):
            (ucx_round if contender.transport == "UCX" else plugin_round)(args, contender)


def time_allreduce(job: gpu.Contender, contender: Contender, size: int) -> None:
    case = ("all_reduce", size, "float", "eager")
    job.ask(case, 200 if size < 128 * KIB else 60 if size <= MIB else 5)
    wall_us, cpu_us, _ = job.answer(case)
    row = Row(f"all-reduce, {size_text(size)}", "us" if size <= MIB else "GB/s")
    contender.values[row].append(wall_us if size <= MIB else size / wall_us / 1e3)
    if size > MIB:
        contender.cpu[row].append(cpu_us * 1e3 / size)


def run_allreduce(args: argparse.Namespace, contenders: list[Contender]) -> None:
    plugin = next(Path(args.build).glob("lib*/**/libnccl-net-weft.so"))
    jobs: dict[str, gpu.Contender] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        libraries = gpu.copies(Path(args.libnccl), folder, 2)
        plugins = {"Weft": gpu.copies(plugin, folder, 2), "Socket": ["none"] * 2}
        try:
            # One starts at a time, since many would slow each other past their deadlines.
            for contender in contenders:
                command = [f"{args.build}/bin/gpu-bench", str(64 * MIB), "1"]
                for pair in zip(libraries, plugins[contender.transport]):
                    command += pair
                log, mark = folder / f"{len(jobs)}.log", f"via NET/{contender.transport}"
                job = gpu.Contender(contender.name, command, log, mark, contender.environment())
                jobs[contender.name] = job
                job.await_start()
                job.check_transport()
            for number in range(args.rounds):
                for size in [*ALLREDUCE_SIZES, 64 * MIB]:
                    for contender in shuffled(contenders, number):
                        time_allreduce(jobs[contender.name], contender, size)
        finally:
            for job in jobs.values():
                job.stop()


def ratio(ours: list[float], theirs: list[float]) -> str:
    return f"{median(a / b for a, b in zip(ours, theirs)):.2f}x"


def report(args: argparse.Namespace, contenders: list[Contender]) -> None:
    weft, defaults = contenders[:2]
    sockets = [contender for contender in contenders if contender.transport == "Socket"]
    ucx = [contender for contender in contenders if contender.transport == "UCX"]
    print(f"TCP over loopback, {len(os.sched_getaffinity(0))} cores, {args.rounds} rounds.")
    print("In brackets: CPU seconds per GB, both ends. AxB: A threads of B sockets each.\n")
    heads = [*(contender.name for contender in contenders), "Weft / defaults", "Weft / best"]
    heads += ["Weft / UCX"] * len(ucx)
    print("| |", " | ".join(heads), "|\n|---" + "|---:" * len(heads) + "|")
    for row in weft.values:
        best = row.best(sockets, key=lambda contender, row=row: median(contender.values[row]))
        cells = [contender.cell(row) for contender in contenders]
        for peer in (defaults, best, *ucx):
            cpu = f" ({ratio(weft.cpu[row], peer.cpu[row])})" if peer.cpu[row] else ""
            cells.append(ratio(weft.values[row], peer.values[row]) + cpu)
        print(f"| {row.title}, {row.unit} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("level", choices=["plugin", "allreduce"])
    parser.add_argument("build", help="the build folder")
    parser.add_argument("libnccl", help="NVIDIA's libnccl.so.2, release 2.28 or later")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--time", type=float, default=0.05, help="seconds per plugin measurement")
    parser.add_argument("--threads", default="2x1,4x1,6x2,8x1", help="Socket settings to try")
    parser.add_argument(
        "--also", action="append", default=[], metavar="'A=1 B=2'", help="Weft with settings"
    )
    parser.add_argument("--ucx", action="store_true", help="add UCX's TCP; needs ucx_perftest")
    args = parser.parse_args()
    contenders = make_contenders(args)
    (run_plugin if args.level == "plugin" else run_allreduce)(args, contenders)
    report(args, contenders)


if __name__ == "__main__":
    main()
