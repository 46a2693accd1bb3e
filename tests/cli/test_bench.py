"""`weft bench`, the examples, and the library as other programs meet it."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

from common import BIN, LIB, PATIENCE, Case

QUICK = ("-b", "8", "-e", "300K", "-f", "32", "-n", "2", "-w", "0")
ONCE = ("-b", "2K", "-e", "2K", "-n", "1", "-w", "0")
COLLECTIVES = (
    "all_reduce broadcast reduce all_gather reduce_scatter alltoall gather scatter sendrecv"
)
SIMULATED_GPUS = 3
MPIRUN = "mpirun --allow-run-as-root --oversubscribe -np 4 --mca btl self,vader"


class Bench(Case):
    def test_every_collective_is_checked_in_nccl_tests_columns(self):
        for collective in COLLECTIVES.split():
            text = self.weft("bench", collective, "-r", "3", "--root", "1", *QUICK).stdout
            rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
            self.assertEqual([(len(row), row[8], row[12]) for row in rows], [(13, "0", "0")] * 4)
            self.assertIn("# Out of bounds values : 0 OK", text)

    def test_types_operators_and_untidy_names(self):
        for kind, op in (("F8E4M3", "avg"), ("int8", "AVG"), ("bfloat16", "prod"), ("half", "min")):
            report = self.weft_json(
                "bench", "All-Reduce", "-r3", "-d", kind, "-o", op, "-m2", *QUICK
            )
            self.assertEqual((report["format"], report["op"]), ("weft-bench", op.lower()))
            self.assertEqual([row["wrong"] for row in report["results"]], [0] * 4)

    def test_bad_usage_names_what_is_accepted(self):
        self.assertIn("reduce_scatter", self.weft("bench", "allsum", status=2).stderr)
        self.assertIn("from 1 to 1024", self.weft("bench", "reduce", "-r0", status=2).stderr)
        self.assertIn("no rank 5", self.weft("bench", "reduce", "--root=5", status=1).stderr)

    def test_the_memory_and_the_transport_are_stated(self):
        self.assertIn("host memory, local transport", self.weft("bench", "reduce", *QUICK).stdout)
        report = self.weft_json("bench", "reduce", *QUICK, NCCL_SHM_DISABLE="1")
        self.assertEqual((report["memory"], report["transport"]), ("host", "network"))

    def run_ranks(self, variables):
        """Starts three ranks as a launcher would. `variables` gives each rank's environment."""
        command = [BIN / "weft", "bench", "all_gather", "--json", *QUICK]
        ranks = [
            subprocess.Popen(
                command, env=self.environment(**variables(str(rank))), stdout=subprocess.PIPE
            )
            for rank in range(3)
        ]
        outputs = [rank.communicate(timeout=PATIENCE)[0] for rank in ranks]
        self.assertEqual([rank.returncode for rank in ranks], [0] * 3)
        self.assertEqual((json.loads(outputs[0])["ranks"], outputs[1:]), (3, [b"", b""]))

    def test_ranks_come_from_the_variables_of_torchrun_and_srun(self):
        job = str(os.getpid())
        self.run_ranks(
            lambda rank: dict(RANK=rank, WORLD_SIZE="3", MASTER_ADDR="127.0.0.1", MASTER_PORT=job)
        )
        slurm = dict(
            SLURM_STEP_NUM_TASKS="3", SLURM_STEP_NODELIST="127.0.0.[1-3]", SLURM_JOB_ID=job
        )
        self.run_ranks(lambda rank: dict(SLURM_PROCID=rank, **slurm))

    def test_another_net_plugin_carries_the_data(self):
        settings = dict(NCCL_SHM_DISABLE="1", NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="NET,INIT")
        plugin = f"missing,{LIB}/librccl-net-weft.so"
        log = self.weft("bench", "alltoall", *QUICK, NCCL_NET_PLUGIN=plugin, **settings).stderr
        self.assertEqual(log.count("release "), 4, "each rank starts two copies of Weft")
        self.assertRegex(log, r"bytes by lane: tcp/lo=\d{6}")
        result = self.weft("bench", "alltoall", NCCL_NET_PLUGIN="missing", status=1, **settings)
        self.assertIn("libnccl-net-missing.so", result.stderr)

    def test_it_needs_no_space_in_dev_shm(self):
        prefix = self.with_tmpfs("-o size=4k tmpfs /dev/shm")
        prefix += ["sh", "-c", '"$@" && find /dev/shm -type f', "sh"]
        result = self.weft(
            "bench", "all_reduce", *QUICK, prefix=prefix, NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="NET"
        )
        self.assertTrue(": 0 OK\n" in result.stdout and "via SHM" in result.stderr)


class FlagsOfNcclTests(Case):
    def test_the_closing_lines_have_the_form_that_scripts_parse(self):
        text = self.weft("bench", "all_reduce", "-r3", "-b2K", "-e8K", "-n2", "-c0", "-S1").stdout
        *lines, bounds, average, last = text.splitlines()
        self.assertEqual((bounds, last), ("# Out of bounds values : 0 OK", "#"))
        self.assertRegex(average, r"^# Avg bus bandwidth    : \S+ $")
        rows = [line.split() for line in lines if not line.startswith("#")]
        rates = [float(row[column]) for row in rows for column in (7, 11)]
        self.assertAlmostEqual(float(average.split()[5]), sum(rates) / 4, delta=0.0051)
        self.assertRegex(" ".join(rows[0][12:]), r"^N/A \d{4}-\d\d-\d\d \d\d:\d\d:\d\d$")

    def test_json_has_both_bandwidths(self):
        report = self.weft_json("bench", "all_reduce", "-r3", *ONCE)
        [row] = report["results"]
        for half in ("", "in_place_"):
            rate = 2048 / 1e3 / row[half + "microseconds"]
            self.assertAlmostEqual(row[half + "algbw"] / rate, 1, places=4)
            self.assertAlmostEqual(row[half + "busbw"] / rate, 4 / 3, places=4)
        mean = (row["busbw"] + row["in_place_busbw"]) / 2
        self.assertAlmostEqual(report["average_busbw"] / mean, 1, places=4)

    def test_all_types_and_operators(self):
        report = self.weft_json("bench", "all_reduce", "-d", "all", "--op=ALL", *ONCE)
        rows = report["results"]
        self.assertEqual((report["type"], report["op"]), ("all", "all"))
        operators = ["sum", "prod", "max", "min", "avg", "mulsum"]
        self.assertEqual(
            [(row["op"], row["wrong"]) for row in rows], [(o, 0) for o in operators] * 12
        )
        self.assertEqual(len({row["type"] for row in rows}), 12)

    def test_all_roots_in_cycles_with_a_fixed_step(self):
        flags = ("--root=all", "-oall", "--run_cycles=2", "-f1", "-b8", "-e1025K", "-n1", "-w0")
        rows = self.weft_json("bench", "broadcast", *flags)["results"]
        self.assertEqual(
            [(row["root"], row["cycle"], row["bytes"], row["wrong"]) for row in rows],
            [(r, c, size, 0) for r in (0, 1) for c in (0, 1) for size in (8, 8 + (1 << 20))],
        )

    def calls(self, *flags):
        """Counts the calls of one rank's broadcasts, by name, type and operator."""
        recording = self.folder / f"{''.join(flags)}.rec"
        self.weft("bench", "broadcast", "-r1", *ONCE, "-n3", *flags, WEFT_RECORD=str(recording))
        calls = json.loads(self.weft("replay", "--convert=json", recording).stdout)["calls"]
        return Counter((call["call"], call.get("type"), call.get("op")) for call in calls)

    def test_blocking_checks_and_averages_make_their_calls(self):
        plain, barrier = self.calls("-z0"), ("AllReduce", "uint64", "sum")
        # Each count is for out of place and in place together.
        for flags, more in (
            ("-z1 -a2", {barrier: 6, ("AllReduce", "double", "min"): 2}),
            ("-z2 -a1 -c3", {("Broadcast", "float", None): 4, ("AllReduce", "double", "avg"): 2}),
            ("-z3 -a0", {barrier: 6, ("Broadcast", "double", None): 2}),
        ):
            self.assertEqual(self.calls(*flags.split()) - plain, more, flags)

    def test_gpus_and_threads_multiply_into_ranks(self):
        result = self.weft("bench", "reduce", "--ngpus=2", "--nthreads=2", *ONCE)
        self.assertIn("4 ranks, host memory", result.stdout)
        self.assertIn("add --gpu", result.stderr)
        job = dict(RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
        self.assertIn(
            "8 times as many", self.weft("bench", "reduce", "-g8", status=2, **job).stderr
        )

    def test_what_cannot_be_honoured_gets_a_hint_unless_it_is_off(self):
        off = ["-g1", "-t1", "-p1", "-y0", "-C0", "-x0", "-D0", "-M0", "-u0", "-I0", "-K0", "-T0"]
        self.assertEqual(self.weft_json("bench", "reduce", *ONCE, *off)["ranks"], 2)
        for flags, hint in (
            ("-J out.json", "-J (--output_file) is not supported: use --json"),
            ("--device_implementation=1", "no device API"),
            ("-r all", "is --root here"),
            ("-r 1 -g 8", "is --root here"),
            ("-N 0 --json", "leave --json out"),
            ("--gpu -G 1 -z 1", "leave --blocking or --cudagraph out"),
        ):
            self.assertIn(hint, self.weft("bench", "reduce", *flags.split(), status=2).stderr)

    def test_a_timeout_names_the_step_that_hangs(self):
        log = self.folder / "log"
        os.mkfifo(log)  # Nobody reads it, so opening it blocks.
        settings = dict(NCCL_DEBUG_FILE=log, WEFT_TRACE_DIR=self.folder)
        result = self.weft("bench", "reduce", "-T1", status=1, **settings)
        self.assertRegex(result.stderr, r"rank \d: the start took over 1 s \(--timeout\)")


def state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return None, None
    return state, int(parent)


def children_of(parent):
    """In the order of their forks, even if pids have wrapped around meanwhile."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    children = (pid for pid in pids if state_and_parent(pid)[1] == parent)
    return sorted(children, key=lambda pid: (pid < parent, pid))


class ForkedRanks(Case):
    def start(self, **settings):
        """Starts three ranks that would never end. Returns the command and the ranks' pids."""
        command = subprocess.Popen(
            [BIN / "weft", "bench", "all_reduce", "-r3", "-N0", *ONCE],
            env=self.environment(WEFT_TRACE_DIR=str(self.folder), **settings),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(command.__exit__, None, None, None)
        self.addCleanup(command.kill)
        self.eventually(lambda: len(children_of(command.pid)), 3)
        return command, children_of(command.pid)

    def start_held(self, **settings):
        """The ranks get no further than opening their log, which is a FIFO with no reader."""
        self.log = self.folder / "log"
        if not self.log.exists():
            os.mkfifo(self.log)
        return self.start(NCCL_DEBUG_FILE=str(self.log), **settings)

    def assert_ends(self, command, ranks, *said):
        self.assertEqual(command.wait(PATIENCE / 4), 1)
        self.assertEqual([pid for pid in ranks if Path(f"/proc/{pid}").exists()], [])
        errors = command.stderr.read()
        for text in said:
            self.assertIn(text, errors)

    def test_a_rank_that_is_killed_at_the_start_is_named(self):
        for rank in (0, 2):
            command, ranks = self.start_held()
            os.kill(ranks[rank], signal.SIGTERM)
            said = f"rank {rank} (pid {ranks[rank]}) was killed by signal 15 (Terminated)"
            self.assert_ends(command, ranks, said)

    def test_a_rank_that_fails_before_it_meets_the_others_is_named(self):
        # The check for leaks needs descriptors too.
        command, ranks = self.start_held(LSAN_OPTIONS="detect_leaks=0")
        resource.prlimit(ranks[1], resource.RLIMIT_NOFILE, (3, 3))
        self.addCleanup(os.close, os.open(self.log, os.O_RDONLY | os.O_NONBLOCK))
        self.assert_ends(command, ranks, f"rank 1 (pid {ranks[1]}) exited with status 1")

    def test_a_rank_that_is_killed_later_is_named(self):
        command, ranks = self.start()
        self.assertIn("3 ranks", command.stdout.readline())
        os.kill(ranks[1], signal.SIGKILL)
        self.assert_ends(command, ranks, f"rank 1 (pid {ranks[1]}) was killed by signal 9")

    def test_closing_the_output_ends_a_running_job(self):
        command, ranks = self.start()
        self.assertIn("3 ranks", command.stdout.readline())
        command.stdout.close()
        self.assert_ends(command, ranks, "output was closed")

    def test_closing_the_output_ends_a_job_that_writes_nothing(self):
        command, ranks = self.start_held()
        os.kill(ranks[2], signal.SIGSTOP)
        self.eventually(lambda: state_and_parent(ranks[2])[0], "T")
        command.stdout.close()
        self.assert_ends(
            command, ranks, "output was closed", f"rank 2 (pid {ranks[2]}) was stopped"
        )


class BenchOnGpus(Case):
    def bench(self, *arguments, **options):
        small = ("-b", "24", "-e", "24K", "-f", "1024", "-n", "2", "-w", "0")
        return self.on_simulated_gpus("bench", "--gpu", *small, *arguments, **options)

    def test_every_collective_is_checked(self):
        for collective in COLLECTIVES.split():
            report = json.loads(self.bench(collective, "--root=1", "--json").stdout)
            self.assertEqual((report["memory"], report["transport"]), ("gpu", "local"))
            self.assertEqual([row["wrong"] for row in report["results"]], [0, 0])

    def test_a_graph_holds_the_calls_and_ranks_take_the_gpus_in_turn(self):
        log = dict(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT")
        result = self.bench("all_reduce", f"-r{SIMULATED_GPUS + 1}", "-G2", "-m2", "-R1", **log)
        self.assertIn("GPU memory, local transport, 2 iterations in a graph, 2 laun", result.stdout)
        self.assertIn("# Out of bounds values : 0 OK", result.stdout)
        buses = dict(re.findall(r"rank (\d+) of \d+, on the \w+ at (\S+),", result.stderr))
        self.assertEqual(buses["0"], buses[str(SIMULATED_GPUS)])
        self.assertNotEqual(buses["0"], buses["1"])

    def test_only_cudagraph_captures_calls(self):
        for launches in (0, 1):
            recording = self.folder / f"{launches}.rec"
            self.bench("broadcast", "-r1", f"--cudagraph={launches}", WEFT_RECORD=str(recording))
            calls = self.weft("replay", "--convert=json", recording).stdout
            self.assertEqual(bool(re.search(r'"graph": ?[1-9]', calls)), bool(launches))

    def test_blocking_calls_with_a_premultiplied_sum(self):
        report = json.loads(self.bench("all_reduce", "-z3", "-omulsum", "-e24", "--json").stdout)
        self.assertEqual((report["blocking"], report["results"][0]["wrong"]), (3, 0))

    def test_graphs_cross_the_network(self):
        settings = dict(NCCL_SHM_DISABLE="1", NCCL_P2P_DISABLE="1", WEFT_TRANSPORTS="tcp")
        report = json.loads(self.bench("sendrecv", "-G3", "--json", **settings).stdout)
        self.assertEqual((report["transport"], report["graph_launches"]), ("network", 3))
        self.assertEqual([row["wrong"] for row in report["results"]], [0, 0])

    def test_errors_name_their_cause_and_cure(self):
        self.assertIn("add --gpu", self.weft("bench", "reduce", "-G1", status=2).stderr)
        said = self.weft("bench", "reduce", "--gpu", "--malloc", status=2).stderr
        self.assertIn("--malloc is for host memory", said)
        said = self.run_program(self.weft_with_modules(), "bench", "reduce", "--gpu", status=1)
        self.assertRegex(said.stderr, "finds no GPU: .*; leave it out")


class Programs(Case):
    def need(self, program, why):
        if not (BIN / program).exists():
            self.skipTest(why)
        return BIN / program

    def test_the_minimal_example(self):
        output = self.run_program(BIN / "example-minimal", WEFT_DEVICE="cpu").stdout
        self.assertEqual(output.count("has 10\n"), 4)

    def test_a_program_built_for_nvidias_library_runs_unchanged(self):
        program = self.need("test-minimal-nvidia", "NVIDIA's nccl.h and library were not found")
        output = self.run_program(program, WEFT_DEVICE="cpu", LD_LIBRARY_PATH=LIB / "weft").stdout
        self.assertEqual(output.count("has 10\n"), 4)

    def test_under_mpirun(self):
        example = self.need(
            "example-plane-waves", "MPI was not found, or this build has a sanitizer"
        )
        self.assertTrue(shutil.which("mpirun"))
        mpirun = [*self.host()[1], *MPIRUN.split()]  # Open MPI 5 takes loopback only if it is alone
        output = self.run_program(*mpirun, example, WEFT_DEVICE="cpu").stdout
        self.assertEqual(output, "Weft and MPI agree\n")
        self.assertEqual(self.weft_json("bench", "reduce", *QUICK, prefix=mpirun)["ranks"], 4)
