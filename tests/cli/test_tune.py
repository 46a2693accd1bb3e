"""`weft tune`: its times, its table, and the library that follows it."""

import json
import os

from common import Case

QUICK = ("-b", "1K", "-e", "4K", "--rounds", "1")
OTHERS = "weft-tuning 1\r\n# mine\r\nnccl AllReduce * * * Tree LL *\r\ncpu Reduce 1 2 * Ring * *"


class Tune(Case):
    def setUp(self):
        super().setUp()
        self.table = self.folder / "my table"

    def rows(self):
        lines = self.table.read_text().splitlines()[1:]
        return [line.split() for line in lines if not line.startswith("#")]

    def test_the_quickest_is_saved_and_the_library_follows_it(self):
        options = ("-b4K", "-e4K", "-r3", "--rounds=1", "--malloc", "-o", self.table)
        report = self.weft_json("tune", "all_reduce", *options, NCCL_SHM_DISABLE="1")
        self.assertEqual((report["format"], report["hosts"], report["ranks"]), ("weft-tune", 3, 3))
        times = report["results"][0]["microseconds"]
        self.assertEqual(
            {*times}, {*["auto", "Ring", "Tree", "Halving", "Doubling", "Direct", "OneShot"]}
        )
        [row] = self.rows()
        self.assertEqual(row[:5], ["cpu", "AllReduce", "3", "3", "8K"])
        self.assertEqual(times[row[5]], min(times[name] for name in times if name != "auto"))
        self.table.write_text(self.table.read_text().replace(row[5], "Tree"))
        settings = dict(NCCL_SHM_DISABLE="1", NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="NET")
        bench = ["bench", "all_reduce", "-r3", "-b4K", "-e4K", "-n1", "-w0"]
        log = self.weft(*bench, WEFT_TUNING_TABLE=str(self.table), **settings)
        self.assertIn("plans AllReduce by Tree", log.stdout + log.stderr)

    def test_on_gpus_each_protocol_is_timed(self):
        options = ("--gpu", "-b1K", "-e1K", "--rounds=1", "--json", "-o", self.table)
        report = json.loads(self.on_simulated_gpus("tune", "broadcast", *options).stdout)
        self.assertLessEqual({"Ring/LL", "Ring/Simple"}, {*report["results"][0]["microseconds"]})
        self.assertEqual([row[:2] for row in self.rows()], [["gpu", "Broadcast"]])

    def test_gpus_on_two_hosts_have_an_all_gather_in_two_levels(self):
        ranks = 'for r in 0 1 2 3; do RANK=$r NCCL_HOSTID=$((r / 2)) "$@" & p="$p $!"; done'
        prefix = ["sh", "-c", ranks + "; for pid in $p; do wait $pid || exit; done", "sh"]
        job = dict(WORLD_SIZE="4", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(os.getpid()))
        options = ("--gpu", "-b1K", "-e1K", "--rounds=1", "--json", "-o", self.table)
        result = self.on_simulated_gpus(
            "tune", "all_gather", *options, prefix=prefix, WEFT_TRANSPORTS="tcp", **job
        )
        times = json.loads(result.stdout)["results"][0]["microseconds"]
        self.assertLessEqual({"TwoLevel/Simple", "Doubling/Simple"}, {*times})

    def test_a_table_keeps_its_comments_and_its_rows_for_other_jobs(self):
        self.table.write_bytes((OTHERS + "\r\ncpu AllGather 1 2 1G Ring * *").encode())
        text = self.weft("tune", "all_gather", *QUICK, "-o", self.table).stdout
        self.assertRegex(text, r"all_gather +4096 +[\d.]+ +[\d.]+ +\w+ +[\d.]+\n# Saved")
        self.assertTrue(self.table.read_bytes().startswith(OTHERS.encode()))
        self.assertEqual({row[4] for row in self.rows()[2:]} - {"2K"}, {"8K"})

    def test_a_file_that_is_no_table_is_left_as_it_is(self):
        for text in ("my notes\n", "weft-tuning 2\n"):
            self.table.write_text(text)
            self.assertIn("--output", self.weft("tune", "-o", self.table, status=1).stderr)
            self.assertEqual(self.table.read_text(), text)
        self.assertIn("No such", self.weft("tune", "-o", self.folder / "a/b", status=1).stderr)

    def test_bad_usage_names_its_cause(self):
        self.assertIn("all_gather", self.weft("tune", "alltoall", status=2).stderr)
        self.assertIn("below", self.weft("tune", "-b2K", "-e1K", status=2).stderr)
        self.assertIn("host memory", self.weft("tune", "--gpu", "--malloc", status=2).stderr)
