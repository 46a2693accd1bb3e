"""A rank of frameworks.py: the calls of cupy.cuda.nccl, on a stream and in a CUDA graph."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np
from cupy.cuda import nccl
from parts import from_rank_0, run_parts, start_rank
from ranks import RANKS

TYPES = {"float16": nccl.NCCL_FLOAT16, "float32": nccl.NCCL_FLOAT32, "int64": nccl.NCCL_INT64}
CASES = [(6, "int64"), (70_002, "float16"), (3_000_002, "float32")]


def make_inputs(count: int, dtype: str, offset: int = 0) -> Any:
    """Returns a row for each rank. Their sums are exact in every type."""
    return np.stack([np.arange(count) % 61 + 10 * r + offset for r in range(RANKS)]).astype(dtype)


def verify(result: Any, expected: Any) -> Any:
    array = cupy.asnumpy(result)
    np.testing.assert_array_equal(array, expected)
    return array


def collectives(comm: Any, stream: int) -> Iterator[Any]:
    rank = comm.rank_id()
    for count, dtype in CASES:
        inputs, kind, half = make_inputs(count, dtype), TYPES[dtype], count // RANKS
        data, out = cupy.asarray(inputs[rank]), cupy.empty(RANKS * count, dtype)
        buffers, total = (data.data.ptr, out.data.ptr), inputs.sum(0)
        comm.allReduce(*buffers, count, kind, nccl.NCCL_SUM, stream)
        yield verify(out[:count], total)
        comm.allGather(*buffers, count, kind, stream)
        yield verify(out, inputs.ravel())
        comm.reduceScatter(*buffers, half, kind, nccl.NCCL_SUM, stream)
        yield verify(out[:half], np.split(total, RANKS)[rank])
        comm.broadcast(*buffers, count, kind, 1, stream)
        yield verify(out[:count], inputs[1])
        comm.reduce(*buffers, count, kind, nccl.NCCL_MIN, 1, stream)
        if rank == 1:
            yield verify(out[:count], inputs.min(0))
        comm.bcast(data.data.ptr, count, kind, 0, stream)
        yield verify(data, inputs[0])


def sends(comm: Any, stream: int) -> Iterator[Any]:
    rank, peer = comm.rank_id(), 1 - comm.rank_id()
    for count, dtype in CASES:
        inputs = make_inputs(count, dtype)
        data, out = cupy.asarray(inputs[rank]), cupy.empty(count, dtype)
        nccl.groupStart()
        comm.send(data.data.ptr, count, TYPES[dtype], peer, stream)
        comm.recv(out.data.ptr, count, TYPES[dtype], peer, stream)
        nccl.groupEnd()
        yield verify(out, inputs[peer])


def split(comm: Any, stream: int) -> Iterator[Any]:
    """The new communicator has the ranks in reverse order."""
    rank, inputs = comm.rank_id(), make_inputs(1000, "float32")
    reverse = comm.commSplit(0, RANKS - rank)
    data, out = cupy.asarray(inputs[rank]), cupy.empty(inputs.size, "float32")
    reverse.allGather(data.data.ptr, out.data.ptr, data.size, nccl.NCCL_FLOAT32, stream)
    yield verify(out, inputs[::-1].ravel())
    reverse.destroy()


def graph(comm: Any, stream: int) -> Iterator[Any]:
    data, current = cupy.empty(100_000, "float32"), cupy.cuda.get_current_stream()
    pointer = data.data.ptr
    current.begin_capture()
    comm.allReduce(pointer, pointer, data.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream)
    captured = current.end_capture()
    for step in range(3):
        inputs = make_inputs(data.size, "float32", step)
        data.set(inputs[comm.rank_id()])
        captured.launch(current)
        yield verify(data, inputs.sum(0))


def main() -> None:
    rank, folder = start_rank()
    comm = nccl.NcclCommunicator(RANKS, from_rank_0(rank, folder / "id", nccl.get_unique_id), rank)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        status = run_parts([collectives, sends, split, graph], comm, stream.ptr)
    comm.check_async_error()
    comm.destroy()
    sys.exit(status)


if __name__ == "__main__":
    main()
