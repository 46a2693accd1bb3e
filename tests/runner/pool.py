"""Runs jobs side by side, so that the cores stay busy while tests wait."""

from __future__ import annotations

import contextlib
import enum
import os
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

BACKGROUND_SLOTS = 2  # each of those jobs spreads over the cores by itself
POLL_SECONDS = 0.05
# Compilers and verifiers roam over large heaps, and are faster when those have huge pages.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class Kind(enum.Enum):
    FOREGROUND = enum.auto()  # at normal priority, since a test reacts to timers and to its peers
    BACKGROUND = enum.auto()  # only computes, at the lowest priority, in the time that tests leave
    ALONE = enum.auto()  # at normal priority, with only background jobs beside it


@dataclass
class Job:
    name: str
    command: list[str]
    kind: Kind = Kind.FOREGROUND
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    cost: float = 0  # the waiting job with the highest cost starts first
    lock: str | None = None  # two jobs with the same lock never run at once
    timeout: float = 1800
    forbidden: list[str] = field(default_factory=list)  # patterns that fail it if it prints them
    then: Callable[[], list[Job]] = list  # gives the jobs that can start once this one has passed


@dataclass
class Result:
    job: Job
    status: int | None  # None if the job ran out of time
    log: Path
    seconds: float
    cpu_seconds: float

    def output(self) -> str:
        return self.log.read_text(errors="replace")


class Running:
    def __init__(self, job: Job, logs: Path) -> None:
        self.job, self.began, self.timed_out = job, time.monotonic(), False
        self.log = logs / f"{job.name.replace('/', '-')}.log"
        niceness, tuning = ("19", HUGE_PAGES) if job.kind is Kind.BACKGROUND else ("0", {})
        with self.log.open("wb") as log:
            # The job gets a process group and not a session. Linux can share the cores equally
            # between sessions, whatever their priorities.
            self.process = subprocess.Popen(
                ["nice", "-n", niceness, *job.command],
                env={**tuning, **os.environ, **job.env},
                cwd=job.cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=os.setpgrp,
            )

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def poll(self) -> Result | None:
        seconds = time.monotonic() - self.began
        pid, status, usage = os.wait4(self.process.pid, os.WNOHANG)
        if not pid:
            if seconds > self.job.timeout:
                self.timed_out = True
                self.kill()
            return None
        self.process.returncode = os.waitstatus_to_exitcode(status)
        self.kill()  # a process that the job left behind would disturb the deadline tests
        code = None if self.timed_out else self.process.returncode
        return Result(self.job, code, self.log, seconds, usage.ru_utime + usage.ru_stime)


def next_job(waiting: list[Job], running: list[Job], slots: int) -> Job | None:
    busy = Counter(job.kind for job in running)
    locks = {job.lock for job in running if job.lock}
    room = {
        Kind.FOREGROUND: busy[Kind.FOREGROUND] < slots and not busy[Kind.ALONE],
        Kind.BACKGROUND: busy[Kind.BACKGROUND] < BACKGROUND_SLOTS,
        Kind.ALONE: not busy[Kind.FOREGROUND] and not busy[Kind.ALONE],
    }
    for job in sorted(waiting, key=lambda job: -job.cost):
        if room[job.kind] and job.lock not in locks:
            return job
        if job.kind is Kind.ALONE:  # cheaper jobs must not keep it waiting
            room[Kind.FOREGROUND] = False
    return None


def run(jobs: list[Job], slots: int, logs: Path, passes: Callable[[Result], bool]) -> None:
    """Runs the jobs and those that follow from them. `passes` judges each one as it ends."""
    waiting = list(jobs)
    running: list[Running] = []
    logs.mkdir(parents=True, exist_ok=True)
    try:
        while waiting or running:
            while job := next_job(waiting, [entry.job for entry in running], slots):
                waiting.remove(job)
                running.append(Running(job, logs))
            time.sleep(POLL_SECONDS)
            for entry in list(running):
                if result := entry.poll():
                    running.remove(entry)
                    if passes(result):
                        waiting += entry.job.then()
    finally:
        for entry in running:
            entry.kill()
