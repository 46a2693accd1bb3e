#!/usr/bin/env python3
"""Weft beside NCCL's own transports, on networks that are uneven, slow or congested.

  networks.py tcp  BUILD LIBNCCL [NETWORK...]    the kernel's TCP between namespaces; needs root
  networks.py roce BUILD LIBNCCL [NETWORK...]    the simulated adapter

Each stream keeps 8 messages open, as NCCL does, and checks every byte. A run fails if a stream
does. Weft has its default settings.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import select
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from statistics import mean, median

HANDLE_BYTES = 128
TCP_PAYLOAD_SHARE = 0.956  # of Ethernet's bytes, at an MTU of 1500
ROCE_FACTOR = 20  # Simulated links are this many times as fast.
TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


@dataclass(frozen=True)
class Network:
    title: str
    spines: tuple[int, ...] = (50,)  # in Mbit/s
    round_trip_ms: int = 0
    pause_ms: int = 0  # Packets are held for so long, after each second of work.
    streams: int = 1
    seconds: int = 6
    rounds: int = 3


NETWORKS = {
    "spines": Network("Four spines", (50, 50, 50, 50), seconds=10, rounds=5),
    "slow-spine": Network("One of four at a tenth", (5, 50, 50, 50), seconds=10, rounds=5),
    "short-pauses": Network("Pauses of 0.3 s", pause_ms=300),
    "pauses": Network("Pauses of 1.5 s", pause_ms=1500, seconds=10),
    "long-pauses": Network("Pauses of 3 s", pause_ms=3000, seconds=12),
    "far": Network("Round trip of 0.3 s", round_trip_ms=300, seconds=12),
    "very-far": Network("Round trip of 2 s", round_trip_ms=2000, seconds=60, rounds=1),
    "incast": Network("8 streams into one link", (200,), streams=8, seconds=20),
}


@dataclass(frozen=True)
class Result:
    mbps: float
    stall_ms: float
    by_rdma: float  # the share of the bytes
    slowest: float  # the slowest stream's rate over the mean


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def relay(taps: list[int], network: Network, stop: threading.Event) -> None:
    """Play a cable that delays and pauses, since the kernel may lack netem. It loses nothing."""
    frames: deque[tuple[float, int, bytes]] = deque()
    period = 1 + network.pause_ms / 1000
    while not stop.is_set():
        for tap in select.select(taps, [], [], 0.001)[0]:
            due = time.monotonic() + network.round_trip_ms / 2000
            frames.append((due, taps[tap == taps[0]], os.read(tap, 65536)))
        while frames and frames[0][0] <= time.monotonic() and time.monotonic() % period < 1:
            os.write(*frames.popleft()[1:])


def lay_cable(stack: ExitStack, leaves: list[str], network: Network) -> None:
    taps = [os.open("/dev/net/tun", os.O_RDWR) for _ in leaves]
    for tap, leaf in zip(taps, leaves):
        stack.callback(os.close, tap)
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", leaf.encode(), TAP_WITHOUT_HEADER))
        shell(f"ip link set {leaf} netns {leaf} name s0 txqueuelen 10000 arp off")
        shell(f"ip -n {leaf} link set s0 address 02:00:00:00:00:01 up")
    stop = threading.Event()
    thread = threading.Thread(target=relay, args=(taps, network, stop))
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop.set)


@contextmanager
def two_hosts(network: Network) -> Iterator[list[str]]:
    """Make two hosts behind leaves that hash flows over the spines. Yields their namespaces."""
    hosts, leaves = ([f"weft{os.getpid()}{kind}{end}" for end in (0, 1)] for kind in "hl")
    spines = range(len(network.spines))
    with ExitStack() as stack:
        for name in hosts + leaves:
            shell(f"ip netns add {name}; ip -n {name} link set lo up")
            stack.callback(shell, f"ip netns delete {name}")
        if network.round_trip_ms or network.pause_ms:
            lay_cable(stack, leaves, network)
        else:
            for i in spines:
                shell(f"ip -n {leaves[0]} link add s{i} type veth peer s{i} netns {leaves[1]}")
        for end, (host, leaf) in enumerate(zip(hosts, leaves)):
            shell(
                f"ip -n {host} link add eth0 gso_max_segs 4 up type veth peer host netns {leaf}\n"
                f"ip -n {host} address add 10.1.{end}.1/24 dev eth0\n"
                f"ip -n {leaf} address add 10.1.{end}.2/24 dev host\n"
                f"ip -n {leaf} link set host up\n"
                f"ip -n {host} route add default via 10.1.{end}.2\n"
                f"ip netns exec {leaf} sysctl -qw net.ipv4.ip_forward=1 "
                "net.ipv4.fib_multipath_hash_policy=1 net.ipv4.conf.all.rp_filter=0"
            )
            for i in spines:
                shell(f"ip -n {leaf} address add 10.2.{i}.{1 + end}/24 dev s{i}")
                shell(f"ip -n {leaf} link set s{i} up")
        for end, leaf in enumerate(leaves):
            hops = "".join(f" nexthop via 10.2.{i}.{2 - end}" for i in spines)
            shell(f"ip -n {leaf} route add 10.1.{1 - end}.0/24{hops}")
        for i, rate in enumerate(network.spines):
            shaper = f"tbf rate {rate}mbit burst 32k latency 20ms"
            shell(f"tc -n {leaves[0]} qdisc add dev s{i} root {shaper}")
        time.sleep(1.2)  # The kernel reports a new link's carrier within a second.
        yield hosts


def run_streams(ends: list[list[str]], network: Network, env: dict[str, str]) -> Result:
    """`ends` has the sender's and the receiver's commands."""
    with ExitStack() as stack:

        def start(command: list[str]) -> subprocess.Popen[bytes]:
            pipe = subprocess.PIPE
            limited = ["timeout", str(3 * network.seconds + 120), *command]
            process = subprocess.Popen(limited, stdin=pipe, stdout=pipe, env=env, bufsize=0)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        pairs = [(start(ends[0]), start(ends[1])) for _ in range(network.streams)]
        for sender, receiver in pairs:
            assert sender.stdin and receiver.stdout
            sender.stdin.write(receiver.stdout.read(HANDLE_BYTES))
        lines = [receiver.communicate()[0].split() for _, receiver in pairs]
    if not all(lines):
        sys.exit(f"{network.title}: a stream failed: {ends[0]}")
    rates, stalls, shares = ([float(line[i]) for line in lines] for i in (1, 2, 3))
    return Result(sum(rates), max(stalls), max(shares) / network.streams, min(rates) / mean(rates))


def measure(args: argparse.Namespace, library: str, network: Network) -> Result:
    env = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_", "SIM_"))}
    env |= dict(setting.split("=", 1) for setting in args.set)
    own_table = "ncclNetSocket" if args.transport == "tcp" else "ncclNetIb"
    table = own_table if library == args.libnccl else "ncclNetPlugin_v11"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        env["LD_LIBRARY_PATH"] = f"{args.build}/sim:{env.get('LD_LIBRARY_PATH', '')}"
        env["SIM_ROOT"] = folder
        if args.transport == "tcp":
            env |= {"NCCL_IB_DISABLE": "1", "NCCL_SOCKET_IFNAME": "eth0"}
            hosts = stack.enter_context(two_hosts(network))
            places, devices, size = [["ip", "netns", "exec", h] for h in hosts], "00", 256 << 10
        else:
            env |= {"NCCL_SOCKET_IFNAME": "lo", "SIM_DELAY_MS": str(network.round_trip_ms)}
            env["SIM_SPINES"] = " ".join(map(str, network.spines))
            if network.pause_ms:
                env["SIM_PAUSE_MS"] = str(network.pause_ms)
            if table == own_table:
                env["NCCL_IB_GID_INDEX"] = "3"  # It would look in /sys, where the adapter is not.
            places, devices, size = [[], []], "01", 512 << 10
        ends = [
            [*place, f"{args.build}/bin/stream-bench", role, library, table, device]
            + [str(size), str(network.seconds)]
            for place, role, device in zip(places, ("send", "receive"), devices)
        ]
        return run_streams(ends, network, env)


def cell(results: list[Result], capacity: float, roce: bool) -> str:
    shares = [result.mbps / capacity for result in results]
    text = f"{median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
    text += f", {max(result.stall_ms for result in results):.0f} ms"
    if (slowest := median(result.slowest for result in results)) < 1:
        text += f", the slowest stream at {slowest:.0%} of the mean"
    return text + (f", {min(min(r.by_rdma, 1) for r in results):.0%} by RDMA" if roce else "")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("transport", choices=["tcp", "roce"])
    parser.add_argument("build", help="the build folder")
    parser.add_argument("libnccl", help="NVIDIA's libnccl.so.2, release 2.28 to 2.32")
    parser.add_argument("networks", nargs="*", help=f"of {', '.join(NETWORKS)} (default: all)")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--also", action="append", default=[], help="another plugin to measure")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    roce = args.transport == "roce"
    libraries = [f"{args.build}/lib/libnccl-net-weft.so", args.libnccl, *args.also]
    print("The share of the links' rate as a median with its range, and the longest stall.\n")
    heads = ["Weft", "NCCL", *args.also, "Weft / NCCL"]
    print("| |", " | ".join(heads), "|\n|---" + "|---:" * len(heads) + "|")
    for network in (NETWORKS[name] for name in args.networks or NETWORKS):
        if roce:
            network = replace(network, spines=tuple(r * ROCE_FACTOR for r in network.spines))
        capacity = sum(network.spines) * (1 if roce else TCP_PAYLOAD_SHARE)
        rounds = range(args.rounds or network.rounds)
        results = [[measure(args, library, network) for library in libraries] for _ in rounds]
        cells = [cell(list(column), capacity, roce) for column in zip(*results)]
        ratio = median(row[0].mbps / row[1].mbps for row in results)
        print(f"| {network.title} |", " | ".join(cells), f"| {ratio:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
