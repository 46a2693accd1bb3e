"""The part of tests/run that follows the installing of packages."""

import argparse
import os
import signal
import sys

import pool
import stages
from report import Report, expected_skips


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="+", choices=(*stages.STAGES, "quick"))
    parser.add_argument("--strict", action="store_true", help="fail on an unexpected skip")
    parser.add_argument("--require-hip", action="store_true")
    options = parser.parse_args()

    os.chdir(stages.ROOT)
    # Exiting, unlike dying, lets the pool kill its jobs.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    strict = options.strict or os.environ.get("CI", "").lower() in ("true", "1")
    report = Report(expected_skips(stages.ROOT / "tests/expected-skips", stages.ROOT), strict)
    # Tests wait for much of their time, so there is one more of them than there are cores.
    slots = int(os.environ.get("TEST_JOBS", stages.CORES + 1))
    jobs = stages.first_jobs(set(options.stages), options.require_hip)
    pool.run(jobs, slots, stages.OUT / "logs", report.add)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
