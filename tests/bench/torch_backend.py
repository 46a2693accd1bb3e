#!/usr/bin/env python3
"""dist.all_reduce on the backend "weft" beside Gloo, interleaved, on one host.

  torch_backend.py BUILD [--ranks 2,4,8] [--rounds 7]

Weft uses shared memory, and Gloo TCP over loopback. The tensors are float32, from PyTorch's own
allocator, and every timed result is checked. A time is that of the slowest rank, as a median over
the rounds. A ratio is the median of each round's own.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
import torch.distributed as dist
from compare import KIB, MIB, size_text

SIZES = [8, 512, 4 * KIB, 32 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB]
MAX_CALLS = 20  # Each multiplies the values by the number of ranks, and they must stay finite.


def time_calls(group: dist.ProcessGroup, pattern: torch.Tensor, data: torch.Tensor) -> float:
    """Return the microseconds for a call. All sums are exact, with a power of two of ranks."""
    ranks, calls = group.size(), max(1, min(MAX_CALLS, 8 * MIB // data.nbytes))
    torch.add(pattern, group.rank(), out=data)
    dist.barrier()
    dist.barrier()  # A rank that has waited long in the first may have been asleep.
    began = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(data, group=group)
    took = torch.tensor([time.perf_counter() - began])
    dist.all_reduce(took, dist.ReduceOp.MAX)
    data.div_(float(ranks**calls)).sub_((ranks - 1) / 2)
    if not torch.equal(data, pattern):
        sys.exit(f"{dist.get_backend(group)} has given a wrong sum of {data.nbytes} bytes")
    return float(took) / calls * 1e6


def run_rank(rank: int, ranks: int, rounds: int, store: Path) -> None:
    dist.init_process_group("weft", store.as_uri(), rank=rank, world_size=ranks)
    groups = {name: dist.new_group(backend=name) for name in ("weft", "gloo")}
    for size in SIZES:
        pattern = (torch.arange(size // 4, dtype=torch.int32) % 1021).float()
        data = torch.empty_like(pattern)
        times: dict[str, list[float]] = {name: [] for name in groups}
        for number in range(1 + rounds * (1 if size > MIB else 3)):
            for name in sorted(groups, reverse=number % 2 == 1):
                times[name].append(time_calls(groups[name], pattern, data))
        weft, gloo = times["weft"][1:], times["gloo"][1:]  # The first round has connected.
        ratio = median(theirs / ours for ours, theirs in zip(weft, gloo))
        if rank == 0:
            cells = str(ranks), size_text(size), f"{median(weft):.1f}", f"{median(gloo):.1f}"
            print("|", " | ".join(cells), f"| {ratio:.1f}x |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--ranks", default="2,4,8")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    counts = options.ranks.split(",")
    if not set(counts) <= {"2", "4", "8", "16"}:
        parser.error("--ranks takes 2, 4, 8 and 16")
    sys.path.insert(0, str(options.build.absolute() / "lib/weft/python"))
    import weft

    weft.register_backend()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)  # as torchrun does
    print(f"PyTorch {torch.__version__}, {len(os.sched_getaffinity(0))} cores\n")
    print("| Ranks | Size | Weft, us | Gloo, us | Speed |\n|---:|---:|---:|---:|---:|", flush=True)
    for ranks in map(int, counts):
        with tempfile.TemporaryDirectory() as folder:
            arguments = ranks, options.rounds, Path(folder, "store")
            torch.multiprocessing.start_processes(run_rank, arguments, ranks, start_method="fork")


if __name__ == "__main__":
    main()
