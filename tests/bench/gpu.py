#!/usr/bin/env python3
"""The library's collectives beside NCCL's, on one GPU that stands for a host or for a cluster.

A shape is HOSTSxRANKS, and hosts are joined by the emulated fabric (gpu/fabric.c), or with "tcp" in
front by TCP. A figure is the median of the rounds' microseconds. Every result is checked, and so
is the transport.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIZES = [8 << 2 * i for i in range(14)] + [GIB]
COLLECTIVES = "all_reduce,all_gather,reduce_scatter,broadcast,alltoall,sendrecv"
# A host's NICs together. More would make the ranks wait for the one GPU's memory instead.
HOST_GB_PER_S = 100
MAX_STARTS = 8
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}
Case = tuple[str, int, str, str]  # the collective, the size, the type and the mode


@dataclass
class Shape:
    name: str
    hosts: int
    per_host: int
    tcp: bool

    @staticmethod
    def parse(name: str) -> Shape:
        hosts, per_host = map(int, name.removeprefix("tcp").split("x"))
        return Shape(name, hosts, per_host, name.startswith("tcp"))

    @property
    def on_fabric(self) -> bool:
        return self.hosts > 1 and not self.tcp

    def settings(self) -> dict[str, str]:
        """All ranks' blocks must fit on the GPU beside the NICs', and so cannot be in clusters."""
        blocks = 12 if self.on_fabric else min(32, 128 // (self.hosts * self.per_host))
        settings = {"NCCL_MAX_CTAS": str(blocks), "NCCL_CGA_CLUSTER_SIZE": "0"}
        if self.on_fabric:
            settings["NCCL_NET_GDR_LEVEL"] = "SYS"
            # NCCL picks a send's NIC by the GPU's number, so all ranks would take the first.
            settings["NCCL_NETDEVS_POLICY"] = "ALL"
            settings["FABRIC_NICS"] = str(self.per_host)
            settings["FABRIC_GB_PER_S"] = str(HOST_GB_PER_S / self.per_host)
        return settings

    def wire_microseconds(self, collective: str, size: int) -> float:
        """The time of the fewest bytes that a host's NICs must carry."""
        copies = 2 if collective == "all_reduce" else self.per_host
        return copies * size * (self.hosts - 1) / self.hosts / HOST_GB_PER_S / 1e3


class Contender:
    def __init__(
        self, name: str, command: list[str], log: Path, mark: str, settings: dict[str, str]
    ) -> None:
        self.name, self.log, self.mark = name, log, mark
        self.times: dict[Case, list[float]] = defaultdict(list)
        self.predictions: dict[Case, float] = {}
        self.command = command
        self.env = {**CLEAN, "NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "INFO"}
        self.env |= {"NCCL_DEBUG_SUBSYS": "INIT,NET", **settings}
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            self.command,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log.open("w"),
            text=True,
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask(self, case: Case, repeats: int) -> None:
        collective, size, kind, mode = case
        print(collective, size, repeats, kind, mode, file=self.process.stdin, flush=True)

    def answer(self, case: Case) -> list[float]:
        assert self.process.stdout
        words = self.process.stdout.readline().split()
        if not words:
            log = self.log.read_text(errors="replace")
            sys.exit(f"{log[-2000:]}\n{self.name} failed at {case}")
        return [*map(float, words)]

    def is_stuck(self, repeats: int, seconds: float) -> bool:
        case = ("all_reduce", 8, "float", "queued")
        self.ask(case, repeats)
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], seconds)[0]:
            return True
        self.answer(case)
        return False

    def await_start(self) -> None:
        """With many ranks on a GPU, some starts of NCCL deadlock once calls are queued.

        A likely cause is that two ranks' internal streams share a hardware queue. Weft gets no
        second start.
        """
        for _ in range(MAX_STARTS if self.name.startswith("NCCL") else 1):
            if not self.is_stuck(1, 15) and not self.is_stuck(100, 2):
                return
            print(f"{self.name} is stuck at its first calls", file=sys.stderr)
            self.stop()
            self.start()
        sys.exit(f"{self.name} did not start")

    def check_transport(self) -> None:
        if self.mark not in self.log.read_text(errors="replace"):
            sys.exit(f"{self.name} did not log '{self.mark}'")

    def time(self, case: Case, slow: bool) -> None:
        repeats = max(2, min(100, (32 if slow else 256) * MIB // case[1]))
        self.ask(case, 20 if case[3] == "product" else repeats)
        microseconds, _, self.predictions[case] = self.answer(case)
        self.times[case].append(microseconds)

    def figure(self, case: Case) -> float:
        return median(self.times[case])


def copies(library: Path, folder: Path, count: int) -> list[str]:
    """Copy the library for each host, beside a link to the original's modules."""
    paths = []
    for _ in range(count):
        own = Path(tempfile.mkdtemp(dir=folder))
        (own / "weft").symlink_to(library.resolve().parent / "weft")
        paths.append(str(shutil.copy(library, own)))
    return paths


def write_topology(folder: Path) -> str:
    """Each rank stands for a GPU with its own PCIe link, so the one GPU's link is made as wide.

    Otherwise NCCL would use only as many NICs as one link can feed.
    """
    query = ["nvidia-smi", "--query-gpu=pci.bus_id", "--format=csv,noheader"]
    bus = subprocess.check_output(query, text=True).split()[0][-12:].lower()
    path = folder / "topology.xml"
    path.write_text(
        '<system version="1"><cpu numaid="-1">'
        f'<pci busid="{bus}" link_speed="32.0 GT/s PCIe" link_width="64"/></cpu></system>'
    )
    return str(path)


def start(args: argparse.Namespace, folder: Path, shape: Shape) -> list[Contender]:
    build = Path(args.build).resolve()
    weft = next(build.glob("lib*/**/libweft.so"))
    fabric = build / "bin/libgpu-fabric.so" if shape.on_fabric else None
    common = shape.settings() | ({"NCCL_TOPO_FILE": write_topology(folder)} if fabric else {})

    def contender(
        name: str, library: Path, plugin: Path | None, mark: str, settings: dict[str, str]
    ) -> Contender:
        plugins = copies(plugin, folder, shape.hosts) if plugin else ["none"] * shape.hosts
        command = [f"{build}/bin/gpu-bench", str(max(*args.sizes, 64 * MIB)), str(shape.per_host)]
        for pair in zip(copies(library, folder, shape.hosts), plugins):
            command += pair
        log = Path(args.logs or folder) / f"{shape.name}-{re.sub(r'[^A-Za-z0-9]', '_', name)}.log"
        return Contender(name, command, log, mark, common | settings)

    mark = "via Weft" if shape.tcp else "via Fabric" if fabric else "via P2P"
    contenders = []
    for also in ["", *args.also]:
        settings = dict(word.split("=") for word in also.split()) | {"BENCH_PREDICTS": "1"}
        library = Path(settings.pop("LIBRARY", weft))
        contenders.append(contender(f"Weft {also}".strip(), library, fabric, mark, settings))
    if not args.libnccl:
        return contenders
    nccl = Path(args.libnccl)
    mark = "via NET/Socket" if shape.tcp else "/GDRDMA" if fabric else "via P2P"
    contenders.append(contender("NCCL", nccl, fabric, mark, {}))
    if shape.tcp:
        threads = {"NCCL_SOCKET_NTHREADS": "6", "NCCL_NSOCKS_PERTHREAD": "2"}
        contenders.append(contender("NCCL with 6x2 sockets", nccl, None, mark, threads))
        plugin = weft.with_name("libnccl-net-weft.so")
        contenders.append(contender("NCCL over the plugin", nccl, plugin, "via NET/Weft", {}))
    else:
        most = {"NCCL_MIN_CTAS": shape.settings()["NCCL_MAX_CTAS"]}
        contenders.append(contender("NCCL with all blocks", nccl, fabric, mark, most))
    return contenders


def run_rounds(contenders: list[Contender], cases: list[Case], rounds: int, slow: bool) -> None:
    """Processes take turns on a GPU, so each runs a whole round while the others are idle."""
    try:
        for contender in contenders:  # so that none is still starting while another is timed
            contender.await_start()
        for _ in range(rounds):
            for contender in contenders:
                for case in cases:
                    contender.time(case, slow)
    finally:
        for contender in contenders:
            contender.stop()
    for contender in contenders:
        contender.check_transport()


def summarize(shape: Shape, contenders: list[Contender], cases: list[Case]) -> None:
    """Weft is held against whichever setting of NCCL's is best in each case."""
    weft, peers = contenders[0], [c for c in contenders if c.name.startswith("NCCL")]
    for case in (case for case in cases if case[3] == "product"):
        added = ", ".join(f"{c.name} {c.figure(case):.0f}" for c in contenders)
        print(f"{shape.name}: microseconds that a call adds to the products: {added}")
    cases = [case for case in cases if case[3] != "product"]
    if not cases:
        return
    if peers:
        gains = {case: min(p.figure(case) for p in peers) / weft.figure(case) for case in cases}
        worst = min(cases, key=lambda case: gains[case])
        short = [gain for case, gain in gains.items() if case[1] <= 64 * KIB] or [1.0]
        print(
            f"{shape.name}: {geometric_mean(gains.values()):.2f}x as fast as NCCL,"
            f" {geometric_mean(short):.2f}x up to 64 KiB; {gains[worst]:.2f}x at worst, in {worst};"
            f" {sum(gain < 1 / 1.05 for gain in gains.values())} cases are over 5% slower"
        )
    errors = [abs(weft.predictions[case] / weft.figure(case) - 1) for case in cases]
    print(
        f"{shape.name}: the model is within 25% in {sum(e <= 0.25 for e in errors)} of"
        f" {len(cases)} cases, and off by {max(errors):.0%} at worst"
    )
    for collective in ("all_reduce", "alltoall") if shape.on_fabric else ():
        large = [case for case in cases if case[0] == collective and case[1] >= 64 * MIB]
        shares = [shape.wire_microseconds(*case[:2]) / weft.figure(case) for case in large]
        if shares:
            print(f"{shape.name}: {collective} has {min(shares):.0%} of the NICs' rate or more")


def compare(args: argparse.Namespace, shape: Shape) -> list[dict[str, object]]:
    sizes = [size for size in args.sizes if size <= 128 * MIB or not shape.tcp]
    cases = [
        (collective, size, kind, args.mode)
        for collective in args.collectives.split(",")
        for kind in args.types.split(",")
        for size in sizes
    ]
    cases += [("all_reduce", 64 * MIB, "bf16", "product")] if args.product else []
    with tempfile.TemporaryDirectory() as folder:
        contenders = start(args, Path(folder), shape)
        run_rounds(contenders, cases, args.rounds, shape.hosts > 1)
    summarize(shape, contenders, cases)
    return [
        dict(zip(("collective", "bytes", "type", "mode"), case))
        | {"shape": shape.name, "library": contender.name, "microseconds": contender.figure(case)}
        | {"predicted": contender.predictions[case]}
        for contender in contenders
        for case in cases
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build")
    parser.add_argument("libnccl", nargs="?", help="NVIDIA's libnccl.so.2, of 2.30 or later")
    parser.add_argument("--shapes", default="1x2,1x4,1x8,2x4,4x2")
    parser.add_argument("--collectives", default=COLLECTIVES)
    parser.add_argument("--sizes", type=lambda text: [*map(int, text.split(","))], default=SIZES)
    parser.add_argument("--types", default="float,bf16")
    parser.add_argument("--mode", default="queued", choices=("queued", "eager", "graph"))
    parser.add_argument("--product", action="store_true", help="also run beside matrix products")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="'A=1 B=2'",
        help="Weft with settings, of which LIBRARY names another build's libweft.so",
    )
    parser.add_argument("--json", type=Path, help="save every figure there")
    parser.add_argument("--logs", help="a folder in which to keep the logs")
    args = parser.parse_args()
    rows = []
    for shape in args.shapes.split(","):
        rows += compare(args, Shape.parse(shape))
        if args.json:
            args.json.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
