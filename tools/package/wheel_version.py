"""Gives scikit-build-core the wheel's version."""

import subprocess
from pathlib import Path


def dynamic_metadata(_settings: object, _project: object) -> dict[str, str]:
    script = Path(__file__).with_name("version")
    return {"version": subprocess.check_output(["bash", script], text=True).strip()}
