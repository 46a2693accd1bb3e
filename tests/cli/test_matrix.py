"""`weft perf --matrix`.

A busy machine can make any pair slow, so only the Deadline classes check which pairs are slow.
"""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from common import BIN, PATIENCE, SOURCE, UNTIMED, Case

QUICK = ("--time", "0.001", "--sizes", "64K", "--window", "2")
SAVED = SOURCE / "tests/cli/matrix-v1.json"
SMALL_MTU = "Raise the MTU of the switches"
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


def add_card(fabric, adapter, place, **files):
    """Puts a simulated adapter at that place on the PCI bus. Returns its folder."""
    root = Path(fabric["SIM_ROOT"])
    card, link = root / "sys/devices/pci0000:00" / place, root / "sys/class/infiniband" / adapter
    card.mkdir(parents=True)
    link.mkdir(parents=True)
    (link / "device").symlink_to(card)
    for name, content in files.items():
        (card / name).write_text(f"{content}\n")
    return card


class Job(Case):
    command = (BIN / "weft", "perf", "--matrix", *QUICK)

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
                [*prefix, *self.command, *arguments],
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
        missing = report["marks"].get("baseline", {}).get("missing_rails")
        failed = bool(report["outliers"] or report["absent_ranks"] or missing)
        self.assertEqual((ranks[0].returncode, report["passed"]), (failed, not failed))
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
        [warned] = [
            row for row in detoured["outliers"] if row["state"] == "warned" and 2 in row["rails"]
        ]
        self.assertIn(SMALL_MTU, warned["text"])
        self.assertIn("warned", detoured["pairs"][2]["states"])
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


class Marks(Job):
    """The figures are scripted. A simulated port has a line rate of 100 Gbit/s, or 12.5 GB/s."""

    command = (BIN / "test-scripted-matrix", "perf", "--matrix")

    def hosts(self, *figures, rail="sim0"):
        """Returns a host for each "GB/s microseconds [warning]"."""
        return [((), {f"TEST_FIGURES_{rail}": text}) for text in figures]

    def outliers(self, report):
        keys = ("state", "against", "scope", "hosts")
        return [tuple(row.get(key) for key in keys) for row in report["outliers"]]

    def judge(self, figures, *arguments):
        return self.outliers(self.matrix(self.hosts(*figures), *arguments, **self.simulate("p")))

    def refusal(self, hosts, *arguments, **settings):
        ranks = self.start(hosts, *arguments, **settings)
        self.assertEqual((self.finish(ranks), ranks[0].returncode), ("", 1))
        return self.errors

    def test_a_healthy_fabric_passes_and_shows_its_marks(self):
        ranks = self.start(self.hosts("12.1 2", "9.7 3", "12.1 2"), **self.simulate("p"))
        text = self.finish(ranks)
        self.assertIn("sim0: at least 8.75 GB/s, 70% of its line rate of 100 Gbit/s\n", text)
        self.assertTrue(text.endswith("\nNo outliers. Data checked: all correct.\nPASS\n"), text)
        self.assertEqual(ranks[0].returncode, 0)

    def test_a_tcp_fabric_at_4_percent_and_a_nic_at_66_percent_of_it_are_both_named(self):
        speed = (
            "none /sys/class/net && mkdir /sys/class/net/lo && echo 10000 >/sys/class/net/lo/speed"
        )
        hosts = self.hosts("0.05 20", "0.05 20", "0.033 20", "0.05 20", rail="lo")
        ranks = self.start([(self.with_tmpfs(speed), own) for _, own in hosts], NCCL_IB_DISABLE="1")
        self.assertRegex(
            self.finish(ranks),
            r"Outliers:\n  slow: NIC lo of n2, .* from n2 to n\d, where 0.05 is usual\n"
            r"  slow: rail lo, .*\(4% of the line rate\) .*, where 0.125 is the pass mark\nFAIL\n$",
        )
        self.assertEqual(ranks[0].returncode, 1)

    def test_rdma_is_held_to_its_line_rate_unless_told_otherwise(self):
        halved = ["6.2 2"] * 3
        self.assertEqual(self.judge(halved), [("slow", "limit", "rail", [])])
        self.assertEqual(self.judge(halved[:2], "--min-bandwidth", "0"), [])
        text = self.finish(self.start(self.hosts(*halved[:2]), "-s", "4K", **self.simulate("p")))
        self.assertRegex(text, r"(?s)which this size and window cannot reach.*PASS")

    def test_the_default_allows_for_the_slowest_pcie_link_above_a_card(self):
        fabric = self.simulate("ppp")
        for index, bridge_speed in enumerate(("16.0 GT/s PCIe", "5.0 GT/s PCIe", "2.5 GT/s PCIe")):
            link = {"max_link_width": 16, "max_link_speed": "16.0 GT/s PCIe"}
            card = add_card(
                fabric, f"sim{index}", f"0000:00:0{index}.0/0000:0{index + 1}:00.0", **link
            )
            (card.parent / "max_link_width").write_text("16")
            (card.parent / "max_link_speed").write_text(bridge_speed)
        figures = {f"TEST_FIGURES_sim{index}": "9 2" for index in range(3)}
        report = self.matrix([((), figures)] * 2, **fabric)
        self.assertEqual(
            [(rail["line_gbyte_per_s"], rail["min_gbyte_per_s"]) for rail in report["rails"]],
            [(12.5, 8.75), (12.5, 5.95), (12.5, 4.375)],
        )

    def test_each_mark_that_is_given_decides(self):
        figures, link = ("12 2", "11 4"), ("link", [0, 1])
        for arguments, outliers in (
            (("--min-bandwidth=87%", "--max-latency=4.1us", "--tolerance=9%"), []),
            (("--min-bandwidth", "89 %"), [("slow", "limit", *link)]),
            (("--min-bandwidth=11.1GB/s",), [("slow", "limit", *link)]),
            (("--min-bandwidth=87Gbit/s", "--max-latency=3.9"), [("high_latency", "limit", *link)]),
            (("--tolerance=8%",), [("slow", "usual", *link)]),
        ):
            self.assertEqual(self.judge(figures, *arguments), outliers, arguments)

    def test_a_share_of_an_unknown_line_rate_is_refused(self):
        hosts = self.hosts("1 20", "1 20", rail="lo")
        errors = self.refusal(hosts, "--min-bandwidth=50%", NCCL_IB_DISABLE="1")
        self.assertIn("the driver of lo does not say its line rate", errors)

    def test_a_warning_is_named_before_the_latency_of_a_busy_host(self):
        hosts = self.hosts("12 2", f"12 90 {SMALL_MTU}", "12 2", "12 2")
        report = self.matrix(hosts, **self.simulate("p"))
        self.assertEqual(
            self.outliers(report),
            [("warned", None, "nic", [1]), ("high_latency", "usual", "nic", [1])],
        )
        self.assertEqual(
            report["outliers"][0]["text"], f"warned: NIC sim0 of n1, with every peer: {SMALL_MTU}"
        )
        self.assertEqual(
            [(pair["state"], pair["states"]) for pair in report["pairs"] if 1 in pair["hosts"]],
            [("warned", ["warned", "high_latency"])] * 3,
        )

    def baseline(self, *changes):
        """Returns the options for the stored matrix as a baseline, saved as on Windows."""
        text = SAVED.read_text().replace("mlx5_0", "sim0").replace("\n", "\r\n")
        for old, new in changes:
            text = text.replace(old, new)
        (self.folder / "old.json").write_text(text, encoding="utf-8-sig")
        return "--baseline", self.folder / "old.json", "--tolerance=10%"

    def test_a_baseline_of_version_1_is_matched_by_name_in_each_direction(self):
        """In the stored matrix, node1 sent 24.2 GB/s to node2 and received 3.1, in 2.1 us."""
        for node2, node1, name, faulty in (
            ("20 2", "22 2", "node2", []),
            ("21 2", "21.5 2", "node2", ["slow"]),
            ("24 4.3", "24 2", "node2", ["high_latency"]),
            ("21 2", "23 2", "new", ["slow"]),
        ):
            hosts = self.hosts(node2, node1)
            hosts[0][1]["NCCL_HOSTID"], hosts[1][1]["NCCL_HOSTID"] = name, "node1"
            report = self.matrix(hosts, *self.baseline(), **self.simulate("p"))
            self.assertEqual(
                self.outliers(report), [(state, "baseline", "link", [0, 1]) for state in faulty]
            )
            self.assertEqual(report["marks"]["baseline"]["matched_pairs"], name == "node2")
            if faulty == ["slow"]:
                self.assertEqual(report["pairs"][0]["slow"], [name == "new", name != "new"])

    def test_a_rail_that_every_host_has_lost_since_the_baseline_fails(self):
        fabric, hosts = self.simulate("pp"), self.hosts("12 2", "12 2")
        before = self.matrix(hosts, TEST_FIGURES_sim1="12 2", **fabric)
        (self.folder / "old.json").write_text(json.dumps(before))
        after = self.matrix(
            hosts, "--baseline", self.folder / "old.json", NCCL_IB_HCA="sim0", **fabric
        )
        self.assertEqual((before["passed"], after["passed"], after["outliers"]), (True, False, []))
        self.assertEqual(after["marks"]["baseline"]["missing_rails"], ["sim1"])

    def test_a_baseline_that_cannot_be_compared_is_refused(self):
        for change, cause in (
            (("sim0", "eth7"), "no figures for a rail of this run, such as sim0"),
            (("1048576", "4096"), "measured with -s 4096 -w 8"),
            (("weft-matrix", "weft-perf"), "it is not a matrix"),
            (("24.3,", '"24,3",'), '`gbyte_per_s` is "24,3"'),
            (("[0, 2]", "[0, 3]"), "`hosts` is 3"),
        ):
            hosts = self.hosts("12 2", "12 2")
            self.assertIn(cause, self.refusal(hosts, *self.baseline(change), **self.simulate("p")))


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
        saved = json.loads(SAVED.read_text())
        self.assertLessEqual(set(saved), set(report))
        for key in ("rails", "hosts", "pairs", "outliers"):
            for old in (saved[key][0], saved[key][-1]):
                self.assertTrue(any(set(old) <= set(row) for row in report[key]), old)

    def test_a_worker_runs_on_the_cores_nearest_its_device(self):
        cores = os.sched_getaffinity(0)
        if len(cores) < 2 or min(cores) > 31:
            self.skipTest("it needs two cores, of which one is among the first 32")
        fabric = self.simulate("p")
        add_card(fabric, "sim0", "0000:01:00.0", local_cpus=f"{1 << min(cores):08x}")
        ranks = self.start(
            [((), {})] * 2, "--time", "3600", WEFT_TRACE_DIR=str(self.folder), **fabric
        )

        def cores_of_workers():
            children = Path(f"/proc/{ranks[1].pid}/task/{ranks[1].pid}/children").read_text()
            with contextlib.suppress(ProcessLookupError):
                return [os.sched_getaffinity(int(pid)) for pid in children.split()]

        self.eventually(cores_of_workers, [{min(cores)}])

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
            (["--max-latency", "5"], "go with --matrix"),
            (["--matrix", "--min-bandwidth", "90"], "such as 90%, a rate such as 22GB/s"),
            (["--matrix", "--min-bandwidth", "22gb/s"], "22GB/s or 180Gbit/s"),
            (["--matrix", "--min-bandwidth", "120%"], "a share of the line rate"),
            (["--matrix", "--max-latency", "nan"], "a time such as 5us"),
            (["--matrix", "--tolerance", "0.1"], "0% to 100%"),
            (["--matrix", "-n", "5"], "--time for --iters"),
        ):
            self.assertIn(cure, self.weft("perf", *arguments, status=2).stderr)
