#!/usr/bin/env python3
"""Run one-sided programs over Weft's TCP, on a host with an NVIDIA GPU.

Each rank is a process with a host id of its own. The puts run on NVIDIA's NCCL over the plugin and
on libweft, and must leave the same bytes in their windows. The kernels use GIN, so they run only on
NCCL. The conditions are:

  plain       nothing is in the way
  resets      Weft's connections are reset about 25 times a second by each rank
  one-queue   resets, and CUDA_DEVICE_MAX_CONNECTIONS=1, so that all streams share one queue
  dead-peer   a rank's process ends without notice

With --port they use RDMA instead, and nothing is reset.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

CONDITIONS = ("plain", "resets", "one-queue", "dead-peer")
# The programs of one tuple share their processes.
PUTS = (("put_sizes", "put_graph"), ("put_groups",))
KERNELS = (("gin",), ("gin_of_three",))
FIRST_PORT, PORTS_PER_JOB = 21000, 10
MIN_FAILOVERS = 5
# The first copy makes Weft's CUDA context, which takes seconds while other ranks' kernels spin.
SLOW_COPY_WARNING = "a copy of GPU memory for TCP has waited"
SETTINGS = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET",
    "WEFT_TRANSPORTS": "tcp",
    "WEFT_RMA": "on",
}


@dataclass
class Job:
    library: str  # "nccl" or "weft"
    condition: str
    programs: tuple[str, ...]
    log: str = ""
    faults: list[str] = field(default_factory=list)
    received: int = 0
    failovers: int = 0
    seconds: float = 0

    @property
    def name(self) -> str:
        return f"{'+'.join(self.programs)}.{self.library}.{self.condition}"

    @property
    def resets(self) -> bool:
        return self.condition in ("resets", "one-queue")

    def require(self, holds: object, fault: str) -> None:
        if not holds:
            self.faults.append(fault)

    def results(self) -> list[str]:
        return sorted(re.findall(r"result: (.*)", self.log))


def plan(conditions: list[str]) -> list[Job]:
    jobs = []
    for condition in conditions:
        if condition == "dead-peer":
            jobs += [Job("nccl", condition, (f"{kind}_to_dead_peer",)) for kind in ("put", "gin")]
        else:
            jobs += [Job("nccl", condition, programs) for programs in (*PUTS, *KERNELS)]
            jobs += [Job("weft", condition, programs) for programs in PUTS]
    return jobs


def environment(job: Job, number: int, args: argparse.Namespace, traces: str) -> dict[str, str]:
    ours = ("NCCL_", "WEFT_", "LD_PRELOAD")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env |= SETTINGS | {"WEFT_TRACE_DIR": traces, "TEST_GIN_MODULE": str(args.gin)}
    if job.library == "nccl":
        env |= {"NCCL_NET": "Weft", "NCCL_NET_PLUGIN": str(args.lib / "libnccl-net-weft.so")}
    if args.port:  # On mlx5, NCCL would rather have its kernels drive the adapter.
        env |= {"WEFT_TRANSPORTS": "ib", "NCCL_IB_DISABLE": "0", "NCCL_GIN_TYPE": "2"}
        env["NCCL_IB_HCA"] = f"={args.port}"
    if job.resets:
        first = FIRST_PORT + number * PORTS_PER_JOB
        env["WEFT_PORT_RANGE"] = f"{first}-{first + PORTS_PER_JOB - 1}"
    if job.condition == "one-queue":
        env["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    return env


def check_trace(job: Job, args: argparse.Namespace, traces: str) -> None:
    """A program has paused at its end. It made no collective, so all bytes are one-sided ones."""
    program = job.log.rpartition("begin ")[2]
    name = program.split()[0]
    sent = sum(map(int, re.findall(r"result: rank \d+ sent (\d+)", program)))
    stats = json.loads(subprocess.check_output([args.build / "bin/weft", "stats", traces]))
    conns = [
        conn
        for process in stats["processes"]
        for conn in process["connections"]
        if conn["direction"] == "receive"
        and conn["state"] != "closed"
        and conn["peer_pid"] != process["pid"]
    ]
    lanes = [lane for conn in conns for lane in conn["lanes"]]
    transport = "ib" if args.port else "tcp"
    received = sum(lane["bytes"] for lane in lanes if lane["transport"] == transport)
    failovers = sum(conn["failovers"] for conn in conns)
    job.require(received >= sent > 0, f"{name}: {transport} carried {received} of {sent} bytes")
    job.require(
        failovers >= MIN_FAILOVERS if job.resets else not failovers,
        f"{name}: the trace has {failovers} failovers",
    )
    job.received += received
    job.failovers += failovers


def check_log(job: Job) -> None:
    log = job.log
    job.faults[:0] = re.findall(r"failed: (rank \d.*|hang)", log)
    for program in job.programs:
        job.require(f"passed {program} in" in log, f"{program} did not pass")
    if job.library == "nccl":
        tables = set(re.findall(r"RMA/Plugin: Assigned plugin (\S+)", log))
        job.require(tables == {"Weft"}, f"NCCL took the RMA tables {sorted(tables)}")
    if job.condition == "dead-peer":
        warning = r"WARN NET/Weft: .*sending to rank 1 .*the peer has exited"
        in_time = log.partition("\npassed ")[0]
        job.require(re.search(warning, in_time), "no warning named the dead rank")
    elif job.resets:
        job.require("failed over" in log, "no failover was logged")
    else:
        warnings = re.findall(r"WARN \S*Weft: (.*)", log)
        job.faults += [f"Weft warned: {text}" for text in warnings if SLOW_COPY_WARNING not in text]


def perform(job: Job, number: int, args: argparse.Namespace) -> None:
    library = args.libnccl if job.library == "nccl" else args.lib / "libweft.so"
    command = [args.build / "bin/test-one-sided", "--timeout", str(args.timeout), library]
    command += [f"{program}/hosts" for program in job.programs]
    start = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as traces,
        subprocess.Popen(
            command,
            env=environment(job, number, args, traces),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process,
    ):
        assert process.stdin and process.stdout
        for line in process.stdout:
            job.log += line
            if line == "paused\n":
                check_trace(job, args, traces)
                print(file=process.stdin, flush=True)
    job.seconds = time.monotonic() - start
    job.require(not process.returncode, f"exit status {process.returncode}")
    check_log(job)
    (args.logs / f"{job.name}.log").write_text(job.log)


def compare_results(jobs: list[Job]) -> None:
    first: dict[tuple[str, ...], Job] = {}
    for job in jobs:
        if not job.faults:
            other = first.setdefault(job.programs, job)
            job.require(job.results() == other.results(), f"its results differ from {other.name}'s")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("build", type=Path, help="the build folder")
    add("libnccl", type=Path, help="NVIDIA's libnccl.so.2, from 2.32, with ../include beside it")
    add("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS, metavar="CONDITION")
    add("--match", default="", help="run the jobs whose names have this regular expression")
    add("--port", help="an RDMA port that reaches the GPU's memory")
    add("--gin", type=Path, help="a module that compile-gin has made (default: make it)")
    add("--jobs", type=int, choices=range(1, 17), default=2, metavar="N", help="at once (2)")
    add("--timeout", type=int, default=60, help="seconds for each program (60)")
    add("--logs", type=Path, help="the folder for logs (default: BUILD/one-sided-logs)")
    args = parser.parse_args()
    args.build, args.libnccl = args.build.resolve(), args.libnccl.resolve()
    plugin = next(args.build.glob("lib*/**/libnccl-net-weft.so"), None)
    if not plugin or not (args.build / "bin/test-one-sided").exists():
        parser.error(f"{args.build} lacks test-one-sided, which is built where the CUDA toolkit is")
    args.lib = plugin.parent
    args.logs = args.logs or args.build / "one-sided-logs"
    if not args.gin:
        include, args.gin = args.libnccl.parent.parent / "include", args.build / "test-gin.so"
        if not (include / "nccl_device.h").exists():
            parser.error(f"{include} lacks NCCL's device headers; give --gin")
        subprocess.run([Path(__file__).with_name("compile-gin"), include, args.gin], check=True)
    args.gin = args.gin.resolve()
    return args


def main() -> int:
    args = parse_arguments()
    jobs = [job for job in plan(args.conditions) if re.search(args.match, job.name)]
    jobs = [job for job in jobs if not (args.port and job.resets)]
    if not jobs:
        sys.exit(f"No job's name has {args.match}.")
    args.logs.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda number: perform(jobs[number], number, args), range(len(jobs))))
    compare_results(jobs)
    for job in jobs:
        counts = f"{job.received >> 20:5} MiB {job.failovers:5} failovers {job.seconds:5.1f} s"
        print(f"{job.name:36} {counts}  {'; '.join(job.faults[:3]) or 'ok'}")
    failed = sum(bool(job.faults) for job in jobs)
    print(f"{len(jobs) - failed} passed, {failed} failed; the logs are in {args.logs}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
