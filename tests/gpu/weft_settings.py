"""The guard against rejected settings, for the scripts that start PyTorch's ranks."""

from __future__ import annotations

import subprocess
from pathlib import Path


def require_valid_settings(build: Path, env: dict[str, str]) -> None:
    """Weft only warns of a bad setting and takes its default, so a job would test another thing."""
    command = [str(build / "bin/weft"), "env"]
    done = subprocess.run(command, env={**env, "LD_PRELOAD": ""}, capture_output=True, text=True)
    if done.returncode:
        raise AssertionError(f"the job has a setting that Weft rejects: {done.stderr}")
