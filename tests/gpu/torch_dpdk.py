#!/usr/bin/env python3
"""Unmodified PyTorch over DPDK, and with unpacking, on one GPU.

  torch_dpdk.py BUILD

Each job is two processes. Their memif ports meet in a switch that loses, reorders and repeats
frames. They run collectives and train with DDP, and the losses must equal Socket's to the last bit.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ranks import describe_failures, find_library, run_ranks
from torch_check import collectives, train

EAL = "--no-huge -m 128 --no-pci"
MIN_BYTES = 100 << 20


def run_rank(rank: int, folder: str) -> None:
    import torch
    import torch.distributed as dist

    device = torch.device("cuda:0")
    dist.init_process_group("nccl", f"file://{folder}/s", rank=rank, world_size=2, device_id=device)
    collectives(rank)
    for count in (0, 3, 1_000_003):
        base = (torch.arange(count, device=device) % 251).to(torch.uint8)
        data = base + rank
        if rank == 1:
            dist.send(data, 0)
        else:
            dist.recv(data, 1)
        dist.broadcast(data, 0)
        assert torch.equal(data, base + 1), f"send and broadcast of {count}"
    print(train(rank, 10))
    dist.destroy_process_group()


def run_job(build: Path, settings: dict[str, str]) -> tuple[list[str], str]:
    """Returns each rank's loss, and rank 0's log."""
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "NCCL_SOCKET_IFNAME": "=lo", "NCCL_ALGO": "Ring", **settings}
        env |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"}
        ranks = run_ranks(build, __file__, folder, env, seconds=60)
    failures = describe_failures(ranks)
    assert not failures, f"{settings} failed:{failures}"
    return [rank.last_line for rank in ranks], ranks[0].log


def run_through_switch(build: Path, number: int, settings: dict[str, str]) -> tuple[list[str], str]:
    ports = [f"--vdev=net_memif{n},id={n},socket=/weft-{os.getpid()}-{number}" for n in (0, 1)]
    options = f"{EAL} --no-shconf --no-telemetry --log-level=1".split()
    options += [f"{port},role=server" for port in ports]
    command = [str(build / "bin/test-switch"), *options, "--", "1", "30", "5", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as switch:
        assert switch.stdout and switch.stdout.readline() == b"up\n"
        settings = {**settings, "WEFT_TRANSPORTS": "dpdk", "WEFT_STALL_MS": "5000"}
        settings["WEFT_DPDK_ARGS"] = ";".join(f"{EAL} {port}" for port in ports)
        settings["WEFT_DPDK_ADDR"] = f"10.7.{number}.1/24;10.7.{number}.2/24"
        result = run_job(build, settings)
        counts = json.loads(switch.communicate()[0])
    del counts["on_further_queues"]
    assert min(counts.values()) > 100, counts
    return result


def check(build: Path, number: int, kernels: str, transport: str, unpack: bool) -> list[str]:
    library = find_library(build)
    settings = {"WEFT_UNPACK": str(int(unpack)), "WEFT_TRANSPORTS": transport}
    if kernels == "Weft":
        settings["LD_PRELOAD"] = str(library)
    else:
        settings |= {"NCCL_NET": "Weft", "NCCL_NET_PLUGIN": "weft"}
        settings["LD_LIBRARY_PATH"] = f"{library.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    if transport == "tcp":
        losses, log = run_job(build, settings)
    else:
        losses, log = run_through_switch(build, number, settings)
    carried = sum(map(int, re.findall(rf" {transport}/\S+=(\d+)", log)))
    gathered = sum(map(int, re.findall(r" gathered (\d+)", log)))
    print(f"{kernels}'s kernels: {carried >> 20} MiB by {transport}, {gathered >> 20} gathered")
    assert carried > MIN_BYTES and (gathered > carried // 4) == unpack, log[-1500:]
    return losses


def main() -> None:
    if len(sys.argv) == 3:
        run_rank(int(sys.argv[1]), sys.argv[2])
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    cases = [("NCCL", "tcp", True)]
    if (build / "bin/test-switch").exists():
        cases += [("NCCL", "dpdk", False), ("NCCL", "dpdk", True), ("Weft", "dpdk", True)]
    else:
        print("Skipped: DPDK, which was not built")
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(check, build, number, *case) for number, case in enumerate(cases)]
        expected = run_job(build, {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none"})[0]
    failures = [
        job.exception() or "the losses differ"
        for job in jobs
        if job.exception() or job.result() != expected
    ]
    print(*failures, f"{len(jobs) - len(failures)} passed, {len(failures)} failed", sep="\n")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
