"""`weft doctor`: each finding and its cure. The drills on real verbs are in tests/guest/doctor."""

import json
import os
import socket
import struct
import subprocess
from pathlib import Path

from common import BIN, LIB, PATIENCE, UNTIMED, Case, Rejected

SIM = BIN.parent / "sim"
PLUGIN = {"LD_LIBRARY_PATH": LIB, "NCCL_NET_PLUGIN": "weft", "NCCL_NET": "Weft"}
PCI = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0"  # a root port, and a switch under it


class Doctor(Case):
    def setUp(self):
        super().setUp()
        self.settings = {"NCCL_IB_DISABLE": "1", "LD_LIBRARY_PATH": None}

    def doctor(self, *arguments, **options):
        self.report = self.weft_json("doctor", *arguments, **{**self.settings, **options})
        for finding in self.report["findings"]:
            self.assertEqual(finding["cure"] is None, finding["level"] == "ok", finding)
        return self.report

    def assert_finding(self, level, check, text, cure="", report=None):
        findings = (report or self.report)["findings"]
        lines = [f"{f['level']} {f['check']} {f['text']} => {f['cure']}" for f in findings]
        self.assertRegex("\n".join(lines), f"(?m)^{level} {check} .*{text}.* => .*{cure}")

    def alarms(self):
        """Returns the warnings and failures, except those about this machine's own limits."""
        return [
            finding
            for finding in self.report["findings"]
            if finding["level"] in ("warning", "failure")
            and finding["check"] not in ("descriptors", "shm")
        ]

    def require_no_adapter(self):
        if any(Path("/sys/class/infiniband").glob("*")):
            self.skipTest("this machine has an RDMA adapter")

    def routes(self, direction):
        return {
            (row["from"], row["to"]): row["carried_by"] and " ".join(row["carried_by"].values())
            for row in self.report["transfers"]
            if row["direction"] == direction
        }

    def serve(self, address="127.0.0.1:0", prefix=(), **settings):
        command = [*prefix, BIN / "weft", "doctor", "--json", f"--listen={address}"]
        env, pipe = self.environment(**{**self.settings, **settings}), subprocess.PIPE
        self.server = subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True)
        self.addCleanup(self.server.communicate)
        self.addCleanup(self.server.kill)
        return self.server.stderr.readline().split()[2]

    def server_report(self, status=0):
        output, errors = self.server.communicate(timeout=PATIENCE)
        self.assertEqual(self.server.returncode, status, output + errors)
        return json.loads(output)


class Host(Doctor):
    def test_a_healthy_host_without_rdma_gives_no_alarm(self):
        report = self.doctor(**PLUGIN)
        self.assertEqual((report["format"], report["version"]), ("weft-doctor", 1))
        self.assertEqual(
            list(report)[3:], ["host", "findings", "transfers", "peer", "gpu_transfers"]
        )
        self.assertEqual((self.alarms(), report["peer"]), ([], None))
        self.assert_finding("ok", "plugin", "would load .*-net-weft.so")
        self.assert_finding("ok", "shm", "can share memory")
        self.assert_finding("note", "port", "RDMA is not used: NCCL_IB_DISABLE", "Unset")
        self.assert_finding(
            "note", "port", "over lo, which no other host reaches", "NCCL_SOCKET_IFNAME"
        )
        self.assertEqual(self.routes("loopback"), {("lo", "lo"): "tcp lo lo"})

    def test_help_and_mistakes(self):
        self.assertIn("Example:", self.weft("doctor", "--help").stdout)
        self.assertIn("doctor --help", self.weft("doctor", "--what", status=2).stderr)
        self.assertIn("argument 'b'", self.weft("doctor", "a", "b", status=2).stderr)
        self.assertIn("--listen=ADDRESS", self.weft("doctor", "--listen", "a", status=2).stderr)

    def test_no_device_and_a_bad_setting(self):
        self.doctor(NCCL_SOCKET_IFNAME="=none", WEFT_CONNECT_TIMEOUT=Rejected("soon"), status=1)
        self.assert_finding(
            "failure", "port", "no device.* lo: NCCL_SOCKET_IFNAME leaves it out", "Bring up"
        )
        self.assert_finding("warning", "settings", "WEFT_CONNECT_TIMEOUT", "weft env")

    def test_a_setting_that_asks_for_rdma_fails_a_host_with_no_driver(self):
        self.settings["NCCL_IB_DISABLE"] = None
        self.require_no_adapter()
        for name, value in (("NCCL_IB_HCA", "mlx5"), ("NCCL_IB_GID_INDEX", "3")):
            self.doctor(status=1, **{name: value})
            self.assert_finding("failure", "verbs", "RDMA is not used", f"{name} asks for RDMA")
        self.doctor(NCCL_IB_HCA="^mlx5")
        self.assertEqual(self.alarms(), [])

    def test_no_trace_is_left_even_by_a_doctor_that_is_killed(self):
        traces = self.folder / "traces"
        traces.mkdir()
        self.doctor(WEFT_TRACE_DIR=traces)
        port = int(self.serve(WEFT_TRACE_DIR=traces).split(":")[1])
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(client.recv(32, socket.MSG_WAITALL))
            self.assertTrue(client.recv(1))  # It has tried its NICs, and now describes them.
            self.server.kill()
            self.server.wait()
        self.assertEqual(list(traces.iterdir()), [])

    def test_the_plugin_is_not_found_through_the_commands_own_path(self):
        self.doctor(NCCL_NET_PLUGIN="weft", NCCL_NET="Weft", status=1)
        self.assert_finding(
            "failure", "plugin", "fail to start: .*-weft.so is not on", "weft run -- COMMAND"
        )
        self.doctor(NCCL_NET_PLUGIN="weft")
        self.assert_finding("warning", "plugin", "silently do without Weft", "weft run")

    def test_the_plugin_by_path_in_a_list_and_overruled(self):
        self.doctor(NCCL_NET_PLUGIN=f"absent,{LIB}/libnccl-net-weft.so")
        self.assert_finding("note", "plugin", f"would load {LIB}/", "Set NCCL_NET=Weft")
        self.doctor(**{**PLUGIN, "NCCL_NET": "IB"})
        self.assert_finding("warning", "plugin", "NCCL_NET is 'IB'")
        self.doctor(NCCL_NET_PLUGIN="libm.so.6", NCCL_NET="weft", status=1)
        self.assert_finding("failure", "plugin", "libm.so.6 is no net plugin")

    def test_a_users_text_stays_text(self):
        name = '/none/"\x1b[2J\udcff%s'
        self.doctor(NCCL_NET_PLUGIN=name)
        self.assert_finding("note", "plugin", '/none/"\x1b\\[2J\ufffd%s')
        text = self.weft("doctor", NCCL_NET_PLUGIN=name, **self.settings).stdout
        self.assertRegex(text, r'note +plugin +.*/none/"\?\[2J\?%s.*\n +Cure: ')
        self.assertRegex(text, r"\n0 failures, \d warnings?\n$")

    def test_few_descriptors(self):
        self.doctor(prefix=["prlimit", "--nofile=256"], WEFT_TCP_THREADS="3")
        self.assert_finding("warning", "descriptors", "256 .* 64 connections", "ulimit -n")

    def test_only_the_hard_limit_on_descriptors_counts(self):
        self.doctor(prefix=["prlimit", "--nofile=256:1000"])
        self.assert_finding("warning", "descriptors", "may have 1000 descriptors", "ulimit -n")

    def test_dev_shm_matters_only_under_nccl(self):
        small = self.with_tmpfs("-o size=64m none /dev/shm")
        self.doctor(prefix=small, **PLUGIN)
        self.assert_finding("warning", "shm", "/dev/shm has 64 MiB", "--shm-size")
        locked = self.with_tmpfs("-o ro none /dev/shm")
        self.doctor(prefix=locked, **PLUGIN, status=1)
        self.assert_finding("failure", "shm", "cannot write to /dev/shm", "--shm-size")
        self.doctor(prefix=locked)
        self.assert_finding("note", "shm", "cannot write to /dev/shm")

    def test_the_library_needs_proc(self):
        hidden = self.with_tmpfs("none /proc/$$/fd")
        self.doctor(prefix=hidden, status=1)
        self.assert_finding(
            "failure", "shm", "cannot share memory through /proc/PID/fd", "NCCL_SHM_DISABLE"
        )
        self.doctor(prefix=hidden, NCCL_SHM_DISABLE="1")


class Sysfs(Doctor):
    """Writes the files of simulated devices under the test's folder."""

    def write(self, folder, **files):
        (self.folder / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            data = content if isinstance(content, bytes) else f"{content}\n".encode()
            (self.folder / folder / name).write_bytes(data)

    def link_device(self, link, folder, **files):
        self.write(folder, **files)
        self.write(Path(link).parent)
        (self.folder / link).symlink_to(self.folder / folder)

    def add_pci_port(self, name, folder, **files):
        self.link_device(f"sys/class/infiniband/{name}/device", folder, **files)

    def add_pci_gpu(self, folder):
        link = f"sys/bus/pci/devices/{Path(folder).name}"
        self.link_device(link, folder, **{"vendor": "0x10de", "class": "0x030200"})

    def add_pci_bridge(self, folder, control):
        """Writes a PCI bridge whose extended capabilities are AER and then ACS."""
        config = bytearray(4096)
        struct.pack_into("<I", config, 0x100, 0x148 << 20 | 0x1)
        struct.pack_into("<IHH", config, 0x148, 0xD, 0x5F, control)
        self.write(folder, config=bytes(config))


class Simulated(Sysfs):
    def setUp(self):
        super().setUp()
        if not (BIN / "test-sim-add").exists():
            self.skipTest("this build has no verbs")
        self.settings = {"LD_LIBRARY_PATH": SIM, "SIM_ROOT": self.folder}

    def add(self, *devices):
        self.run_program(BIN / "test-sim-add", *devices, **self.settings)

    def test_healthy_ports_and_no_gpu(self):
        self.add("sim0", "sim1,infiniband")
        self.doctor(WEFT_FUSE="sim0,sim1")
        self.assertEqual(self.alarms(), [])
        self.assert_finding(
            "ok", "port", "sim0 is up at 100 Gbit/s: RoCE, MTU 4096, GID 3 10.0.0.1"
        )
        self.assert_finding("note", "gpudirect", "no NVIDIA or AMD GPU")
        self.assertEqual(list(self.routes("loopback").values()), ["ib sim0 sim0", "ib sim1 sim1"])

    def test_a_loopback_that_drops_to_tcp_fails(self):
        self.add("sim0,arp_timeouts=1000")
        self.doctor(status=1)
        self.assert_finding("failure", "loopback", "went by TCP.* finds no route", "ping")

    def test_no_rdma_core_is_a_note(self):
        self.require_no_adapter()
        self.write("lib", **{"libibverbs.so.1": b""})
        self.doctor(LD_LIBRARY_PATH=self.folder / "lib")
        self.assert_finding("note", "verbs", "did not load", "rdma-core")

    def test_lost_ports_fail_only_a_job_that_asked_for_them(self):
        self.add("sim0", "sim1,down", "sim2,infiniband,unmanaged")
        self.write("sys/class/infiniband_verbs/uverbs7", ibdev="hidden0")
        self.doctor()
        self.assert_finding("note", "port", "sim1 is not used: the port is down", "Check the cable")
        self.assert_finding("warning", "port", "sim2 .* no subnet manager", "opensm")
        self.assert_finding(
            "note", "verbs", "hidden0 .* /dev/infiniband/uverbs7 is missing", "--device"
        )
        self.doctor(NCCL_IB_HCA="sim0,sim1")
        self.assertEqual([alarm["text"][:4] for alarm in self.alarms()], ["sim1"])
        self.doctor(NCCL_IB_HCA="sim1", status=1)
        self.assert_finding("failure", "port", "sim1 is not used")
        self.doctor(NCCL_IB_HCA="mlx5", status=1)
        self.assert_finding(
            "failure", "port", "NCCL_IB_HCA leaves out every RDMA port", "weft info"
        )

    def test_an_efa_is_sent_to_the_plugin_that_drives_it(self):
        self.add("sim0,down")
        self.write("sys/class/infiniband_verbs/uverbs7", ibdev="rdmap16s27")
        self.link_device("sys/class/infiniband_verbs/uverbs7/device/driver", "sys/drivers/efa")
        self.doctor()
        self.assert_finding("warning", "port", "rdmap16s27 .* an EFA", "without Weft.* aws-ofi")

    def test_what_a_setting_lists_must_be_here(self):
        self.add("sim0", "sim1", "sim2")
        self.doctor(NCCL_IB_HCA="sim0,sim0:1,sim1:2,sim7", WEFT_FUSE="SIM0+sim2")
        self.assertEqual(
            [alarm["text"].split(",")[0] for alarm in self.alarms()],
            ["NCCL_IB_HCA lists sim1:2", "NCCL_IB_HCA lists sim7", "WEFT_FUSE lists sim2"],
        )
        self.assert_finding("warning", "port", "sim7, which is not here", "lspci")
        self.doctor(NCCL_IB_HCA="^sim7")
        self.assertEqual(self.alarms(), [])

    def test_gids_mtus_and_rates(self):
        self.add("sim0", "sim1,ipv4", "sim2,mtu=1024", "sim3")
        slow = {"current_link_width": 4, "current_link_speed": "16.0 GT/s PCIe"}
        best = {"max_link_width": 16, "max_link_speed": "16.0 GT/s PCIe"}
        self.add_pci_port("sim0", f"{PCI}/0000:03:00.0", device="0x1021", **slow, **best)
        self.add_pci_port("sim1", f"{PCI}/0000:04:00.0", device="0x1021", **slow, **best)
        self.add_pci_port("sim2", f"{PCI}/0000:05:00.0", device="0x1015")
        for name in ("sim1", "sim2"):
            self.write(f"sys/class/infiniband/{name}/ports/1", rate="25 Gb/sec (1X EDR)")
        self.doctor()
        self.assert_finding("warning", "gid", "sim1 would use the link-local GID", "IPv4 address")
        self.assert_finding(
            "note", "mtu", "sim2 uses packets of 1024 bytes, and could use 4096", "4200"
        )
        self.assert_finding("warning", "rate", "sim1 runs at 25 Gbit/s, and sim0 at 100", "cable")
        self.assert_finding("note", "rate", "sim2 runs at 25", r"NCCL_IB_HCA=\^=sim2")
        self.assert_finding("warning", "rate", "sim0 has a PCIe link of x4 at 16 GT/s", "Reseat")
        self.assertEqual(len(self.alarms()), 3)

    def test_peer_memory_and_dma_buf(self):
        self.add("sim0,dmabuf", "sim1")
        self.add_pci_gpu(f"{PCI}/0000:03:00.0")
        self.doctor()
        self.assert_finding(
            "warning", "gpudirect", "nor dma-buf for: sim1", "modprobe nvidia-peermem"
        )
        self.doctor(NCCL_IB_HCA="sim0")
        self.assert_finding("ok", "gpudirect", "by dma-buf")
        self.write("sys/module/nvidia_peermem", version="1")
        self.doctor()
        self.assert_finding("ok", "gpudirect", "by peer memory")

    def test_acs_matters_only_on_a_switch_between_a_gpu_and_a_port(self):
        self.add("sim0,dmabuf")
        to_gpu, to_port, apart = f"{PCI}/0000:02:00.0", f"{PCI}/0000:02:01.0", f"{PCI[:-16]}2.0"
        self.add_pci_gpu(f"{to_gpu}/0000:03:00.0")
        self.add_pci_gpu(f"{apart}/0000:09:00.0")
        self.add_pci_port("sim0", f"{to_port}/0000:04:00.0")
        for folder, control in ((Path(PCI).parent, 0x1D), (apart, 0x1D), (to_gpu, 1), (to_port, 0)):
            self.add_pci_bridge(folder, control)
        self.doctor()
        self.assert_finding("ok", "acs", "straight")
        self.write(to_gpu, config=bytes(64))
        self.doctor()
        self.assert_finding("note", "acs", "cannot be read", "as root")
        self.add_pci_bridge(to_gpu, 0x1D)
        self.add_pci_bridge(to_port, 0x1D)
        self.doctor()
        self.assert_finding("warning", "acs", "at: 0000:02:00.0 0000:02:01.0", "setpci")

    def with_peer(self, status=0, **settings):
        address = self.serve(NCCL_IB_HCA="far", **settings)
        self.doctor(address, NCCL_IB_HCA="near", status=status, **settings)
        return self.server_report(status)

    def test_separate_rails_are_no_alarm(self):
        rails = [f"{n},network={n},ipv4=10.1.{n}." for n in (0, 1)]
        self.add(*(f"near{rail}1" for rail in rails), *(f"far{rail}2" for rail in rails))
        far = self.with_peer()
        self.assertEqual(self.alarms(), [])
        sent = self.routes("send")
        self.assertEqual((len(sent), len(self.routes("receive"))), (4, 4))
        self.assertEqual(sent["near1", "far1"], "ib near1 far1")
        self.assertIn(sent["near0", "far1"], ("ib near0 far0", "ib near1 far1"))
        self.assert_finding("ok", "pair", "2 of 4 transfers to the peer went by RDMA")
        self.assert_finding("note", "pair", "as for 1 more, data went by RDMA", "own", report=far)

    def test_a_port_that_reaches_nothing_is_named(self):
        self.add("near0", "far0", "far1,network=1", "far2,down")
        self.with_peer()
        self.assert_finding(
            "warning", "pair", "peer's far1, data went by RDMA from near0 to far0 instead"
        )
        self.assert_finding("warning", "port", "far2 .* down", report=self.report["peer"])

    def test_a_drop_to_tcp_is_no_success(self):
        self.add("near0", "far0,network=1")
        far = self.with_peer(status=1)
        self.assertEqual(self.routes("send"), {("near0", "far0"): "tcp lo lo"})
        for report in (self.report, far):
            self.assert_finding(
                "failure", "pair", "went by TCP.* GID 10.0.0.1", "allow UDP port 4791", report
            )

    def test_a_peer_without_rdma_is_a_warning(self):
        self.doctor(self.serve(NCCL_IB_DISABLE="1"), NCCL_IB_HCA="sim0")
        self.assert_finding(
            "warning", "pair", "went by TCP.* only one end has RDMA", "WEFT_TRANSPORTS=ib"
        )


class Peers(Doctor):
    def test_a_server_outlives_a_stranger(self):
        address = self.serve()
        with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n" * 20)
        self.doctor(address)
        self.assertEqual(self.routes("receive"), {("lo", "lo"): "tcp lo lo"})
        self.assertEqual(self.server_report()["peer"]["host"], os.uname().nodename)

    def test_a_client_that_breaks_off(self):
        with socket.create_connection(("127.0.0.1", int(self.serve().split(":")[1]))) as client:
            client.sendall(client.recv(32, socket.MSG_WAITALL) + b"\xff" * 8000)
            self.assert_finding("failure", "peer", "has gone", report=self.server_report(status=1))

    def test_a_missing_server(self):
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            self.doctor(f"127.0.0.1:{unused.getsockname()[1]}", status=1)
        self.assert_finding("failure", "peer", "refused", "Start `weft doctor --listen`")
        self.doctor("127.0.0.1:http", status=1)
        self.assert_finding("failure", "peer", "cannot resolve '127.0.0.1:http'")


class TwoHosts(Doctor):
    def cable(self, *subnets):
        """Joins two hosts by a veth on each subnet. Returns their prefixes."""
        (_, near), (far_pid, far) = self.host(), self.host()
        for index, subnet in enumerate(subnets):
            name = f"eth{index}"
            self.ip(near, f"link add {name} type veth peer name {name} netns {far_pid}")
            for number, prefix in enumerate((near, far), 1 + 2 * index):
                address = f"address add {subnet}.{number}/24 dev {name}"
                self.ip(prefix, f"link set {name} addrgen none", address, f"link set {name} up")
        for index in range(len(subnets)):
            self.await_carrier(near, f"eth{index}")
            self.await_carrier(far, f"eth{index}")
        self.settings["NCCL_SOCKET_IFNAME"] = "eth"
        return near, far


class DeadlineFirewall(TwoHosts):
    """The open direction must connect within the short time that the blocked one is given."""

    def block(self, prefix, match):
        hook = "type filter hook input priority 0"
        rules = f"table inet t {{\nchain c {{\n{hook}\n{match} drop\n}}\n}}\n"
        subprocess.run([*prefix, "nft", "-f", "-"], input=rules.encode(), check=True)

    def test_a_firewalled_port(self):
        near, far = self.cable("10.9.0")
        self.block(far, "iifname eth0 tcp dport 20000-20001")
        self.serve("", far, WEFT_PORT_RANGE="20000-20000")
        self.doctor("10.9.0.2", prefix=near, WEFT_STALL_MS="1000" if UNTIMED else "200", status=1)
        self.assert_finding(
            "failure", "pair", "10.9.0.2:20000 did not answer", "firewalls.*WEFT_PORT_RANGE"
        )
        self.assertEqual(self.routes("send"), {("eth0", "eth0"): None})
        self.assertEqual(self.routes("receive"), {("eth0", "eth0"): "tcp eth0 eth0"})
        self.assert_finding(
            "failure", "pair", "10.9.0.2:20000 did not answer", report=self.server_report(1)
        )
        self.doctor("10.9.0.2:20001", prefix=near, WEFT_STALL_MS="40", status=1)
        self.assert_finding(
            "failure", "peer", "10.9.0.2:20001: .* timed out", "port 20001 through the fire"
        )


class Namespaces(TwoHosts):
    def test_interfaces_on_their_own_subnets_are_no_alarm(self):
        near, far = self.cable("10.9.0", "10.9.1")
        self.serve("", far)
        self.doctor("10.9.0.2", prefix=near)
        self.assertEqual(self.alarms(), [])
        self.assertEqual(self.routes("send")["eth1", "eth1"], "tcp eth1 eth1")
        self.assertEqual(self.routes("send")["eth0", "eth1"], "tcp eth1 eth1")

    def test_ends_whose_mtus_differ_and_interfaces_that_are_listed_in_vain(self):
        near, far = self.cable("10.9.0")
        self.ip(far, "link set eth0 mtu 9000")
        self.ip(near, "link add spare0 type veth peer name other0")
        self.serve("", far)
        self.doctor("10.9.0.2", prefix=near, NCCL_SOCKET_IFNAME="eth,spare,absent0")
        self.assert_finding("warning", "mtu", "eth0 has MTU 1500 .* eth0 has 9000", "ip link set")
        self.assert_finding("warning", "port", "IFNAME lists spare0, but it is down", "bring it up")
        self.assert_finding("warning", "port", "IFNAME lists absent0, which is not here", "ip link")
        self.assertEqual(len(self.alarms()), 3)

    def test_interfaces_on_one_subnet_need_arp_settings(self):
        near, _ = self.cable("10.9.0", "10.9.0")

        def configure(ignore, announce, strict):
            values = {"arp_ignore": ignore, "arp_announce": announce, "rp_filter": strict}
            lines = [f"echo {value} | tee */{name}" for name, value in values.items()]
            script = " && ".join(["cd /proc/sys/net/ipv4/conf", *lines])
            self.run_program(*near, "sh", "-c", script)
            self.doctor(prefix=near)

        configure(0, 0, 1)
        self.assert_finding(
            "warning", "arp", "eth0 and eth1 share a subnet", "arp_ignore=1 .*announce=2"
        )
        self.assert_finding("note", "arp", "rp_filter is strict", "rp_filter=2")
        configure(1, 2, 2)
        self.assertEqual(self.alarms(), [])
        self.assert_finding("ok", "arp", "eth0 and eth1")
