"""Starts jobs of test-drill (drill.c), whose ranks make each call only when a test says so."""

import itertools
import json
import os
import subprocess

from common import BIN, Case

PORTS = itertools.count(os.getpid() % 400 * 20 + 11000)


class Drill(Case):
    def environment(self, **settings):
        return super().environment(**{"WEFT_TRACE_DIR": str(self.folder / "live"), **settings})

    def start(self, kind, count, prefixes=None, program=BIN / "test-drill", **settings):
        settings = {"NCCL_COMM_ID": f"127.0.0.1:{next(PORTS)}", "NCCL_DEBUG": "NONE", **settings}
        settings.setdefault("WEFT_TRANSPORTS", "tcp")
        self.ranks = []
        for rank in range(count):
            command = [program, kind, str(rank), str(count), self.folder]
            process = subprocess.Popen(
                [*(prefixes[rank] if prefixes else ()), *command],
                env=self.environment(RANK=str(rank), **settings),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            self.addCleanup(process.__exit__, None, None, None)
            self.addCleanup(process.kill)
            self.ranks.append(process)
        self.assertEqual(self.results(), [0] * count)

    def begin(self, letters, only=None, but=()):
        """Has ranks begin the calls that the letters stand for, and does not wait for them."""
        for rank, process in enumerate(self.ranks):
            if (only is None or rank in only) and rank not in but:
                process.stdin.write(letters.encode())

    def results(self, but=()):
        return [int(p.stdout.readline()) for rank, p in enumerate(self.ranks) if rank not in but]

    def run_all(self, letters):
        for letter in letters:
            self.begin(letter)
            self.assertEqual(self.results(), [0] * len(self.ranks))

    def processes(self):
        return self.weft_json("stats")["processes"]

    def connections(self):
        return [conn for process in self.processes() for conn in process["connections"]]

    def culprits(self, *paths):
        command = [BIN / "weft", "why", "--json", *paths]
        output = subprocess.run(command, env=self.environment(), capture_output=True).stdout
        found = json.loads(output)["culprits"] if output else []
        return [(culprit["cause"], culprit["rank"], culprit["holds_up"]) for culprit in found]

    def why(self, *paths):
        return self.weft("why", *paths, status=1).stdout

    def bridged_hosts(self, count):
        """Returns a prefix for the bridge's namespace, and one for each host's."""
        _, bridge = self.host()
        self.ip(bridge, "link add br0 type bridge", "link set br0 up")
        prefixes = []
        for number in range(count):
            pid, prefix = self.host()
            link = f"link add port{number} up master br0 type veth peer name eth0 netns {pid}"
            self.ip(bridge, link)
            self.ip(prefix, f"addr add 10.8.0.{number + 1}/24 dev eth0", "link set eth0 up")
            prefixes.append(prefix)
        for prefix in prefixes:
            self.await_carrier(prefix, "eth0")
        return bridge, prefixes
