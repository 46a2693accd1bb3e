"""DPDK as a user meets it: the suites through a switch that does harm, and starts that fail."""

import json
import re
import subprocess
import sys

from common import BIN, LIB, Case

EAL = "--no-huge -m 64 --no-pci"
CLEAN, HARM = ("0", "0", "0"), ("5", "30", "10")
COLLECTIVES = (
    "all_reduce broadcast reduce all_gather reduce_scatter alltoall gather scatter sendrecv"
)

# Sends frames from the kernel's side of a veth. It first takes one of Weft's, and checks its sums.
PEST = """
import socket, struct, sys
def total(data):
    return sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xFFFF
def resealed(frame):
    frame[40:42] = bytes(2)
    frame[40:42] = struct.pack("!H", 0xFFFF - total(frame[26:] + b"\\0\\x11" + frame[38:40]))
    return frame
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
wire.bind((sys.argv[1], 3))
print(flush=True)
while not (len(frame := wire.recv(9000)) > 1400 and frame[45] == 0 and frame[33] == 2):
    pass
assert total(frame[14:34]) == 0 and total(frame[26:] + b"\\0\\x11" + frame[38:40]) == 0
corrupt, stale, foreign = bytearray(frame), bytearray(frame), bytearray(frame)
corrupt[200] ^= 1
stale[55] ^= 1
foreign[37] ^= 1
for count, bad in ((3, frame[:500]), (4, corrupt), (5, resealed(stale)), (6, foreign), (7, frame)):
    for _ in range(count):
        wire.send(bad)
"""


class Dpdk(Case):
    def setUp(self):
        super().setUp()
        if not (LIB / "weft/net-dpdk.so").exists():
            self.skipTest("the DPDK module was not built")
        self.pid, self.prefix = self.host()

    def settings(self, shares, ports, vdev):
        numbers = [range(share * ports, (share + 1) * ports) for share in range(shares)]
        args = [EAL + "".join(f" --vdev={vdev(n)}" for n in share) for share in numbers]
        addrs = [",".join(f"10.7.0.{n + 1}/24" for n in share) for share in numbers]
        return {"WEFT_DPDK_ARGS": ";".join(args), "WEFT_DPDK_ADDR": ";".join(addrs)}

    def veths(self, count, pid, *more):
        """Each has its other end in that namespace. af_packet fails to start if two processes have
        the same pid ^ index, so the indices are far apart."""
        lines = [
            f"link add name p{n} index {4096 * (n + 1)} type veth "
            f"peer name s{n} index {10 + n} netns {pid}"
            for n in range(count)
        ]
        self.ip(self.prefix, *lines, *(f"link set p{n} addrgen none up" for n in range(count)))
        far = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        self.ip(far, *(f"link set s{n} addrgen none up {' '.join(more)}" for n in range(count)))


class Switched(Dpdk):
    def plug_in(self, driver, harm, shares, ports):
        """Returns the settings for so many processes."""
        prefix, count = self.prefix, shares * ports
        own, switch = "net_memif{0},id={0},socket=/s", "net_memif{0},id={0},socket=/s,role=server"
        if driver == "af_packet":
            pid, prefix = self.host()
            self.veths(count, pid)
            own, switch = "net_af_packet{0},iface=p{0}", "net_af_packet{0},iface=s{0}"
        vdevs = [f"--vdev={switch.format(n)}" for n in range(count)]
        options = [*EAL.split(), "--no-shconf", "--no-telemetry", "--log-level=1"]
        self.switch = subprocess.Popen(
            [*prefix, BIN / "test-switch", *options, *vdevs, "--", *harm],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.addCleanup(lambda: self.switch.returncode is None and self.switch.communicate())
        self.assertEqual(self.switch.stdout.readline(), b"up\n")
        return {**self.settings(shares, ports, own.format), "WEFT_TRANSPORTS": "dpdk,tcp"}

    def check_harm(self, harm):
        counts = json.loads(self.switch.communicate()[0])
        if harm == HARM:
            self.assertGreater(min(counts.values()), 100, counts)
            self.assertGreater(counts["resent"], counts["lost"] * 0.8, counts)

    def conform(self, driver, harm, but="strangers|habits"):
        """Strangers come only by TCP, and NCCL's habits depend on neither driver nor harm."""
        settings = self.plug_in(driver, harm, 5, 2)
        settings |= {"TEST_TRANSPORT": "dpdk", "TEST_RECV_DEVICE": "dpdk1", "TEST_MESSAGES": "500"}
        options = ["-j2", "--timeout=150", f"--filter=!({but})/*"]
        self.run_program(
            *self.prefix, BIN / "test-conformance", *options, TEST_NEWEST_ABI="1", **settings
        )
        self.check_harm(harm)

    def collect(self, driver, harm):
        settings = self.plug_in(driver, harm, 4, 1)
        settings |= {"NCCL_SHM_DISABLE": "1", "NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "NET"}
        # Each run takes three starts of the EAL, so clean paths take a sample.
        for collective in COLLECTIVES.split()[:: 1 if harm == HARM else 5]:
            options = ["-r3", "-b24", "-e600K", "-f150", "-n1", "-w0"]
            result = self.weft("bench", collective, *options, prefix=self.prefix, **settings)
            self.assertIn("# Out of bounds values : 0 OK", result.stdout)
            lanes = re.findall(r" (\w+)/\w+=[1-9]", result.stderr)
            self.assertEqual({*lanes}, {"dpdk"}, result.stderr)
        self.check_harm(harm)

    def test_conformance_over_memif(self):
        self.conform("memif", CLEAN, but="strangers")

    def test_conformance_over_memif_with_harm(self):
        self.conform("memif", HARM)

    def test_conformance_over_af_packet(self):
        self.conform("af_packet", CLEAN)

    def test_conformance_over_af_packet_with_harm(self):
        self.conform("af_packet", HARM)

    def test_unpacking_over_memif_with_harm(self):
        settings = self.plug_in("memif", HARM, 2, 2)
        settings["WEFT_DPDK_ARGS"] = settings["WEFT_DPDK_ARGS"].replace("-m 64", "-m 128")
        settings |= {"TEST_TRANSPORT": "dpdk", "TEST_RECV_DEVICE": "dpdk1", "TEST_REORDERS": "1"}
        self.run_program(*self.prefix, BIN / "test-unpack", "-j2", "--timeout=150", **settings)
        self.check_harm(HARM)

    def test_collectives_over_memif(self):
        self.collect("memif", CLEAN)

    def test_collectives_over_memif_with_harm(self):
        self.collect("memif", HARM)

    def test_collectives_over_af_packet(self):
        self.collect("af_packet", CLEAN)

    def test_collectives_over_af_packet_with_harm(self):
        self.collect("af_packet", HARM)


class Starting(Dpdk):
    def info(self, args, addr="10.7.0.1/24", **settings):
        settings = {
            "WEFT_DPDK_ARGS": args,
            "WEFT_DPDK_ADDR": addr,
            "NCCL_DEBUG": "WARN",
            **settings,
        }
        result = self.weft("info", "--json", prefix=self.prefix, **settings)
        # After a bad option the EAL prints its usage.
        return json.loads(
            result.stdout[result.stdout.rindex("{", 0, result.stdout.index('"format"')) :]
        ), result.stderr

    def test_a_failed_start_says_why_and_falls_back(self):
        null = " --vdev=net_null0"
        for args, addr, why in (
            (EAL, "10.7.0.1/24", "found no port"),
            (EAL + " --vdev=net_af_packet0,iface=missing", "10.7.0.1/24", "missing|net_af_packet"),
            (EAL + null, "10.7.0.1/24,10.7.0.2/24", "found 1 port, and .* 2 addresses"),
            (EAL + null + " --lcores=x", "10.7.0.1/24", "did not start .*lcores"),
            (EAL + null + " --what", "10.7.0.1/24", "did not start"),
            (EAL + null + " eth0", "10.7.0.1/24", "has eth0, which is no option"),
            ("--no-huge -m 8 --no-pci" + null, "10.7.0.1/24", "cannot be given buffers"),
            (EAL + null, "10.7.0.1/24;10.7.0.2", "Write an IPv4 address and its prefix"),
        ):
            info, log = self.info(args, addr)
            self.assertEqual([device["transport"] for device in info["devices"]], ["tcp"])
            passed = [entry["why"] for entry in info["passed_over"] if entry["transport"] == "dpdk"]
            self.assertRegex(passed[0], why)
            self.assertIn(f"DPDK is not used: {passed[0]}", log)

    def test_without_dpdks_libraries_the_reason_is_given(self):
        for library in self.run_program("ldd", LIB / "weft/net-dpdk.so").stdout.split():
            if library.startswith("librte_eal"):
                (self.folder / library).touch()  # found first, and unloadable
        self.assertRegex(
            self.info(EAL, LD_LIBRARY_PATH=self.folder)[1], "did not load .*librte_eal"
        )

    def test_processes_take_a_share_each_from_their_local_rank_on(self):
        settings = self.settings(3, 1, "net_null{}".format)

        def share(**more):
            return str(self.info(*settings.values(), **more))

        def hold(ip):
            script = f"import socket; s = socket.socket(1); name = b'\\0weft-dpdk/{ip}'\n"
            script += "s.bind(name.ljust(108, bytes(1))); print(flush=True); input()"
            holder = subprocess.Popen(
                [*self.prefix, sys.executable, "-c", script], stdin=-1, stdout=-1
            )
            self.addCleanup(holder.communicate, b"\n")
            holder.stdout.readline()

        self.assertIn("net_null1 (net_null), 10.7.0.2/24", share(SLURM_LOCALID="4"))
        hold("10.7.0.3")
        self.assertIn("net_null0 (net_null), 10.7.0.1/24", share(LOCAL_RANK="2"))
        hold("10.7.0.1")
        hold("10.7.0.2")
        self.assertIn("is for 3 processes, and so many of this host are using it", share())

    def test_the_doctor_tries_a_port_and_names_one_that_did_not_start(self):
        settings = self.settings(1, 1, "net_null{},no-rx=1".format)
        report = self.weft("doctor", prefix=self.prefix, **settings).stdout
        self.assertIn("1 of 1 transfers from a NIC to itself went by DPDK", report)
        report = self.weft(
            "doctor", prefix=self.prefix, status=1, **settings | {"WEFT_DPDK_ARGS": EAL}
        ).stdout
        self.assertRegex(report, "failure +port +DPDK is not used: the EAL found no port")


class BadFrames(Dpdk):
    def pester(self, far, seconds, settings):
        """Returns the metrics once all bad frames are counted, or nothing if the run ends first."""
        pest = subprocess.Popen([*far, sys.executable, "-c", PEST, "s1"], stdout=subprocess.PIPE)
        self.addCleanup(pest.kill)
        pest.stdout.readline()
        command = [*self.prefix, BIN / "weft", "perf", "--json", "-s8K", "-w1", "-tboth", seconds]
        perf = subprocess.Popen(command, env=self.environment(**settings), stdout=subprocess.PIPE)
        self.addCleanup(lambda: perf.stdout.closed or perf.communicate())
        pest.communicate(timeout=60)
        self.assertEqual(pest.returncode, 0)
        wanted, metrics = {"runt": 3, "corrupt": 4, "stale": 5, "foreign": 6, "duplicate": 7}, ""
        while not metrics and perf.poll() is None:
            for process in self.weft_json("stats", **settings)["processes"]:
                if all(process["frames"].get(kind, 0) >= n for kind, n in wanted.items()):
                    metrics = self.weft("stats", "--prometheus", **settings).stdout
        report = json.loads(perf.communicate()[0])
        self.assertEqual((report["transport"], report["complete"]), ("dpdk", True))
        return re.findall(r"^weft_frames_total\{.*", metrics, re.MULTILINE)

    def test_they_are_counted_and_dropped(self):
        pid, far = self.host()
        self.ip(far, "link add br0 up type bridge mcast_snooping 0", "link set br0 addrgen none")
        self.veths(2, pid, "master br0")
        settings = self.settings(2, 1, "net_af_packet{0},iface=p{0}".format)
        settings["WEFT_TRACE_DIR"] = str(self.folder)
        # Only living processes have counters, and a run is sized by a trial that load can slow.
        for seconds in ("-T1", "-T4", "-T16"):
            if metrics := self.pester(far, seconds, settings):
                break
        self.assertRegex("\n".join(metrics), r'kind="sent"\} [1-9]', "they were never counted")
