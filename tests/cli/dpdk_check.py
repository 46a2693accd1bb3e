"""DPDK as a user meets it: the suites through a faulty switch, bad frames, and failed starts."""

import json
import re
import subprocess
import sys

import bad_frames
from common import BIN, LIB, PATIENCE, UNTIMED, Case, preloading
from drill import Drill

EAL = "--no-huge -m 64 --no-pci"
# The percentages of frames that the switch loses, reorders and duplicates.
CLEAN, FAULTY = ("0", "0", "0"), ("5", "30", "10")
# Strangers come only by TCP. NCCL's habits depend on neither the driver nor the switch's faults.
NEVER, ONLY_ONCE = ("strangers",), ("strangers", "habits")
COLLECTIVES = (
    "all_reduce broadcast reduce all_gather reduce_scatter alltoall gather scatter sendrecv"
)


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
        """Makes veths p0, p1, ... whose other ends s0, s1, ... are in the namespace of `pid`.

        af_packet fails to start if two processes have the same pid ^ index, so the interfaces'
        indices are far apart.
        """
        lines = [
            f"link add name p{n} index {4096 * (n + 1)} type veth "
            f"peer name s{n} index {10 + n} netns {pid}"
            for n in range(count)
        ]
        self.ip(self.prefix, *lines, *(f"link set p{n} addrgen none up" for n in range(count)))
        far = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        self.ip(far, *(f"link set s{n} addrgen none up {' '.join(more)}" for n in range(count)))


class Switch(Dpdk):
    def environment(self, **settings):
        """Each test starts the EAL many times, so it hides the drivers that it does not use."""
        return super().environment(**{**preloading(LIB / "libtest-few-drivers.so"), **settings})

    def start_switch(self, driver, faults, shares, ports, queues=1):
        """Returns the settings for `shares` processes that have `ports` ports each."""
        prefix, count, self.queues = self.prefix, shares * ports, queues
        own, switch = "net_memif{0},id={0},socket=/s", "net_memif{0},id={0},socket=/s,role=server"
        if driver == "af_packet":
            pid, prefix = self.host()
            self.veths(count, pid)
            own, switch = "net_af_packet{0},iface=p{0}", "net_af_packet{0},iface=s{0}"
        vdevs = [f"--vdev={switch.format(n)}" for n in range(count)]
        options = [*EAL.split(), "--no-shconf", "--no-telemetry", "--log-level=1"]
        self.switch = subprocess.Popen(
            [*prefix, BIN / "test-switch", *options, *vdevs, "--", *faults, str(queues)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.addCleanup(lambda: self.switch.returncode is None and self.switch.communicate())
        self.assertEqual(self.switch.stdout.readline(), b"up\n")
        settings = {"WEFT_TRANSPORTS": "dpdk,tcp", "WEFT_DPDK_QUEUES": str(queues)}
        settings |= self.settings(shares, ports, own.format)
        settings["WEFT_DPDK_ARGS"] = settings["WEFT_DPDK_ARGS"].replace("-m 64", "-m 128")
        return settings

    def check_fault_counts(self, faults):
        counts = json.loads(self.switch.communicate()[0])
        self.assertEqual(counts.pop("on_further_queues") > 100, self.queues > 1)
        if faults == FAULTY:
            self.assertGreater(min(counts.values()), 100, counts)
            self.assertGreater(counts["resent"], counts["lost"] * 0.8, counts)

    def run_suite(self, suite, *options, **settings):
        command = [*self.prefix, BIN / f"test-{suite}", f"--timeout={PATIENCE}", "--verbose"]
        settings |= {"TEST_TRANSPORT": "dpdk", "TEST_RECV_DEVICE": "dpdk1"}
        output = self.run_program(*command, *options, **settings).stderr
        self.assertNotIn("Tested: 0 ", output)
        # tests/run judges the suite's skips.
        print("", *re.findall(r"\[SKIP\].*", output), sep="\n", flush=True)

    def run_conformance(self, driver, faults, *options):
        queues = 2 if (driver, faults) == ("memif", FAULTY) else 1
        settings = self.start_switch(driver, faults, 5, 2, queues)
        self.run_suite(
            "conformance", *options, TEST_MESSAGES="500", TEST_NEWEST_ABI="1", **settings
        )


class Switched(Switch):
    def check_conformance(self, driver, faults, but=ONLY_ONCE):
        suites = [*but, *(f"deadline_{name}" for name in but)] if UNTIMED else [*but, "deadline*"]
        self.run_conformance(driver, faults, "-j2", f"--filter=!({'|'.join(suites)})/*")
        self.check_fault_counts(faults)

    def check_collectives(self, driver, faults):
        settings = self.start_switch(driver, faults, 4, 1)
        settings |= {"NCCL_SHM_DISABLE": "1", "NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "NET"}
        settings["WEFT_DPDK_QUEUES"] = "2"  # The switch has one, which memif's clients must accept.
        # Each run takes three starts of the EAL, so clean paths take a sample.
        for collective in COLLECTIVES.split()[:: 1 if faults == FAULTY else 5]:
            options = ["-r3", "-b24", "-e600K", "-f150", "-n1", "-w0"]
            result = self.weft("bench", collective, *options, prefix=self.prefix, **settings)
            self.assertIn("# Out of bounds values : 0 OK", result.stdout)
            lanes = re.findall(r" (\w+)/\w+=[1-9]", result.stderr)
            self.assertEqual({*lanes}, {"dpdk"}, result.stderr)
        self.check_fault_counts(faults)

    def test_the_switch_outlives_clients_that_go_at_once(self):
        self.start_switch("memif", CLEAN, 1, 1)
        script = (
            "from socket import *\n"
            "def dial(): s = socket(AF_UNIX, SOCK_SEQPACKET); s.connect(b'\\0/s'); return s\n"
            "for _ in range(20): dial().close()\n"
            "assert dial().recv(128)"
        )
        self.run_program(*self.prefix, sys.executable, "-c", script)
        self.check_fault_counts(CLEAN)

    def test_conformance_over_memif(self):
        self.check_conformance("memif", CLEAN, but=NEVER)

    def test_conformance_over_memif_with_faults(self):
        self.check_conformance("memif", FAULTY)

    def test_conformance_over_af_packet_with_faults(self):
        self.check_conformance("af_packet", FAULTY)

    def test_one_sided_operations_over_memif_with_faults(self):
        settings = self.start_switch("memif", FAULTY, 3, 2, queues=2)
        suites = "operations|regions|load|deregistration|threads"
        self.run_suite("rma", "-j2", f"--filter=@({suites})/*", TEST_NEWEST_ABI="1", **settings)
        self.check_fault_counts(FAULTY)

    def test_unpacking_over_memif_with_faults(self):
        settings = self.start_switch("memif", FAULTY, 2, 2)
        self.run_suite("unpack", "-j2", TEST_REORDERS="1", **settings)
        self.check_fault_counts(FAULTY)

    def test_collectives_over_memif(self):
        self.check_collectives("memif", CLEAN)

    def test_collectives_over_memif_with_faults(self):
        self.check_collectives("memif", FAULTY)

    def test_collectives_over_af_packet(self):
        self.check_collectives("af_packet", CLEAN)

    def test_collectives_over_af_packet_with_faults(self):
        self.check_collectives("af_packet", FAULTY)


class DeadlineSwitched(Switch):
    """The conformance suite's bounds on time. Under TEST_UNTIMED, Switched runs those tests."""

    def check_deadlines(self, driver, faults, but=ONLY_ONCE):
        self.run_conformance(driver, faults, "-j1", f"--filter=deadline_!({'|'.join(but)})/*")

    def test_over_memif(self):
        self.check_deadlines("memif", CLEAN, but=NEVER)

    def test_over_faulty_memif(self):
        self.check_deadlines("memif", FAULTY)

    def test_over_af_packet(self):
        self.check_deadlines("af_packet", CLEAN)

    def test_over_faulty_af_packet(self):
        self.check_deadlines("af_packet", FAULTY)


class Starting(Dpdk):
    def info(self, args, addr="10.7.0.1/24", **settings):
        settings = {
            "WEFT_DPDK_ARGS": args,
            "WEFT_DPDK_ADDR": addr,
            "NCCL_DEBUG": "WARN",
            **settings,
        }
        result = self.weft("info", "--json", prefix=self.prefix, **settings)
        # After a bad option the EAL prints its usage, ahead of the JSON.
        start = result.stdout.rindex("{", 0, result.stdout.index('"format"'))
        return json.loads(result.stdout[start:]), result.stderr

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
            skipped = [
                entry["why"] for entry in info["passed_over"] if entry["transport"] == "dpdk"
            ]
            self.assertRegex(skipped[0], why)
            self.assertIn(f"DPDK is not used: {skipped[0]}", log)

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

        def claim(ip):
            script = (
                f"import socket; s = socket.socket(socket.AF_UNIX); name = b'\\0weft-dpdk/{ip}'\n"
            )
            script += "s.bind(name.ljust(108, bytes(1))); print(flush=True); input()"
            holder = subprocess.Popen(
                [*self.prefix, sys.executable, "-c", script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            self.addCleanup(holder.communicate, b"\n")
            holder.stdout.readline()

        self.assertIn("net_null1 (net_null), 10.7.0.2/24", share(SLURM_LOCALID="4"))
        claim("10.7.0.3")
        self.assertIn("net_null0 (net_null), 10.7.0.1/24", share(LOCAL_RANK="2"))
        claim("10.7.0.1")
        claim("10.7.0.2")
        self.assertIn("is for 3 processes, and so many of this host are using it", share())

    def test_the_doctor_tries_a_port_and_names_one_that_did_not_start(self):
        settings = self.settings(1, 1, "net_null{},no-rx=1".format)
        report = self.weft("doctor", prefix=self.prefix, **settings).stdout
        self.assertIn("1 of 1 transfers from a NIC to itself went by DPDK", report)
        report = self.weft(
            "doctor", prefix=self.prefix, status=1, **settings | {"WEFT_DPDK_ARGS": EAL}
        ).stdout
        self.assertRegex(report, "failure +port +DPDK is not used: the EAL found no port")


class BadFrames(Dpdk, Drill):
    def missing_counts(self):
        """Returns the kinds of bad frame that the rank at 10.7.0.2 has not yet counted in full."""
        self.run_all("r")
        (frames,) = (p["frames"] for p in self.processes() if p["rank"] == 1)
        return [kind for kind, count in bad_frames.COUNTS.items() if frames.get(kind, 0) < count]

    def corruptions_by_rail(self):
        """A connection charges its rail only at its next check for stalls, while it is in use."""
        self.run_all("r")
        return [n for p in self.processes() for n in p["corruptions"].values()]

    def test_they_are_counted_and_dropped(self):
        """The ranks have counters only while they live, so the test decides when they end."""
        pid, far = self.host()
        self.ip(far, "link add br0 up type bridge mcast_snooping 0", "link set br0 addrgen none")
        self.veths(2, pid, "master br0")
        for port in ("s0", "s1"):
            self.await_carrier(far, port)
        command = [*far, sys.executable, bad_frames.__file__, "s1"]
        sender = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.addCleanup(sender.__exit__, None, None, None)
        self.addCleanup(sender.kill)
        self.assertEqual(sender.stdout.readline(), b"listening\n")

        settings = self.settings(2, 1, "net_af_packet{0},iface=p{0}".format)
        prefixes = [[*self.prefix, "env", f"LOCAL_RANK={rank}"] for rank in range(2)]
        self.start("plugin", 2, prefixes, WEFT_TRANSPORTS="dpdk", **settings)
        self.run_all("r")
        self.assertEqual(sender.stdout.readline(), b"captured\n")
        sender.communicate(b"\n", timeout=PATIENCE)
        self.assertEqual(sender.returncode, 0)

        self.eventually(self.missing_counts, [])
        self.eventually(self.corruptions_by_rail, [2])
        for connection in self.connections():
            used = {lane["transport"] for lane in connection["lanes"] if lane["bytes"]}
            self.assertEqual((connection["state"], used), ("up", {"dpdk"}))
        metrics = self.weft("stats", "--prometheus").stdout
        self.assertRegex(metrics, r'weft_frames_total\{.*kind="sent"\} [1-9]')
        self.assertRegex(metrics, r'weft_corruptions_total\{.*rail="[^"]+"\} 2\n')
