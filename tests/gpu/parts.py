"""The ranks' side of frameworks.py: run a program's parts, and report each one's results."""

from __future__ import annotations

import faulthandler
import hashlib
import json
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


def start_rank() -> tuple[int, Path]:
    """Returns the rank, and the folder that the job's ranks share."""
    if len(sys.argv) != 3:
        sys.exit(f"{sys.argv[0]} is one rank of a job; run frameworks.py")
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # shows where a rank was at the time limit
    return int(sys.argv[1]), Path(sys.argv[2])


def from_rank_0(rank: int, path: Path, make: Callable[[], bytes]) -> bytes:
    if rank == 0:
        draft = path.with_suffix(".draft")
        draft.write_bytes(make())
        draft.rename(path)
    while not path.exists():
        time.sleep(0.01)
    return path.read_bytes()


def run_parts(parts: Iterable[Callable[..., Iterable[Any]]], *arguments: Any) -> int:
    """Print a line of JSON for each part that passes, with a hash of the NumPy arrays it yields.

    A part that fails does not stop the others. Returns the exit status.
    """
    status = 0
    for part in parts:
        start, digest = time.monotonic(), hashlib.sha256()
        try:
            for array in part(*arguments):
                digest.update(array.tobytes())
        except Exception:
            traceback.print_exc()
            status = 1
            continue
        report = {"part": part.__name__, "hash": digest.hexdigest()}
        print(json.dumps({**report, "seconds": round(time.monotonic() - start, 1)}), flush=True)
    return status
