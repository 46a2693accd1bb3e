"""What a job does in each case, and what its counts must then be."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from job import Counts, Job, JobError
from release import Release

MIB = 1 << 20
MIN_FRAGMENT = 128 << 10  # the smallest part of a message that is sent on another port
LARGE = 6 * MIB + 3
SIZES = (1, 4099, 256 << 10, LARGE)
COLLECTIVES = ("all-reduce", "all-gather")
OPERATIONS = (*COLLECTIVES, "all-to-all", "send")
# The bytes that cross the network for each byte of data, which show the protocol that NCCL used.
INFLATION = {"LL": 2, "LL128": 128 / 120, "Simple": 1}
MAX_PADDING = 1.03  # the factor by which a large operation may exceed the bytes that it needs
PATIENCE_SECONDS = 20  # how long any wait for a condition lasts
LOST_PORT_WARNINGS = "went down|is down|retry counter exceeded|at the peer, it was lost|recovered;"
# The first copy makes Weft's CUDA context, which takes seconds while other jobs' kernels spin.
SLOW_COPY_WARNING = "a copy of GPU memory for TCP has waited"


@dataclass(frozen=True)
class Case:
    name: str
    ports: int  # of each rank's card
    gpu: str = "none"  # how the ports reach GPU memory
    loses_port: bool = False

    def sends_under_ll(self, protocol: str) -> bool:
        """Sends ignore NCCL_PROTO, but small ones can be put under LL.

        That also moves every LL buffer to the host, so the cases with GPU buffers do without.
        """
        return protocol == "LL" and self.gpu == "none"

    def settings(self, protocol: str) -> dict[str, str]:
        settings = {"NCCL_PROTO": protocol, "WEFT_TRANSPORTS": "ib,tcp" if self.ports else "tcp"}
        if self.sends_under_ll(protocol):
            settings["NCCL_ALLOC_P2P_NET_LL_BUFFERS"] = "1"
        if self.gpu != "none":  # NCCL flushes unasked only on GPUs before Hopper.
            settings.update(NCCL_NET_GDR_LEVEL="SYS", NCCL_NET_GDR_READ="1")
            settings.update(NCCL_NET_FORCE_FLUSH="1")
        return settings


CASES = (
    Case("tcp", 0),
    Case("verbs", 1),
    Case("gpu-peermem", 1, "peermem"),
    Case("gpu-dmabuf", 1, "dmabuf"),
    Case("fused", 2),
    Case("fused-port-lost", 2, "peermem", loses_port=True),
    Case("only-port-lost", 1, "peermem", loses_port=True),
)


class Trial:
    """One case under one protocol. Wrong counts are gathered in `faults`, and do not stop it."""

    def __init__(self, job: Job, release: Release, case: Case, protocol: str) -> None:
        self.job, self.release, self.case, self.protocol = job, release, case, protocol
        self.ranks = job.setup.ranks
        self.faults: list[str] = []
        self.remarks: list[str] = []
        self.received = 0
        self.impaired = False  # A port is down, or not yet back in use.

    def require(self, holds: object, fault: str) -> None:
        if not holds:
            self.faults.append(fault)

    def step(self, step: str) -> Counts:
        self.counts = self.job.step(step)
        return self.counts

    def min_bytes(self, operation: str, size: int) -> int:
        """Returns the bytes that all ranks together must receive."""
        ranks = self.ranks
        blocks = {"all-reduce": 2 * (ranks - 1), "send": ranks, "put": ranks}.get(
            operation, ranks * (ranks - 1)
        )
        small_ll = self.case.sends_under_ll(self.protocol) and size <= 8192
        inflation = INFLATION[self.protocol] if operation in COLLECTIVES or small_ll else 1
        return int(blocks * size * inflation)

    def operate(self, operation: str, size: int) -> None:
        """The program checks the result, and this checks which lanes and ports carried it."""
        before, needed = self.counts, self.min_bytes(operation, size)
        step = f"{operation} {size}"
        after = self.step(step)
        # Under LL and LL128 a kernel can finish before the plugin has counted its last message.
        deadline = time.monotonic() + PATIENCE_SECONDS
        while after.received() - before.received() < needed and time.monotonic() < deadline:
            time.sleep(0.01)
            after = self.step("count")
        received = after.received() - before.received()
        self.received += received
        self.require(received >= needed, f"{step}: Weft carried {received} bytes, not {needed}")
        if self.impaired:
            return
        transport = "ib/" if self.case.ports else "tcp/"
        astray = received - (after.received(transport) - before.received(transport))
        self.require(not astray, f"{step}: {astray} bytes did not take {transport}")
        if self.case.ports:
            sent = after.sent() - before.sent()
            self.require(sent >= needed, f"{step}: the ports carried {sent} bytes, not {needed}")
        if size >= LARGE:
            self.require(
                received <= needed * MAX_PADDING, f"{step}: {received} bytes, not {needed}"
            )
            self.check_gpu_bytes(step, before, needed)

    def check_gpu_bytes(self, step: str, before: Counts, needed: int) -> None:
        if self.case.gpu == "none":
            return
        written = self.counts.gpu_written - before.gpu_written
        self.require(written >= needed, f"{step}: {written} of {needed} bytes went into the GPU")
        if self.protocol != "LL":  # NCCL keeps LL's outgoing buffer on the host.
            read = self.counts.gpu_read - before.gpu_read
            self.require(read >= needed, f"{step}: {read} of {needed} bytes came from the GPU")

    def sweep(self, sizes: tuple[int, ...] = SIZES) -> None:
        for size in sizes:
            for operation in OPERATIONS:
                self.operate(operation, size)

    def idle_ports(self, before: Counts) -> list[str]:
        """Returns a fault for each port that has not carried data both ways since `before`.

        Their shares follow their measured speeds, which on the simulator is the scheduler's doing.
        What is certain is that a port which works is given whole fragments.
        """
        now, faults = self.counts, []
        for port in now.ports:
            sent = now.ports[port] - before.ports[port]
            received = now.lanes.get(f"ib/{port}", 0) - before.lanes.get(f"ib/{port}", 0)
            if min(sent, received) < MIN_FRAGMENT:
                faults.append(f"{port} sent {sent} bytes and received {received}")
        return faults

    def check_gpu_regions(self) -> None:
        counts = self.counts
        on_gpu = self.case.gpu != "none"
        registered = f"{counts.gpu_regions} regions of GPU memory are registered"
        if on_gpu:
            self.require(counts.gpu_regions >= len(counts.ports), registered)
        else:
            self.require(counts.gpu_regions == 0, registered)
        self.require(
            counts.dmabufs == (counts.gpu_regions if self.case.gpu == "dmabuf" else 0),
            f"{counts.dmabufs} of {counts.gpu_regions} GPU regions are dma-bufs",
        )
        self.require(bool(counts.flushes) == on_gpu, f"there were {counts.flushes} flushes")

    def try_registered(self) -> None:
        self.step("register")
        self.sweep((4099, LARGE))
        before = self.counts
        self.operate("send", LARGE)
        if self.case.gpu != "none" and self.release.sends_in_place:
            moved = self.counts.in_place - before.in_place
            self.require(
                moved >= 2 * self.min_bytes("send", LARGE),
                f"only {moved} bytes of registered sends and receives were moved in place",
            )
        self.step("deregister")

    def try_window(self) -> None:
        """NCCL may decline to make a window, but the buffers must work either way."""
        windows = self.step("window").windows
        self.remarks.append("window" if windows else "window declined")
        self.sweep((4099, LARGE))
        if self.release.takes_rma_table:  # Weft offers it where its ports reach GPU memory.
            self.require(bool(windows) == (self.case.gpu != "none"), f"{windows} windows were made")
            for size in SIZES if windows else ():
                self.operate("put", size)
        self.step("deregister")

    def switch_port_midway(self, direction: str) -> None:
        before = self.step(f"{direction} {MIB}")
        self.operate("all-reduce", 16 * MIB)
        self.require(
            before.sent() < self.counts.switched_at < self.counts.sent() - MIB,
            f"the port did not go {direction} in the middle of an operation",
        )

    def lose_port(self) -> None:
        port = f"rank{self.ranks - 1}_0"
        self.impaired = True
        self.switch_port_midway("down")
        before = self.counts
        self.sweep()
        after = self.counts
        self.require(after.ports[port] == before.ports[port], f"{port} was used while down")
        by_tcp = after.received("tcp/") - before.received("tcp/")
        self.require(
            bool(by_tcp) == (self.case.ports == 1), f"TCP carried {by_tcp} bytes without {port}"
        )
        self.switch_port_midway("up")
        self.await_recovery()
        self.impaired = False
        before = self.counts
        self.sweep()
        self.faults += self.idle_ports(before)

    def await_recovery(self) -> None:
        """Each connection returns to the port in its own time."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.5)
            before = self.counts
            self.sweep((MIB,))
            by_tcp = self.counts.received("tcp/") - before.received("tcp/")
            if not by_tcp and not self.idle_ports(before):
                return
        raise JobError(f"traffic is not back on the port after {PATIENCE_SECONDS} s")

    def check_warnings(self) -> None:
        """Weft must warn of a lost port, and of nothing else, such as a rejected setting."""
        warnings = re.findall(r"NCCL WARN NET/Weft: (.*)", self.job.log())
        if self.case.loses_port:
            loss = "dropped to TCP;" if self.case.ports == 1 else "failed over;"
            for wanted in (loss, "recovered;"):
                self.require(any(wanted in text for text in warnings), f"nothing warned '{wanted}'")
            expected = f"{LOST_PORT_WARNINGS}|{SLOW_COPY_WARNING}"
            warnings = [text for text in warnings if not re.search(expected, text)]
        self.faults += [f"Weft warned: {text}" for text in warnings]

    def check_identity(self) -> None:
        release, log = self.release, self.job.log()
        self.require(
            self.counts.versions == [release.code] * self.ranks,
            f"the ranks ran the versions {self.counts.versions}",
        )
        tables = self.job.tables()
        self.require(
            tables == {(rank, release.abi) for rank in range(self.ranks)},
            f"the ranks took the tables {sorted(tables)}, not v{release.abi}",
        )
        networks = set(re.findall(r"Using network (\w+)", log))
        self.require(networks == {"Weft"}, f"NCCL used the networks {networks}")

    def check_devices(self) -> None:
        """This must come before a window, since NCCL gives the RMA table each port apart."""
        devices = set(re.findall(r"NET/Weft: sending to .* over \w+ (\S+)", self.job.log()))
        self.require(
            devices and all(name.count("rank") == self.case.ports for name in devices),
            f"the devices were {sorted(devices)}",
        )

    def close(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        # A port that has copied GPU memory for TCP keeps two regions of host memory.
        kept = 2 * self.ranks if self.case.loses_port and self.case.ports == 1 else 0
        self.step("close")
        while self.counts.regions > kept and time.monotonic() < deadline:
            time.sleep(0.05)
            self.step("count")
        left = self.counts.regions
        self.require(
            left <= kept and not self.counts.gpu_regions,
            f"{left} regions are registered with no communicator left",
        )

    def run(self) -> None:
        opened = self.step("open")
        self.sweep()
        self.faults += self.idle_ports(opened)
        self.check_gpu_regions()
        if self.case.loses_port:
            self.lose_port()
        if self.release.registers:
            self.try_registered()
        self.check_devices()
        if self.release.has_windows:
            self.try_window()
        self.close()
        self.step("open")  # Newer releases have unloaded the plugin, and now load it again.
        self.sweep((4099, LARGE))
        self.close()
        self.job.finish()
        self.check_identity()
        self.check_warnings()
