#!/usr/bin/env python3
"""The library beside Open MPI and Gloo: floats in host memory, on one machine, in turn.

Each program checks its results. A figure is the median of the rounds' microseconds per call.
Open MPI is held to one transport by its btl list, and Weft's log must name the right one.
Buffers are from malloc. In shared memory, brackets give Weft on buffers from ncclMemAlloc.
Gloo, which has only TCP, is timed for all-reduce if PyTorch can be imported.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median

Side = Callable[[str, str, int, bool, list[int]], list[float]]
SIZES = [32, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20]
HEAD = "| Ranks | 8 or 32 B | 4 KiB | 64 KiB | 1 MiB | 16 MiB | 64 MiB |\n|---" + "|---:" * 6 + "|"
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}


def iterations(size: int, tcp: bool) -> int:
    return max(4, min(400 if tcp else 10000, (48 << 20) // size))


def weft(
    build: str, collective: str, ranks: int, tcp: bool, sizes: list[int], flags: str = ""
) -> list[float]:
    env = {**CLEAN, "NCCL_SOCKET_IFNAME": "lo", "NCCL_SHM_DISABLE": str(int(tcp))}
    env |= {"WEFT_TRANSPORTS": "tcp", "NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "NET"}
    times = []
    for size in sizes:
        count = iterations(size, tcp)
        options = f"-r {ranks} -b {size} -e {size} -n {count} -w {count // 4 + 3} --json {flags}"
        command = [f"{build}/bin/weft", "bench", collective, *options.split()]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
        if done.returncode or ("via SHM" if tcp else "via Weft") in done.stderr:
            sys.exit(f"{' '.join(command)} failed, or took the wrong transport:\n{done.stderr}")
        if ("via Weft" if tcp else "via SHM") not in done.stderr:
            sys.exit(f"{' '.join(command)} did not name its transport")
        # MPI's broadcast has one buffer, so Weft's root must not copy to a second either.
        key = "in_place_microseconds" if collective == "broadcast" else "microseconds"
        times.append(float(json.loads(done.stdout)["results"][0][key]))
    return times


def weft_on_malloc(
    build: str, collective: str, ranks: int, tcp: bool, sizes: list[int]
) -> list[float]:
    return weft(build, collective, ranks, tcp, sizes, "--malloc")


def mpi(build: str, collective: str, ranks: int, tcp: bool, sizes: list[int]) -> list[float]:
    options = f"-np {ranks} --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1"
    options += f" --mca btl self,{'tcp' if tcp else 'vader'}"
    options += " --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo"
    pairs = [str(number) for size in sizes for number in (size, iterations(size, tcp))]
    command = ["mpirun", *options.split(), f"{build}/bin/mpi-bench", collective, *pairs]
    return [
        float(word) for word in subprocess.check_output(command, env=CLEAN, timeout=200).split()
    ]


def gloo_rank(rank: int, ranks: int, store: str, sizes: list[int]) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    times = []
    for size in sizes:
        data, count = torch.ones(size // 4), min(iterations(size, True), 12)
        dist.all_reduce(data)
        assert bool((data == ranks).all())
        data.zero_()
        rounds = []
        for _ in range(3):
            dist.barrier()
            start = time.perf_counter()
            for _ in range(count):
                dist.all_reduce(data)
            rounds.append((time.perf_counter() - start) * 1e6 / count)
        times.append(median(rounds))
    print(json.dumps(times))


def gloo(ranks: int, sizes: list[int]) -> list[float]:
    env = {**CLEAN, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        jobs = [json.dumps([rank, ranks, f"{folder}/store", sizes]) for rank in range(ranks)]
        workers = [
            subprocess.Popen(
                [sys.executable, __file__, "--gloo", job], env=env, stdout=subprocess.PIPE
            )
            for job in jobs
        ]
        outputs = [json.loads(w.communicate(timeout=200)[0].splitlines()[-1]) for w in workers]
    return [max(column) for column in zip(*outputs)]


def figure(microseconds: float) -> str:
    return f"{microseconds:.3g}" if microseconds < 1000 else f"{microseconds:.0f}"


def compare(args: argparse.Namespace, collective: str, ranks: int, tcp: bool) -> str:
    """Print a row of times, and return the row of ratios."""
    reduces = collective == "all_reduce"
    sizes = [8, *SIZES[1:]] if reduces else SIZES[:-1]
    sides: list[Side] = [weft_on_malloc, mpi] if tcp else [weft_on_malloc, weft, mpi]
    rounds = [
        [side(args.build, collective, ranks, tcp, sizes) for side in sides]
        for _ in range(args.rounds)
    ]
    *ours, theirs = ([*zip(*side)] for side in zip(*rounds))  # by size, and then by round
    times = [[figure(median(column)) for column in side] for side in (*ours, theirs)]
    gains = [
        [f"{median(b / a for a, b in zip(*pair)):.2f}" for pair in zip(side, theirs)]
        for side in ours
    ]
    for rows in () if tcp else (times, gains):
        rows[:2] = [[f"{copied} ({zcopy})" for copied, zcopy in zip(*rows[:2])]]
    if tcp and reduces and importlib.util.find_spec("torch"):
        times.append([figure(time) for time in gloo(ranks, sizes)])
    title = f"{collective}, {'TCP' if tcp else 'memory'}, {ranks}"
    print(f"| {title} |", " | ".join(" / ".join(cell) for cell in zip(*times)), "|", flush=True)
    return f"| {title} | {' | '.join(gains[0])} |"


def main() -> None:
    if sys.argv[1:2] == ["--gloo"]:
        gloo_rank(*json.loads(sys.argv[2]))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build")
    parser.add_argument("--collectives", default="all_reduce")
    parser.add_argument("--ranks", default="2,4,8")
    parser.add_argument("--transports", default="memory,tcp")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"Weft / Open MPI / Gloo, microseconds, {len(os.sched_getaffinity(0))} cores\n")
    print(HEAD)
    gains = [
        compare(args, collective, int(ranks), transport == "tcp")
        for collective in args.collectives.split(",")
        for transport in args.transports.split(",")
        for ranks in args.ranks.split(",")
    ]
    print("\nHow many times as fast as Open MPI Weft is\n", HEAD, *gains, sep="\n")


if __name__ == "__main__":
    main()
