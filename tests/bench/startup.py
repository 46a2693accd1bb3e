#!/usr/bin/env python3
"""Time init, split and the replacement of a killed rank, on host memory.

Every rank is a process, and checks its results. Init and split run beside another build of the
library, in turn. The splits run between two network namespaces on two rails, and so need root; the
rest runs over loopback. A figure is the median of the rounds.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from statistics import median
from typing import Any

CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}


def run(build: str, library: str, test: str, ranks: int, per_host: int = 1, victim: int = 0) -> Any:
    folders = [library, *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    env = {**CLEAN, "LD_LIBRARY_PATH": ":".join(folders), "WEFT_TRANSPORTS": "tcp"}
    env |= {"BENCH_RANKS": str(ranks), "BENCH_PER_HOST": str(per_host), "TEST_PATIENCE": "300"}
    env |= {"BENCH_VICTIM": str(victim)}
    command = [f"{build}/bin/bench-startup", "--filter", f"startup/{test}"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    if done.returncode or not done.stdout:
        sys.exit(f"{test} failed with the library in {library}:\n{done.stderr}")
    return json.loads(done.stdout)


def compare_init(args: argparse.Namespace, libraries: list[str]) -> None:
    print("| Ranks | On a host | Weft, ms | The other, ms | Ratio | Messages of a rank |")
    print("|---:" * 6 + "|")
    for ranks in map(int, args.ranks.split(",")):
        for per_host in sorted({1, min(8, ranks), ranks}):
            rounds = [
                [run(args.build, library, "init", ranks, per_host) for library in libraries]
                for _ in range(args.rounds)
            ]
            times = [f"{median(result['ms'] for result in side):.0f}" for side in zip(*rounds)]
            ratio = median(own["ms"] / other["ms"] for own, other in rounds)
            cells = [ranks, per_host, *times, f"{ratio:.2f}x", rounds[0][0]["messages"]]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def time_splits(args: argparse.Namespace, library: str, test: str, ranks: int) -> list[float]:
    """Get the first split, and the later ones without and with their first all-reduce."""
    rounds = [run(args.build, library, test, ranks)["ms"] for _ in range(args.rounds)]
    later = [times for splits in rounds for times in splits[1:]]
    return [median(splits[0][0] for splits in rounds), *map(median, zip(*later))]


def compare_splits(args: argparse.Namespace, libraries: list[str]) -> None:
    print("| Healthy / one rail dead, ms | First split | Later split | With its first all-reduce |")
    print("|---" + "|---:" * 3 + "|")
    for ranks in (2, 8):
        for name, library in zip(("Weft", "The other"), libraries):
            healthy = time_splits(args, library, "split_healthy", ranks)
            dead = time_splits(args, library, "split_with_a_dead_rail", ranks)
            cells = [f"{a:.2f} / {b:.2f} ({b / a:.2f}x)" for a, b in zip(healthy, dead)]
            print(f"| {name}, {ranks} ranks |", " | ".join(cells), "|", flush=True)


def time_replacements(args: argparse.Namespace, libraries: list[str]) -> None:
    """Kill each of 16 ranks in turn."""
    print("| On a host | All have the error, ms | First all-reduce, ms | At worst, ms |")
    print("|---:" * 4 + "|")
    for per_host in (1, 8, 16):
        rounds = [run(args.build, libraries[0], "replace", 16, per_host, v) for v in range(16)]
        times = [result["ms"] for result in rounds]
        cells = [per_host, median(r["noticed_ms"] for r in rounds), median(times), max(times)]
        print("|", " | ".join(f"{cell:.0f}" for cell in cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    benchmarks = {"init": compare_init, "split": compare_splits, "replace": time_replacements}
    parser.add_argument("what", choices=benchmarks)
    parser.add_argument("build")
    parser.add_argument("other", nargs="?", help="the folder that has the other libweft.so")
    parser.add_argument("--ranks", default="16,256", help="for init")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if args.what == "init" and not args.other:
        parser.error("init needs the folder of another libweft.so")
    print(f"{len(os.sched_getaffinity(0))} cores\n")
    libraries = [f"{args.build}/lib", *filter(None, [args.other])]
    benchmarks[args.what](args, libraries)


if __name__ == "__main__":
    main()
