"""A release of NCCL: what it is, what it can do, and the copies of it that the ranks load."""

from __future__ import annotations

import mmap
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

# The first release that takes each version of the net plugin's table.
FIRST_WITH_ABI = {
    6: (2, 13),
    7: (2, 19),
    8: (2, 20),
    9: (2, 24),
    10: (2, 26),
    11: (2, 28),
    12: (2, 30),
}


@dataclass(frozen=True, order=True)
class Release:
    version: tuple[int, ...]
    library: Path

    @staticmethod
    def read(library: Path) -> Release:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            found = re.search(rb"NCCL version (\d+)\.(\d+)\.(\d+)\+cuda", data)
            version = tuple(map(int, found.groups())) if found else ()
        if version < min(FIRST_WITH_ABI.values()):
            raise ValueError("it is not a libnccl of 2.13 or later")
        return Release(version, library)

    @property
    def name(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def code(self) -> int:
        """The version as ncclGetVersion returns it."""
        major, minor, patch = self.version
        return major * 10000 + minor * 100 + patch

    @property
    def abi(self) -> int:
        return max(abi for abi, first in FIRST_WITH_ABI.items() if self.version >= first)

    @property
    def registers(self) -> bool:
        return self.version >= (2, 19)

    @property
    def sends_in_place(self) -> bool:
        """Whether it hands a registered buffer to the network, instead of copying it."""
        return self.version >= (2, 20)

    @property
    def has_windows(self) -> bool:
        return self.version >= (2, 27)

    @property
    def takes_rma_table(self) -> bool:
        return self.version >= (2, 30, 7)

    def install(self, plugin: Path, folder: Path, ranks: int) -> None:
        """Fill folder/rankN. Links would not do, since the loader opens one file only once."""
        for rank in range(ranks):
            own = folder / f"rank{rank}"
            (own / "weft").mkdir(parents=True)
            shutil.copyfile(self.library, own / "libnccl.so")
            shutil.copyfile(plugin, own / f"libnccl-net-rank{rank}.so")
            shutil.copyfile(plugin.parent / "weft/net-ib.so", own / "weft/net-ib.so")
