"""The judgement of tests/run: its skips, failures, rejected settings and deadline tests."""

import contextlib
import io
import json
import os
import sys
import textwrap

from common import BIN, PATIENCE, SOURCE, Case, Rejected

sys.path.append(str(SOURCE / "tests/runner"))
import pool  # noqa: E402
import stages  # noqa: E402
from pool import Job, Kind  # noqa: E402
from report import Report, expected_skips  # noqa: E402

EXPECTED = """
[The machine has no GPU]
if = ! test -e gpu
skips = ^one: .*needs a GPU$
"""
C_TESTS = """#include <criterion/criterion.h>
Test(fast, passes) { cr_assert(true); }
Test(gpu, skips) { cr_skip_test("it needs a GPU"); }
Test(deadline_fast, passes) { cr_assert(true); }
Test(deadline_gpu, passes) { cr_assert(true); }
"""
PYTHON_TESTS = textwrap.dedent("""
    import unittest
    class Gpu(unittest.TestCase):
        def test_skips(self): self.skipTest("it needs a GPU")
    class DeadlineClose(unittest.TestCase):
        def test_fails(self): self.fail()
""")


def shell(name, script, **options):
    return Job(name, ["sh", "-c", script], **options)


class Runner(Case):
    def run_jobs(self, *jobs, strict=True):
        """Returns the run's exit status, and keeps what it printed."""
        (self.folder / "expected").write_text(EXPECTED)
        report = Report(expected_skips(self.folder / "expected", self.folder), strict)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            pool.run(list(jobs), 2, self.folder / "logs", report.add)
            status = report.finish()
        self.output = output.getvalue()
        return status

    def python_tests(self, *options):
        (self.folder / "test_sample.py").write_text(PYTHON_TESTS)
        main = [sys.executable, "-B", str(SOURCE / "tests/cli/main.py")]
        return [*main, "test_*.py", f"--folder={self.folder}", *options]

    def criterion_tests(self):
        (self.folder / "sample.c").write_text(C_TESTS)
        self.run_program(
            "cc", self.folder / "sample.c", "-o", self.folder / "sample", "-lcriterion"
        )
        return str(self.folder / "sample")


class Skips(Runner):
    def test_only_a_listed_skip_passes_a_strict_run_and_any_run_names_it(self):
        for command in (
            ["echo", "Skipped: it needs a GPU"],
            self.python_tests("--deadlines=none"),
            [self.criterion_tests(), "--filter=!(deadline*)/*"],
        ):
            listed, unlisted = (Job(name, command, env=stages.TEST_ENV) for name in ("one", "two"))
            self.assertEqual(self.run_jobs(listed), 0, self.output)
            self.assertRegex(self.output, "as expected:\n.*needs a GPU\n +in one")
            self.assertEqual(self.run_jobs(listed, unlisted), 1)
            self.assertEqual(self.run_jobs(unlisted, strict=False), 0)
            self.assertRegex(self.output, "does not expect it:\n.*needs a GPU\n +in two")

    def test_a_skip_is_not_expected_on_a_machine_that_has_what_the_test_needs(self):
        (self.folder / "gpu").touch()
        self.assertEqual(self.run_jobs(shell("one", "echo Skipped: it needs a GPU")), 1)

    def test_a_filter_that_matches_nothing_fails(self):
        for command in (
            self.python_tests("-k", "Gone"),
            [self.criterion_tests(), "--filter=gone/*"],
        ):
            self.assertEqual(self.run_jobs(Job("one", command, env=stages.TEST_ENV)), 1)


class Failures(Runner):
    def test_a_failed_job_shows_its_output_and_starts_nothing_that_needs_it(self):
        broken = shell("build", "echo no compiler; exit 3", then=lambda: [shell("suite", "true")])
        self.assertEqual(self.run_jobs(broken, shell("other", "true"), strict=False), 1)
        self.assertIn("no compiler", self.output)
        self.assertTrue(self.output.endswith("1 passed, 1 failed\n"), self.output)

    def test_the_summary_repeats_how_a_failed_job_ended(self):
        script = "seq 300; echo '[FAIL] a::b'; seq -f '[SKIP] a::%g: no GPU' 50; exit 1"
        self.run_jobs(shell("one", script), strict=False)
        summary = self.output.partition("\nFailed:")[2]
        self.assertRegex(summary, r"300\n +\[FAIL\] a::b\n")
        self.assertLess(summary.count("\n"), 30)

    def test_a_sanitizers_report_fails_a_job_and_its_name_in_a_skip_does_not(self):
        for line, status in (("ERROR: LeakSanitizer", 1), ("[SKIP] a::b: LeakSanitizer", 0)):
            job = Job("one", ["echo", line], forbidden=["Sanitizer"])
            self.assertEqual(self.run_jobs(job, strict=False), status)

    def test_a_job_that_hangs_is_killed(self):
        self.assertEqual(self.run_jobs(shell("one", "sleep 1000", timeout=0.1)), 1)

    def test_a_script_fails_on_a_rejected_setting(self):
        for setting, status in (("STALL_MS=50", 0), ("STALL_MS=1", 1), ("STALL=50", 1)):
            command = [
                "env",
                "NCCL_SOCKET_IFNAME==lo",
                f"WEFT_{setting}",
                str(BIN / "weft"),
                "info",
            ]
            job = Job("one", command, forbidden=[stages.REJECTED_SETTING])
            self.assertEqual(self.run_jobs(job), status, setting)

    def test_a_python_test_fails_on_a_rejected_setting_unless_it_asks_for_one(self):
        self.environment(WEFT_STALL_MS=Rejected("1"), WEFT_STALL=Rejected("50"))
        for name, value in (("STALL_MS", "1"), ("STALL", "50"), ("STALL_MS", Rejected("50"))):
            with self.assertRaisesRegex(AssertionError, f"WEFT_{name}={value}"):
                self.environment(**{f"WEFT_{name}": value})


class SerialTests(Runner):
    def test_a_job_that_must_run_alone_overlaps_no_other_test(self):
        def job(name, kind, cost):
            script = f"echo {name} >>order; sleep 0.1; echo {name} >>order"
            return shell(name, script, kind=kind, cost=cost, cwd=str(self.folder))

        kinds = (Kind.FOREGROUND, Kind.ALONE, Kind.ALONE, Kind.FOREGROUND)
        self.run_jobs(*map(job, "xaby", kinds, (4, 3, 2, 1)))
        self.assertEqual((self.folder / "order").read_text().split(), [*"xxaabbyy"])

    def test_a_background_job_runs_beside_one_that_must_run_alone(self):
        os.mkfifo(self.folder / "pipe")
        options = {"cwd": str(self.folder), "timeout": PATIENCE}
        reader = shell("a", "cat pipe", kind=Kind.ALONE, **options)
        writer = shell("b", "echo >pipe", kind=Kind.BACKGROUND, **options)
        self.assertEqual(self.run_jobs(reader, writer), 0)

    def test_python_deadline_classes_run_only_when_asked_for(self):
        self.assertEqual(self.run_jobs(Job("one", self.python_tests("--deadlines=only"))), 1)
        self.assertNotIn("needs a GPU", self.output)

    def registered(self, sanitize):
        """Builds a project with the functions of suites.cmake. Returns its jobs by name."""
        self.criterion_tests()
        (self.folder / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.17)
            project(sample C)
            enable_testing()
            set(PROJECT_SOURCE_DIR {SOURCE})
            set(WEFT_SANITIZE "{sanitize}")
            include({SOURCE}/tests/suites.cmake)
            add_executable(test-sample sample.c)
            target_link_libraries(test-sample criterion)
            weft_test(all sample)
            weft_test(most sample EXCEPT gpu|other)
            weft_test(few sample ONLY other|gpu)
            weft_skipped_test(absent "it was not built")
        """)
        self.run_program("cmake", "-G", "Ninja", "-S", self.folder, "-B", self.folder / "b")
        self.run_program("ninja", "-C", self.folder / "b")
        return {job.name: job for job in stages.ctest_jobs(self.folder / "b")}

    def suites_run_by(self, job):
        report = self.run_program(*job.command, f"--json={self.folder}/report", **job.env)
        suites = json.loads((self.folder / "report").read_text())["test_suites"]
        ran = {suite["name"] for suite in suites if suite["passed"]}
        return ran | ({"gpu"} if "needs a GPU" in report.stderr else set())

    def test_cmake_registers_deadline_suites_apart_unless_the_build_is_sanitized(self):
        jobs = self.registered("")
        self.assertEqual(self.run_jobs(jobs.pop("b/absent")), 1)
        self.assertEqual(
            {name: (job.kind, self.suites_run_by(job)) for name, job in jobs.items()},
            {
                "b/all": (Kind.FOREGROUND, {"fast", "gpu"}),
                "b/all-deadlines": (Kind.ALONE, {"deadline_fast", "deadline_gpu"}),
                "b/most": (Kind.FOREGROUND, {"fast"}),
                "b/most-deadlines": (Kind.ALONE, {"deadline_fast"}),
                "b/few": (Kind.FOREGROUND, {"gpu"}),
                "b/few-deadlines": (Kind.ALONE, {"deadline_gpu"}),
            },
        )
        self.assertFalse(any("TEST_UNTIMED" in job.env for job in jobs.values()))

        jobs = self.registered("address")
        del jobs["b/absent"]
        self.assertEqual(
            {
                name: (job.env["TEST_UNTIMED"], self.suites_run_by(job))
                for name, job in jobs.items()
            },
            {
                "b/all": ("1", {"fast", "gpu", "deadline_fast", "deadline_gpu"}),
                "b/most": ("1", {"fast", "deadline_fast"}),
                "b/few": ("1", {"gpu", "deadline_gpu"}),
            },
        )
