#!/usr/bin/env python3
"""Weft beside NCCL's IB transport.

  verbs_compare.py cost  BUILD LIBNCCL     on the simulated adapter; needs valgrind
  verbs_compare.py scale BUILD LIBNCCL     1,000 connections on it; needs `unshare`
  verbs_compare.py guest BUILD LIBNCCL     on Soft-RoCE; run it through tests/guest/boot
  verbs_compare.py spines BUILD LIBNCCL    the same, with paths that are chosen by UDP port

Every program run here checks its data, and fails if it is wrong. `scale` is on RoCE, or on
InfiniBand with SIM_INFINIBAND=1.
"""

from __future__ import annotations

import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
from statistics import median
from typing import Any

MESSAGES = 4096
ROUNDS = 11
ADAPTER = ["simulate_post_send", "simulate_post_recv", "simulate_poll_cq"]
CONNECTIONS = 1000
SPINE_MBPS, ROCE_PORT, ETH_P_ALL, SO_RCVBUFFORCE = 12, 4791, 3, 33
HOLDINGS = {
    "pinned_bytes": "Pinned bytes, less the buffers",
    "queue_pairs": "Queue pairs",
    "completion_queues": "Completion queues",
    "regions": "Memory regions",
    "control_calls": "Verbs control calls",
    "descriptors": "Open descriptors",
    "flush_reads": "Reads that flushed",
}
TIMES = {"setup_ms": "Set-up, ms", "first_messages_ms": "Set-up and a message on each, ms"}


def environment(**settings: str) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}
    return {**inherited, "NCCL_SOCKET_IFNAME": "lo", **settings}


def profile(build: str, command: list[str], link: dict[str, str]) -> list[float]:
    """Per message: work requests, doorbells, completions, instructions outside the adapter."""
    with tempfile.NamedTemporaryFile("r") as output:
        callgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={output.name}"]
        callgrind += ["--fair-sched=yes", "--compress-strings=no", "--toggle-collect=move_message"]
        program = [f"{build}/bin/{command[0]}", *command[1:]]
        env = environment(LD_LIBRARY_PATH=f"{build}/sim", **link)
        counts = subprocess.check_output(callgrind + program, env=env, timeout=300).split()
        text = output.read()
    # What the benchmark's own function calls, less what that in turn spends in the adapter.
    driver = "".join(re.findall(r"^fn=move_message\n(?:.+\n)*", text, re.M))
    plugin_and_adapter = sum(map(int, re.findall(r"^calls=.*\n\S+ (\d+)", driver, re.M)))
    calls = rf"^cfn=(?:{'|'.join(ADAPTER)})\ncalls=.*\n\S+ (\d+)"
    adapter = sum(map(int, re.findall(calls, text, re.M)))
    if not 0 < adapter < plugin_and_adapter:
        sys.exit("the profile does not show the calls that it should")
    return [count / MESSAGES for count in [*map(int, counts), plugin_and_adapter - adapter]]


def cost_of(build: str, plugin: str, size: int, link: dict[str, str]) -> list[float]:
    return profile(build, ["message-cost", plugin, str(size), str(MESSAGES)], link)


def compare_cost(build: str, libnccl: str) -> None:
    print("Per message, both ends, Weft / NCCL, on the simulated adapter.\n")
    print("| | Work requests | Doorbells | Completions | Instructions |\n|---" + "|---:" * 4 + "|")
    for title, size, link in (
        ("RoCE, 8 B", 8, {}),
        ("RoCE, 4 KiB", 4096, {}),
        ("InfiniBand, 16 KiB", 16384, {"SIM_INFINIBAND": "1"}),
    ):
        ours, theirs = (cost_of(build, plugin, size, link) for plugin in ("weft", libnccl))
        cells = [f"{a:.3f} / {b:.3f}" for a, b in zip(ours[:3], theirs)]
        cells.append(f"{ours[3]:.0f} / {theirs[3]:.0f} ({ours[3] / theirs[3]:.2f}x)")
        print(f"| {title} |", " | ".join(cells), "|")


def connect_many(build: str, plugin: str, memory: str) -> dict[str, Any]:
    """One run, in a network namespace of its own, where no earlier run's ports are still taken."""
    apart = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
    program = [f"{build}/bin/connection-cost", plugin, memory, str(CONNECTIONS)]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as fabric:  # so that no disk is timed
        env = environment(LD_LIBRARY_PATH=f"{build}/sim", SIM_ROOT=fabric)
        output = subprocess.check_output([*apart, "sh", *program], env=env, timeout=300)
    report: dict[str, Any] = json.loads(output)
    if report["by_adapter"] != CONNECTIONS:
        sys.exit(f"only {report['by_adapter']} of {report['table']}'s messages went by RDMA")
    return report


def scale_row(title: str, pairs: list[tuple[float, float]], with_range: bool) -> str:
    ours, theirs = (median(column) for column in zip(*pairs))
    ratios = [a / b for a, b in pairs if b]
    ratio = f"{median(ratios):.2f}x" if ratios else ""
    if with_range:
        ratio += f" ({min(ratios):.2f} to {max(ratios):.2f})"
    return f"| {title} | {ours:,.0f} | {theirs:,.0f} | {ratio} |"


def compare_scale(build: str, libnccl: str) -> None:
    print(f"Both ends of {CONNECTIONS:,} connections in one process, on the simulated adapter.")
    print(
        f"Medians of {ROUNDS} interleaved pairs of runs. The adapter's calls take next to no time."
    )
    for memory, title in (("host", "Host buffers"), ("dmabuf", "dma-buf buffers")):
        runs = [[connect_many(build, p, memory) for p in ("weft", libnccl)] for _ in range(ROUNDS)]
        print(f"\n| {title} | Weft | NCCL | Weft / NCCL |\n|---" + "|---:" * 3 + "|")
        for key, name in (HOLDINGS | TIMES).items():
            print(scale_row(name, [(a[key], b[key]) for a, b in runs], key in TIMES))
        carried = " | ".join(f"{run['by_adapter']:,}" for run in runs[-1])
        print(f"| Connections whose checked message went by RDMA | {carried} | |")


def mbit_per_s(program: list[str], ends: str, seconds: float, **settings: str) -> float:
    near, far = ends.split()
    options = ["--json", "-t", "send", "-s", "512K", "-T", str(seconds), "-d", near, "-D", far]
    output = subprocess.check_output(program + options, env=environment(**settings), timeout=200)
    report = json.loads(output)
    if report["transport"] != "ib":
        sys.exit(f"{report['plugin']} ran over {report['transport']}")
    return float(report["results"][0]["gbyte_per_s"]) * 8000


def compare_in_guest(build: str, libnccl: str) -> None:
    weft = [f"{build}/bin/weft", "perf"]
    nccl = [f"{build}/bin/nccl-perf", libnccl, "ncclNetIb"]
    pairs = [[mbit_per_s(p, "rxe_a0 rxe_b0", 0.8) for p in (weft, nccl)] for _ in range(ROUNDS)]
    ours, theirs = (median(column) for column in zip(*pairs))
    ratio = median(a / b for a, b in pairs)
    print(f"512 KiB stream over Soft-RoCE: Weft {ours:.0f}, NCCL {theirs:.0f} Mbit/s, {ratio:.2f}x")

    for port, rate in (("a0", 40), ("a1", 10)):
        shape = f"tc qdisc add dev {port} root tbf rate {rate}mbit burst 32k limit 8m"
        subprocess.run(shape.split(), check=True)
    fuse = "rxe_a0,rxe_a1;rxe_b0,rxe_b1"
    fused = mbit_per_s(weft, "rxe_a0+rxe_a1 rxe_b0+rxe_b1", 8, WEFT_FUSE=fuse)
    print(f"Ports shaped to 40 and 10 Mbit/s, fused: {fused:.1f} Mbit/s, {fused / 50:.0%} of both")


def source_ports(capture: socket.socket) -> set[int]:
    """Read the UDP source ports of the full-size RoCE packets that were captured."""
    ports = set()
    while select.select([capture], [], [], 0)[0]:
        frame = capture.recv(2048)
        if len(frame) > 1000 and frame[36:38] == ROCE_PORT.to_bytes(2, "big"):
            ports.add(int.from_bytes(frame[34:36], "big"))
    return ports


def compare_on_spines(build: str, libnccl: str) -> None:
    """The last two bits of a packet's UDP source port choose one of four shaped queues."""
    commands = ["qdisc add dev a0 root handle 1: prio bands 5 priomap" + " 4" * 16]
    for i in range(4):
        commands += [
            f"qdisc add dev a0 parent 1:{i + 1} tbf rate {SPINE_MBPS}mbit burst 32k limit 8m",
            f"filter add dev a0 parent 1: protocol ip u32 match ip sport {i} 3 "
            f"match ip dport {ROCE_PORT} 0xffff flowid 1:{i + 1}",
        ]
    subprocess.run(["tc", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    for name, program in (
        ("Weft", [f"{build}/bin/weft", "perf"]),
        ("NCCL", [f"{build}/bin/nccl-perf", libnccl, "ncclNetIb"]),
    ):
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as capture:
            capture.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 128 << 20)
            capture.bind(("a0", ETH_P_ALL))
            rate = mbit_per_s(program, "rxe_a0 rxe_b0", 40)
            ports = sorted(source_ports(capture))
        print(
            f"{name}: {rate:.1f} Mbit/s, {rate / 4 / SPINE_MBPS:.0%} of the sum, from ports {ports}"
        )


if __name__ == "__main__":
    modes = {"cost": compare_cost, "scale": compare_scale, "guest": compare_in_guest}
    modes["spines"] = compare_on_spines
    if len(sys.argv) != 4 or sys.argv[1] not in modes:
        sys.exit(__doc__)
    modes[sys.argv[1]](*sys.argv[2:])
