#!/usr/bin/env python3
"""`weft stats` and `weft why` on a PyTorch job that hangs, on one GPU.

  torch_why.py BUILD

Two processes all-reduce over TCP, and then rank 1 skips a call. The job runs under NCCL with the
plugin, and on libweft. Rank 1 must be named as absent, then as stopped, and then as dead.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ranks import find_library, require_valid_settings

ELEMENTS = 1 << 20
PATIENCE_SECONDS = 60


def run_rank(folder: str) -> None:
    import torch
    import torch.distributed as dist

    signal.alarm(100)
    rank, device = int(os.environ["RANK"]), torch.device("cuda:0")
    dist.init_process_group("nccl", f"file://{folder}/s", rank=rank, world_size=2, device_id=device)
    data = torch.ones(ELEMENTS, device=device)
    dist.all_reduce(data)
    torch.cuda.synchronize()
    print("ready", flush=True)
    if rank == 0:
        dist.all_reduce(data, async_op=True)
    signal.pause()


def run_weft(build: Path, env: dict[str, str], command: str) -> Any:
    done = subprocess.run([build / "bin/weft", command, "--json"], env=env, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def await_culprit(build: Path, env: dict[str, str], cause: str, pid: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        named = [(c["cause"], c["rank"], c["pid"]) for c in run_weft(build, env, "why")["culprits"]]
        if named == [(cause, 1, pid)]:
            return
        assert time.monotonic() < deadline, f"expected {cause} of pid {pid}, not {named}"
        time.sleep(0.2)


def check_hung_job(build: Path, name: str, settings: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "NCCL_SOCKET_IFNAME": "=lo", "WEFT_TRACE_DIR": folder}
        require_valid_settings(build, {**env, **settings})
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, "--rank", folder],
                env={**env, **settings, "RANK": rank, "NCCL_HOSTID": f"host{rank}"},
                stdout=subprocess.PIPE,
            )
            for rank in "01"
        ]
        try:
            assert all(rank.stdout and b"ready\n" in rank.stdout for rank in ranks)
            await_culprit(build, env, "absent", ranks[1].pid)
            for process in run_weft(build, env, "stats")["processes"]:
                carried = sum(conn["bytes"] for conn in process["connections"])
                assert carried >= 2 * 4 * ELEMENTS, process
            ranks[1].send_signal(signal.SIGSTOP)
            await_culprit(build, env, "stopped", ranks[1].pid)
            ranks[1].kill()
            await_culprit(build, env, "dead", ranks[1].pid)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
    print(f"{name}: rank 1 was named as absent, stopped and dead", flush=True)


def main() -> None:
    if len(sys.argv) == 3:
        run_rank(sys.argv[2])
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    library = find_library(build)
    path = f"{library.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    plugin = {"NCCL_NET": "Weft", "NCCL_NET_PLUGIN": "weft", "LD_LIBRARY_PATH": path}
    with ThreadPoolExecutor() as pool:
        for job in (
            pool.submit(check_hung_job, build, "NCCL", plugin),
            pool.submit(check_hung_job, build, "libweft", {"LD_PRELOAD": str(library)}),
        ):
            job.result()


if __name__ == "__main__":
    main()
