#!/usr/bin/env python3
"""`weft stats` and `weft why` on a PyTorch job that is slow and then hangs, on one GPU.

  torch_why.py BUILD [LIBNCCL]

Two processes compute and all-reduce in turn. At first nothing may be named. Then rank 1 computes
for longer, and must be named as slow. Then it skips a call, and must be named as absent. Then it
goes on to the next call and disagrees, or else it is stopped and killed. LIBNCCL is NCCL 2.30
or later, which lets two ranks of one host share a GPU.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranks import find_library, require_valid_settings

ELEMENTS = 1 << 20
PATIENCE_SECONDS = 60
HEALTHY_SECONDS = 5
COMPUTE_SECONDS, EXTRA_SECONDS = 0.02, 0.1
GPU_CYCLES_PER_SECOND = 1.7e9


@dataclass
class Case:
    name: str
    settings: dict[str, str]
    one_host: bool = False
    slow_on_gpu: bool = False
    over_weft: bool = True


def run_rank(folder: Path, slow_on_gpu: bool) -> None:
    """Rank 0 reads the phase from a file, and the all-reduce tells rank 1 of it."""
    import torch
    import torch.distributed as dist

    signal.alarm(200)
    rank, device = int(os.environ["RANK"]), torch.device("cuda:0")
    dist.init_process_group("nccl", f"file://{folder}/s", rank=rank, world_size=2, device_id=device)
    phase, steps = 0, 0
    while phase < 2:
        time.sleep(COMPUTE_SECONDS + (EXTRA_SECONDS if phase and rank and not slow_on_gpu else 0))
        own = 0 if rank else len([*folder.glob("phase*")])
        data = torch.full((ELEMENTS,), float(own), device=device)
        if phase and rank and slow_on_gpu:
            torch.cuda._sleep(int(EXTRA_SECONDS * GPU_CYCLES_PER_SECOND))
        dist.all_reduce(data)
        phase, steps = int(data[-1].item()), steps + 1
        if steps == 2:
            print("ready", flush=True)
    if rank == 0:
        dist.all_reduce(data, async_op=True)
    while not (folder / "phase3").exists():
        time.sleep(0.05)
    dist.broadcast(data[:7], 0, async_op=True)
    signal.pause()


def run_weft(build: Path, env: dict[str, str], command: str) -> Any:
    done = subprocess.run([build / "bin/weft", command, "--json"], env=env, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def await_culprit(build: Path, env: dict[str, str], cause: str, pid: int) -> None:
    """A rank that has been slow is named for that too, for a while."""
    began = time.monotonic()
    while True:
        found = run_weft(build, env, "why")["culprits"]
        found = [c for c in found if cause == "slow_rank" or c["cause"] != "slow_rank"]
        if [(c["cause"], c["rank"], c["pid"]) for c in found] == [(cause, 1, pid)]:
            waited = time.monotonic() - began
            print(f"  after {waited:.1f} s: {found[0]['verdict']}. {found[0]['evidence']}")
            return
        assert time.monotonic() < began + PATIENCE_SECONDS, f"expected {cause}, not {found}"
        time.sleep(0.2)


def check_job(build: Path, case: Case, env: dict[str, str], folder: Path, pid: int) -> None:
    time.sleep(HEALTHY_SECONDS)
    found = run_weft(build, env, "why")["culprits"]
    assert not found, found
    for process in run_weft(build, env, "stats")["processes"]:
        carried = sum(conn["bytes"] for conn in process["connections"])
        assert (carried >= 2 * 4 * ELEMENTS) == case.over_weft, process
        assert max(comm["collectives"] for comm in process["communicators"]) > 2, process
    (folder / "phase1").touch()
    await_culprit(build, env, "slow_rank", pid)
    (folder / "phase2").touch()
    await_culprit(build, env, "absent", pid)
    if not case.over_weft:
        (folder / "phase3").touch()
        await_culprit(build, env, "disagrees", pid)
        return
    os.kill(pid, signal.SIGSTOP)
    await_culprit(build, env, "stopped", pid)
    os.kill(pid, signal.SIGKILL)
    await_culprit(build, env, "dead", pid)


def run_case(build: Path, case: Case) -> None:
    print(case.name, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "NCCL_SOCKET_IFNAME": "=lo", "WEFT_TRACE_DIR": folder}
        require_valid_settings(build, {**env, **case.settings})
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, "--rank", folder, "gpu" if case.slow_on_gpu else "cpu"],
                env={
                    **env,
                    **case.settings,
                    "RANK": rank,
                    "NCCL_HOSTID": "host" if case.one_host else f"host{rank}",
                },
                stdout=subprocess.PIPE,
            )
            for rank in "01"
        ]
        try:
            assert all(rank.stdout and b"ready\n" in rank.stdout for rank in ranks)
            check_job(build, case, env, Path(folder), ranks[1].pid)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()


def list_cases(build: Path, libnccl: str | None) -> list[Case]:
    library = find_library(build)
    path = f"{library.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    plugin = {"NCCL_NET": "Weft", "NCCL_NET_PLUGIN": "weft", "LD_LIBRARY_PATH": path}
    sockets = {"NCCL_NET": "Socket", "NCCL_PROFILER_PLUGIN": "libnccl-net-weft.so"}
    kernels = {**plugin, "WEFT_PROFILE": "kernels"}
    cases = [
        Case("NCCL over the plugin", plugin),
        Case("NCCL over the plugin, with a slow GPU and timed kernels", kernels, slow_on_gpu=True),
        Case("NCCL over its own sockets", {**sockets, "LD_LIBRARY_PATH": path}, over_weft=False),
        Case("libweft", {"LD_PRELOAD": str(library)}),
    ]
    if not libnccl:
        print("Skipped: NCCL within one host, for want of LIBNCCL")
        return cases
    within = {**plugin, "LD_PRELOAD": libnccl, "NCCL_MULTI_RANK_GPU_ENABLE": "1"}
    return [*cases, Case("NCCL within one host", within, one_host=True, over_weft=False)]


def main() -> None:
    if len(sys.argv) == 4:
        run_rank(Path(sys.argv[2]), sys.argv[3] == "gpu")
        return
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    build, failed = Path(sys.argv[1]).resolve(), False
    for case in list_cases(build, sys.argv[2] if len(sys.argv) == 3 else None):
        try:
            run_case(build, case)
        except AssertionError as error:
            print(f"  FAILED: {error}", flush=True)
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
