#!/usr/bin/env python3
"""Weft's one-sided operations beside its sends, and beside NCCL's IB RMA table.

  one_sided.py tcp   BUILD            over loopback
  one_sided.py guest BUILD            on Soft-RoCE; run it through tests/guest/boot
  one_sided.py cost  BUILD LIBNCCL    on the simulated adapter; needs valgrind and NCCL 2.32.7

Every figure is a median over the rounds, and every ratio the median of each round's own ratio.
Every program run here checks its data, and fails if it is wrong.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from statistics import median

from verbs_compare import MESSAGES, cost_of, environment, profile

BATCH = 16
STREAMS = ("send", "put", "signal", "get")
LATENCIES = ("latency", "put_latency", "signal_latency", "get_latency")


@dataclass(frozen=True)
class Row:
    title: str
    tests: tuple[str, ...]  # the sends' test first
    size: str
    window: int = 8
    batch: int = 1


ROWS = (
    Row("Latency, 8 B, µs", LATENCIES, "8"),
    Row("Latency, 4 KiB, µs", LATENCIES, "4K"),
    Row("Rate, 4 KiB, one at a time, k/s", STREAMS, "4K", 32),
    Row(f"Rate, 4 KiB, in batches of {BATCH}, k/s", STREAMS, "4K", 32, BATCH),
    Row("Stream, 512 KiB, GB/s", STREAMS, "512K"),
    Row("Stream, 4 MiB, GB/s", STREAMS, "4M"),
)


def measure(args: argparse.Namespace, row: Row, test: str) -> float:
    command = [f"{args.build}/bin/weft", "perf", "--json", "-t", test, "-s", row.size]
    command += ["-T", str(args.time), "-w", str(row.window)]
    if test != row.tests[0]:
        command += ["-b", str(row.batch)]
    if args.mode == "guest":
        transport, env = "ib", environment()
        command += ["-d", "rxe_a0", "-D", "rxe_b0", "--yield"]  # it has one processor
    else:
        transport, env = "tcp", environment(WEFT_TRANSPORTS="tcp")
    report = json.loads(subprocess.check_output(command, env=env, timeout=200))
    [result] = report["results"]
    if (carrier := result.get("transport", report["transport"])) != transport:
        sys.exit(f"the {test} test ran over {carrier}")
    if row.tests is LATENCIES:
        return float(result["round_trip_us" if test == "get_latency" else "one_way_us"]["p50"])
    return float(result["messages_per_s"] / 1e3 if row.size == "4K" else result["gbyte_per_s"])


def compare_times(args: argparse.Namespace) -> None:
    cores = len(os.sched_getaffinity(0))
    print(f"{'Soft-RoCE' if args.mode == 'guest' else 'TCP'}, {cores} cores, {args.rounds} rounds.")
    print("A get's latency is a round trip. In brackets: the ratio to the sends.\n")
    print("| | Send | Put | Put with signal | Get |\n|---" + "|---:" * 4 + "|")
    for row in (row for row in ROWS if args.only in row.title):
        values: dict[str, list[float]] = {test: [] for test in row.tests}
        for number in range(args.rounds):
            for test in random.Random(number).sample(row.tests, len(row.tests)):
                values[test].append(measure(args, row, test))
        sends, *others = values.values()
        cells = [f"{median(sends):.4g}"]
        for own in others:
            cells.append(f"{median(own):.4g} ({median(a / b for a, b in zip(own, sends)):.2f}x)")
        print(f"| {row.title} |", " | ".join(cells), "|", flush=True)


def compare_cost(args: argparse.Namespace) -> None:
    print("Per operation, both ends, Weft / NCCL, on simulated RoCE.\n")
    print("| | Work requests | Doorbells | Completions | Instructions |\n|---" + "|---:" * 4 + "|")
    cells = [f"{count:.4g}" for count in cost_of(args.build, "weft", 8, {})]
    print("| Weft's send, 8 B |", " | ".join(cells), "|")
    for title, operation, size, batch in (
        ("Put with signal, 8 B", "signal", 8, 1),
        (f"Put with signal, 4 KiB, in batches of {BATCH}", "signal", 4096, BATCH),
        (f"Put, 4 KiB, in batches of {BATCH}", "put", 4096, BATCH),
        ("Get, 8 B", "get", 8, 1),
    ):
        options = [operation, str(size), str(batch), str(MESSAGES // batch)]
        ours, theirs = (
            profile(args.build, ["rma-cost", plugin, *options], {})
            for plugin in ("weft", args.libnccl)
        )
        print(f"| {title} |", " | ".join(f"{a:.4g} / {b:.4g}" for a, b in zip(ours, theirs)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["tcp", "guest", "cost"])
    parser.add_argument("build", help="the build folder")
    parser.add_argument("libnccl", nargs="?", help="NVIDIA's libnccl.so.2, for `cost`")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--time", type=float, default=0.05, help="seconds per measurement")
    parser.add_argument("--only", default="", help="only the rows whose title has this text")
    args = parser.parse_args()
    if args.mode == "cost" and not args.libnccl:
        parser.error("`cost` needs LIBNCCL")
    (compare_cost if args.mode == "cost" else compare_times)(args)


if __name__ == "__main__":
    main()
