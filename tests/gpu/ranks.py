"""Start a script's ranks on the one GPU, and collect what they wrote."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

RANKS = 2
GRACE_SECONDS = 5  # that a rank may outlive one that has failed
TIMED_OUT = 124


@dataclass
class Rank:
    number: int
    status: int
    stdout: str
    stderr: str
    log: str  # NCCL_DEBUG_FILE

    @property
    def last_line(self) -> str:
        return self.stdout.splitlines()[-1]


def find_library(build: Path, name: str = "libweft.so") -> Path:
    for path in build.glob(f"lib*/**/{name}"):
        return path
    sys.exit(f"{build} has no {name}; name a build folder or an installation of Weft")


def require_valid_settings(build: Path, env: dict[str, str]) -> None:
    """Weft only warns of a bad setting and takes its default, so a job would test another thing."""
    command = [str(build / "bin/weft"), "env"]
    done = subprocess.run(command, env={**env, "LD_PRELOAD": ""}, capture_output=True, text=True)
    if done.returncode:
        raise AssertionError(f"the job has a setting that Weft rejects: {done.stderr}")


def wait_for(processes: list[subprocess.Popen[bytes]]) -> list[int]:
    """Once a rank has failed, its peers would only wait for it, so they are ended."""
    while not any(statuses := [process.poll() for process in processes]) and None in statuses:
        time.sleep(0.05)
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.terminate()
    return [process.wait() for process in processes]


def run_ranks(
    build: Path,
    script: str | Path,
    folder: str | Path,
    env: dict[str, str],
    seconds: int,
    one_host: bool = False,
) -> list[Rank]:
    """Run `script RANK FOLDER` for each rank, for at most `seconds`.

    NCCL takes two ranks on one GPU only if it believes them to be on different hosts, so each has
    its own NCCL_HOSTID unless `one_host` is set. FOLDER keeps RANK.out, RANK.err and RANK.log.
    """
    require_valid_settings(build, env)
    # The preloaded library is for the rank, and not for timeout.
    command = ["timeout", "-k", "3", str(seconds), "env", f"LD_PRELOAD={env.get('LD_PRELOAD', '')}"]
    command += [sys.executable, str(script)]
    files = [[Path(folder, f"{r}.{end}") for end in ("out", "err", "log")] for r in range(RANKS)]
    processes = []
    for rank, (out, err, log) in enumerate(files):
        own = {**env, "LD_PRELOAD": "", "NCCL_DEBUG_FILE": str(log)}
        own["NCCL_HOSTID"] = "host" if one_host else f"host{rank}"
        log.write_text("")
        with out.open("w") as stdout, err.open("w") as stderr:
            arguments = [*command, str(rank), str(folder)]
            processes.append(subprocess.Popen(arguments, env=own, stdout=stdout, stderr=stderr))
    return [
        Rank(rank, status, *(path.read_text(errors="replace") for path in files[rank]))
        for rank, status in enumerate(wait_for(processes))
    ]


def describe_failures(ranks: Sequence[Rank]) -> str:
    """Returns the end of what each failed rank wrote, or "" if none failed."""
    return "".join(
        f"\n-- rank {rank.number} "
        + ("ran out of time" if rank.status == TIMED_OUT else f"ended with status {rank.status}")
        + f"\n{rank.stderr[-2000:]}-- its log\n{rank.log[-1000:]}"
        for rank in ranks
        if rank.status
    )
