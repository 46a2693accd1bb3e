"""Hosts in namespaces that share no files, a job that runs on them, and faults to plant in it."""

import itertools
import json
import signal
import subprocess

from common import BIN, Case

RAILS = 2
# This is what ssh would do. It gets a host's name and a command as its arguments.
ENTER = """#!/bin/sh
folder=$(dirname "$0")/$1
shift
WEFT_TRACE_DIR=$folder/traces exec nsenter --target "$(cat "$folder/pid")" --net --uts "$@"
"""
# Each fault has the cause that `weft why` must give. Only those of links are on a rail.
LINK_FAULTS = ("slow_link", "lossy_link", "corrupt_link", "dead_link", "small_mtu")
RANK_FAULTS = ("slow_rank", "stopped", "missing")


class Fleet(Case):
    """Host h is named node{h}. Its eth{r} is on the bridge of rail r, by port p{h}r{r}."""

    def build(self, count):
        switch_pid, self.switch = self.host()
        self.names = [f"node{host}" for host in range(count)]
        self.enter = self.folder / "enter"
        self.enter.write_text(ENTER)
        self.enter.chmod(0o755)
        self.ip(self.switch, *(f"link add br{rail} up type bridge" for rail in range(RAILS)))
        for name in self.names:
            pid, _ = self.host(name)
            (self.folder / name / "traces").mkdir(parents=True)
            (self.folder / name / "pid").write_text(str(pid))
        ports = list(itertools.product(range(count), range(RAILS)))
        for host, rail in ports:
            self.ip(
                self.on(host),
                f"link add eth{rail} type veth peer name p{host}r{rail} netns {switch_pid}",
                # A switch sees single packets, and not the batches that the kernel passes around.
                f"link set eth{rail} addrgen none gso_max_segs 1 mtu 9000 up",
                f"address add 10.9.{rail}.{host + 1}/24 dev eth{rail}",
            )
        self.ip(self.switch, *(f"link set p{h}r{r} mtu 9000 master br{r} up" for h, r in ports))
        for host, rail in ports:
            self.await_carrier(self.on(host), f"eth{rail}")
            self.await_carrier(self.switch, f"p{host}r{rail}")
        self.ranks, self.undo = {}, []
        self.addCleanup(self.stop)

    def on(self, host):
        return [self.enter, self.names[host]]

    def start(self, but=None, **settings):
        """Starts a rank on each host. Unless one is left out, waits until they are at work."""
        settings = {
            "NCCL_COMM_ID": "10.9.0.1:7000",
            "NCCL_SOCKET_IFNAME": "eth",
            "NCCL_DEBUG": "NONE",
            "WEFT_TRANSPORTS": "tcp",
            "WEFT_JOB": "drill",
            **settings,
        }
        count = len(self.names)
        for rank in set(range(count)) - {but}:
            self.ranks[rank] = subprocess.Popen(
                [*self.on(rank), BIN / "test-training", str(rank), str(count)],
                env=self.environment(NCCL_HOSTID=self.names[rank], **settings),
                stdout=subprocess.PIPE,
            )
        for process in self.ranks.values() if but is None else ():
            self.assertEqual(process.stdout.readline(), b"0\n")

    def stop(self):
        """Kills the job, whose traces stay. No rank may have found a wrong result."""
        ranks, self.ranks = self.ranks.values(), {}
        ended = [process.poll() for process in ranks]
        for process in ranks:
            process.kill()
        for process in ranks:
            process.communicate()
        self.assertEqual(ended, [None] * len(ranks))

    def nft(self, prefix, text):
        subprocess.run([*prefix, "nft", "-f", "-"], input=text.encode(), check=True)
        self.undo.append([*prefix, "nft", "flush", "ruleset"])

    def drop(self, port, condition):
        rules = "; ".join(f'{side} "{port}" {condition} drop' for side in ("iifname", "oifname"))
        chain = f"chain c {{ type filter hook forward priority 0; {rules}; }}"
        self.nft(self.switch, f"table bridge faults {{ {chain}; }}")

    def plant(self, fault, host, rail):
        """Plants a fault in a running job. One of a link hits both directions of a host's port."""
        port = f"p{host}r{rail}"
        if fault == "slow_link":
            for prefix, device in ((self.switch, port), (self.on(host), f"eth{rail}")):
                shape = ["root", "tbf", "rate", "20mbit", "burst", "16k", "limit", "4m"]
                subprocess.run([*prefix, "tc", "qdisc", "add", "dev", device, *shape], check=True)
                self.undo.append([*prefix, "tc", "qdisc", "del", "dev", device, "root"])
        elif fault == "lossy_link":
            self.drop(port, "numgen random mod 100 < 3")
        elif fault == "dead_link":
            self.drop(port, "")
        elif fault == "small_mtu":
            self.drop(port, "meta length > 1500")
        elif fault == "corrupt_link":
            # TCP's own checksum is not checked on these links, as if a box had made it anew.
            change = "meta length > 1400 numgen inc mod 50 == 49 @th,4000,32 set 0x55555555"
            chains = " ".join(
                f"chain {hook} {{ type filter hook {hook} priority 0; "
                f'{side} "eth{rail}" {change}; }};'
                for hook, side in (("input", "iifname"), ("output", "oifname"))
            )
            self.nft(self.on(host), f"table ip faults {{ {chains} }}")
        elif fault == "slow_rank":
            self.ranks[host].send_signal(signal.SIGUSR1)
        elif fault == "stopped":
            self.ranks[host].send_signal(signal.SIGSTOP)

    def heal(self):
        while self.undo:
            subprocess.run(self.undo.pop(), check=True)

    def stats(self, host):
        [process] = self.weft_json("stats", prefix=self.on(host))["processes"]
        return process

    def fleet_options(self):
        return ["--hosts", ",".join(self.names), "--via", str(self.enter), "--weft", BIN / "weft"]

    def ask(self):
        """Runs the one command. Returns its document."""
        command = [BIN / "weft", "why", *self.fleet_options(), "--json"]
        done = subprocess.run(command, env=self.environment(), capture_output=True)
        self.assertNotIn(b"Sanitizer", done.stderr)
        document = json.loads(done.stdout or '{"culprits": [], "unread_hosts": []}')
        self.assertEqual(document["unread_hosts"], [])
        return document

    def named(self, document=None):
        culprits = (document or self.ask())["culprits"]
        return [(c["cause"], c["host"], c["rail"], c["peer_host"]) for c in culprits]

    def expected(self, fault, host, rail):
        if not fault:
            return []
        return [(fault, self.names[host], f"eth{rail}" if fault in LINK_FAULTS else None, None)]
