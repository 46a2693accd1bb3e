"""`weft perf`, alone and between hosts."""

import json
import os
import pty
import re
import socket
import subprocess

from common import BIN, PATIENCE, SIMULATED, SOURCE, Case

QUICK = ("--time", "0.01")
BRIEF = ("--time", "0.001", "--yield")
ONE_SIDED = ("put", "get", "signal", "put_latency", "get_latency", "signal_latency")


def schema(value):
    """Returns a JSON value's keys and types, without its figures."""
    if isinstance(value, dict):
        return {key: schema(item) for key, item in value.items()}
    if isinstance(value, list):
        return [schema(item) for item in value]
    return float if type(value) is int else type(value)


def rails_of(row, end):
    """Returns the bytes that an end sent and received, by transport and rail."""
    return {
        (rail["transport"], rail["name"]): (rail["sent_bytes"], rail["received_bytes"])
        for rail in row[f"{end}_rails"]
    }


class Perf(Case):
    def assert_carried(self, row, transport, client, server):
        """Checks that one rail of each end carried all of a result's bytes."""
        self.assertEqual(row["transport"], transport)
        test, total = row["test"], row["count"] * row["bytes"]
        out = 0 if test in ("receive", "get", "get_latency") else total
        back = 0 if test in ("send", "put", "signal") else total
        # Beside its data, a one-sided operation has at most one record, and a trial has a few more.
        records = (row["count"] + 8) * 40 if test in ONE_SIDED else 0
        for end, name, wanted in (("client", client, (out, back)), ("server", server, (back, out))):
            rails = rails_of(row, end)
            self.assertEqual([*rails], [(transport, name)], row)
            for counted, data in zip(rails[transport, name], wanted):
                self.assertTrue(data <= counted <= data + records, row)

    def serve(self, address, *arguments, prefix=(), **settings):
        command = [*prefix, BIN / "weft", "perf", f"--listen={address}", *arguments]
        env, pipe = self.environment(**settings), subprocess.PIPE
        server = subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True)
        self.addCleanup(server.communicate)
        self.addCleanup(server.kill)
        return server.stdout.readline().split()[2].rstrip(";")


class Alone(Perf):
    def test_it_sweeps_every_test_and_size_on_loopback(self):
        report = self.weft_json("perf", "-s", "0,1k-4 KiB,1M", *BRIEF, NCCL_SOCKET_IFNAME=None)
        self.assertEqual((report["plugin"], report["complete"]), ("Weft", True))
        self.assertTrue(report["transport"] == "ib" or report["client"]["device"] == "lo")
        tests, sizes = ("latency", "send", "receive", "both"), (0, 1024, 2048, 4096, 1 << 20)
        self.assertEqual(
            [(row["test"], row["bytes"]) for row in report["results"]],
            [(test, size) for test in tests for size in sizes],
        )
        for row in report["results"]:
            messages = row["count"] * (2 if row["test"] in ("latency", "both") else 1)
            self.assertAlmostEqual(row["messages_per_s"] * row["seconds"] / messages, 1, places=3)
            self.assertAlmostEqual(
                row["gbyte_per_s"] / row["messages_per_s"], row["bytes"] / 1e9, 6
            )
            self.assertGreater(row["cpu_cores"], 0)
            devices = (report[end]["device"] for end in ("client", "server"))
            self.assert_carried(row, report["transport"], *devices)
        quantiles = list(report["results"][0]["one_way_us"].values())
        self.assertTrue(quantiles == sorted(quantiles) and quantiles[0] > 0)

    def test_the_json_keeps_every_key_of_version_1(self):
        saved = json.loads((SOURCE / "tests/cli/perf-v1.json").read_text())
        fresh = self.weft_json("perf", "-s", "8", "-t", "latency,send", *QUICK)
        self.assertEqual(fresh.pop("memory"), "host")
        for row in fresh["results"]:
            del row["transport"], row["client_rails"], row["server_rails"]
        self.assertEqual((schema(fresh), fresh["version"]), (schema(saved), 1))

    def test_progress_shows_only_on_a_terminal(self):
        arguments = ("perf", "-s", "4K", "-t", "send", *QUICK)
        result = self.weft(*arguments)
        self.assertEqual(result.stderr, "")
        self.assertRegex(result.stdout, r"(?s)^Weft from .*carried by\n +4 KiB .*all correct")
        reader, terminal = pty.openpty()
        command = [BIN / "weft", *arguments]
        subprocess.check_output(command, env=self.environment(), stderr=terminal, timeout=PATIENCE)
        self.assertIn(b"[1/1] send, 4 KiB", os.read(reader, 4096))
        os.close(reader)
        os.close(terminal)

    def test_a_clean_run_leaves_no_trace(self):
        traces = self.folder / "traces"
        self.weft("perf", "-s", "8", "-t", "both,put", *BRIEF, WEFT_TRACE_DIR=str(traces))
        self.assertEqual(os.listdir(traces), [])

    def test_wrong_data_fails_the_run(self):
        for offset in ("0", "1000"):  # in a stamp, and between stamps
            result = self.run_program(
                BIN / "test-faulty-perf", offset, "-s", "4K", *QUICK, status=1
            )
            self.assertIn("wrong data in the latency test at 4096 bytes", result.stderr)
            self.assertNotIn("all correct", result.stdout)

    def test_bad_options_say_what_is_accepted(self):
        for arguments, cure in (
            (["-s", "4X"], "like 512, 4K or 1K-4M"),
            (["-s", "2G"], "0 to 1G"),
            (["-s", "99999999999999999999"], "0 to 1G"),
            (["-s", "8-4"], "0 to 1G"),
            (["-s", "1-1G,1-1G,1-1G"], "at most 64 sizes"),
            (["-s", "1G", "-w", "32"], "lower --window"),
            (["-t", "bw"], "latency, send, receive, both, put, get, signal, put_latency"),
            (["-t", "put", "-b", "33"], "--batch takes 1 to 32"),
            (["-t", "put", "-b", "9"], "needs a --window of at least that"),
            (["-b", "2"], "goes with the tests put, get and signal"),
            (["-n", "2000000"], "--iters up to 1000000"),
            (["-n", "5", "-T", "1"], "not both"),
            (["-S", "16"], "--sl takes 0 to 15"),
            (["-p", "7"], "goes with HOST"),
            (["-p", "7", "[::1]:8"], "has a port already"),
            (["--json=1"], "--json takes no value"),
            (["--json", "-Zs8"], "there is no option -Z"),
            (["-t", "put_latency", "-s", "8,0"], "signal_latency needs neither"),
            (["-t", "put_latency", "-m", "gpu"], "needs host memory"),
            (["-m", "vram"], "host gpu dmabuf"),
            (["-w", "0"], "1 to 32"),
            (["-T", "nan"], "0.001 to 3600"),
            (["--listen", "--json"], "give them to the client"),
        ):
            self.assertIn(cure, self.weft("perf", *arguments, status=2).stderr)
        for option in ("-d", "-D"):
            self.assertIn("no device 'x'; it has:", self.weft("perf", option, "x", status=1).stderr)


class OneSided(Perf):
    def check_rows(self, rows, transport, rail):
        for row in rows:
            self.assert_carried(row, transport, rail, rail)
            times = row.get("round_trip_us" if row["test"] == "get_latency" else "one_way_us")
            self.assertEqual(bool(times), row["test"].endswith("latency"))
            messages = row["count"] * (2 if "one_way_us" in row else 1)
            self.assertAlmostEqual(row["messages_per_s"] * row["seconds"] / messages, 1, places=3)
            self.assertEqual((row["transport"], [*row["lane_bytes"]]), (transport, [transport]))
            # Beside its data, an operation has at most one record, and a trial has a few more.
            extra = row["lane_bytes"][transport] - row["count"] * row["bytes"]
            self.assertTrue(0 < extra <= (row["count"] + 8) * 40, row)

    def test_every_test_runs_over_tcp(self):
        arguments = ("-t", ",".join(ONE_SIDED), "-s", "1,300K", "-w", "3", "-b", "2", *BRIEF)
        report = self.weft_json("perf", *arguments, WEFT_TRANSPORTS="tcp")
        self.assertEqual((report["version"], report["complete"]), (1, True))
        self.assertEqual(
            [(row["test"], row["bytes"], row.get("batch")) for row in report["results"]],
            [(t, s, None if "latency" in t else 2) for t in ONE_SIDED for s in (1, 300 << 10)],
        )
        self.check_rows(report["results"], "tcp", "lo")

    def test_every_test_runs_over_rdma(self):
        arguments = ("-t", ",".join(ONE_SIDED), "-s", "20K", *BRIEF)
        self.check_rows(
            self.weft_json("perf", *arguments, **self.simulate("p"))["results"], "ib", "sim0"
        )

    def test_the_table_names_what_carried_each_row(self):
        arguments = ("-t", "signal,get_latency", "-s", "0", "-b", "8", *BRIEF)
        text = self.weft("perf", *arguments, WEFT_TRANSPORTS="tcp").stdout
        self.assertRegex(text, r"in batches of 8\n.* carried by\n +0 B .*  tcp: lo <-> lo\n")
        self.assertRegex(
            text, r"there and back.*\n.* carried by\n +0 B .*  tcp: lo <-> lo\n\nData checked"
        )

    def test_wrong_data_fails_the_run(self):
        for test in ONE_SIDED:
            arguments = ("1000", "-t", test, "-s", "4K", *BRIEF)
            result = self.run_program(BIN / "test-faulty-perf", *arguments, status=1)
            self.assertIn(f"wrong data in the {test} test at 4096 bytes", result.stderr)

    def test_a_signal_that_takes_effect_twice_fails_the_run(self):
        arguments = ("1000", "-t", "signal", "-s", "0", *BRIEF)
        result = self.run_program(BIN / "test-faulty-perf", *arguments, status=1)
        self.assertIn("wrong data in the signal test at 0 bytes", result.stderr)


class Paths(Perf):
    def assert_refused(self, cause, *arguments, **options):
        result = self.weft("perf", *arguments, *BRIEF, "--json", status=1, **options)
        report = json.loads(result.stdout)
        self.assertEqual((report["results"], report["complete"]), ([], False))
        self.assertRegex(result.stderr, cause)

    def test_rdma_that_fell_to_tcp_is_called_tcp_and_fails_a_named_port(self):
        fabric = self.simulate("px")
        address = self.serve("127.0.0.1:0", NCCL_IB_HCA="sim1", **fabric)
        client = {"NCCL_IB_HCA": "sim0", **fabric}
        arguments = ("perf", address, "-s", "0,4K", "-t", "both,put", *BRIEF)
        report = self.weft_json(*arguments, **client)
        self.assertEqual((report["transport"], len(report["results"])), ("tcp", 4))
        for row in report["results"]:
            self.assert_carried(row, "tcp", "lo", "lo")
        result = self.weft(*arguments, **client)
        self.assertEqual(result.stdout.count("  tcp: lo <-> lo\n"), 4)
        self.assertNotRegex(result.stdout, r"\bib\b|sim\d")
        self.assertIn("went by TCP on lo, not by sim0", result.stderr)
        for option, port, test, size in (("-d", "sim0", "send", "0"), ("-D", "sim1", "get", "8")):
            cause = f"{port} did not carry the {test} test of {size} B: .* by TCP on lo"
            self.assert_refused(cause, address, option, port, "-t", test, "-s", size, **client)

    def test_a_named_port_is_not_credited_with_what_another_carried(self):
        fabric = self.simulate("ppx")
        arguments = ("-s", "4K", "-t", "receive")
        report = self.weft_json("perf", "-d", "sim1", "-D", "sim0", *arguments, *BRIEF, **fabric)
        self.assert_carried(report["results"][0], "ib", "sim1", "sim0")
        cause = r"did not carry the receive test of 4 KiB: .* went by sim\d, not by sim[02]"
        self.assert_refused(cause, "-d", "sim0", "-D", "sim2", *arguments, **fabric)

    def test_the_interface_that_the_kernel_chose_is_named(self):
        """The server's address is on eth1, but its host routes by eth0, and answers ARP there."""
        (_, near), (far_pid, far) = self.host(), self.host()
        self.ip(near, f"link add eth0 type veth peer name eth0 netns {far_pid}")
        self.ip(near, "address add 10.9.0.1/24 dev eth0", "link set eth0 addrgen none up")
        self.ip(
            far,
            "link add eth1 type veth peer name other",
            "address add 10.9.0.2/24 dev eth1",
            *(f"link set {name} addrgen none up" for name in ("eth0", "eth1", "other")),
            "route add 10.9.0.1/32 dev eth0",
        )
        for prefix, name in ((near, "eth0"), (far, "eth0"), (far, "eth1")):
            self.await_carrier(prefix, name)
        settings = {"NCCL_SOCKET_IFNAME": "eth", "WEFT_TRANSPORTS": "tcp"}
        self.serve("", prefix=far, **settings)
        arguments = ("10.9.0.2", "-s", "4K", "-t", "send,receive,put")
        report = self.weft_json("perf", *arguments, *BRIEF, "-d", "eth0", prefix=near, **settings)
        self.assertEqual((report["server"]["device"], len(report["results"])), ("eth1", 3))
        for row in report["results"]:
            self.assert_carried(row, "tcp", "eth0", "eth0")
        cause = "eth1 did not carry the send test .* went by eth0, not by eth1"
        self.assert_refused(cause, *arguments, "-D", "eth1", prefix=near, **settings)

    def test_two_ends_on_one_host_are_not_credited_to_its_interface(self):
        _, host = self.host()
        self.ip(
            host,
            "link add eth0 up type veth peer name other",
            "link set other up",
            "address add 10.9.0.1/24 dev eth0",
        )
        self.await_carrier(host, "eth0")
        settings = {"NCCL_SOCKET_IFNAME": "eth", "WEFT_TRANSPORTS": "tcp", "prefix": host}
        report = self.weft_json("perf", "-s", "4K", "-t", "both,get", *BRIEF, **settings)
        self.assertEqual((report["client"]["device"], len(report["results"])), ("eth0", 2))
        for row in report["results"]:
            self.assert_carried(row, "tcp", "lo", "lo")
        self.assert_refused("went by lo, not by eth0", "-D", "eth0", "-t", "send", **settings)


class Perftest(Perf):
    def test_its_flags_choose_the_sizes_counts_tests_and_port(self):
        port = self.serve("127.0.0.1:0", WEFT_TRANSPORTS="tcp").split(":")[1]
        flags = (
            f"127.0.0.1 -p {port} -a -n 3 -F --report_gbits --bidirectional --tx-depth=1 --yield"
        )
        report = self.weft_json("perf", *flags.split(), WEFT_TRANSPORTS="tcp")
        self.assertEqual(
            [(row["test"], row["bytes"], row["count"]) for row in report["results"]],
            [("both", 1 << power, 3) for power in range(1, 24)],
        )
        self.assertEqual(report["window"], 1)
        self.assertEqual(self.serve("127.0.0.2", "-p", port), f"127.0.0.2:{port}")

    def test_its_flags_for_queue_pairs_apply_at_both_ends(self):
        fabric = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "ENV,NET", **self.simulate("p")}
        logs = [self.folder / end for end in ("client", "server")]
        address = self.serve("127.0.0.1:0", NCCL_DEBUG_FILE=str(logs[1]), **fabric)
        flags = "--ib-dev=sim0 -i 1 -c RC --size=4K --reversed -n 2 --yield"
        flags += " -x 0 -q 2 -S 3 -u 18 --tos=106 --retry_count=6"
        report = self.weft_json(
            "perf", address, *flags.split(), NCCL_DEBUG_FILE=str(logs[0]), **fabric
        )
        [row] = report["results"]
        self.assertEqual((row["test"], row["bytes"]), ("receive", 4096))
        self.assert_carried(row, "ib", "sim0", "sim0")
        wanted = {"GID_INDEX": "0", "QPS_PER_CONNECTION": "2", "SL": "3", "TIMEOUT": "18"}
        for log in logs:
            found = dict(re.findall(r"NCCL_IB_(\w+) is (\d+)", log.read_text()))
            self.assertEqual(found, {**wanted, "TC": "106", "RETRY_CNT": "6"})
        refusal = self.weft("perf", address, "-i", "2", status=1, **fabric).stderr
        self.assertIn("has no device with port 2; it has: sim0", refusal)

    def test_its_flag_for_rdma_cm_applies_at_both_ends(self):
        settings = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "ENV", "WEFT_TRANSPORTS": "tcp"}
        result = self.weft("perf", "-R", "-s", "8", "-t", "send", "-n", "1", "--yield", **settings)
        self.assertEqual((result.stdout + result.stderr).count("WEFT_IB_CONNECT is rdma_cm"), 2)

    def test_the_others_get_a_hint(self):
        for arguments, hint in (
            ("-b", "perftest's -b: for both ways at once, write --bidirectional"),
            ("-b -F", "write --bidirectional"),
            ("-m 4096", "perftest's -m: Weft takes the largest MTU"),
            ("--mtu=4096", "perftest's --mtu: Weft takes the largest MTU"),
            ("-t 128", "write --tx-depth or --window"),
            ("-R -T 106", "for a type of service write --tos"),
            ("-Fe", "--yield gives up the core"),
            ("--out_json", "write --json"),
            ("-c UD", "all RC"),
        ):
            self.assertIn(hint, self.weft("perf", *arguments.split(), status=2).stderr)
        self.assertIn("write --duration", self.weft("perf", "-D", "30", status=1).stderr)


class WithoutGpu(Case):
    def test_gpu_memory_is_refused(self):
        result = self.run_program(self.weft_with_modules(), "perf", "-m", "gpu", status=1)
        self.assertRegex(result.stderr, r"has no GPU that Weft can use .*; leave --memory out")


class OnGpu(Case):
    """The CPU cannot touch this GPU's memory, so a run that tried would crash."""

    def setUp(self):
        super().setUp()
        self.command = self.weft_with_simulated_gpu()

    def perf(self, adapter, *arguments, **options):
        """Runs over a simulated adapter of that letter, or over TCP if `adapter` is None."""
        settings = self.simulate(adapter or "", "libcuda.so.9", "libhsa-runtime64.so.9")
        settings["SIM_GPU_CALL"] = "hsa_amd_portable_export_dmabuf"
        settings["LD_LIBRARY_PATH"] = SIMULATED
        settings["NCCL_IB_DISABLE"] = None if adapter else "1"
        arguments = ("-s", "20K", "-w", "2", "-T", "0.001", *arguments)
        return self.run_program(self.command, "perf", *arguments, **{**settings, **options})

    def test_an_adapter_takes_pointers_and_dma_bufs(self):
        trace = {"NCCL_DEBUG": "TRACE", "NCCL_DEBUG_SUBSYS": "REG"}
        for flags, memory, registered in (
            (["--use_cuda=0"], "gpu", "40960"),
            (["--use_cuda_dmabuf", "--use_cuda=0"], "dmabuf", "2097152"),
        ):
            result = self.perf("d", *flags, "-t", "latency,both", "--json", **trace)
            report = json.loads(result.stdout)
            self.assertEqual(
                (report["memory"], report["transport"], report["complete"]), (memory, "ib", True)
            )
            self.assertIn(f"registered {registered} bytes of GPU memory", result.stderr)
            self.assertNotIn("host memory", result.stderr)

    def test_the_one_sided_tests_take_each_kind(self):
        for adapter, memory, transport in (
            ("d", "gpu", "ib"),
            ("d", "dmabuf", "ib"),
            (None, "gpu", "tcp"),
        ):
            result = self.perf(adapter, "-m", memory, "-t", "put,get,signal_latency", "--json")
            rows = json.loads(result.stdout)["results"]
            self.assertEqual([row["transport"] for row in rows], [transport] * 3)
        result = self.perf(None, "-m", "gpu", "-t", "put", TEST_STUCK_BYTE="1000", status=1)
        self.assertIn("wrong data in the put test", result.stderr)

    def test_tcp_stages_it_and_says_so(self):
        text = self.perf(None, "-m", "GPU", "-t", "send").stdout
        self.assertRegex(text, r"(?s)tcp: lo .*GPU memory is copied through the host.*all correct")

    def test_wrong_data_fails_the_run(self):
        result = self.perf(None, "-m", "gpu", "-t", "send", TEST_STUCK_BYTE="1000", status=1)
        self.assertIn("wrong data in the send test", result.stderr)

    def test_what_cannot_take_the_memory_is_named(self):
        for adapter, memory, settings, cause in (
            ("p", "gpu", {}, "sim0 on .* takes no GPU memory; `weft info`"),
            ("p", "dmabuf", {}, "sim0 on .* takes no dma-buf"),
            (None, "dma-buf", {}, "lo on .* is TCP, which takes no dma-buf; use --memory gpu"),
            ("d", "dmabuf", {"SIM_GPU_CALL": None}, "the GPU exports no dma-buf"),
        ):
            self.assertRegex(self.perf(adapter, "-m", memory, status=1, **settings).stderr, cause)
        self.assertIn("cannot use GPU 99", self.perf(None, "--use_cuda=99", status=1).stderr)


class Served(Perf):
    def test_a_server_outlives_strangers_and_failed_clients(self):
        address = self.serve("127.0.0.1:0")
        with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n" * 20)
        self.weft("perf", address, "-D", "x", status=1)
        self.assertTrue(self.weft_json("perf", address, "-s", "64", *QUICK)["complete"])

    def test_a_server_outlives_the_origin_of_its_puts(self):
        traces = {"WEFT_TRACE_DIR": str(self.folder / "traces"), "WEFT_TRANSPORTS": "tcp"}
        address = self.serve("127.0.0.1:0", **traces)
        command = [BIN / "weft", "perf", address, "-t", "put", "-s", "4K", "-T", "3600"]

        def bytes_put():
            processes = self.weft_json("stats", **traces)["processes"]
            return sum(c["bytes"] for p in processes for c in p["connections"] if c["one_sided"])

        env = self.environment(**traces)
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as client:
            try:
                self.eventually(lambda: bytes_put() > 1e6)
            finally:
                client.kill()
        self.assertTrue(self.weft_json("perf", address, "-t", "get", "-s", "8", *BRIEF)["complete"])

    def test_a_missing_server_is_explained(self):
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            result = self.weft("perf", f"127.0.0.1:{unused.getsockname()[1]}", status=1)
        self.assertIn("is `weft perf --listen` running there?", result.stderr)

    def two_hosts(self, near_address, far_address):
        (_, near), (far_pid, far) = self.host(), self.host()
        self.ip(near, f"link add eth0 type veth peer name eth0 netns {far_pid}")
        for prefix, address in ((near, near_address), (far, far_address)):
            lines = ["link set eth0 addrgen none", f"address add {address} dev eth0"]
            self.ip(prefix, *lines, "link set eth0 up")
        for prefix in (near, far):
            self.await_carrier(prefix, "eth0")
        return near, far

    def test_a_peer_on_the_wrong_interface_is_named(self):
        near, far = self.two_hosts("10.9.0.1/24", "10.9.0.2/24")
        self.serve("", prefix=far, NCCL_SOCKET_IFNAME="lo")
        settings = {"NCCL_SOCKET_IFNAME": "eth0", "WEFT_CONNECT_TIMEOUT": "2"}
        result = self.weft("perf", "10.9.0.2", prefix=near, status=1, **settings)
        self.assertIn("The peer listens only on loopback", result.stderr)

    def sent_on(self, prefix, name):
        link = subprocess.check_output([*prefix, "ip", "-j", "-s", "link", "show", name])
        return json.loads(link)[0]["stats64"]["tx"]["bytes"]

    def check_fused_interfaces(self, second_subnet):
        (_, near), (far_pid, far) = self.host(), self.host()
        for name, subnet, host in (("eth0", "10.9.0", 1), ("eth1", second_subnet, 3)):
            self.ip(near, f"link add {name} type veth peer name {name} netns {far_pid}")
            for prefix, number in ((near, host), (far, host + 1)):
                self.ip(
                    prefix, f"address add {subnet}.{number}/24 dev {name}", f"link set {name} up"
                )
                no_rp_filter = "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done"
                subprocess.run([*prefix, "sh", "-c", no_rp_filter], check=True)
            for prefix in (near, far):
                self.await_carrier(prefix, name)
        if second_subnet == "10.9.0":  # on separate cables, so the far end must answer by source
            self.ip(far, "rule add to 10.9.0.3 table 9", "route add 10.9.0.0/24 dev eth1 table 9")
        settings = {"NCCL_SOCKET_IFNAME": "eth", "WEFT_TRANSPORTS": "tcp"}
        self.serve(
            "",
            prefix=far,
            WEFT_FUSE="eth1,eth0" if second_subnet != "10.9.0" else "eth0,eth1",
            **settings,
        )
        settings["WEFT_FUSE"] = "eth0,eth1"
        arguments = ("perf", "10.9.0.2", "-s", "1M", "-t", "send")
        report = self.weft_json(*arguments, *QUICK, prefix=near, **settings)
        self.assertEqual((report["client"]["device"], report["complete"]), ("eth0+eth1", True))
        # The second lane is dialled in the background, so the stream runs until both carry it.
        command = [*near, BIN / "weft", *arguments, "-T", "3600"]
        with subprocess.Popen(
            command, env=self.environment(**settings), stdout=subprocess.DEVNULL
        ) as client:
            try:
                self.eventually(lambda: min(self.sent_on(near, n) for n in ("eth0", "eth1")) > 4e6)
            finally:
                client.kill()

    def test_fused_interfaces_on_separate_subnets_both_carry_bytes(self):
        self.check_fused_interfaces("10.9.1")

    def test_fused_interfaces_on_one_subnet_both_carry_bytes(self):
        self.check_fused_interfaces("10.9.0")

    def between_hosts(self, near_address, far_address, target):
        near, far = self.two_hosts(near_address, far_address)
        settings = {"NCCL_SOCKET_IFNAME": None, "WEFT_TRANSPORTS": "tcp", "WEFT_TCP_THREADS": "2"}
        self.serve("", prefix=far, **settings)
        report = self.weft_json("perf", target, "-s", "8,1M", *QUICK, prefix=near, **settings)
        self.assertEqual([report[end]["device"] for end in ("client", "server")], ["eth0"] * 2)
        sent = sum(r["count"] * r["bytes"] for r in report["results"] if r["test"] != "receive")
        self.assertGreater(self.sent_on(near, "eth0"), sent)

    def test_between_hosts_over_ipv4(self):
        self.between_hosts("10.9.0.1/24", "10.9.0.2/24", "10.9.0.2")

    def test_between_hosts_over_link_local_ipv6(self):
        self.between_hosts("fe80::1/64 nodad", "fe80::2/64 nodad", "fe80::2%eth0")
