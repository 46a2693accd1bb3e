"""`weft bench`, the examples, and the library as other programs meet it."""

import json
import os
import re
import shutil
import subprocess

from common import BIN, LIB, PATIENCE, Case

QUICK = ("-b", "8", "-e", "300K", "-f", "32", "-n", "2", "-w", "0")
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
        self.assertTrue(result.stdout.endswith("0 OK\n") and "via SHM" in result.stderr)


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
