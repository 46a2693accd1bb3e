"""One fault at a time in a running job: what `weft why` names, and which alerts fire."""

import re
import time

import prometheus
from fleet import Fleet


class Faults(Fleet):
    """fault_drill.py draws the same faults on eight hosts, and asks once at a fixed time."""

    def setUp(self):
        super().setUp()
        prometheus.require(self, "promtool")
        self.build(4)

    def alerts(self, healthy):
        earlier = prometheus.scrape(self)
        time.sleep(1.5)
        return prometheus.firing(self, healthy, earlier, prometheus.scrape(self))

    def check(self, fault, alerts, words="", rail=1):
        """The figures move while the fault takes hold, so they too are waited for."""
        self.start(2 if fault == "missing" else None)
        healthy = prometheus.scrape(self)
        self.plant(fault, 2, rail)

        def answer():
            document = self.ask()
            said = " ".join(f"{c['verdict']}. {c['evidence']}" for c in document["culprits"])
            return self.named(document), words if re.search(words, said) else said

        self.eventually(answer, (self.expected(fault, 2, rail), words), pause=1)
        self.eventually(lambda: self.alerts(healthy), {f"Weft{name}" for name in alerts})

    def received(self, host):
        return [c for c in self.stats(host)["connections"] if c["direction"] == "receive"]

    def test_a_slow_link(self):
        words = r"up to ([2-9]|\d\d+)\.\d times as long.* data moves at [1-4]\d Mbit/s"
        self.check("slow_link", ["SlowLink"], words, rail=0)
        waited = {c["device"]: c["waited_for_wire_s"] for c in self.received(2)}
        self.assertGreater(waited["eth0"], 2 * waited["eth1"])

    def test_a_slow_rank(self):
        self.check(
            "slow_rank",
            ["SlowRank"],
            r"rank 2 \(pid \d+ .* take (1\.[5-9]|[2-9]\.\d) times as long",
        )
        waits = [
            (c["waited_for_call_s"], c["waited_for_wire_s"])
            for host in (0, 1, 3)
            for c in self.received(host)
            if c["peer_host"] == "node2"
        ]
        self.assertGreater(*max(waits))

    def test_a_lossy_link(self):
        self.check("lossy_link", ["LossyLink"], r" [1-9]\.\d% of the packets are lost")

    def test_a_link_that_corrupts(self):
        self.start()
        healthy = prometheus.scrape(self)
        self.plant("corrupt_link", 2, 1)
        self.eventually(self.named, self.expected("corrupt_link", 2, 1), pause=1)
        self.assertIn("WeftCorruption", self.alerts(healthy))

    def test_a_small_mtu(self):
        self.check("small_mtu", ["SmallMtu"])
        self.assertIn("small_packets", {c["state"] for c in self.stats(2)["connections"]})

    def test_a_dead_rail_has_the_failovers_and_the_state(self):
        self.check("dead_link", ["LinkDown"], rail=0)
        sent = {c["device"]: c for c in self.stats(2)["connections"] if c["direction"] == "send"}
        self.assertEqual((sent["eth0"]["state"], sent["eth1"]["state"]), ("off_rail", "up"))
        carriers = {lane["rail"] for lane in sent["eth0"]["lanes"] if lane["up"] and lane["bytes"]}
        self.assertEqual(carriers, {"eth1"})
        failed = [
            series
            for series, value in prometheus.scrape(self)[1].items()
            if series.startswith("weft_lane_failovers_total") and 'lane="former' in series and value
        ]
        self.assertTrue(failed and all('rail="eth0"' in series for series in failed), failed)
        self.assertEqual(sent["eth0"]["lanes"][0]["failovers"], 0)
        top = self.weft("top", "--lanes", *self.fleet_options()).stdout
        self.assertRegex(
            top, r"(?m)^node2 .* eth0 .* off_rail\n(.* lane .*\n)+ +formerly +eth0 .* down"
        )
        self.heal()
        self.eventually(self.named, [], pause=1)

    def test_a_fused_device_that_is_short_of_a_rail(self):
        self.start(WEFT_FUSE="eth0,eth1")
        self.ip(self.on(2), "link set eth1 down")
        self.eventually(self.named, self.expected("dead_link", 2, 1), pause=1)
        self.assertIn("short_of_lanes", {c["state"] for c in self.stats(2)["connections"]})

    def test_a_rail_that_is_dead_on_all_hosts(self):
        self.start()
        self.ip(self.switch, *(f"link set p{host}r1 nomaster" for host in range(4)))
        self.eventually(self.named, [("dead_link", "", "eth1", None)], pause=1)

    def test_a_host_with_no_path(self):
        self.start()
        healthy = prometheus.scrape(self)
        self.ip(self.switch, "link set p2r0 nomaster", "link set p2r1 nomaster")
        self.eventually(self.named, [("cut_off", "node2", None, None)], pause=1)
        self.eventually(lambda: self.alerts(healthy), {"WeftNoPath", "WeftJobHung"})

    def test_a_stopped_rank_is_named_on_its_own_host_too(self):
        self.check("stopped", ["ProcessStopped", "JobHung"])
        text = self.weft("why", prefix=self.on(2), status=1).stdout
        self.assertIn(f"rank 2 (pid {self.ranks[2].pid} on node2) is stopped.", text)

    def test_a_missing_rank_and_then_a_healthy_job_of_the_same_name(self):
        self.check("missing", ["RankMissing"], "^rank 2 has not joined .* holds up 3 more")
        self.stop()
        self.start(but=0)
        self.eventually(self.named, self.expected("missing", 0, None), pause=1)
        self.stop()
        self.check(None, [])
        self.assertEqual([job["judged"] for job in self.ask()["jobs"]], [False, False, True])
