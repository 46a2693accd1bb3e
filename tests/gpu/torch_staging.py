#!/usr/bin/env python3
"""PyTorch under real NCCL, with its GPU buffers forced onto Weft's TCP, on one GPU.

  torch_staging.py BUILD

While an all-reduce waits for the other rank, a rank makes each of the calls behind which a copy in
its CUDA context would wait for ever. Then both train with DDP, and the losses must equal Socket's
to the last bit. This runs on both kinds of memory that NCCL allocates, and with one hardware queue.
"""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from ranks import describe_failures, run_ranks
from torch_check import train

JOBS = [
    {"NCCL_CUMEM_ENABLE": cumem, **queues}
    for cumem in "10"
    for queues in ({}, {"CUDA_DEVICE_MAX_CONNECTIONS": "1"})
]


def block_behind_collectives(rank: int) -> dict[str, float]:
    """Returns how long each call and its collective took, in seconds."""
    import torch
    import torch.distributed as dist

    def free_memory() -> None:
        reserved = torch.cuda.memory_reserved()
        spare.clear()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() < reserved, "cudaFree was not called"

    def fill_launch_queue() -> None:
        for _ in range(5000):
            small.add_(1)

    base = (torch.arange(1 << 20, device="cuda") % 1021).float()
    data, small, spare = base + rank, base[:8] + 0, [torch.empty(1 << 26, device="cuda")]
    small.add_(1)
    dist.all_reduce(data)
    calls = {
        "cudaFree": free_memory,
        "blocking copy": lambda: data.cpu(),
        "first launch": lambda: torch.erfinv(small),
        "full queue": fill_launch_queue,
    }
    seconds = {}
    for name, call in calls.items():
        data = base + rank
        torch.cuda.synchronize()
        start = time.monotonic()
        time.sleep(0.4 * rank)
        dist.all_reduce(data)
        if rank == 0:
            call()
            assert time.monotonic() - start > 0.2, f"the {name} did not wait for the collective"
        assert torch.equal(data, 2 * base + 1), name
        seconds[name] = round(time.monotonic() - start, 2)
    return seconds


def run_rank(rank: int, folder: str) -> None:
    import torch
    import torch.distributed as dist

    store, device = f"file://{folder}/store", torch.device("cuda:0")
    dist.init_process_group("nccl", store, rank=rank, world_size=2, device_id=device)
    seconds = block_behind_collectives(rank)
    print(json.dumps({"seconds": seconds, "loss": train(rank, steps=20)}))
    dist.destroy_process_group()


def run_job(net: str, settings: dict[str, str], build: Path) -> list[str]:
    """Returns each rank's loss."""
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, **settings, "NCCL_NET": net, "NCCL_SOCKET_IFNAME": "lo"}
        env |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_NET_PLUGIN": "none"}
        if net == "Weft":
            env |= {
                "NCCL_NET_PLUGIN": "weft",
                "NCCL_NET_GDR_LEVEL": "SYS",
                "NCCL_NET_GDR_READ": "1",
            }
            env["LD_LIBRARY_PATH"] = f"{build}/lib:{build}/sim:{env.get('LD_LIBRARY_PATH', '')}"
            env["LD_PRELOAD"] = f"{build}/sim/libdead-adapter.so"
        ranks = run_ranks(build, __file__, folder, env, seconds=60)
    if failures := describe_failures(ranks):
        sys.exit(f"{net} with {settings} failed:{failures}")
    results, log = [json.loads(rank.last_line) for rank in ranks], ranks[0].log
    by_tcp, by_rdma = (sum(map(int, re.findall(rf" {t}/\S+=(\d+)", log))) for t in ("tcp", "ib"))
    print(f"{net:6} {settings} {results[0]}, {by_tcp >> 20} MiB by Weft's TCP", flush=True)
    in_gpu = all(
        re.search(rf"\[{way}\] via NET/Weft/\d+/GDRDMA", log) for way in ("send", "receive")
    )
    if net == "Weft" and (by_tcp < 100 << 20 or by_rdma or not in_gpu):
        sys.exit("GPU buffers did not go by TCP")
    return [result["loss"] for result in results]


def main() -> None:
    if len(sys.argv) == 3:
        run_rank(int(sys.argv[1]), sys.argv[2])
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    expected = run_job("Socket", {}, build)
    for settings in JOBS:
        if run_job("Weft", settings, build) != expected:
            sys.exit("the losses differ from Socket's")
    print(f"{len(JOBS)} passed, 0 failed")


if __name__ == "__main__":
    main()
