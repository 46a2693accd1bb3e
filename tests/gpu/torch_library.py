#!/usr/bin/env python3
"""Unmodified PyTorch with libweft preloaded in place of NCCL, on one GPU.

  torch_library.py BUILD

Two processes run collectives, subgroups, sends and receives, a captured graph, and training with
DDP and FSDP: on NCCL, and on Weft through the GPU's memory and over TCP. The losses must be equal.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ranks import describe_failures, find_library, run_ranks
from torch_check import collectives, train


def more_collectives(rank: int) -> None:
    import torch
    import torch.distributed as dist

    for dtype in (torch.bfloat16, torch.int64):
        base = (torch.arange(50_002, device="cuda") % 50).to(dtype)
        half = torch.empty(25_001, device="cuda", dtype=dtype)
        dist.reduce_scatter_tensor(half, base + rank)
        assert torch.equal(half, (2 * base + 1).chunk(2)[rank]), "reduce-scatter"
        shared = base + rank
        dist.broadcast(shared, 1)
        dist.reduce(shared, 0, dist.ReduceOp.MAX)
        assert torch.equal(shared, base + 1), "broadcast and reduce"
        sizes = [3, 0] if rank else [7, 3]
        uneven = torch.empty(sum(sizes), device="cuda", dtype=dtype)
        dist.all_to_all_single(uneven, base[: sum(sizes)], sizes, sizes)
        assert uneven.tolist() == ([7, 8, 9] if rank else [*range(7), 0, 1, 2]), "uneven all-to-all"
    dist.barrier()


def subgroups_and_sends(rank: int) -> None:
    import torch
    import torch.distributed as dist

    alone, both = dist.new_group([0]), dist.new_group([0, 1])
    data = torch.full((300_000,), rank + 1.0, device="cuda")
    if rank == 0:
        dist.all_reduce(data, group=alone)
    dist.all_reduce(data, dist.ReduceOp.AVG, both)
    assert bool((data == 1.5).all()), "subgroups"
    data += rank
    got = torch.empty_like(data)
    calls = [dist.P2POp(dist.isend, data, 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    if rank == 0:
        dist.send(got, 1)
    else:
        dist.recv(got, 0)
    assert bool((got == 2.5).all()), "send and receive"


def captured(rank: int) -> None:
    import torch
    import torch.distributed as dist

    data, graph = torch.zeros(100_000, device="cuda"), torch.cuda.CUDAGraph()
    dist.all_reduce(data)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        data += rank
        dist.all_reduce(data)
    for _ in range(3):
        graph.replay()
        dist.all_reduce(data, dist.ReduceOp.MAX)
    assert bool((data == 7).all()), "a captured graph"


def run_rank(rank: int, folder: str) -> None:
    import torch
    import torch.distributed as dist

    store, device = f"file://{folder}/store", torch.device("cuda:0")
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", store, rank=rank, world_size=2, device_id=device)
    for part in (collectives, more_collectives, subgroups_and_sends):
        part(rank)
    losses = [train(rank, 20, sharded) for sharded in (False, True)]
    captured(rank)
    dist.destroy_process_group()
    print(json.dumps(losses))


def run_job(build: Path, preload: str, via: str) -> list[list[str]]:
    """Returns each rank's losses. The log must say that the ranks connected `via` this."""
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "INFO"}
        env |= {"NCCL_DEBUG_SUBSYS": "INIT,NET", "LD_PRELOAD": preload}
        ranks = run_ranks(build, __file__, folder, env, seconds=120, one_host=via == "via P2P")
    if failures := describe_failures(ranks):
        sys.exit(f"the job {via} failed:{failures}")
    if via not in ranks[0].log:
        sys.exit(f"the job {via} went another way:\n{ranks[0].log[-2000:]}")
    losses = [json.loads(rank.last_line) for rank in ranks]
    print(f"{via:15} {losses}", flush=True)
    return losses


def main() -> None:
    if len(sys.argv) == 3:
        run_rank(int(sys.argv[1]), sys.argv[2])
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    library = str(find_library(build))
    with ThreadPoolExecutor() as pool:
        vias = ["via NET/Socket", "via P2P", "via Weft"]
        expected, *ours = pool.map(run_job, [build] * 3, ["", library, library], vias)
    if any(losses != expected for losses in ours):
        sys.exit("the losses differ from NCCL's")
    print("The losses equal NCCL's")


if __name__ == "__main__":
    main()
