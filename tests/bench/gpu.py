#!/usr/bin/env python3
"""The library's all-reduce on one GPU, a thread for each rank: over TCP beside NCCL, and alone in
the GPU's own memory, which NCCL does not allow.

A figure is the median of the rounds' microseconds. Every sum is checked, and so is the transport.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

KIB, MIB = 1 << 10, 1 << 20
TCP_CASES = [(size, "") for size in (8, 4 * KIB, 64 * KIB, MIB, 64 * MIB)]
MEMORY_CASES = [*TCP_CASES, (256 * MIB, ""), (256 * MIB, "bf16"), (256 * MIB, "copy")]
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}
Case = tuple[int, str]


class Contender:
    def __init__(
        self, name: str, command: list[str], log: Path, mark: str, settings: dict[str, str]
    ) -> None:
        self.name, self.log, self.mark = name, log, mark
        self.times: dict[Case, list[float]] = defaultdict(list)
        env = {**CLEAN, **settings, "NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "INFO"}
        env |= {"NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_DEBUG_FILE": str(log)}
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def time(self, case: Case) -> float:
        assert self.process.stdin and self.process.stdout
        size, kind = case
        repeats = 300 if size < 64 * KIB else 60 if size <= MIB else 5
        print(size, repeats, kind, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if re.fullmatch(r"[\d.]+ [\d.]+\n", line):
                return float(line.split()[0])
        sys.exit(f"{self.name} failed at {size} bytes:\n{self.log.read_text()[-2000:]}")


def copies(library: Path, folder: Path, ranks: int) -> list[str]:
    """Copy the library for each rank, beside a link to the original's modules."""
    paths = []
    for rank in range(ranks):
        rank_folder = folder / f"{library.name}{rank}"
        if not rank_folder.exists():
            rank_folder.mkdir()
            (rank_folder / "weft").symlink_to(library.parent / "weft")
            shutil.copy(library, rank_folder)
        paths.append(str(rank_folder / library.name))
    return paths


def start(args: argparse.Namespace, folder: Path, ranks: int, tcp: bool) -> list[Contender]:
    def contender(
        name: str, libraries: list[str], plugins: list[str], mark: str, **settings: str
    ) -> Contender:
        command = [f"{args.build}/bin/allreduce-bench", "hosts" if tcp else "host"]
        command += [word for pair in zip(libraries, plugins) for word in pair]
        return Contender(name, command, folder / f"{name}{ranks}{tcp}.log", mark, settings)

    own = next(Path(args.build).resolve().glob("lib*/**/libweft.so"))
    none, weft = ["none"] * ranks, copies(own, folder, ranks)
    contenders = [contender("Weft", weft, none, "via Weft" if tcp else "via P2P")]
    for also in args.also:
        settings = dict(word.split("=") for word in also.split())
        contenders.append(contender(also, weft, none, contenders[0].mark, **settings))
    if not tcp or not args.libnccl:
        return contenders
    nccl = copies(Path(args.libnccl), folder, ranks)
    plugins = copies(own.with_name("libnccl-net-weft.so"), folder, ranks)
    contenders.append(contender("NCCL over Weft", nccl, plugins, "via NET/Weft"))
    contenders.append(contender("Socket", nccl, none, "via NET/Socket"))
    for threads, sockets in (setting.split("x") for setting in args.threads.split(",")):
        settings = {"NCCL_SOCKET_NTHREADS": threads, "NCCL_NSOCKS_PERTHREAD": sockets}
        contenders.append(
            contender(f"Socket {threads}x{sockets}", nccl, none, "via NET/Socket", **settings)
        )
    return contenders


def compare(args: argparse.Namespace, folder: Path, ranks: int, tcp: bool) -> None:
    contenders, cases = start(args, folder, ranks, tcp), TCP_CASES if tcp else MEMORY_CASES
    try:
        for contender in contenders:  # so that none is still starting while another is timed
            contender.time(cases[0])
        for case in cases:
            for number in range(args.rounds):
                for contender in random.Random(number).sample(contenders, len(contenders)):
                    contender.times[case].append(contender.time(case))
    finally:
        for contender in contenders:
            contender.process.kill()
            contender.process.wait()
    for contender in contenders:
        if contender.mark not in contender.log.read_text(errors="replace"):
            sys.exit(f"{contender.name} did not log '{contender.mark}'")
        cells = " | ".join(f"{median(contender.times[case]):.1f}" for case in cases)
        print(f"| {'TCP' if tcp else 'Memory'}, {ranks} | {contender.name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build")
    parser.add_argument("libnccl", nargs="?", help="NVIDIA's libnccl.so.2")
    parser.add_argument("--ranks", default="2,4")
    parser.add_argument("--transports", default="memory,tcp")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", default="2x1,6x2", help="Socket settings to try")
    parser.add_argument(
        "--also", action="append", default=[], metavar="'A=1 B=2'", help="Weft with settings"
    )
    args = parser.parse_args()
    print("| Ranks | | 8 B | 4 KiB | 64 KiB | 1 MiB | 64 MiB | 256 MiB | in bf16 | copied |")
    print("|---|---" + "|---:" * len(MEMORY_CASES) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for transport in args.transports.split(","):
            for ranks in args.ranks.split(","):
                compare(args, Path(folder), int(ranks), transport == "tcp")


if __name__ == "__main__":
    main()
