#!/usr/bin/env python3
"""Stock NCCL with Weft's tuner and CollNet tables, on one GPU.

  torch_tuner.py BUILD

Processes share the GPU under different NCCL_HOSTIDs, as in torch_check.py. NCCL's own log must show
that it chose as the table says, and Weft's that the bytes went through CollNet. The jobs run at the
same time, and each is reported whatever becomes of the others.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ranks import RANKS, find_library, run_ranks

SECONDS = 50
SMALL, MEDIUM, LARGE = 4 << 10, 512 << 10, 4 << 20
SIZES = (SMALL, MEDIUM, LARGE)

# These rows ask for the opposite of what NCCL would choose.
CONTRARY = f"""
nccl AllReduce {RANKS} {RANKS} {SMALL}  Tree Simple 1
nccl AllReduce {RANKS} {RANKS} {MEDIUM} Ring LL     1
nccl AllReduce {RANKS} {RANKS} *        Tree LL     *
nccl AllGather *       *       *        Ring LL     *
"""
CHAIN = """
nccl AllReduce * * * CollNetChain * *
"""
DIRECT = """
nccl AllReduce     * * * CollNetDirect Simple *
nccl AllGather     * * * CollNetDirect Simple *
nccl ReduceScatter * * * CollNetDirect Simple *
"""
WITH_COLLNET = {"NCCL_COLLNET_ENABLE": "1", "WEFT_COLLNET": "1"}


def run_rank(rank: int, folder: str) -> None:
    import torch
    import torch.distributed as dist

    store, device = f"file://{folder}/store", torch.device("cuda:0")
    dist.init_process_group("nccl", store, rank=rank, world_size=RANKS, device_id=device)
    for dtype in (torch.float32, torch.bfloat16):
        for size in SIZES:
            base = (torch.arange(size // dtype.itemsize, device=device) % 61).to(dtype)
            summed = base + rank
            dist.all_reduce(summed)
            assert torch.equal(summed, RANKS * base + sum(range(RANKS))), f"{size} B of {dtype}"
    gathered = torch.empty(RANKS * len(base), dtype=dtype, device=device)
    dist.all_gather_into_tensor(gathered, base + rank)
    assert torch.equal(gathered, torch.cat([base + r for r in range(RANKS)])), "all-gather"
    dist.reduce_scatter_tensor(summed, gathered)
    assert torch.equal(summed, RANKS * (base + rank)), "reduce-scatter"
    dist.destroy_process_group()


def choices(log: str, collective: str) -> dict[int, tuple[str, str, int]]:
    """Returns the algorithm, the protocol and the number of channels that NCCL chose, by size."""
    pattern = collective + r": (\d+) Bytes -> Algo (\w+) proto (\w+) channel\S+=\{(\d+)\.\.(\d+)\}"
    return {
        int(size): (algorithm.upper(), protocol.upper(), int(last) - int(first) + 1)
        for size, algorithm, protocol, first, last in re.findall(pattern, log)
    }


def require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def follows_contrary(log: str) -> bool:
    reduce, gather = choices(log, "AllReduce"), choices(log, "AllGather")
    require(set(SIZES) <= set(reduce) and LARGE in gather, f"NCCL logged only {reduce}, {gather}")
    return (reduce[SMALL], reduce[MEDIUM], reduce[LARGE][:2], gather[LARGE][:2]) == (
        ("TREE", "SIMPLE", 1),
        ("RING", "LL", 1),
        ("TREE", "LL"),
        ("RING", "LL"),
    )


def check_no_table(logs: list[str]) -> str:
    require(not follows_contrary(logs[0]), "NCCL's own choice is the table's, which proves nothing")
    require("tuning by" not in logs[0], "a table was read")
    require("via COLLNET" not in logs[0], "CollNet was set up without WEFT_COLLNET")
    return str(choices(logs[0], "AllReduce"))


def check_table(logs: list[str]) -> str:
    require(follows_contrary(logs[0]), "NCCL did not follow the table")
    require(all(log.count("follows the row") == 4 for log in logs), "a rank missed a row")
    return str(choices(logs[0], "AllReduce"))


def check_carried(logs: list[str], algorithm: str, collectives: list[str], wanted: int) -> str:
    require("via COLLNET/Weft" in logs[0], "NCCL did not set CollNet up")
    for collective in collectives:
        chosen = choices(logs[0], collective)
        require({choice[0] for choice in chosen.values()} == {algorithm}, f"{collective}: {chosen}")
    closings = [re.findall(r"closes after \d+ operations on (\d+) bytes", log) for log in logs]
    carried = [sum(map(int, sizes)) for sizes in closings]
    require(min(carried) >= wanted, f"the ranks put {carried} bytes through CollNet, not {wanted}")
    return f"each rank put {min(carried)} bytes through CollNet"


def check_chain(logs: list[str]) -> str:
    return check_carried(logs, "COLLNET_CHAIN", ["AllReduce"], 2 * sum(SIZES))


def check_direct(logs: list[str]) -> str:
    if "via COLLNET/Weft" in logs[0] and "follows the row" not in logs[0]:
        require(logs[0].count("does not offer") == 3, "the tuner was not asked")
        return "not run: NCCL offers it only where it sees an NVSwitch, and did not here"
    collectives = ["AllReduce", "AllGather", "ReduceScatter"]
    return check_carried(logs, "COLLNET_DIRECT", collectives, 2 * (sum(SIZES) + RANKS * LARGE))


@dataclass
class Job:
    name: str
    rows: str
    settings: dict[str, str]
    check: Callable[[list[str]], str]


JOBS = [
    Job("no table", "", {"NCCL_COLLNET_ENABLE": "1"}, check_no_table),
    Job("table", CONTRARY, {}, check_table),
    Job("CollNetChain", CHAIN, WITH_COLLNET, check_chain),
    Job("CollNetDirect", DIRECT, WITH_COLLNET, check_direct),
]


def environment(job: Job, build: Path, folder: Path) -> dict[str, str]:
    plugin_folder = find_library(build, "libnccl-net-weft.so").parent
    chosen = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_TUNER", "NCCL_COLLNET", "NCCL_DEBUG", "WEFT_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(chosen)}
    env.update(NCCL_NET="Weft", NCCL_NET_PLUGIN="weft", NCCL_SOCKET_IFNAME="lo")
    env.update(WEFT_TRANSPORTS="tcp", NCCL_RAS_ENABLE="0", WEFT_CONNECT_TIMEOUT="15")
    env.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET,TUNING", **job.settings)
    env["LD_LIBRARY_PATH"] = f"{plugin_folder}:{env.get('LD_LIBRARY_PATH', '')}"
    if job.rows:
        (folder / "table").write_text("weft-tuning 1" + job.rows)
        env["WEFT_TUNING_TABLE"] = str(folder / "table")
    return env


def excerpt(log: str) -> str:
    lines = [line.split("NCCL INFO ")[-1][:200] for line in log.splitlines() if line]
    relevant = re.compile("WARN|tuner|tuning by|Bytes ->|a call of|CollNet:|COLLNET/|nNodes", re.I)
    return "\n".join([*[line for line in lines[:-8] if relevant.search(line)][-20:], *lines[-8:]])


def run_job(job: Job, build: Path) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder:
        ranks = run_ranks(build, __file__, folder, environment(job, build, Path(folder)), SECONDS)
    statuses = [rank.status for rank in ranks]
    logs = [rank.log + rank.stdout + rank.stderr for rank in ranks]
    try:
        require(not any(statuses), f"the ranks ended with {statuses} (124 is the time limit)")
        require(all("TUNER/Plugin: Using Weft" in log for log in logs), "no tuner was loaded")
        return True, f"{job.name}: {job.check(logs)}"
    except AssertionError as problem:
        shown = "".join(f"\n-- rank {rank}\n{excerpt(log)}" for rank, log in enumerate(logs))
        return False, f"{job.name} FAILED: {problem}{shown}"


def main() -> None:
    if len(sys.argv) == 3:
        run_rank(int(sys.argv[1]), sys.argv[2])
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    with ThreadPoolExecutor(len(JOBS)) as pool:
        passed, reports = zip(*pool.map(lambda job: run_job(job, build), JOBS))
    print(*reports, f"{sum(passed)} passed, {len(JOBS) - sum(passed)} failed", sep="\n")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
