#!/usr/bin/env python3
"""The Python package on a host with a GPU.

  torch_package.py BUILD

Two processes use communicators on CUDA tensors and on the CPU, the backend "weft", and the backend
"cpu:weft,cuda:nccl". They do so once beside PyTorch's own NCCL, and once with libweft preloaded.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ranks import RANKS, describe_failures, find_library, run_ranks

check = unittest.TestCase()


def join(device: str, timeout: float = 20) -> Any:
    import torch.distributed as dist

    import weft

    ids = [weft.unique_id()]
    dist.broadcast_object_list(ids)
    return weft.Communicator(ids[0], dist.get_rank(), RANKS, device=device, timeout=timeout)


def backend_stays_on_the_cpu(rank: int) -> None:
    import torch
    import torch.distributed as dist

    data = torch.full((1 << 18,), rank + 1.0)
    dist.all_reduce(data)
    dist.barrier()
    check.assertTrue(data.eq(3).all())
    check.assertFalse(torch.cuda.is_initialized())
    check.assertNotIn("gpu-cuda.so", Path("/proc/self/maps").read_text())
    with check.assertRaisesRegex(ValueError, "cpu:weft,cuda:nccl"):
        dist.all_reduce(data.cuda())


def communicator_follows_the_stream(rank: int) -> None:
    import torch

    with join("cuda") as comm, join("cpu") as on_cpu:
        data = torch.zeros(1 << 20, device="cuda", dtype=torch.bfloat16)
        comm.all_reduce(data)
        comm.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)  # On another stream, the sum would be of the zeros.
            data.fill_(rank + 1)
            comm.all_reduce(data)
            check.assertTrue(data.eq(3).all())
        own = torch.full((1000,), rank, device="cuda")
        both, other = own.new_empty(RANKS, 1000), torch.empty_like(own)
        with comm.group():
            comm.all_gather(own, both)
            comm.send(own, 1 - rank)
            comm.recv(other, 1 - rank)
        comm.barrier()
        check.assertEqual(both.sum(1).tolist(), [0, 1000])
        check.assertTrue(other.eq(1 - rank).all())
        with comm.split(0, -rank) as turned:
            turned.broadcast(own)
            check.assertTrue(own.eq(1).all())
        total = torch.ones(4)
        on_cpu.all_reduce(total)
        check.assertEqual(total.tolist(), [2] * 4)
        check.assertRaisesRegex(ValueError, "is on cpu", comm.all_reduce, total)
        check.assertRaisesRegex(ValueError, "is on cuda:0", on_cpu.all_reduce, own)


def kernel_that_waits_times_out(rank: int) -> None:
    import torch
    import torch.distributed as dist

    import weft

    comm, data = join("cuda", timeout=3), torch.ones(4, device="cuda")
    comm.all_reduce(data)
    comm.synchronize()
    if rank == 0:
        comm.all_reduce(data)
        check.assertRaisesRegex(weft.Error, "timed out after 3 s", comm.synchronize)
        torch.cuda.synchronize()
    dist.barrier()
    comm.abort()


def cuda_tensors_go_to_nccl(rank: int) -> None:
    import torch
    import torch.distributed as dist

    for backend in ("cpu:weft,cuda:nccl", "cuda:nccl,cpu:weft"):
        group = dist.new_group(backend=backend)
        for device in ("cpu", "cuda"):
            data = torch.full((4,), rank + 1.0, device=device)
            both = data.new_empty(RANKS * 4)
            dist.all_gather_into_tensor(both, data, group, async_op=True).wait()
            dist.all_reduce(data, group=group)
            check.assertEqual((data.tolist(), both.tolist()), ([3] * 4, [1] * 4 + [2] * 4))
        model = torch.nn.Linear(4, 1).cuda()
        trained = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
        trained(torch.full((1, 4), rank + 1.0, device="cuda")).sum().backward()
        check.assertEqual(model.weight.grad.tolist(), [[1.5] * 4])
        dist.barrier(group)
        dist.destroy_process_group(group)


def run_rank(rank: int, folder: str) -> None:
    import torch.distributed as dist

    import weft

    weft.register_backend()
    dist.init_process_group("weft", f"file://{folder}/store", rank=rank, world_size=RANKS)
    for part in (
        backend_stays_on_the_cpu,
        communicator_follows_the_stream,
        cuda_tensors_go_to_nccl,
        kernel_that_waits_times_out,
    ):
        began = time.monotonic()
        part(rank)
        print(f"{part.__name__}: passed in {time.monotonic() - began:.1f} s", flush=True)
    dist.destroy_process_group()


def run_job(build: Path, preloads: bool) -> str:
    """Return what has gone wrong, or ""."""
    library = find_library(build)
    env = {
        **os.environ,
        "PYTHONPATH": str(library.parent / "weft/python"),
        "LD_PRELOAD": str(library) if preloads else "",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET",
    }
    with tempfile.TemporaryDirectory() as folder:
        ranks = run_ranks(build, __file__, folder, env, seconds=120)
    print(f"{'Preloaded' if preloads else 'Beside NCCL'}:\n{ranks[0].stdout}", end="")
    if ("via NET/Socket" in ranks[0].log) == preloads:
        return describe_failures(ranks) or "the CUDA tensors went through the wrong library"
    return describe_failures(ranks)


def main() -> None:
    if len(sys.argv) == 3:
        run_rank(int(sys.argv[1]), sys.argv[2])
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with ThreadPoolExecutor() as pool:
        failures = list(pool.map(run_job, [Path(sys.argv[1]).resolve()] * 2, [False, True]))
    sys.exit("".join(failures) or None)


if __name__ == "__main__":
    main()
