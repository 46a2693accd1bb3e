"""`weft perf --matrix`.

A busy machine can make any pair slow, so only the Deadline classes check which pairs are slow.
"""

import itertools
import json
import shutil
import socket
import subprocess
import time

from common import BIN, PATIENCE, SOURCE, UNTIMED, Case

QUICK = ("--time", "0.001", "--sizes", "64K", "--window", "2")
TIMED = ("ok", "warned", "high_latency", "slow")
ODD_NAME = 'n"2\\ <é> `x`'


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def faults(report):
    """Returns the outliers that a busy machine cannot cause."""
    return [
        (row["state"], row["scope"], row["hosts"], row["rails"])
        for row in report["outliers"]
        if row["state"] not in TIMED
    ]


class Job(Case):
    def start(self, hosts, *arguments, size=None, **settings):
        """Starts a rank for each (prefix, settings), as torchrun would. Rank 0 starts last."""
        settings = {
            "WORLD_SIZE": str(size or len(hosts)),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            **settings,
        }
        ranks = []
        for rank, (prefix, own) in reversed(list(enumerate(hosts))):
            own = {"RANK": str(rank), "NCCL_HOSTID": f"n{rank}", **settings, **own}
            process = subprocess.Popen(
                [*prefix, BIN / "weft", "perf", "--matrix", *QUICK, *arguments],
                env=self.environment(**own),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            self.addCleanup(process.communicate)
            self.addCleanup(process.kill)
            ranks.insert(0, process)
        return ranks

    def finish(self, ranks):
        """Rank 0 alone prints and may fail, since a launcher ends the job at the first failure."""
        outputs = [rank.communicate(timeout=PATIENCE) for rank in ranks]
        self.assertEqual([rank.returncode for rank in ranks[1:]], [0] * len(ranks[1:]), outputs)
        self.assertEqual({out for out, _ in outputs[1:]} - {b""}, set())
        self.errors = b"".join(err for _, err in outputs).decode()
        self.assertNotIn("Sanitizer", self.errors)
        return outputs[0][0].decode()

    def report_of(self, ranks):
        report = json.loads(self.finish(ranks) or self.fail(self.errors))
        self.assertEqual((report["format"], report["version"]), ("weft-matrix", 1))
        self.assertEqual(ranks[0].returncode, bool(report["outliers"] or report["absent_ranks"]))
        for pair in report["pairs"]:
            self.assertEqual("gbyte_per_s" in pair, pair["state"] in TIMED, pair)
        return report

    def matrix(self, hosts, *arguments, **settings):
        return self.report_of(self.start(hosts, "--json", *arguments, **settings))


class Cluster(Job):
    """Hosts in namespaces. Host h has the address 10.9.r.(h + 1) on its interface for rail r."""

    def cluster(self, count, rails, subnet=lambda rail: rail):
        switch_pid, self.switch = self.host()
        self.prefixes = [self.host()[1] for _ in range(count)]
        for rail in range(rails):
            self.ip(self.switch, f"link add br{rail} up type bridge")
        for (host, prefix), rail in itertools.product(enumerate(self.prefixes), range(rails)):
            number = host + 1 + 100 * (rail - subnet(rail))
            self.ip(
                prefix,
                f"link add eth{rail} type veth peer name p{host}r{rail} netns {switch_pid}",
                f"link set eth{rail} addrgen none up",
                f"address add 10.9.{subnet(rail)}.{number}/24 dev eth{rail}",
            )
        ports = list(itertools.product(range(count), range(rails)))
        self.ip(self.switch, *(f"link set p{h}r{r} master br{subnet(r)} up" for h, r in ports))
        for host, rail in ports:
            self.await_carrier(self.prefixes[host], f"eth{rail}")
            self.await_carrier(self.switch, f"p{host}r{rail}")
        own = {"NCCL_SOCKET_IFNAME": "eth", "WEFT_TRANSPORTS": "tcp", "MASTER_ADDR": "10.9.0.1"}
        return [(prefix, dict(own)) for prefix in self.prefixes]

    def throttle(self, host, rail, to):
        lines = (
            f"qdisc add dev eth{rail} root handle 1: htb",
            f"class add dev eth{rail} parent 1: classid 1:1 htb rate 12mbit",
            f"filter add dev eth{rail} parent 1: protocol ip u32 match ip dst {to} flowid 1:1",
        )
        command = [*self.prefixes[host], "tc", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines).encode(), check=True)

    def cut(self, a, b, rail):
        """Sends the frames between hosts a and b on that rail to a MAC address that nobody has."""
        for host, peer in ((a, b), (b, a)):
            line = f"neighbour add 10.9.{rail}.{peer + 1} lladdr 2:0:0:0:0:99 dev eth{rail}"
            self.ip(self.prefixes[host], line)


class DeadlineDrills(Cluster):
    def test_one_slow_link_among_four_hosts_with_two_rails_is_named(self):
        hosts = self.cluster(4, 2)
        self.throttle(3, 1, "10.9.1.2/32")
        ranks = self.start(hosts)
        text = self.finish(ranks)
        throttled_cell = r"(?s)Rail eth1 \(tcp\).*\n  3 n3 +[\d.]+[ *] +0\.00\d"
        self.assertRegex(text, throttled_cell)
        if not UNTIMED:
            self.assertRegex(
                text, r"slow: link between n1 eth1 and n3 eth1: \S+ GB/s from n3 to n1,"
            )
            self.assertRegex(text, throttled_cell + r"\*")
            self.assertEqual(ranks[0].returncode, 1)

    def test_a_slow_nic_is_named_in_place_of_its_links(self):
        hosts = self.cluster(3, 1)
        self.throttle(1, 0, "10.9.0.0/24")
        report = self.matrix(hosts)
        self.assertEqual(faults(report), [])
        if not UNTIMED:
            slow = [row for row in report["outliers"] if row["state"] == "slow"]
            self.assertIn(("nic", [1], [0]), [(r["scope"], r["hosts"], r["rails"]) for r in slow])

    def test_faults_that_cost_a_wait_cost_a_short_one(self):
        """The jobs are mostly idle, so they run side by side."""
        began, wait = time.monotonic(), "10" if UNTIMED else "1"
        short_of_a_rank = self.start([((), {})] * 2, "--wait", wait, size=3)
        hosts = self.cluster(3, 2)
        self.cut(1, 2, 0)
        self.cut(1, 2, 1)
        cut_apart = self.start(hosts, "--json", "--wait", wait)
        hosts = self.cluster(2, 3)
        self.cut(0, 1, 1)
        for prefix in self.prefixes:
            self.ip(prefix, "link set eth2 mtu 9000")
        detoured = self.matrix(hosts)
        cut_apart, short_of_a_rank = self.report_of(cut_apart), self.finish(short_of_a_rank)
        if not UNTIMED:
            self.assertLess(time.monotonic() - began, 55, "the plugin's own limit is 60 s")

        self.assertEqual(faults(cut_apart), [("unreachable", "host_pair", [1, 2], [])])
        self.assertRegex(
            cut_apart["outliers"][0]["text"], "hosts n1 and n2, on every rail: .*no path"
        )
        self.assertEqual(sum(pair["state"] in TIMED for pair in cut_apart["pairs"]), 4)
        self.assertEqual(faults(detoured), [("detour", "link", [0, 1], [1, 1])])
        self.assertRegex(detoured["pairs"][1]["why"], "the data went by eth[02], not by eth1")
        self.assertIn("Raise the MTU", detoured["pairs"][2]["why"])
        self.assertNotEqual(detoured["pairs"][2]["state"], "ok")
        self.assertRegex(short_of_a_rank, r"(?s)^2 hosts, 1 pair.*absent: ranks 2 never reached")


class Drills(Cluster):
    def test_a_rail_that_the_kernel_bypasses_is_not_credited(self):
        hosts = self.cluster(2, 2, subnet=lambda rail: 0)
        # Both interfaces answer ARP for eth1's address. Here eth0's answer always comes first.
        for own, peer in ((1, 2), (2, 1)):
            entry = f"neighbour add 10.9.0.10{peer} lladdr 2:0:0:0:0:{peer}"
            lines = f"link set eth0 address 2:0:0:0:0:{own}", f"{entry} dev eth0"
            self.ip(self.prefixes[own - 1], *lines, f"{entry} dev eth1")
        report = self.matrix(hosts, "--device", "eth1")
        self.assertEqual(faults(report), [("detour", "link", [0, 1], [0, 0])])
        self.assertIn("went by eth0, not by eth1", report["pairs"][0]["why"])


class OnLoopback(Job):
    def test_every_pair_is_measured_once_with_no_host_in_two_at_once_and_no_trace_left(self):
        names = ("n0", "n0", ODD_NAME, "bad\udcff\x1b", "n4", "n5")
        hosts, traces = [((), {"NCCL_HOSTID": name}) for name in names], self.folder / "traces"
        report = self.matrix(hosts, NCCL_IB_DISABLE="1", WEFT_TRACE_DIR=str(traces))
        self.assertEqual([*traces.iterdir()], [])
        self.assertEqual(
            [(host["name"], host["rank"]) for host in report["hosts"]],
            [("n0", 0), (ODD_NAME, 2), ("bad??", 3), ("n4", 4), ("n5", 5)],
        )
        pairs = sorted(tuple(pair["hosts"]) for pair in report["pairs"])
        self.assertEqual((pairs, faults(report)), (list(itertools.combinations(range(5), 2)), []))
        busy = {(pair["round"], host) for pair in report["pairs"] for host in pair["hosts"]}
        self.assertEqual((len(busy), max(busy)[0] + 1), (20, 5))

    def test_rdma_that_went_by_tcp_and_a_missing_port_are_named(self):
        hosts = [((), {}), ((), {}), ((), {"NCCL_IB_DISABLE": "1"})]
        report = self.matrix(hosts, **self.simulate("pp"))
        self.assertEqual(faults(report), [("no_device", "nic", [2], [1]), ("tcp", "nic", [2], [0])])
        self.assertIn("went by TCP on lo, not by sim0", report["outliers"][1]["text"])
        saved = json.loads((SOURCE / "tests/cli/matrix-v1.json").read_text())
        self.assertEqual(list(report), list(saved))
        for key in ("rails", "hosts", "pairs", "outliers"):
            fresh = [list(row) for row in report[key]]
            self.assertIn(list(saved[key][0]), fresh)
            self.assertIn(list(saved[key][-1]), fresh)

    def test_ports_are_matched_by_name_and_crossed_on_request(self):
        hosts = [((), {}), ((), {"NCCL_IB_HCA": "sim1"})]
        report = self.matrix(hosts, "--cross", **self.simulate("pp"))
        self.assertEqual(report["hosts"][1]["devices"], [None, "sim1"])
        measured = {tuple(pair["rails"]): pair["state"] in TIMED for pair in report["pairs"]}
        self.assertEqual(measured, {(0, 0): False, (1, 0): False, (0, 1): True, (1, 1): True})

    def test_rdma_that_went_by_another_port_is_named(self):
        hosts = [((), {"NCCL_IB_HCA": ports}) for ports in ("sim0,sim1", "sim0,sim2")]
        report = self.matrix(hosts, "-d", "1", **self.simulate("ppx"))
        self.assertEqual(faults(report), [("detour", "link", [0, 1], [0, 0])])
        self.assertRegex(report["pairs"][0]["why"], "went by sim0, not by sim[12]")

    def test_under_mpirun(self):
        if not shutil.which("mpirun"):
            self.skipTest("mpirun is not installed")
        command = "mpirun --allow-run-as-root --oversubscribe -np 2"
        command += " --mca odls_base_sigkill_timeout 0"  # or a failed rank costs two seconds
        script = 'NCCL_HOSTID=n$OMPI_COMM_WORLD_RANK exec "$@"'
        weft = [BIN / "weft", "perf", "--matrix", "--json", *QUICK]
        output = subprocess.run(
            [*self.host()[1], *command.split(), "sh", "-c", script, "sh", *weft],
            env=self.environment(NCCL_IB_DISABLE="1"),
            capture_output=True,
            timeout=PATIENCE,
        )
        report = json.loads(output.stdout or self.fail(output.stderr))
        self.assertEqual([host["name"] for host in report["hosts"]], ["n0", "n1"])
        self.assertGreater(min(report["pairs"][0]["gbyte_per_s"]), 0)

    def test_one_host_is_refused_under_srun(self):
        slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "127.0.0.1"}
        slurm.update(RANK=None, MASTER_ADDR=None, NCCL_HOSTID=None, SLURM_JOB_ID=str(free_port()))
        ranks = self.start([((), {"SLURM_PROCID": rank, **slurm}) for rank in "01"])
        self.assertEqual((self.finish(ranks), ranks[0].returncode), ("", 1))
        self.assertRegex(self.errors, "all 2 ranks are on .*; start one on each host")

    def test_bad_usage_says_what_is_accepted(self):
        self.assertIn("Example: srun", self.weft("perf", "--matrix", "--help").stdout)
        for arguments, cure in (
            (["--matrix"], "start it with mpirun, srun or torchrun"),
            (["--matrix", "-s", "1K-4K"], "one size"),
            (["--matrix", "-m", "gpu"], "leave out HOST"),
            (["--matrix", "--wait", "0"], "from 1 to 3600"),
            (["--cross"], "go with --matrix"),
        ):
            self.assertIn(cure, self.weft("perf", *arguments, status=2).stderr)
