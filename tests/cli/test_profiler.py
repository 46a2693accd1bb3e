"""`weft why` under NCCL, on ranks of one host, which only the profiler table shows."""

import time

import prometheus
from common import BIN
from drill import Drill


class Version5(Drill):
    version = "v5"

    def start_ranks(self, count, **settings):
        self.start(self.version, count, program=BIN / "test-drill-profiler", **settings)

    def run_some(self, letters, only):
        for letter in letters:
            self.begin(letter, only=only)
            self.assertEqual({int(self.ranks[rank].stdout.readline()) for rank in only}, {0})

    def assert_nothing_is_named(self):
        time.sleep(0.6)  # Only then can a rank be found to be behind.
        self.assertEqual(self.culprits(), [])

    def test_a_rank_that_skips_a_call_is_absent_and_then_disagrees(self):
        self.start_ranks(4)
        self.run_all("rr")
        self.assert_nothing_is_named()
        self.run_some("r", [0, 1, 3])
        self.eventually(self.culprits, [("absent", 2, 3)])
        text = self.why()
        self.assertIn(
            "It has begun 2 collectives, and its last call is AllReduce(1000 float)", text
        )
        self.assertIn(
            "needs rank 2 in communicator 0000abcd, where it has called collective 3", text
        )
        self.run_some("b", [2])
        self.assertEqual(self.culprits(), [("disagrees", 2, 3)])
        self.assertIn("3 is Broadcast(7 float, root 0), and the others' is AllReduce", self.why())

    def test_of_two_ranks_the_one_that_skipped_is_named_once_that_shows(self):
        self.start_ranks(2)
        self.run_some("r", [0])
        self.run_some("b", [1])
        self.assertEqual([c[:2] for c in self.culprits()], [("disagrees", 0), ("disagrees", 1)])
        self.run_some("b", [0])
        self.assertEqual(self.culprits(), [("disagrees", 1, 1)])

    def test_a_root_that_is_ahead_and_replays_of_graphs_blame_nobody(self):
        self.start_ranks(3)
        self.run_some("b", [0])
        self.assert_nothing_is_named()
        self.run_some("b", [1, 2])
        self.run_some("gg", [0])
        self.run_all("r")
        self.assert_nothing_is_named()

    def test_a_slow_gpu_shows_only_in_the_times_of_kernels(self):
        self.start_ranks(3, WEFT_PROFILE="kernels")

        def step():
            for _ in range(20):
                self.begin("w", but=[1])
                self.begin("r", only=[1])
                self.results()
            return self.culprits()

        self.eventually(step, [("slow_rank", 1, 2)])
        self.assertRegex(self.why(), r"take [\d.]+ times as long.\n  The other ranks wait in their")


class Version4(Version5):
    version = "v4"


class Calls(Drill):
    start_ranks, run_some, version = Version5.start_ranks, Version5.run_some, "v5"

    def steps(self, letters_of_rank_1):
        for _ in range(10):
            self.run_some("r", [0, 2])
            self.run_some(letters_of_rank_1, [1])
        return self.culprits()

    def test_a_rank_that_calls_late_again_and_again_is_slow(self):
        self.start_ranks(3)
        self.eventually(lambda: self.steps("zzr"), [("slow_rank", 1, 2)])
        self.assertRegex(self.why(), r"take up to [\d.]+ times as long.\n  For \d+% of the time it")

    def test_one_pause_makes_no_rank_slow(self):
        self.start_ranks(3)
        self.run_all("r")
        self.run_some("r", [0, 2])
        time.sleep(2)
        self.run_some("r", [1])
        self.assertRegex(self.weft("why").stdout, "Nothing is.*\n.* with WEFT_PROFILE=kernels")

    def test_metrics_have_the_collectives_and_a_clean_end_leaves_no_trace(self):
        self.start_ranks(2, SLURM_JOB_ID="4711", SLURM_STEP_ID="2")
        self.run_all("rrb")
        labels = 'job_id="4711.2",rank="1",communicator="0000abcd",communicator_rank="1",ranks="2"'
        self.assertIn(labels + "} 3\n", self.weft("stats", "--prometheus").stdout)
        self.run_all("d")
        for process in self.ranks:
            process.communicate()
        self.assertEqual([*(self.folder / "live").iterdir()], [])

    def test_an_alert_fires_once_the_ranks_have_stopped_at_different_calls(self):
        prometheus.require(self, "promtool")
        self.start_ranks(2)
        for ranks, alerts in (([0, 1], set()), ([0], {"WeftJobHung"})):
            self.run_some("r", ranks)
            scrapes = [prometheus.scrape(self) for _ in range(3)]
            self.assertEqual(prometheus.firing(self, *scrapes), alerts)

    def test_it_can_be_turned_off(self):
        self.start_ranks(1, WEFT_PROFILE="off")
        self.run_all("rd")
        self.assertEqual(self.processes(), [])
