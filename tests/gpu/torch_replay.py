#!/usr/bin/env python3
"""Recordings of unmodified PyTorch, on one GPU.

  torch_replay.py BUILD

Two jobs of two processes train with DDP on libweft while it records. One goes on to subgroups,
sends and a captured graph, and ends; its recording must replay whole, on host memory and on the
GPU. The other has non-blocking communicators, and is killed while rank 0 is in a collective that
rank 1 never calls; its recording must replay up to that call, also with its last record torn.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ranks import find_library, require_valid_settings
from torch_check import train
from torch_library import captured, subgroups_and_sends

STEPS = 10
GRADIENT_BYTES = 4 * (2 * 512 * 2047 + 2047 + 512)  # of the model in train()
UNMATCHED_COUNT = 12345  # elements of the all-reduce that only rank 0 calls


def run_rank(rank: int, folder: str, ending: str) -> None:
    import torch
    import torch.distributed as dist

    signal.alarm(100)
    store, device = f"file://{folder}/store", torch.device("cuda:0")
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", store, rank=rank, world_size=2, device_id=device)
    train(rank, STEPS)
    if ending == "whole":
        subgroups_and_sends(rank)
        captured(rank)
        dist.destroy_process_group()
        return
    data = torch.ones(UNMATCHED_COUNT, device="cuda")
    torch.cuda.synchronize()
    threading.Timer(0.5, os.write, [1, b"ready\n"]).start()  # the next call may not return
    if rank == 0:
        dist.all_reduce(data, async_op=True)
    signal.pause()


def record(build: Path, folder: Path, ending: str) -> Path:
    library = find_library(build)
    env = {**os.environ, "LD_PRELOAD": str(library), "WEFT_RECORD": f"{folder}/ddp.rec"}
    env["TORCH_NCCL_USE_COMM_NONBLOCKING"] = "1" if ending == "killed" else "0"
    require_valid_settings(build, env)
    command = [sys.executable, __file__, str(folder), ending]
    ranks = [subprocess.Popen([*command, r], env=env, stdout=subprocess.PIPE) for r in "01"]
    if ending == "killed":
        ready = [rank.stdout is not None and b"ready\n" in rank.stdout for rank in ranks]
        for rank in ranks:
            rank.kill()
        assert all(ready), "the job ended before it could be killed"
    statuses = [rank.wait() for rank in ranks]
    assert statuses == [-signal.SIGKILL if ending == "killed" else 0] * 2, statuses
    return folder / "ddp.rec"


def replay(build: Path, recording: Path, *options: str) -> Any:
    command = [str(build / "bin/weft"), "replay", str(recording), *options]
    return json.loads(subprocess.check_output(command, timeout=60))


def check_training(build: Path, recording: Path, *options: str, unreplayed: int) -> Any:
    report = replay(build, recording, "--json", *options)
    summary = f"{report['replayed']} of {report['recorded']} calls in {report['seconds']} s"
    print(f"{recording.parent.name:6} {report['memory']:4} {summary} {report['notes']}", flush=True)
    rows = [row for row in report["results"] if row["call"] == "AllReduce" and row["in_place"]]
    assert sum(row["bytes"] * row["count"] for row in rows) >= STEPS * GRADIENT_BYTES, rows
    assert (report["processes"], report["recorded"] - report["replayed"]) == (2, unreplayed)
    return report


def check_whole(build: Path, folder: Path) -> None:
    recording = record(build, folder, "whole")
    for options in ([], ["--gpu"]):
        check_training(build, recording, *options, unreplayed=0)
    calls = replay(build, recording, "--convert=json")["calls"]
    assert sum(bool(call.get("graph")) for call in calls) == 2, "a captured call at each rank"
    assert {"Send", "Recv", "CommDestroy"} <= {call["call"] for call in calls}
    assert len(replay(build, recording, "--convert=perfetto")["traceEvents"]) == len(calls) + 2


def check_killed(build: Path, folder: Path) -> None:
    recording = record(build, folder, "killed")
    note = check_training(build, recording, "--gpu", unreplayed=1)["notes"][0]["text"]
    assert note.startswith("rank 1 ") and f"AllReduce of {UNMATCHED_COUNT} float" in note, note
    for file in folder.glob("ddp.*.rec"):
        os.truncate(file, file.stat().st_size - 5)
    assert "cut off" in str(check_training(build, recording, unreplayed=1)["notes"])


def main() -> None:
    if len(sys.argv) == 4:
        run_rank(int(sys.argv[3]), sys.argv[1], sys.argv[2])
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    os.environ["NCCL_SOCKET_IFNAME"] = "=lo"
    with tempfile.TemporaryDirectory() as top, ThreadPoolExecutor() as pool:
        jobs = []
        for name, check in (("whole", check_whole), ("killed", check_killed)):
            Path(top, name).mkdir()
            jobs.append(pool.submit(check, build, Path(top, name)))
        for job in jobs:
            job.result()
    print("Both recordings of DDP replay")


if __name__ == "__main__":
    main()
