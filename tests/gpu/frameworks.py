#!/usr/bin/env python3
"""PyTorch, JAX and CuPy with libweft preloaded in place of NCCL, on one GPU.

Each program runs as three jobs of two ranks: on NVIDIA's NCCL, on Weft within a host, and on Weft
between hosts. Weft's results must equal NCCL's to the last bit, which they can because a sum of two
does not depend on the order. The logs must show that Weft ran the collectives and NCCL ran nothing.
All jobs run at the same time, and each is reported whatever becomes of the others.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from ranks import Rank, describe_failures, find_library, run_ranks


@dataclass
class Program:
    module: str  # that Python must have
    script: str
    settings: dict[str, str] = field(default_factory=dict)


PROGRAMS = {
    "torch": Program("torch", "torch_parallel.py"),
    "torch-expandable": Program(
        "torch", "torch_parallel.py", {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    ),
    "jax": Program(
        "jax",
        "jax_sharding.py",
        {
            "JAX_PLATFORMS": "cuda",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            # Autotuning picks kernels by their times, so two jobs might round differently.
            "XLA_FLAGS": "--xla_gpu_autotune_level=0",
        },
    ),
    "cupy": Program("cupy", "cupy_nccl.py"),
}
# How the log says that the ranks are connected, for each way to run a program.
VIA = {"nccl": "via NET/Socket", "one-host": "via P2P", "two-hosts": "via Weft"}
# Every program calls these. A framework that used kernels of its own would leave some out.
COLLECTIVES = {"AllReduce", "AllGather", "ReduceScatter", "Send", "Recv"}
NCCL_LOG_LINE = re.compile(r"^.* NCCL (INFO|WARN) .*", re.MULTILINE)


def environment(build: Path, program: Program, way: str) -> dict[str, str]:
    env = {**os.environ, "NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"}
    env |= {"NCCL_SOCKET_IFNAME": "=lo", "no_proxy": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    if way == "nccl":
        env |= {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none", "NCCL_RAS_ENABLE": "0"}
    env["LD_PRELOAD"] = "" if way == "nccl" else str(find_library(build))
    for name, value in program.settings.items():
        env[name] = f"{env.get(name, '')} {value}".strip() if name == "XLA_FLAGS" else value
    return env


def hashes(rank: Rank) -> dict[str, str]:
    """Returns the hash of the results of each part that passed."""
    reports = [json.loads(line) for line in rank.stdout.splitlines() if line.startswith('{"part"')]
    return {report["part"]: report["hash"] for report in reports}


def find_problems(rank: Rank, way: str, under_nccl: Rank) -> list[str]:
    problems = []
    if VIA[way] not in rank.log:
        problems.append(f"its log does not say '{VIA[way]}'")
    ours, expected = hashes(rank), hashes(under_nccl)
    if not ours:
        problems.append("no part passed")
    line = NCCL_LOG_LINE.search(rank.log + rank.stdout)
    if way == "nccl":
        return problems if line else [*problems, "NVIDIA's NCCL logged nothing"]
    if line:
        problems.append(f"NVIDIA's NCCL ran, and logged: {line[0]}")
    if absent := COLLECTIVES - set(re.findall(r" plans (\w+) by ", rank.log)):
        problems.append(f"Weft ran no {', '.join(sorted(absent))}")
    for verdict, parts in {
        "results differ from NCCL's": [p for p in ours if expected.get(p, ours[p]) != ours[p]],
        "passed only on NCCL": [part for part in expected if part not in ours],
        "no results of NCCL to compare with": [part for part in ours if part not in expected],
    }.items():
        if parts:
            problems.append(f"{verdict}: {', '.join(parts)}")
    return problems


def run_job(build: Path, name: str, way: str, logs: Path, seconds: int) -> tuple[list[Rank], float]:
    """Returns the ranks, and the seconds that they took."""
    program, folder, start = PROGRAMS[name], logs / f"{name}.{way}", time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)  # the ranks must not meet an earlier run's files
    folder.mkdir(parents=True)
    script, env = Path(__file__).with_name(program.script), environment(build, program, way)
    ranks = run_ranks(build, script, folder, env, seconds, one_host=way == "one-host")
    return ranks, time.monotonic() - start


def run_programs(build: Path, names: list[str], logs: Path, seconds: int) -> int:
    """Returns the number of jobs that failed."""
    with ThreadPoolExecutor(len(PROGRAMS) * len(VIA)) as pool:
        jobs = {
            (name, way): pool.submit(run_job, build, name, way, logs, seconds)
            for name in names
            for way in VIA
        }
    failed = 0
    for (name, way), job in jobs.items():
        ranks, took = job.result()
        problems = "".join(
            f"\n   rank {rank.number}: {problem}"
            for rank, under_nccl in zip(ranks, jobs[name, "nccl"].result()[0])
            for problem in find_problems(rank, way, under_nccl)
        )
        problems += describe_failures(ranks)
        verdict = f"FAILED{problems}" if problems else ", ".join(hashes(ranks[0]))
        print(f"{name:16} {VIA[way]:14} {took:3.0f} s  {verdict}")
        failed += bool(problems)
    print(f"{len(jobs) - failed} passed, {failed} failed")
    return failed


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path, help="a build folder or an installation of Weft")
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, help="the programs to run")
    parser.add_argument("--logs", type=Path, help="keep each job's output and logs in this folder")
    parser.add_argument("--seconds", type=int, default=180, help="each job's time limit")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    build, names = options.build.resolve(), []
    find_library(build)
    for name, program in PROGRAMS.items():
        if options.only and name not in options.only:
            continue
        if importlib.util.find_spec(program.module):
            names.append(name)
        else:
            print(f"Skipped: {name}, since {sys.executable} has no module {program.module}")
    logs = (options.logs or Path(tempfile.mkdtemp(prefix="weft-frameworks-"))).resolve()
    if run_programs(build, names, logs, options.seconds):
        sys.exit(f"The jobs' output and logs are in {logs}")
    if not options.logs:
        shutil.rmtree(logs)


if __name__ == "__main__":
    main()
