"""Making a communicator of the ranks that a launcher has started."""

import os
from typing import Any

from ._communicator import Communicator, Device, unique_id
from ._library import Error

# The variables with the rank and the number of ranks: torchrun's, Open MPI's, MPICH's and srun's.
# A launcher that runs under another comes before it.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def share_id(store: Any, size: int) -> bytes:
    """Return the same new id to `size` callers, through a store of torch.distributed.

    The first caller makes it, so the others do not wait in the store, where no signal is handled.
    They are counted in rounds, since torchrun's store may have served an earlier communicator.
    """
    round, place = divmod(store.add("weft/ranks", 1) - 1, size)
    if place:
        return bytes(store.get(f"weft/id/{round}"))
    made = unique_id()
    store.set(f"weft/id/{round}", made)
    return made


def init(*, device: Device = "cpu", timeout: float | None = None) -> Communicator:
    """Make a communicator of all ranks that torchrun, mpirun or srun has started.

    Under mpirun and srun, NCCL_COMM_ID must be HOST:PORT, a free port on the host of rank 0.
    """
    names = next((pair for pair in _VARIABLES if all(name in os.environ for name in pair)), None)
    if not names:
        raise Error("weft.init() needs torchrun, mpirun or srun, or RANK and WORLD_SIZE to be set")
    rank, size = (int(os.environ[name]) for name in names)
    if os.environ.get("NCCL_COMM_ID") or size == 1:
        id = unique_id()
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        from torch.distributed import PrefixStore, rendezvous

        # Rank 0 may be the store's server, which must live until all ranks have joined.
        store, _, _ = next(rendezvous("env://"))
        id = share_id(PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store), size)
    else:
        raise Error("set NCCL_COMM_ID to HOST:PORT, a free port on the host of rank 0")
    return Communicator(id, rank, size, device=device, timeout=timeout)
