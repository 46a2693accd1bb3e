#!/usr/bin/env python3
"""Check, with no GPU, that PyTorch and vLLM take the preloaded library as their only NCCL.

  python3 -m venv venv && venv/bin/pip install torch==2.16.0
  venv/bin/pip download --no-deps vllm==0.36.0
  venv/bin/python tests/api/frameworks.py BUILD vllm-0.36.0-*.whl

tests/run does not run this, since the packages take several gigabytes.
"""

import argparse
import ctypes
import logging
import os
import subprocess
import sys
import types
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

RANKS = 3
SUSPEND_MEM = 1


def load_wrapper(wheel: Path) -> Any:
    """Load vLLM's wrapper and its search for the library. The rest of vLLM needs a GPU."""
    vllm = mock.MagicMock()
    vllm.envs.VLLM_NCCL_SO_PATH = None
    vllm.logger.init_logger = lambda name: mock.MagicMock(error=logging.error)
    vllm.platforms.current_platform.is_rocm.return_value = False
    sys.modules["vllm"] = vllm
    for name in ("envs", "logger", "platforms", "utils"):
        sys.modules[f"vllm.{name}"] = getattr(vllm, name)
    with zipfile.ZipFile(wheel) as files:
        for name in ("vllm.utils.nccl", "vllm.distributed.device_communicators.pynccl_wrapper"):
            module = sys.modules[name] = types.ModuleType(name)
            exec(files.read(name.replace(".", "/") + ".py"), module.__dict__)
    return module


def hide_nvidias_library() -> None:
    """PyTorch also opens the packages' libraries by their paths, and goes on if one is missing."""

    def refuse(event: str, args: tuple[Any, ...]) -> None:
        if event == "ctypes.dlopen" and "/libnccl.so" in str(args[0]):
            raise OSError(f"{args[0]} is hidden")

    sys.addaudithook(refuse)


def run_rank(wrapper: Any, nccl: Any, unique_id: Any, rank: int) -> None:
    import torch

    comm = nccl.ncclCommInitRank(RANKS, unique_id, rank)
    properties = wrapper.ncclCommProperties(ctypes.sizeof(wrapper.ncclCommProperties), 0xCAFEBEEF)
    nccl.NCCL_CHECK(nccl._funcs["ncclCommQueryProperties"](comm, ctypes.byref(properties)))
    assert (properties.rank, properties.nRanks, properties.ginType) == (rank, RANKS, 0)
    nccl.ncclCommSuspend(comm, SUSPEND_MEM)
    nccl.ncclCommResume(comm)
    data = torch.arange(100_000, dtype=torch.float32) * (rank + 1)
    buffer = wrapper.buffer_type(data.data_ptr())
    kind = wrapper.ncclDataTypeEnum.from_torch(data.dtype)
    op = wrapper.ncclRedOpTypeEnum.from_torch(torch.distributed.ReduceOp.SUM)
    nccl.ncclAllReduce(buffer, buffer, data.numel(), kind, op, comm, wrapper.cudaStream_t())
    assert torch.equal(data, torch.arange(100_000.0) * sum(range(RANKS + 1)))
    nccl.ncclCommDestroy(comm)


def check(library: Path, wheel: Path, alone: bool) -> None:
    if alone:
        hide_nvidias_library()
    import torch
    from cuda import pathfinder

    assert torch.version.cuda, "this is not a CUDA build of PyTorch"
    if alone:
        assert "/libnccl.so" not in Path("/proc/self/maps").read_text()
    weft = ctypes.CDLL(str(library))
    pytorch = ctypes.CDLL(f"{torch.__path__[0]}/lib/libtorch_cuda.so")
    assert hasattr(pytorch, "weftAllGatherv"), "PyTorch depends on another NCCL"
    found = pathfinder.load_nvidia_dynamic_lib("nccl").abs_path
    assert library.samefile(found), f"cuda-pathfinder finds {found}"
    wrapper = load_wrapper(wheel)
    nccl = wrapper.NCCLLibrary()
    assert nccl.lib._handle == weft._handle, "vLLM has opened another NCCL"
    unique_id = nccl.ncclGetUniqueId()
    with ThreadPoolExecutor(RANKS) as pool:
        list(pool.map(lambda rank: run_rank(wrapper, nccl, unique_id, rank), range(RANKS)))
    print(
        f"PyTorch {torch.__version__} imports, and vLLM's wrapper all-reduces on Weft's "
        f"{nccl.ncclGetVersion()}, {'without' if alone else 'beside'} NVIDIA's library."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("wheel", type=Path, help="vLLM's")
    parser.add_argument("--child", choices=("alone", "beside"), help=argparse.SUPPRESS)
    args = parser.parse_args()
    library = next(args.build.resolve().glob("lib*/**/libweft.so"))
    if args.child:
        check(library, args.wheel, args.child == "alone")
        return
    settings = {"LD_PRELOAD": str(library), "WEFT_DEVICE": "cpu", "NCCL_SOCKET_IFNAME": "=lo"}
    # Every name that PyTorch imports must be there, even one that it does not call.
    env = {**os.environ, **settings, "LD_BIND_NOW": "1"}
    for child in ("alone", "beside"):
        subprocess.run([sys.executable, *sys.argv, "--child", child], env=env, check=True)


if __name__ == "__main__":
    main()
