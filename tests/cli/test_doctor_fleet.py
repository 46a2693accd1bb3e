"""`weft doctor` under a launcher: one report, and the hosts that differ from the rest."""

import json
import os
import shutil
import socket
import struct
import subprocess

from common import BIN, PATIENCE
from test_doctor import PCI, SIM, Sysfs, TwoHosts

WAIT = ("--wait", str(PATIENCE))


class Fleet(Sysfs):
    def reserve_port(self):
        """Returns a loopback address that refuses calls until a doctor listens there."""
        holder = socket.socket()
        self.addCleanup(holder.close)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.address = holder.getsockname()
        return f"127.0.0.1:{self.address[1]}"

    def job(self, ranks):
        self.settings |= {"WORLD_SIZE": str(ranks), "NCCL_COMM_ID": self.reserve_port()}

    def start(self, rank, *arguments, prefix=(), **settings):
        process = subprocess.Popen(
            [*prefix, BIN / "weft", "doctor", *arguments],
            env=self.environment(**self.settings | {"RANK": str(rank)} | settings),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def finish(self, process, status=0):
        output, self.errors = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, status, output + self.errors)
        return output

    def launch(self, *ranks, status=0):
        """Runs a rank with each of these settings. Only rank 0 may print or fail."""
        first, *others = [self.start(n, "--json", *WAIT, **own) for n, own in enumerate(ranks)]
        for other in others:
            self.assertEqual((self.finish(other), self.errors), ("", ""))
        self.report = json.loads(self.finish(first, status))

    def differences(self):
        return {
            (row["kind"], row["name"], row["value"], *row["hosts"]): row["usual"]
            for row in self.report["differences"]
        }

    def hosts_with(self, text):
        return [row["hosts"] for row in self.report["findings"] if text in row["text"]]


class Ranks(Fleet):
    def test_findings_are_grouped_and_limits_and_settings_compared(self):
        self.job(5)
        usual = {
            "prefix": ["prlimit", "--nofile=900", "--memlock=8192"],
            "WEFT_CONNECT_TIMEOUT": "70",
        }
        odd = {
            "prefix": ["prlimit", "--nofile=800", "--memlock=4096"],
            "WEFT_CONNECT_TIMEOUT": "80",
        }
        ranks = [
            usual | {"NCCL_HOSTID": "a", "NCCL_IB_TC": "1", "NCCL_DEBUG_FILE": "/dev/null"},
            odd | {"NCCL_HOSTID": "b", "NCCL_NET": "Weft", "NCCL_IB_TC": "1"},
            usual | {"NCCL_HOSTID": "c", "NCCL_IB_TC": "2", "WEFT_TRACE_DIR": self.folder},
            usual | {"NCCL_HOSTID": "a", "NCCL_IB_TC": "2"},
            usual | {"NCCL_HOSTID": "c", "NCCL_IB_TC": "1"},
        ]
        self.launch(*ranks, status=1)
        self.assertEqual(
            [(host["name"], host["ranks"]) for host in self.report["hosts"]],
            [("a", [0, 3]), ("b", [1]), ("c", [2, 4])],
        )
        self.assertEqual(
            self.differences(),
            {
                ("limit", "ulimit -Hl", "4", "b"): "8",
                ("limit", "ulimit -Hn", "800", "b"): "900",
                ("setting", "WEFT_CONNECT_TIMEOUT", "80", "b"): "70",
                ("setting", "NCCL_NET", "Weft", "b"): None,
                ("setting", "NCCL_IB_TC", "1", "b"): "1 | 2",
            },
        )
        self.assert_finding("warning", "differs", "NCCL_NET is 'Weft', but unset on 2 other hosts")
        self.assert_finding("ok", "differs", "in: MTUs, adapters, releases")
        self.assertEqual(self.hosts_with("NCCL_IB_DISABLE is set"), [["a", "b", "c"]])
        self.assertEqual(self.hosts_with("would fail to start"), [["b"]])

    def test_adapters_mtus_firmware_and_drivers_are_compared(self):
        if not (BIN / "test-sim-add").exists():
            self.skipTest("this build has no verbs")
        self.settings = {"LD_LIBRARY_PATH": SIM}
        self.job(3)
        for host, adapters, version in (
            ("a", ["sim0,mtu=1024"], "1"),
            ("b", ["sim0", "sim1"], "2"),
            ("c", ["sim0", "sim1"], "2"),
        ):
            self.write(f"{host}/sys/module/mlx5_core", version=f"24.{version}")
            self.write(f"{host}/sys/class/infiniband/sim0", fw_ver=f"28.{version}")
            card = f"{host}/{PCI}/0000:03:00.0"
            self.link_device(f"{card}/driver/module", f"{host}/sys/module/mlx5_core")
            link = f"{host}/sys/class/infiniband/sim0/device"
            self.link_device(link, card, vendor="0x15b3", device=f"0x102{version}")
            root = self.folder / host
            self.run_program(BIN / "test-sim-add", *adapters, SIM_ROOT=root, LD_LIBRARY_PATH=SIM)
        self.launch(*({"NCCL_HOSTID": host, "SIM_ROOT": self.folder / host} for host in "abc"))
        roce = "RoCE at 100 Gbit/s"
        self.assertEqual(
            self.differences(),
            {
                ("mtu", "sim0", "1024", "a"): "4096",
                (
                    "adapter",
                    "sim0",
                    f"{roce} (PCI id 15b3:1021)",
                    "a",
                ): f"{roce} (PCI id 15b3:1022)",
                ("adapter", "sim1", None, "a"): roce,
                ("firmware", "sim0", "28.1", "a"): "28.2",
                ("release", "mlx5_core", "24.1", "a"): "24.2",
            },
        )

    def test_mpirun_gives_one_report_of_one_host(self):
        if not shutil.which("mpirun"):
            self.skipTest("there is no mpirun")
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
        self.doctor(*WAIT, prefix=[*self.host()[1], *mpirun])
        self.assertEqual(self.report["hosts"], [{"name": os.uname().nodename, "ranks": [0, 1]}])

    def test_ranks_that_never_report_are_named_and_fail_only_rank_0(self):
        self.job(4)
        first = self.start(0, "--json", "--wait", "1")
        cut_off = self.start(1, "--wait", "1", NCCL_COMM_ID=self.reserve_port(), NCCL_NET="Weft")
        self.assertEqual(self.finish(cut_off), "")
        self.assertRegex(self.errors, "rank 1 on .* cannot reach rank 0")
        self.report = json.loads(self.finish(first, status=1))
        self.assertEqual(self.report["absent_ranks"], [1, 2, 3])
        self.assert_finding("failure", "ranks", "3 of 4 ranks never reported: 1-3", "--wait")

    def test_a_lone_doctor_in_a_jobs_pod_gives_its_own_verdict(self):
        self.job(8)
        self.settings["NCCL_NET"] = "Weft"
        for process, cause in (
            (self.start(0, "--json"), "no other rank came"),
            (self.start(3, "--json", NCCL_COMM_ID=self.reserve_port()), "cannot reach rank 0"),
            (self.start(3, "--json", NCCL_COMM_ID=None), "give every rank NCCL_COMM_ID"),
        ):
            self.report = json.loads(self.finish(process, status=1))
            self.assert_finding("note", "ranks", f"this host alone: .*{cause}", "--local.* 5 s")
            self.assert_finding("failure", "plugin", "would fail to start")
            self.assertEqual(("hosts" in self.report, self.errors), (False, ""))

    def test_local_and_two_doctors_ignore_the_launcher(self):
        self.settings |= {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
        self.assertRegex(
            self.finish(self.start("", *WAIT), status=2) + self.errors, "or give --local"
        )
        self.assertNotIn("ranks", [row["check"] for row in self.doctor("--local")["findings"]])
        self.doctor(self.serve())
        self.assertEqual(self.server_report()["peer"]["host"], os.uname().nodename)
        self.assertIn("--wait is for", self.weft("doctor", "--local", *WAIT, status=2).stderr)


class Interfaces(Fleet, TwoHosts):
    def test_every_interface_is_compared_whichever_has_the_rendezvous(self):
        near, far = self.cable("10.9.0", "10.9.1")
        self.ip(far, "link set eth1 mtu 9000")
        self.settings |= {"WORLD_SIZE": "2", "NCCL_COMM_ID": "10.9.0.1:29000"}
        self.settings["NCCL_SOCKET_IFNAME"] = None
        self.launch({"prefix": near, "NCCL_HOSTID": "near"}, {"prefix": far, "NCCL_HOSTID": "far"})
        self.assertEqual(self.differences(), {("mtu", "eth1", "9000", "far"): "1500"})


class Wire(Fleet):
    """The test plays every rank but rank 0."""

    def send(self, rank, report):
        data = report if isinstance(report, bytes) else json.dumps(report).encode()
        ranks = int(self.settings["WORLD_SIZE"])
        header = struct.pack("32siiQ", b"weft doctor 1", rank, ranks, len(data))
        with socket.socket() as caller:
            self.eventually(lambda: caller.connect_ex(self.address), 0)
            caller.sendall(header + data)
            self.assertEqual(caller.recv(1), b"\0")

    def host_report(self, name, findings=(), facts=(), **more):
        return {
            "host": name,
            "host_id": name,
            "findings": [dict(zip(("level", "check", "text", "cure"), row)) for row in findings],
            "facts": [dict(zip(("kind", "name", "value"), row)) for row in facts],
        } | more

    def test_other_releases_are_compared_and_every_field_is_checked(self):
        name = 'n"\x1b[2J%s'
        later = [("release", "Weft", "99.0"), ("release", "Weft's wire protocol", "99")]
        reports = [
            self.host_report(name, facts=[*later, ("colour", "case", "red")], later_key=1),
            b"[1",
            b"null",
            self.host_report(
                name, [("warning", "new", "\x1b" + "é" * 999, "Cure")], host_id="other"
            ),
            self.host_report("x", [("fatal", "port", "text", None)]),
            self.host_report("x", [("note", "port", 7, None)]),
            self.host_report("x", [("note", "port", "text", [])]),
            self.host_report("x", facts=[("mtu", "lo", 1500)]),
            self.host_report("x") | {"facts": {}},
            self.host_report("x") | {"findings": [None]},
            self.host_report(None),
        ]
        self.job(len(reports) + 1)
        outputs = []
        for form in (["--json"], []):
            first = self.start(0, *form, *WAIT, NCCL_HOSTID="first")
            for rank, report in enumerate(reports, 1):
                self.send(rank, report)
            outputs.append(self.finish(first, status=1))
        self.report = json.loads(outputs[0])
        self.assertEqual(
            [row["name"] for row in self.report["hosts"]], ["first", name, f"{name}#4"]
        )
        self.assert_finding("failure", "ranks", "9 of 12 ranks .* cannot be read: 2-3, 5-11")
        self.assert_finding("warning", "differs", "release of Weft is 99.0, but .* on first")
        self.assert_finding("failure", "differs", "wire protocol is 99", "same release")
        self.assertNotIn("colour", outputs[0])
        self.assertIn('Hosts: n"?[2J%s#4\n', outputs[1])
        self.assertNotIn("\x1b", outputs[1])

    def test_the_report_of_512_hosts_is_short(self):
        self.job(512)
        first = self.start(0, *WAIT, NCCL_HOSTID="n0")
        for rank in range(1, 512):
            findings = [
                ("ok", "port", f"eth0 is up at 10.0.{rank}", None),
                ("warning", "gid", f"it would use fe80::{rank}", "Give it an address"),
                ("note", "other", "it is one of a kind", f"Look at n{rank}"),
                *[("failure", "port", "eth1 is down", "Check the cable")] * (rank % 200 == 7),
            ]
            facts = [("mtu", "lo", "1500" if rank == 300 else "65536")]
            self.send(rank, self.host_report(f"n{rank}", findings, facts))
        text = " ".join(lines := self.finish(first, status=1).splitlines())
        self.assertLess(len(lines), 120)
        for pattern in (
            "^Weft .* on 512 hosts",
            "eth1 is down +Hosts: n7, n207, n407 +Cure: Check the cable",
            "the MTU of lo is 1500, but 65536 on 511 other hosts +Hosts: n300 +Cure",
            "and 503 more with this cure +Hosts: n9, .*, n16 and 495 more +Cure: Give it",
            "lo is TCP.*, but not in use on 511 other hosts +Hosts: n0 ",
            r"and \d+ more findings, which --json lists",
        ):
            self.assertRegex(text, pattern)
