"""One process of test-releases: its environment, its steps, and what it leaves behind."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

COMMON_SETTINGS = {
    "NCCL_NET": "Weft",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET,REG",
    # The blocks of all ranks must be on the GPU at once.
    "NCCL_MAX_NCHANNELS": "2",
    # The port of NCCL's RAS is fixed, and every rank of every job would want it.
    "NCCL_RAS_ENABLE": "0",
    # Loading a kernel waits for the whole GPU, and so for another rank's kernel that waits for it.
    "CUDA_MODULE_LOADING": "EAGER",
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    # Older releases do not log which table they have taken, but the loader does.
    "LD_DEBUG": "bindings",
}


class JobError(Exception):
    """The job cannot go on."""


@dataclass(frozen=True)
class Counts:
    """An answer of the program. Bytes count from its start; `lanes` has only open connections."""

    versions: list[int]  # of each rank's NCCL
    windows: int  # the ranks that hold an ncclWindow
    gpu_free: int
    busy_ns: int  # that the last operation, `open` or `window` took
    cpu_ns: int  # of the whole process
    lanes: dict[str, int]  # received, by TRANSPORT/RAIL, as Weft counts
    ports: dict[str, int]  # sent, as the simulator counts
    regions: int  # registered with the ports now
    gpu_regions: int
    dmabufs: int
    flushes: int
    gpu_read: int
    gpu_written: int
    in_place: int  # GPU bytes moved in the ranks' own buffers
    switched_at: int  # what all ports had sent when one last went down or up

    def received(self, transport: str = "") -> int:
        return sum(count for lane, count in self.lanes.items() if lane.startswith(transport))

    def sent(self) -> int:
        return sum(self.ports.values())


@dataclass(frozen=True)
class Setup:
    """Where a job runs, with how many ranks, and for how long."""

    program: Path
    copies: Path  # as Release.install has filled it
    scratch: Path  # an empty folder
    logs: Path  # an empty folder, which may outlast the job
    ranks: int
    seconds: float  # for the whole job


def environment(setup: Setup, settings: dict[str, str]) -> dict[str, str]:
    ours = ("NCCL_", "WEFT_", "SIM_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    folders = [f"{setup.copies}/rank{rank}" for rank in range(setup.ranks)]
    folders.append(f"{setup.program.parent.parent}/sim")
    env["LD_LIBRARY_PATH"] = ":".join(filter(None, [*folders, env.get("LD_LIBRARY_PATH")]))
    env["LD_DEBUG_OUTPUT"] = f"{setup.scratch}/loader"
    env["SIM_ROOT"] = env["WEFT_TRACE_DIR"] = str(setup.scratch)
    for rank in range(setup.ranks):
        env[f"RANK{rank}_NCCL_HOSTID"] = env[f"RANK{rank}_NCCL_NET_PLUGIN"] = f"rank{rank}"
        env[f"RANK{rank}_NCCL_DEBUG_FILE"] = f"{setup.logs}/rank{rank}.log"
        # NCCL's own verbs code would open the simulated ports too, and take their events.
        env[f"RANK{rank}_NCCL_IB_DISABLE"] = "1"
    return {**env, **COMMON_SETTINGS, **settings}


class Job:
    """A running test-releases. Call `stop` however the job ends."""

    def __init__(self, setup: Setup, ports: int, gpu: str, settings: dict[str, str]) -> None:
        self.setup = setup
        self.start = time.monotonic()
        self.transcript = (setup.logs / "steps.log").open("w", buffering=1)
        with (setup.logs / "errors.log").open("w") as errors:
            self.process = subprocess.Popen(
                [str(setup.program), str(setup.copies), str(setup.ranks), str(ports), gpu],
                env=environment(setup, settings),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def seconds_left(self) -> float:
        return max(self.start + self.setup.seconds - time.monotonic(), 0)

    def step(self, step: str) -> Counts:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):  # Its exit is reported below.
            os.write(self.process.stdin.fileno(), f"{step}\n".encode())
        if not select.select([self.process.stdout], [], [], self.seconds_left())[0]:
            raise JobError(f"{step}: no answer within the job's {self.setup.seconds:g} s")
        line = self.process.stdout.readline()
        if not line:
            raise JobError(f"{step}: {self.await_exit() or 'it has exited'}")
        self.transcript.write(f"{time.monotonic() - self.start:7.3f} {step}: {line}")
        return Counts(**json.loads(line))

    def await_exit(self) -> str:
        """Returns what was wrong with the program's exit, if anything."""
        try:
            status = self.process.wait(self.seconds_left())
        except subprocess.TimeoutExpired:
            return f"no exit within the job's {self.setup.seconds:g} s"
        last = (self.setup.logs / "errors.log").read_text(errors="replace").splitlines()[-1:]
        ending = f"signal {-status}" if status < 0 else f"exit status {status}"
        return ", ".join([*last, ending]) if status else ""

    def finish(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        if fault := self.await_exit():
            raise JobError(f"at the end: {fault}")

    def stop(self) -> None:
        with self.process, self.transcript:
            self.process.kill()

    def log(self) -> str:
        """NCCL's log, with Weft's, of all ranks."""
        files = sorted(self.setup.logs.glob("rank*.log"))
        return "".join(file.read_text(errors="replace") for file in files)

    def tables(self) -> set[tuple[int, int]]:
        """Returns (rank, version) for each net table that NCCL has looked up in a plugin."""
        text = (self.setup.scratch / f"loader.{self.process.pid}").read_text(errors="replace")
        found = re.findall(r"-rank(\d+)\.so \[0\]: normal symbol `ncclNetPlugin_v(\d+)'", text)
        return {(int(rank), int(abi)) for rank, abi in found}
