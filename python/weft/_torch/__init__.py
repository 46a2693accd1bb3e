"""The backend "weft" of torch.distributed.

`import torch` calls register_backend() through an entry point. So this file imports nothing else
until a process group is made.
"""

import warnings
from typing import Any


def _create_group(options: Any, nccl_options: Any) -> Any:
    import torch

    # Earlier releases free a Work that is written in Python while C++ still waits for it.
    if torch.__version__ < (2, 7):
        raise RuntimeError(
            f'the backend "weft" needs PyTorch 2.7 or later, not {torch.__version__}'
        )
    from .group import Group

    return Group(options, nccl_options)


def register_backend() -> None:
    """Make "weft" known to torch.distributed. After a pip install, `import torch` does this."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("weft", _create_group, extended_api=True, devices=["cpu"])


def register_on_import() -> None:
    """An exception here would make `import torch` fail, even in programs that do not use Weft."""
    try:
        register_backend()
    except Exception as error:
        warnings.warn(f'this PyTorch cannot have the backend "weft": {error!r}', stacklevel=1)
