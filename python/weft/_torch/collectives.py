"""PyTorch's collectives on CPU tensors, done with a communicator's.

Each takes the arguments of the ProcessGroup method of its name, and returns the result of its work.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._buffers import element_of
from .._communicator import Communicator, Op
from .tensors import check_list, join, plain, store, store_parts
from .work import Tensors

_LIBRARY_OPS: dict[Any, Op] = {
    ReduceOp.SUM: "sum",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MAX: "max",
    ReduceOp.MIN: "min",
    ReduceOp.AVG: "avg",
}
# These reduce what the library cannot, after an all-gather.
_TENSOR_OPS: dict[Any, Any] = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}
_BITWISE = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)


def only(tensors: list[Any]) -> Any:
    if len(tensors) != 1:
        raise ValueError(f"a rank passes one tensor, not a list of {len(tensors)}")
    return tensors[0]


@functools.cache
def _library_op(dtype: torch.dtype, op: Any) -> Op | None:
    """Return the library's name for the op, or None if it is one of _TENSOR_OPS for this dtype."""
    if op in _LIBRARY_OPS and element_of(dtype).type is not None:
        return _LIBRARY_OPS[op]
    if op not in _TENSOR_OPS or (op in _BITWISE and (dtype.is_floating_point or dtype.is_complex)):
        raise ValueError(f'the backend "weft" has no ReduceOp.{op.name} for {dtype}')
    return None


def _gathered(comm: Communicator, tensor: Tensor) -> Tensor:
    """Return all ranks' tensors, stacked."""
    out = tensor.new_empty((comm.size, *tensor.shape))
    comm.all_gather(plain(tensor), out)
    return out


def _reduced_by_torch(comm: Communicator, tensor: Tensor, op: Any) -> Tensor:
    return functools.reduce(_TENSOR_OPS[op], _gathered(comm, tensor).unbind())


def _all_reduce_sparse(comm: Communicator, tensor: Tensor, op: Any) -> None:
    if op != ReduceOp.SUM:
        raise ValueError(f"sparse tensors can be reduced only by SUM, not by {op.name}")
    own = tensor.detach().coalesce()
    entries = _gathered(comm, own.indices().new_tensor(len(own.values()))).tolist()

    def of_all_ranks(rows: Tensor) -> Tensor:
        padded = rows.new_zeros((max(entries), *rows.shape[1:]))
        padded[: len(rows)] = rows
        return torch.cat(
            [part[:n] for part, n in zip(_gathered(comm, padded), entries, strict=True)]
        )

    indices, values = of_all_ranks(own.indices().T).T, of_all_ranks(own.values())
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True, device="cpu")
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def allreduce_coalesced(comm: Communicator, tensors: Tensors, opts: Any) -> Tensors:
    op = opts.reduceOp.op
    for tensor in tensors:
        if tensor.is_sparse:
            _all_reduce_sparse(comm, tensor, op)
        elif name := _library_op(tensor.dtype, op):
            data = plain(tensor)
            comm.all_reduce(data, op=name)
            store(tensor, data)
        else:
            store(tensor, _reduced_by_torch(comm, tensor, op))
    return tensors


def allreduce(comm: Communicator, tensors: Tensors, opts: Any) -> Tensors:
    return allreduce_coalesced(comm, [only(tensors)], opts)


def reduce(comm: Communicator, tensors: Tensors, opts: Any) -> Tensors:
    tensor, op = only(tensors), opts.reduceOp.op
    if name := _library_op(tensor.dtype, op):
        data = plain(tensor)
        comm.reduce(data, root=opts.rootRank, op=name)
    else:
        data = _reduced_by_torch(comm, tensor, op)
    if comm.rank == opts.rootRank:
        store(tensor, data)
    return tensors


def reduce_scatter_single(comm: Communicator, output: Tensor, input: Tensor, opts: Any) -> Tensors:
    op = opts.reduceOp.op
    if name := _library_op(input.dtype, op):
        out = plain(output)
        comm.reduce_scatter(plain(input), out, op=name)
    else:
        parts = input.new_empty((comm.size, output.numel()), dtype=output.dtype)
        comm.all_to_all(plain(input), parts)
        out = functools.reduce(_TENSOR_OPS[op], parts.unbind())
    store(output, out)
    return [output]


def reduce_scatter_single_coalesced(
    comm: Communicator, outputs: Tensors, inputs: Tensors, opts: Any
) -> Tensors:
    for output, input in zip(outputs, inputs, strict=True):
        reduce_scatter_single(comm, output, input, opts)
    return outputs


def reduce_scatter(
    comm: Communicator, outputs: Tensors, inputs: list[Tensors], opts: Any
) -> Tensors:
    output, parts = only(outputs), only(inputs)
    check_list(parts, comm.size, output)
    return reduce_scatter_single(comm, output, join(parts), opts)


def broadcast(comm: Communicator, tensors: Tensors, opts: Any) -> Tensors:
    tensor = only(tensors)
    data = plain(tensor)
    comm.broadcast(data, root=opts.rootRank)
    if comm.rank != opts.rootRank:
        store(tensor, data)
    return tensors


def all_gather_single(comm: Communicator, output: Tensor, input: Tensor, opts: Any) -> Tensors:
    out = plain(output)
    comm.all_gather(plain(input), out)
    store(output, out)
    return [output]


def all_gather_single_coalesced(
    comm: Communicator, outputs: Tensors, inputs: Tensors, opts: Any
) -> Tensors:
    for output, input in zip(outputs, inputs, strict=True):
        all_gather_single(comm, output, input, opts)
    return outputs


def allgather(comm: Communicator, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Tensors:
    parts: Tensors = only(outputs)
    check_list(parts, comm.size, only(inputs))
    store_parts(parts, _gathered(comm, inputs[0]).view(-1))
    return parts


def allgather_coalesced(
    comm: Communicator, outputs: list[Tensors], inputs: Tensors, opts: Any
) -> Tensors:
    """`outputs` has a list for each rank, with a tensor for each of `inputs`."""
    for parts, input in zip(zip(*outputs, strict=True), inputs, strict=True):
        allgather(comm, [list(parts)], [input], opts)
    return [tensor for of_rank in outputs for tensor in of_rank]


def gather_single(comm: Communicator, output: Tensor, input: Tensor, opts: Any) -> Tensors:
    out = plain(output)
    comm.gather(plain(input), out, root=opts.rootRank)
    store(output, out)
    return [output]


def gather(comm: Communicator, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Tensors:
    input = plain(only(inputs))
    if comm.rank != opts.rootRank:
        comm.gather(input, root=opts.rootRank)
        return []
    parts: Tensors = only(outputs)
    check_list(parts, comm.size, input)
    joined = input.new_empty(comm.size * input.numel())
    comm.gather(input, joined, root=opts.rootRank)
    store_parts(parts, joined)
    return parts


def scatter(comm: Communicator, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Tensors:
    output, joined = only(outputs), None
    if comm.rank == opts.rootRank:
        check_list(only(inputs), comm.size, output)
        joined = join(inputs[0])
    out = plain(output)
    comm.scatter(joined, out, root=opts.rootRank)
    store(output, out)
    return outputs


def _counts(tensor: Tensor, rows: list[int], ranks: int) -> list[int]:
    """Return the elements in each rank's part, given its rows. No rows mean equal parts."""
    if not rows and len(tensor) % ranks:
        raise ValueError(f"a tensor has {len(tensor)} rows, which {ranks} ranks cannot share")
    return [n * math.prod(tensor.shape[1:]) for n in rows or [len(tensor) // ranks] * ranks]


def all_to_all_single(
    comm: Communicator,
    output: Tensor,
    input: Tensor,
    output_rows: list[int],
    input_rows: list[int],
    opts: Any,
) -> Tensors:
    """Equal parts go the same way as others, since only some ranks may spell theirs out."""
    data, out = plain(input), plain(output)
    if data.data_ptr() == out.data_ptr():
        data = data.detach().clone()
    counts = _counts(input, input_rows, comm.size), _counts(output, output_rows, comm.size)
    comm.all_to_all_v(data, out, *counts)
    store(output, out)
    return [output]


def alltoall(comm: Communicator, outputs: Tensors, inputs: Tensors, opts: Any) -> Tensors:
    for tensors in (inputs, outputs):
        check_list(tensors, comm.size, outputs[0], same_size=False)
    sent, received = ([tensor.numel() for tensor in tensors] for tensors in (inputs, outputs))
    joined = outputs[0].new_empty(sum(received))
    comm.all_to_all_v(join(inputs), joined, sent, received)
    store_parts(outputs, joined)
    return outputs


def barrier(comm: Communicator, opts: Any) -> Tensors:
    """dist.barrier() can have a timeout of its own. Without one, that of `opts` is negative."""
    handle, seconds = comm._handle, opts.timeout.total_seconds()
    usual = handle.timeout
    try:
        handle.timeout = seconds if seconds > 0 else usual
        comm.barrier()
    finally:
        handle.timeout = usual
    return []
