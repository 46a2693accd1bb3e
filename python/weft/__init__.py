"""Weft's collectives on NumPy arrays and PyTorch tensors, and a backend for torch.distributed.

Every `import torch` imports this package, so it loads neither the library nor NumPy until needed.
"""

from ._communicator import Communicator, Op, unique_id
from ._launchers import init
from ._library import Error
from ._torch import register_backend

__all__ = ["Communicator", "Error", "Op", "init", "register_backend", "unique_id"]
