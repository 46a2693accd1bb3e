#!/usr/bin/env python3
"""Unmodified PyTorch over Weft and over NCCL's Socket, on one GPU.

  torch_check.py BUILD

Two processes share the GPU under different NCCL_HOSTIDs, so all traffic crosses the plugin. Under
each protocol they run collectives and train with DDP, destroy the process group and do it all
again, and abort a collective that can never finish. Then they do it once more while Weft's
connections are reset over and over. The losses must equal Socket's to the last bit.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import random
import re
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

from ranks import describe_failures, find_library, run_ranks

PROTOCOLS = ["", "LL", "LL128", "Simple"]
PORTS = range(21000, 21010)  # Weft listens on these, which tells its sockets from the others


def keep_resetting() -> None:
    """Reset Weft's sockets at random. Linux resets a socket that is connected to no address."""
    connect, nowhere = ctypes.CDLL(None).connect, bytes(16)
    while True:
        time.sleep(random.uniform(0.002, 0.02))
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                view = socket.socket(fileno=fd)
                try:
                    ends = [view.getsockname(), view.getpeername()]
                    ours = view.family == socket.AF_INET and any(e[1] in PORTS for e in ends)
                    if ours and random.random() < 0.3:
                        connect(fd, nowhere, len(nowhere))
                finally:
                    view.detach()


def collectives(rank: int) -> None:
    import torch
    import torch.distributed as dist

    for count in (2, 1000, 70_001, 3_000_017):
        base = (torch.arange(count, device="cuda") % 1021).float()
        summed = base + rank
        dist.all_reduce(summed)
        assert torch.equal(summed, 2 * base + 1), f"all-reduce of {count}"
        gathered = torch.empty(2 * count, device="cuda")
        dist.all_gather_into_tensor(gathered, base + rank)
        assert torch.equal(gathered, torch.cat([base, base + 1])), f"all-gather of {count}"
        dist.all_to_all_single(gathered, torch.cat([base + 10 * rank, base + 10 * rank + 1]))
        assert torch.equal(gathered, torch.cat([base, base + 10]) + rank), f"all-to-all of {count}"


def train(rank: int, steps: int = 100, sharded: bool = False) -> str:
    import torch
    from torch import nn
    from torch.distributed.fsdp import FullyShardedDataParallel

    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(512, 2047), nn.GELU(), nn.Linear(2047, 512)).cuda()
    model = (FullyShardedDataParallel if sharded else nn.parallel.DistributedDataParallel)(layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    torch.manual_seed(1 + rank)
    for _ in range(steps):
        batch = torch.randn(64, 512, device="cuda")
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return repr(loss.item())


def run_rank(rank: int, folder: str) -> None:
    import torch
    import torch.distributed as dist

    def join(name: str) -> None:
        store = f"file://{folder}/{name}"
        dist.init_process_group("nccl", store, rank=rank, world_size=2, device_id=device)

    if "WEFT_PORT_RANGE" in os.environ:
        threading.Thread(target=keep_resetting, daemon=True).start()
    device = torch.device("cuda:0")
    losses = []
    for name in ("first", "again"):
        join(name)
        collectives(rank)
        losses.append(train(rank))
        dist.destroy_process_group()
    join("abort")
    data = torch.ones(1 << 24, device="cuda")
    dist.all_reduce(data)
    torch.cuda.synchronize()
    if rank == 0:
        dist.all_reduce(data, async_op=True)  # rank 1 never joins it
    time.sleep(0.5 if rank == 0 else 1.5)
    start = time.monotonic()
    dist.distributed_c10d._abort_process_group()
    print(json.dumps({"losses": losses, "abort_s": round(time.monotonic() - start, 2)}))


def run_job(net: str, protocol: str, build: Path, resets: bool = False) -> list[list[str]]:
    """Returns each rank's losses."""
    plugin_folder = find_library(build, "libnccl-net-weft.so").parent
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "NCCL_NET": net, "NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "INFO"}
        env["NCCL_DEBUG_SUBSYS"] = "INIT,NET"
        env["NCCL_NET_PLUGIN"] = "weft" if net == "Weft" else "none"
        env["LD_LIBRARY_PATH"] = f"{plugin_folder}:{env.get('LD_LIBRARY_PATH', '')}"
        if protocol:
            env["NCCL_PROTO"] = protocol
        if resets:
            env["WEFT_PORT_RANGE"] = f"{PORTS[0]}-{PORTS[-1]}"
        ranks = run_ranks(build, __file__, folder, env, seconds=120)
    if failures := describe_failures(ranks):
        sys.exit(f"{net} under {protocol or 'any protocol'} failed:{failures}")
    results, log = [json.loads(rank.last_line) for rank in ranks], ranks[0].log
    # A process that ends well removes its trace, so the counts come from its log.
    carried = sum(int(count) for count in re.findall(r" (?:tcp|ib)/\S+=(\d+)", log))
    failovers = log.count("failed over")
    summary = f"{carried >> 20} MiB by Weft, {failovers} failovers"
    print(f"{net:6} {protocol or 'any':6} {results[0]}, {summary}", flush=True)
    if (resets and failovers < 20) or (not resets and failovers > 0):
        sys.exit(f"rank 0 logged {failovers} failovers")
    if log.count(f"Using network {net}") < 3 or (carried > 100 << 20) != (net == "Weft"):
        sys.exit(f"the traffic did not go by {net}")
    return [result["losses"] for result in results]


def main() -> None:
    if len(sys.argv) == 3:
        run_rank(int(sys.argv[1]), sys.argv[2])
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    expected = run_job("Socket", "", build)
    runs = [(protocol, False) for protocol in PROTOCOLS] + [("", True), ("LL128", True)]
    for protocol, resets in runs:
        if run_job("Weft", protocol, build, resets) != expected:
            sys.exit("the losses differ from Socket's")
    print(f"{len(runs)} passed, 0 failed")


if __name__ == "__main__":
    main()
