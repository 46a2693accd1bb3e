"""`weft stats` and `weft top`, and the files that they read."""

import json
import os
import pty
import re
import socket
import struct
import subprocess
import termios

from common import BIN
from drill import Drill

ODD = 'a"b\\c é\x1b'
PARSE = """import json, sys
from prometheus_client.parser import text_string_to_metric_families as parse
families = parse(sys.stdin.read())
json.dump([sample[:3] for family in families for sample in family.samples], sys.stdout)
"""


class Counters(Drill):
    def start_ring(self):
        """Leaves rank 1 waiting after three rounds. The program's name has odd characters."""
        (self.folder / ODD).symlink_to(BIN / "test-drill")
        self.port = 19000 + os.getpid() % 400 * 2
        settings = {"WEFT_TCP_THREADS": "2", "WEFT_PORT_RANGE": f"{self.port}-{self.port + 1}"}
        self.start("plugin", 2, program=self.folder / ODD, **settings)
        self.run_all("rrr")
        self.begin("r", only=[1])
        self.eventually(self.culprits, [("absent", 0, 1)])

    def test_json_and_prometheus_have_every_count(self):
        self.start_ring()
        with socket.create_connection(("127.0.0.1", self.port)) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n" * 9)
            self.eventually(lambda: sum(p["strangers"]["foreign"] for p in self.processes()), 1)
        stats = self.weft_json("stats")
        self.assertEqual((stats["format"], stats["version"]), ("weft-stats", 1))
        [process] = [process for process in stats["processes"] if process["rank"] == 1]
        self.assertEqual(process["program"], ODD[:-1] + "?")
        received, sent = sorted(process["connections"], key=lambda c: c["direction"])
        for connection in (received, sent):
            counts = [connection[key] for key in ("bytes", "requests", "state", "peer_pid")]
            self.assertEqual(counts, [3 << 18, 3, "up", self.ranks[0].pid])
            self.assertEqual(sum(lane["bytes"] for lane in connection["lanes"]), 3 << 18)
        self.assertEqual((received["oldest"]["awaits"], sent["oldest"]), ("data", None))
        self.assertGreater(received["oldest"]["seconds"], 0.4)

        text = self.weft("stats", "--prometheus").stdout.encode()
        parser = subprocess.run(["/usr/bin/python3", "-c", PARSE], input=text, capture_output=True)
        if b"ModuleNotFound" in parser.stderr:
            self.skipTest("Prometheus's parser is in python3-prometheus-client")
        samples = json.loads(parser.stdout)
        self.assertEqual({labels["program"] for _, labels, _ in samples}, {ODD[:-1] + "?"})
        self.assertEqual(len({(n, *labels.items()) for n, labels, _ in samples}), len(samples))
        for name, total in (
            ("lane_bytes", 12 << 18),
            ("connection_requests", 12),
            ("strangers", 1),
        ):
            self.assertEqual(sum(v for n, _, v in samples if n == f"weft_{name}_total"), total)

    def test_rates_show_while_data_moves(self):
        self.start("plugin", 2)
        self.begin("r" * 20000)
        self.eventually(lambda: [rate > 0 for rate in self.rates()], [True] * 4)
        self.eventually(lambda: bool(re.search(r"Out [\d.]+ [kMG]B/s", self.weft("top").stdout)))

    def rates(self):
        """Returns a figure for each connection that is 0 unless it and its lanes have a rate."""
        connections = self.connections()
        return [c["bytes_per_s"] * sum(x["bytes_per_s"] for x in c["lanes"]) for c in connections]

    def test_top_has_the_troubled_first_and_leaves_the_terminal_as_it_was(self):
        self.start_ring()
        lines = self.weft("top").stdout.splitlines()
        self.assertTrue(lines[0].startswith("2 processes, 4 connections, 0 strangers"))
        self.assertRegex(lines[3], r" 1 <- \S+ +lo +0  B +786 kB +0 +0  up, [\d.]+ s for data$")
        self.assertEqual(len(lines), 7)
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        before, seen = termios.tcgetattr(theirs), b""
        command = [BIN / "weft", "top", "-d9"]
        with subprocess.Popen(command, env=self.environment(), stdin=theirs, stdout=theirs) as top:
            for awaited, key in ((b"STATE", b"l"), (b"lane 0, tcp", b"q")):
                while awaited not in seen:
                    seen += os.read(ours, 4096)
                os.write(ours, key)
        self.assertEqual((top.returncode, termios.tcgetattr(theirs)), (0, before))
        self.weft("top", "-d0", status=2)


class Files(Drill):
    def test_they_are_private_and_go_with_a_job_that_ends_well(self):
        self.start("library", 2)
        self.run_all("r")
        live = self.folder / "live"
        modes = sorted(path.stat().st_mode & 0o777 for path in (live, *live.iterdir()))
        self.assertEqual(modes, [0o600, 0o600, 0o700])
        for process in self.ranks:
            process.communicate()
        self.assertEqual([*live.iterdir()], [])

    def test_only_the_newest_of_the_dead_stay_and_no_other_file_is_touched(self):
        live = self.folder / "live"
        live.mkdir()
        for age in range(300):
            header = struct.pack("<8sIiiIq", b"weft-trc", 1, 1, -1, 0, 1000 - age)
            (live / f"0.{age}.trace").write_bytes(header.ljust(4096, b"\0"))
        (live / "mine.trace").write_text("not Weft's" * 500)
        self.start("library", 1)
        self.assertEqual(
            {path.name for path in live.glob("0.*")}, {f"0.{a}.trace" for a in range(256)}
        )
        self.assertTrue((live / "mine.trace").exists())

    def test_a_folder_that_cannot_be_used_costs_a_warning_and_no_more(self):
        bench = ["bench", "all_reduce", "-r2", "-e8", "-n1"]
        result = self.weft(*bench, WEFT_TRACE_DIR="/proc/none", NCCL_SHM_DISABLE="1")
        self.assertEqual((result.stdout + result.stderr).count("Set WEFT_TRACE_DIR"), 2)
