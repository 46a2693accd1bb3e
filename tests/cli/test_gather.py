"""`weft why` and `weft top` on hosts that share no files, and the choice of the job."""

import json
import os
import signal
import subprocess

from common import BIN
from drill import PORTS, Drill

# The name selects a folder of traces. Like a login shell, it prints a line of its own first.
REACH = """#!/bin/sh
printf '%s\\n' "$1" >>"$(dirname "$0")/asked"
case $1 in
refuses) echo "Warning: a banner" >&2; echo "connection refused" >&2; exit 255 ;;
hangs) exec sleep 600 ;;
cut) shift; WEFT_TRACE_DIR=$(dirname "$0")/a "$@" | head -c 5000; exit ;;
esac
echo Welcome
export WEFT_TRACE_DIR="$(dirname "$0")/$1"
shift
exec "$@"
"""


class Hosts(Drill):
    def setUp(self):
        super().setUp()
        reach = self.folder / "re ach"
        reach.write_text(REACH)
        reach.chmod(0o755)
        self.via = ["--via", f"'{reach}' {{}}", "--weft", BIN / "weft"]
        prefixes = [["env", f"WEFT_TRACE_DIR={self.folder / name}"] for name in "abc"]
        self.start("plugin", 3, prefixes)
        self.run_all("r")
        self.begin("r", but=[1])

    def test_a_command_of_the_users_reads_them_all(self):
        self.eventually(lambda: self.culprits("--hosts", "a,b,c", *self.via), [("absent", 1, 2)])
        as_saved = "\ufeffa\r\nb\r\n\r\n c ,\r\n"
        self.assertEqual(self.culprits("--hosts", as_saved, *self.via), [("absent", 1, 2)])
        self.assertEqual(self.culprits("--hosts", "a c", *self.via), [("unseen", None, 2)])
        self.weft("why", "--hosts", "a,b,c", *self.via, "--save", self.folder / "saved")
        self.assertEqual(self.culprits(self.folder / "saved"), [("absent", 1, 2)])
        top = self.weft("top", "--hosts", "a,b,c", *self.via).stdout.splitlines()
        self.assertTrue(top[0].startswith("3 processes, 6 connections"), top)
        self.assertEqual((top[2].split()[0], len(top)), ("HOST", 9))

    def test_a_name_is_one_argument_and_never_shell_text(self):
        names = [f"$(touch${{IFS}}{self.folder}/x)", "a;b", "`id`", "*", "'", "{}", "a"]
        self.weft("why", "--hosts", ",".join(names), *self.via, "--save", self.folder / "saved")
        self.assertEqual(sorted((self.folder / "asked").read_text().split()), sorted(names))
        self.assertFalse((self.folder / "x").exists())

    def test_hosts_that_fail_are_named_and_the_rest_are_judged(self):
        self.eventually(lambda: self.culprits("--hosts", "a,b,c", *self.via), [("absent", 1, 2)])
        found = self.weft_json("why", "--hosts", "a,refuses,b,cut,c", *self.via, status=1)
        self.assertEqual([c["rank"] for c in found["culprits"]], [1])
        unread = {host["host"]: host["why"] for host in found["unread_hosts"]}
        self.assertEqual(
            unread, {"refuses": "connection refused", "cut": "its traces were cut off"}
        )
        top = self.weft("top", "--hosts", "a,refuses", *self.via).stdout
        self.assertIn("\n1 host cannot be read", top)
        late = self.weft("why", "--hosts", "hangs", "--wait", "1", *self.via, status=1)
        self.assertIn("hangs: it has not answered in time", late.stderr)

    def launch(self, folders, *arguments, ranks=None):
        """Runs the command as a launcher would. Returns each rank's status and output."""
        job = {"WORLD_SIZE": str(ranks or len(folders)), "NCCL_COMM_ID": f"127.0.0.1:{next(PORTS)}"}
        tasks = [
            subprocess.Popen(
                [BIN / "weft", *arguments, "--gather"],
                env=self.environment(RANK=str(rank), WEFT_TRACE_DIR=str(self.folder / name), **job),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for rank, name in enumerate(folders)
        ]
        return [(task.communicate()[0], task.returncode) for task in tasks]

    def test_under_a_launcher_rank_0_gives_the_one_answer(self):
        self.ranks[1].send_signal(signal.SIGSTOP)
        self.eventually(lambda: self.culprits("--hosts", "a,b,c", *self.via), [("stopped", 1, 2)])
        (text, status), *others = self.launch("abcc", "why", "--json")
        self.assertEqual((status, others), (1, [("", 0)] * 3))
        found = json.loads(text)
        self.assertEqual((found["traces"], [c["holds_up"] for c in found["culprits"]]), (3, [2]))
        (text, status), *others = self.launch("abc", "top", "-n2")
        self.assertEqual((text.count("3 processes, 6 connections"), others), (2, [("", 0)] * 2))
        [(text, status)] = self.launch("b", "why", "--wait", "1", ranks=2)
        self.assertIn("the host of task 1: it has not reached rank 0", text)
        self.assertIn("is stopped", text)


class Usage(Drill):
    def test_what_cannot_work_is_refused_with_the_cure(self):
        for arguments, clue in (
            (["--hosts", "a,-oProxyCommand=x", "--via", "false"], "taken for an option"),
            (["--hosts", "node[1-4]", "--via", "false"], "scontrol show hostnames"),
            (["--hosts", " , ", "--via", "false"], "names no host"),
            (["--hosts", "a", "--via", "false {} | cat"], "No shell runs it"),
            (["--hosts", "a", "--via", "false $(id)"], "No shell runs it"),
            (["--hosts", "a", "--via", "{} x"], "needs a command"),
            (["--via", "false"], "need --hosts"),
            (["--gather"], "start it with srun"),
            (["--gather", "--hosts", "a"], "only one of"),
        ):
            self.assertIn(clue, self.weft("why", *arguments, status=2).stderr)
        missing = self.weft("why", "--hosts", "a", "--via", "/none", status=1)
        self.assertIn("cannot run /none: No such file", missing.stderr)


class Jobs(Drill):
    def test_the_dead_rank_of_an_earlier_run_is_not_held_against_this_one(self):
        saved = self.folder / "saved"
        self.start("library", 2, WEFT_JOB="train")
        self.run_all("r")
        self.ranks[1].kill()
        self.begin("r", only=[0])
        self.assertEqual(self.results(but=[1]), [6])
        self.weft("why", "--save", saved)
        self.ranks[0].communicate()
        self.start("library", 2, WEFT_JOB="train")
        self.run_all("r")
        self.weft("why", "--save", saved)
        text = self.weft("why", saved).stdout
        self.assertRegex(
            text, r"^Job train, started 20[\d-]+T[\d:]+Z and running at .*\nNothing is"
        )
        self.assertRegex(text, r"1 other job was not judged.*\n  Job train, .* last seen at")
        self.assertEqual(self.culprits(saved, "--all"), [("dead", 1, 1)])

    def test_only_the_job_that_is_asked_about_is_judged(self):
        self.start("library", 2, SLURM_JOB_ID="47", SLURM_STEP_ID="0")
        self.begin("r", only=[0])
        self.start("library", 2, SLURM_JOB_ID="4711", SLURM_STEP_ID="0")
        self.eventually(lambda: self.culprits("--job", "47"), [("absent", 1, 1)])
        self.assertEqual([c["job"] for c in self.weft_json("why", status=1)["culprits"]], ["47.0"])
        jobs = self.weft_json("why", "--job", "4711.0")["jobs"]
        self.assertEqual(
            [(j["name"], j["judged"]) for j in jobs], [("47.0", False), ("4711.0", True)]
        )
        self.assertIn(
            "no trace is of a job named '4'", self.weft("why", "--job=4", status=1).stderr
        )

    def test_ranks_whose_launchers_name_the_job_differently_are_one_job(self):
        prefixes = [["env", f"MASTER_ADDR={name}"] for name in ("localhost", "node0", "node0")]
        self.start("plugin", 3, prefixes)
        self.assertEqual([job["processes"] for job in self.weft_json("why")["jobs"]], [3])


class Large(Drill):
    def test_the_one_absent_rank_of_a_large_job_is_named(self):
        self.run_program(BIN / "fleet-traces", "256", self.folder / "dumps")
        self.assertEqual(self.culprits(self.folder / "dumps"), [("absent", 128, 255)])


class Users(Drill):
    def test_root_reads_every_users_traces_and_follows_no_link_of_theirs(self):
        if os.geteuid():
            self.skipTest("it needs root")
        self.start("library", 2)
        script = """set -e
            mkdir /dev/shm/weft-1234 /dev/shm/weft-77
            cp "$1"/*.dump /dev/shm/weft-1234
            ln -s "$2" /dev/shm/weft-99
            ln -s "$2"/*.dump /dev/shm/weft-77
            mkfifo /dev/shm/weft-77/1.trace
            exec "$3" stats
        """
        self.weft("why", "--save", self.folder / "saved")
        stored = os.path.join(os.path.dirname(os.path.abspath(__file__)), "dumps-v1")
        command = ["sh", "-c", script, "-", self.folder / "saved", stored, BIN / "weft"]
        done = self.run_program(*self.with_tmpfs("none /dev/shm"), *command, WEFT_TRACE_DIR=None)
        seen = {process["pid"] for process in json.loads(done.stdout)["processes"]}
        self.assertEqual(seen, {process.pid for process in self.ranks})
