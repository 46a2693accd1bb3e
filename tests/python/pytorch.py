"""Imports PyTorch once for all tests, with Weft's entry points in place as pip would put them."""

import sys
import tempfile
import warnings
from datetime import timedelta
from pathlib import Path

import tomllib
from jobs import PATIENCE, SOURCE, JobCase


def import_torch():
    groups = tomllib.loads((SOURCE / "pyproject.toml").read_text())["project"]["entry-points"]
    with tempfile.TemporaryDirectory() as folder:
        info = Path(folder, "weft-0.dist-info")
        info.mkdir()
        (info / "METADATA").write_text("Name: weft\nVersion: 0\n")
        lines = [f"[{group}]\nweft = {entries['weft']}\n" for group, entries in groups.items()]
        (info / "entry_points.txt").write_text("".join(lines))
        sys.path.append(folder)
        assert "weft" not in sys.modules and "torch" not in sys.modules
        import torch

        sys.path.remove(folder)
    return torch


torch = import_torch()
dist = torch.distributed
torch.set_num_threads(1)
# Optimizers and DDP import much of PyTorch on first use, which each rank would otherwise do again.
torch.optim.SGD([torch.zeros(1)])


class TorchCase(JobCase):
    def in_group(self, size, body, backend="weft", prepare=None, **options):
        """Runs body(rank) on each rank of a default process group. prepare(rank) comes first."""
        store = Path(tempfile.mkdtemp(dir=self.folder), "store").as_uri()

        def run(rank):
            warnings.simplefilter("ignore", FutureWarning)  # The tests call deprecated forms too.
            if prepare:
                prepare(rank)
            timeout = timedelta(seconds=PATIENCE)
            dist.init_process_group(backend, store, timeout, size, rank)
            result = body(rank)
            if dist.is_initialized():
                dist.destroy_process_group()
            return result

        return self.run_ranks(size, run, **options)
