"""The jobs of each stage. A build is a job too, and the jobs that need it follow from it."""

from __future__ import annotations

import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pool import Job, Kind

ROOT = Path(__file__).resolve().parents[2]
OUT = ROOT / "build-test"
CORES = len(os.sched_getaffinity(0))
STAGES = ("plain", "guest", "model", "lint", "asan", "tsan", "fuzz")

REQUIRED = [
    f"-DWEFT_{x}=ON" for x in ("WERROR", "VERBS", "COMMAND", "RDMACM", "DRM", "HTTP", "TESTS")
]
# A release's code, built sooner. Its benchmarks work, but give no figures to quote.
RELEASE = ["-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O3 -g1 -DNDEBUG", "-DWEFT_QUICK_LINKS=ON"]
# For each sanitized build, its sanitizers and its further flags.
SANITIZED = {
    # UBSan's messages and its runtime would double the time that a process takes to start and end.
    "asan": ("address,undefined", "-fsanitize-undefined-trap-on-error"),
    "tsan": ("thread", ""),
    "fuzz": ("fuzzer-no-link,address,undefined", ""),
}

# Weft only warns of a bad setting, so a script that gave one would test the default instead.
REJECTED_SETTING = r"\w+=.* is not valid, so it is taken as|\w+ is not a setting and has no effect"

TEST_ENV = {
    "CRITERION_VERBOSITY_LEVEL": "1",  # Criterion names its skips only when it is verbose
    # TSan would sleep for a second at each exit, and every test is a process.
    "TSAN_OPTIONS": f"atexit_sleep_ms=0 suppressions='{ROOT}/tests/tsan.supp'",
    # LeakSanitizer can crash on its own guess at where a module's thread-local variables are.
    # UBSan's trap is an illegal instruction.
    "ASAN_OPTIONS": "intercept_tls_get_addr=0 handle_sigill=1",
}
# Old sanitizer runtimes do not survive the address randomisation of new kernels.
FIXED_ADDRESSES = ["setarch", "-R"]

# The ctest tests of `tests/run quick`. A value replaces the test's own filter.
QUICK = {
    "faults": None,
    "rdma-simulated-mlx5": None,
    "conformance-tcp": None,
    "library": "!(results|schedules|collnet|deadline*)/*",
    "unit": "!(plans|graphs|deadline*)/*",
    "conformance-simulated-mlx5": None,
    "schedules": None,
    "soak": None,
    "soak-simulated": None,
    "plugins": None,
    "flows": None,
}
KNOWN_PROPERTIES = {
    *("COST", "ENVIRONMENT", "FAIL_REGULAR_EXPRESSION", "LABELS", "RUN_SERIAL"),
    *("SKIP_REGULAR_EXPRESSION", "WORKING_DIRECTORY"),
}
BUILD_COST = 1000  # a build starts before any test, since it leads to more jobs
# Deadline tests leave the cores mostly idle, so they run while there is still much to compile.
DEADLINE_COST = 900
GUEST_COST = 500  # the guest is the longest test


def build(name: str, options: list[str], then: Callable[[], list[Job]], target: str = "all") -> Job:
    folder = str(OUT / name)
    steps = (
        ["cmake", "-S", str(ROOT), "-B", folder, "-G", "Ninja", *REQUIRED, *options],
        ["ninja", "-C", folder, f"-j{CORES}", target],
    )
    return Job(
        f"build/{name}",
        ["sh", "-c", " && ".join(map(shlex.join, steps))],
        Kind.FOREGROUND if name == "plain" else Kind.BACKGROUND,
        env={"CC": "clang" if name == "fuzz" else "gcc"},
        cost=BUILD_COST,
        then=then,
    )


def ctest_job(build_name: str, test: dict[str, Any]) -> Job:
    properties = {entry["name"]: entry["value"] for entry in test["properties"]}
    if unknown := properties.keys() - KNOWN_PROPERTIES:
        raise SystemExit(f"tests/run does not implement {unknown}, which {test['name']} has")
    settings = dict(entry.split("=", 1) for entry in properties.get("ENVIRONMENT", ()))
    alone = properties.get("RUN_SERIAL")
    return Job(
        f"{build_name}/{test['name']}",
        [*FIXED_ADDRESSES, *test["command"]],
        Kind.ALONE if alone else Kind.FOREGROUND,
        env={**TEST_ENV, **settings},
        cwd=properties["WORKING_DIRECTORY"],
        cost=DEADLINE_COST if alone else properties.get("COST", 0),
        lock=test["name"],  # two builds of one suite could choose the same ports
        forbidden=properties.get("FAIL_REGULAR_EXPRESSION", []),
    )


def ctest_jobs(folder: Path) -> list[Job]:
    """The pool runs ctest's tests itself, so that those of all builds share the cores."""
    listing = subprocess.check_output(["ctest", "--show-only=json-v1"], cwd=folder)
    return [ctest_job(folder.name, test) for test in json.loads(listing)["tests"]]


def quick_jobs() -> list[Job]:
    jobs = {job.name: job for job in ctest_jobs(OUT / "plain")}
    chosen = [jobs[f"plain/{name}"] for name in QUICK]
    for job, pattern in zip(chosen, QUICK.values()):
        if pattern:
            job.command[job.command.index("--filter") + 1] = pattern
    return chosen


def guest_jobs() -> list[Job]:
    if platform.machine() != "x86_64":
        reason = "the guest runs this machine's programs, and emulates only x86-64"
        return [Job("guest", ["echo", f"Skipped: {reason}"])]
    command = ["tests/guest/boot", "tests/guest/suites", str(OUT / "plain")]
    return [
        Job("guest", command, cost=GUEST_COST, forbidden=[REJECTED_SETTING]),
        Job(
            "guest-deadlines",
            [*command, "deadlines"],
            Kind.ALONE,
            cost=DEADLINE_COST,
            forbidden=[REJECTED_SETTING],
        ),
    ]


def lint_job() -> Job:
    # Formatters change their output between releases, so tests/requirements.txt pins them.
    script = """set -e
        [ -x "$1/bin/pip" ] || /usr/bin/python3 -m venv "$1"
        "$1/bin/pip" -q --disable-pip-version-check install --no-compile -r tests/requirements.txt
        PATH=$1/bin:$PATH exec tests/lint "$2"
    """
    command = ["sh", "-c", script, "lint", str(OUT / "venv"), str(OUT / "plain")]
    return Job("lint", command, Kind.BACKGROUND)


def nccl_api_job() -> Job:
    # The comparison fetches NVIDIA's package, whose device headers the GIN kernel needs.
    script = """set -e
        "$1" -B tests/api/compare.py "$2" "$3"
        for include in "$3"/*/nvidia/nccl/include; do
            [ ! -d "$include" ] || tests/one_sided/compile-gin "$include" "$2/test-gin.so"
        done
    """
    command = [
        "sh",
        "-c",
        script,
        "nccl-api",
        sys.executable,
        str(OUT / "plain"),
        str(OUT / "nccl"),
    ]
    return Job("nccl-api", command, Kind.BACKGROUND)


def fuzz_jobs() -> list[Job]:
    # A fuzzer stops after a fixed time, so it would try fewer inputs beside other tests.
    return [Job("fuzz", ["tests/fuzz/run", str(OUT / "fuzz"), str(OUT)], Kind.ALONE, cost=-1)]


def sanitized_build(name: str) -> Job:
    sanitizers, flags = SANITIZED[name]
    options = [f"-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O1 -g1 {flags}", f"-DWEFT_SANITIZE={sanitizers}"]
    options += ["-DWEFT_CUDA=OFF", "-DWEFT_HIP=OFF"]
    if name == "fuzz":
        return build(name, options, fuzz_jobs, "fuzzers")
    return build(name, options, lambda: ctest_jobs(OUT / name))


def first_jobs(stages: set[str], require_hip: bool) -> list[Job]:
    def after_plain() -> list[Job]:
        jobs = []
        if "plain" in stages:
            jobs += [*ctest_jobs(OUT / "plain"), nccl_api_job()]
            jobs.append(Job("python", ["tests/python/run", str(OUT / "plain")]))
        elif "quick" in stages:
            jobs += quick_jobs()
        if "guest" in stages:
            jobs += guest_jobs()
        if "lint" in stages:
            jobs.append(lint_job())
        return jobs

    jobs = []
    if stages & {"plain", "quick", "guest", "lint"}:
        hip = f"-DWEFT_HIP={'ON' if require_hip else 'AUTO'}"
        jobs.append(build("plain", [*RELEASE, hip], after_plain))
    jobs += [sanitized_build(name) for name in SANITIZED if name in stages]
    if "model" in stages:
        jobs.append(Job("model", ["tests/model/check"], Kind.BACKGROUND))
    return jobs
