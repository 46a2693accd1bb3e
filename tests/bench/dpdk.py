#!/usr/bin/env python3
"""The DPDK lane beside Weft's TCP and the bare driver, in turn, in a network namespace of its own.

A figure is the median of the rounds. `weft perf` checks the data and names the transport. TCP runs
over loopback, and af_packet and af_xdp over a veth. It needs root.

A path is DRIVER:MTU, and `:lossy` or `:one-queue` may follow. The second table gives Weft's rate at
512 KiB as a share of the driver's, with one queue and with as many as Weft's ports have.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from statistics import median
from typing import Any

EAL = "--no-huge -m 256 --no-pci"
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}
CLEAN |= {"NCCL_SOCKET_IFNAME": "=lo"}
JUMBO = {"memif": ",bsize=16384", "af_packet": ",blocksz=36864,framesz=9216,framecnt=512"}
COLUMNS = "8 B, µs | 4 KiB, µs | 8 B, k/s | 4 KiB, k/s | 512 KiB, GB/s | 4 MiB, GB/s"
SHARES = (
    "Queues | Weft, GB/s | The driver on one queue | The driver on as many queues "
    "| The same with copies and checksums"
)
STREAM_COLUMN, STREAM_BYTES = 4, 8 * 512 * 1024  # The rate at 512 KiB, and its buffers in flight.
SHAPED_MBIT = 400
INDICES = iter(range(4096, 65536, 4096))


def shell(*lines: str) -> None:
    subprocess.run(["sh", "-ec", "\n".join(lines)], check=True)


def add_veth(one: str, other: str, mtu: int = 1500) -> None:
    """af_packet fails to start if two processes have the same pid ^ index."""
    shell(
        f"ip link add name {one} index {next(INDICES)} mtu {mtu} type veth "
        f"peer name {other} index {next(INDICES)} mtu {mtu}",
        *(f"ip link set {end} addrgen none up" for end in (one, other)),
    )


def ports(driver: str, mtu: int) -> list[str]:
    """The EAL's arguments for each end."""
    ends = [f"iface={end}{mtu}" for end in "ab"]
    if driver == "memif":
        ends = ["socket=/bench,role=server", "socket=/bench"]
    jumbo = JUMBO[driver] if mtu > 1500 else ""
    return [f"{EAL} --vdev=net_{driver}0,{end}{jumbo}" for end in ends]


def results_of(output: bytes, transport: str) -> Any:
    report = json.loads(output)
    if (report["transport"], report["complete"]) != (transport, True):
        sys.exit(f"it ran over {report['transport']}, not {transport}, or did not finish")
    return report["results"]


def perf(args: argparse.Namespace, settings: dict[str, str]) -> list[float]:
    transport = settings["WEFT_TRANSPORTS"]
    command = [f"{args.build}/bin/weft", "perf", "--json", "-T", str(args.time)]
    results = []
    for options in (["-tlatency", "-s8,4K"], ["-tsend", "-s8,4K,512K,4M"]):
        done = subprocess.run(
            command + options, env=CLEAN | settings, capture_output=True, timeout=60
        )
        if done.returncode or ("LD_PRELOAD" in settings) != (b"being lost" in done.stderr):
            sys.exit(f"{settings} failed:\n{done.stderr.decode()}")
        results += results_of(done.stdout, transport)
    return [
        *(result["one_way_us"]["p50"] for result in results[:2]),
        *(result["messages_per_s"] / 1e3 for result in results[2:4]),
        *(result["gbyte_per_s"] for result in results[4:]),
    ]


def queues_of(args: argparse.Namespace, settings: dict[str, str]) -> int:
    info = subprocess.check_output([f"{args.build}/bin/weft", "info"], env=CLEAN | settings)
    found = re.search(rb"(\d+) queues?,", info)
    return int(found[1]) if found else sys.exit(f"DPDK did not start:\n{info.decode()}")


def raw(args: argparse.Namespace, settings: dict[str, str], queues: int, buffer: int) -> float:
    """Its threads may run on any core, as Weft's do."""
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    eal = f"--no-shconf --no-telemetry --log-level=1 --lcores=(0-{queues - 1})@({cpus})"
    send, receive = (
        [
            f"{args.build}/bin/dpdk-raw",
            *f"{end} {eal} -- {part} {settings['WEFT_DPDK_MTU']} {args.time} {buffer}".split(),
        ]
        for end, part in zip(settings["WEFT_DPDK_ARGS"].split(";"), ("send", "receive"))
    )
    with subprocess.Popen(send) as sender:
        try:
            return float(subprocess.check_output(receive, timeout=60))
        finally:
            sender.kill()


def settings_by_row(args: argparse.Namespace) -> dict[str, dict[str, str]]:
    variants = {
        "": ("", {}),
        "lossy": (", 1% lost", {"LD_PRELOAD": f"{args.build}/bin/libdpdk-lossy.so"}),
        "one-queue": (", one queue", {"WEFT_DPDK_QUEUES": "1"}),
    }
    rows = {"TCP, loopback": {"WEFT_TRANSPORTS": "tcp"}}
    for path in args.paths.split(","):
        driver, mtu, variant = f"{path}:".split(":")[:3]
        title, more = variants[variant]
        rows[f"{driver}, MTU {mtu}{title}"] = more | {
            "WEFT_TRANSPORTS": "dpdk",
            "WEFT_DPDK_MTU": mtu,
            "WEFT_DPDK_ARGS": ";".join(ports(driver, int(mtu))),
            "WEFT_DPDK_ADDR": "10.7.0.1/24;10.7.0.2/24",
        }
    return rows


def medians(table: list[list[float]]) -> list[float]:
    return [median(column) for column in zip(*table)]


def compare(args: argparse.Namespace) -> None:
    rows = settings_by_row(args)
    queues = {
        name: queues_of(args, settings)
        for name, settings in rows.items()
        if "WEFT_DPDK_MTU" in settings and "LD_PRELOAD" not in settings
    }
    weft: dict[str, list[list[float]]] = {name: [] for name in rows}
    driver: dict[str, list[list[float]]] = {name: [] for name in queues}
    for _ in range(args.rounds):
        for name, settings in rows.items():
            weft[name].append(perf(args, settings))
            if name in queues:
                count = queues[name]
                one = raw(args, settings, 1, 0)
                many = raw(args, settings, count, 0) if count > 1 else one
                driver[name].append([one, many, raw(args, settings, count, STREAM_BYTES)])
    print(f"| | {COLUMNS} |\n|---{'|---:' * 6}|")
    for name, table in weft.items():
        print(f"| {name} | {' | '.join(f'{figure:.4g}' for figure in medians(table))} |")
    print(f"\n| | {SHARES} |\n|---{'|---:' * 5}|")
    for name, table in driver.items():
        own = medians(weft[name])[STREAM_COLUMN]
        cells = " | ".join(f"{rate:.3g} ({own / rate:.0%})" for rate in medians(table))
        print(f"| {name} | {queues[name]} | {own:.3g} | {cells} |", flush=True)


def share(args: argparse.Namespace) -> None:
    """Four senders' ports on a bridge, whose one port to their receivers is shaped."""
    shell("ip link add br0 up type bridge")
    for port in range(5):
        add_veth(f"p{port}", f"s{port}")
        shell(f"ip link set s{port} master br0")
    shell(f"tc qdisc add dev s4 root tbf rate {SHAPED_MBIT}mbit burst 16k limit 150k")

    traces = tempfile.TemporaryDirectory()
    common = CLEAN | {"WEFT_TRANSPORTS": "dpdk", "WEFT_TRACE_DIR": traces.name}

    def start(port: int, host: int, *options: str) -> subprocess.Popen[bytes]:
        env = common | {"WEFT_DPDK_ADDR": f"10.7.0.{host}/24"}
        env["WEFT_DPDK_ARGS"] = f"{EAL} --vdev=net_af_packet0,iface=p{port}"
        command = [f"{args.build}/bin/weft", "perf", *options]
        return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)

    def sent(after: float) -> list[float]:
        time.sleep(after)
        stats = json.loads(subprocess.check_output([f"{args.build}/bin/weft", "stats"], env=common))
        by_pid = {process["pid"]: process["connections"] for process in stats["processes"]}
        return [sum(conn["bytes"] for conn in by_pid[client.pid]) for client in ends[4:]]

    ends = [start(4, 11 + n, f"--listen=127.0.0.1:{20000 + n}") for n in range(4)]
    try:
        for n in range(4):
            time.sleep(0.5)
            ends.append(start(n, 1 + n, f"127.0.0.1:{20000 + n}", "-tsend", "-s128K", "-T30"))
        before, since = sent(2), time.monotonic()
        after, seconds = sent(4), time.monotonic() - since
        if any(end.poll() is not None for end in ends):
            sys.exit("a flow has ended")
    finally:
        for end in ends:
            end.kill()
            end.wait()
        traces.cleanup()
    rates = [(late - early) * 8e-6 / seconds for early, late in zip(before, after)]
    print(f"\nFour flows into {SHAPED_MBIT} Mbit/s: {', '.join(f'{rate:.1f}' for rate in rates)}")
    print(f"The most is {max(rates) / min(rates):.2f} times the least.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=os.path.abspath)
    paths = "memif:1500,memif:1500:one-queue,memif:1500:lossy,memif:9000,"
    paths += "af_packet:1500,af_packet:9000,af_xdp:1500"
    parser.add_argument("--paths", default=paths)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--time", type=float, default=0.2)
    parser.add_argument("--no-sharing", action="store_true")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.inside:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--inside"])
    shell("ip link set lo up")
    for mtu in (1500, 9000) if "af_" in args.paths else ():
        add_veth(f"a{mtu}", f"b{mtu}", mtu)
    if args.paths:
        compare(args)
    if not args.no_sharing:
        share(args)


if __name__ == "__main__":
    main()
