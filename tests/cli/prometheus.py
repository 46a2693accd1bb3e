"""Judges Weft's alert rules with promtool, on metrics that a real job has given."""

import json
import re
import shutil
import subprocess
import time

from common import BIN, SOURCE

MONITORING = SOURCE / "tools/monitoring"
ALERTS = re.findall(r"- alert: (\w+)", (MONITORING / "alerts.yml").read_text())
STEP_SECONDS, STEPS = 30, 10


def require(case, program):
    if not shutil.which(program):
        case.skipTest(f"{program} is in the package prometheus")


def scrape(case):
    """Returns the time, and the value of each series on all hosts of a Fleet, or on this one."""
    prefixes = map(case.on, range(len(case.names))) if hasattr(case, "names") else [[]]
    hosts = [
        subprocess.Popen(
            [*prefix, BIN / "weft", "stats", "--prometheus"],
            env=case.environment(),
            stdout=subprocess.PIPE,
            text=True,
        )
        for prefix in prefixes
    ]
    lines = [line for host in hosts for line in host.communicate()[0].splitlines()]
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return time.monotonic(), {series: float(value) for series, value in samples}


def continued(healthy, earlier, later):
    """Gives the series as if the job had gone on for minutes as it did between two scrapes."""
    for series, value in later[1].items():
        name = series.split("{")[0]
        step = 0
        if name.endswith("_total"):
            step = (value - earlier[1].get(series, value)) * STEP_SECONDS / (later[0] - earlier[0])
        elif name.endswith("_wait_seconds") and value > earlier[1].get(series, value) > 0:
            step = STEP_SECONDS
        values = f"{healthy[1].get(series, '_')} {value}+{max(step, 0):.6f}x{STEPS}"
        yield {"series": series, "values": values}


def firing(case, healthy, earlier, later):
    """Returns the names of the alerts that fire in the end."""
    test = {
        "interval": f"{STEP_SECONDS}s",
        "input_series": [*continued(healthy, earlier, later)],
        "alert_rule_test": [
            {"eval_time": f"{STEP_SECONDS * STEPS}s", "alertname": name} for name in ALERTS
        ],
    }
    rules = {"rule_files": [str(MONITORING / "alerts.yml")], "evaluation_interval": "30s"}
    path = case.folder / "rules-test.json"
    path.write_text(json.dumps({**rules, "tests": [test]}))
    # The test expects every alert to be quiet, so promtool lists those that fire.
    done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    names = set(re.findall(r"alertname: (\w+), time", done.stdout + done.stderr))
    case.assertEqual(bool(done.returncode), bool(names), done.stdout + done.stderr)
    return names
