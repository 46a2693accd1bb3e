"""A communicator's collectives, which check their arguments and call the library."""

import contextlib
import ctypes
import itertools
import operator
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _library
from ._buffers import Array, Buffer, buffer_of, check_pair, device_name, reduction
from ._handle import Handle, refuse_in_group
from ._library import HOST_MEMORY, UINT8, UNIQUE_ID_BYTES

if TYPE_CHECKING:
    import torch

Op = Literal["sum", "prod", "max", "min", "avg"]
Device: TypeAlias = "str | torch.device"

_INT_MAX = 2**31 - 1


def unique_id() -> bytes:
    """Make the id of one communicator. This process must live until all its ranks have joined."""
    made = _library.UniqueId()
    if result := _library.load().ncclGetUniqueId(ctypes.byref(made)):
        raise _library.error_for(result, None)
    return bytes(made)


def _in_range(name: str, value: int, low: int, high: int) -> int:
    """ctypes would cut a number that does not fit an int, and say nothing."""
    if not low <= operator.index(value) <= high:
        raise ValueError(f"{name} is {value}, and must be from {low} to {high}")
    return int(value)


def _device_number(device: Device) -> int:
    if str(device) == "cpu":
        return HOST_MEMORY
    named = re.fullmatch(r"cuda(?::(\d{1,4}))?", str(device))
    if not named:
        raise ValueError(f"device is {device!r}, and must be 'cpu', 'cuda' or like 'cuda:1'")
    if named[1]:
        return int(named[1])
    import torch

    return int(torch.cuda.current_device())


class Communicator:
    """One rank of a set that runs collectives together.

    All ranks make the same collectives in the same order. Arrays are contiguous, and their shapes
    do not matter. On the CPU a call returns when its result is ready. On a GPU it returns once it
    is on PyTorch's current stream. A timeout or a KeyboardInterrupt that ends a wait also aborts
    the communicator.
    """

    rank: int
    size: int

    def __init__(
        self,
        id: bytes,
        rank: int,
        size: int,
        *,
        device: Device = "cpu",
        timeout: float | None = None,
    ) -> None:
        """Wait for all `size` ranks to pass the same id. `timeout` limits each call, in seconds."""
        if not isinstance(id, bytes) or len(id) != UNIQUE_ID_BYTES:
            raise ValueError(f"id must be the {UNIQUE_ID_BYTES} bytes from weft.unique_id()")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout is {timeout}, and must be positive or None")
        size = _in_range("size", size, 1, _INT_MAX)
        rank = _in_range("rank", rank, 0, size - 1)
        self._prepare(rank, size, _device_number(device), timeout)
        self._handle.open(
            self._library.weftCommInitRank,
            ctypes.byref(self._handle.pointer),
            size,
            _library.UniqueId.from_buffer_copy(id),
            rank,
            self._device,
        )

    def _prepare(self, rank: int, size: int, device: int, timeout: float | None) -> None:
        self.rank, self.size, self._device = rank, size, device
        self._library = _library.load()
        self._handle = Handle(timeout)

    def _child(self, rank: int, size: int, timeout: float | None) -> "Communicator":
        """Return a communicator on the same device, whose handle is yet to be opened."""
        child = Communicator.__new__(Communicator)
        child._prepare(rank, size, self._device, timeout)
        return child

    def __repr__(self) -> str:
        return f"<weft.Communicator: rank {self.rank} of {self.size} on {self.device}>"

    def __reduce__(self) -> Any:
        raise TypeError("a communicator cannot be copied or pickled; make one in each process")

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self.abort()
        else:
            self.close()

    @property
    def device(self) -> str:
        return device_name(self._device)

    def close(self) -> None:
        """Wait until the other ranks have all that this one has sent, and free the communicator."""
        refuse_in_group("close")
        self._handle.close()

    def abort(self) -> None:
        """Free the communicator at once. Any thread may call this, to end a call that waits."""
        self._handle.abort()

    def all_reduce(self, data: Array, out: "Array | None" = None, *, op: Op = "sum") -> None:
        """Combine all ranks' `data`, element by element, into `out`, or else into `data`."""
        send, recv = self._alike(data, out, is_written=True)
        count = send.length * send.element.parts
        call = self._library.ncclAllReduce
        self._run(
            call, (data, out), send.address, recv.address, count, *reduction(send.element, op)
        )

    def reduce(
        self, data: Array, out: "Array | None" = None, *, root: int = 0, op: Op = "sum"
    ) -> None:
        """Like all_reduce(), but only the root gets the result. Other ranks ignore `out`."""
        root = self._rank("root", root)
        send, recv = self._alike(data, out if root == self.rank else None, root == self.rank)
        count = send.length * send.element.parts
        arguments = send.address, recv.address, count, *reduction(send.element, op), root
        self._run(self._library.ncclReduce, (data, out), *arguments)

    def reduce_scatter(self, data: Array, out: Array, *, op: Op = "sum") -> None:
        """Combine all ranks' `data`, and put part r of its `size` parts into rank r's `out`."""
        send, recv = self._whole_and_part(data, out)
        count = recv.length * recv.element.parts
        call = self._library.ncclReduceScatter
        self._run(
            call, (data, out), send.address, recv.address, count, *reduction(send.element, op)
        )

    def broadcast(self, data: Array, *, root: int = 0) -> None:
        """Copy the root's `data` into that of every other rank."""
        root = self._rank("root", root)
        own = buffer_of(data, "data", self._device, root != self.rank)
        call = self._library.ncclBroadcast
        self._run(call, data, own.address, own.address, own.bytes, UINT8, root)

    def all_gather(self, data: Array, out: Array) -> None:
        """Put all ranks' `data` into `out`, in the order of the ranks."""
        send, recv = self._part_and_whole(data, out)
        call = self._library.ncclAllGather
        self._run(call, (data, out), send.address, recv.address, send.bytes, UINT8)

    def gather(self, data: Array, out: "Array | None" = None, *, root: int = 0) -> None:
        """Like all_gather(), but only the root gets the result. Other ranks ignore `out`."""
        root = self._rank("root", root)
        if root == self.rank:
            send, recv = self._part_and_whole(data, out)
        else:
            send = recv = buffer_of(data, "data", self._device)
        call = self._library.ncclGather
        self._run(call, (data, out), send.address, recv.address, send.bytes, UINT8, root)

    def scatter(self, data: "Array | None", out: Array, *, root: int = 0) -> None:
        """Put part r of the root's `data` into rank r's `out`. Other ranks ignore `data`."""
        root = self._rank("root", root)
        if root == self.rank:
            send, recv = self._whole_and_part(data, out)
        else:
            send = recv = buffer_of(out, "out", self._device, True)
        call = self._library.ncclScatter
        self._run(call, (data, out), send.address, recv.address, recv.bytes, UINT8, root)

    def all_to_all(self, data: Array, out: "Array | None" = None) -> None:
        """Send part r of `data` to rank r, and receive its part into part r of `out` or `data`."""
        send, recv = self._alike(data, out, is_written=True)
        part = self._part_length(send) * send.element.size
        self._run(self._library.ncclAlltoAll, (data, out), send.address, recv.address, part, UINT8)

    def all_to_all_v(
        self, data: Array, out: Array, send_counts: Sequence[int], recv_counts: Sequence[int]
    ) -> None:
        """Like all_to_all(), with the number of elements in each rank's part."""
        send, recv = self._buffers(data, out)
        check_pair(send, recv, recv.length, None)
        sent = self._layout("send_counts", send_counts, send)
        received = self._layout("recv_counts", recv_counts, recv)
        call = self._library.ncclAllToAllv
        self._run(call, (data, out), send.address, *sent, recv.address, *received, UINT8)

    def send(self, data: Array, peer: int) -> None:
        """Send to a rank. This may wait for its recv(), so put an exchange in a group()."""
        own = buffer_of(data, "data", self._device)
        peer = self._rank("peer", peer)
        self._run(self._library.ncclSend, data, own.address, own.bytes, UINT8, peer)

    def recv(self, out: Array, peer: int) -> None:
        """Receive the rank's next send(), which must have as many bytes as `out`."""
        own = buffer_of(out, "out", self._device, True)
        peer = self._rank("peer", peer)
        self._run(self._library.ncclRecv, out, own.address, own.bytes, UINT8, peer)

    def group(self) -> contextlib.AbstractContextManager[None]:
        """Run the calls of a `with` block side by side at its end. An exception drops them all."""
        return self._handle.group()

    def barrier(self) -> None:
        """Return once all ranks have called this. On a GPU it also does synchronize()."""
        refuse_in_group("barrier")
        if self._device == HOST_MEMORY:
            byte = ctypes.byref(ctypes.c_uint8())
            self._run(self._library.ncclAllReduce, None, byte, byte, 1, UINT8, _library.OPS["sum"])
        else:
            import torch

            self.all_reduce(torch.zeros(1, dtype=torch.float32, device=self.device))
            self.synchronize()

    def synchronize(self) -> None:
        """Wait for the GPU's current stream, if any, and raise the error of a failed call."""
        refuse_in_group("synchronize")
        began = time.monotonic()
        while True:
            is_done = self._device == HOST_MEMORY or self._stream().query()
            self._handle.check(0.0 if is_done else time.monotonic() - began)
            if is_done:
                return
            time.sleep(min((time.monotonic() - began) / 100, 0.01))

    def split(self, color: int, key: int = 0) -> "Communicator":
        """Make a communicator of the ranks that pass the same color, in the order of their keys."""
        refuse_in_group("split")
        color = _in_range("color", color, 0, _INT_MAX)
        key = _in_range("key", key, -_INT_MAX, _INT_MAX)
        child, number = self._child(0, 0, self._handle.timeout), ctypes.c_int()
        made = child._handle.pointer
        call = self._library.ncclCommSplit
        self._handle.call(call, self._handle.pointer, color, key, ctypes.byref(made), None)
        child._handle.call(self._library.ncclCommUserRank, made, ctypes.byref(number))
        child.rank = number.value
        child._handle.call(self._library.ncclCommCount, made, ctypes.byref(number))
        child.size = number.value
        return child

    def _open_pair(self, child: "Communicator", peer: int) -> None:
        """Open a _child() with one peer alone, even while another thread uses this communicator."""
        others = [rank for rank in range(self.size) if rank not in (self.rank, peer)]
        child._handle.open(
            self._library.ncclCommShrink,
            self._handle.pointer,
            (ctypes.c_int * len(others))(*others),
            len(others),
            ctypes.byref(child._handle.pointer),
            None,
            _library.SHRINK_CONCURRENT,
        )

    def _run(self, function: Any, arrays: object, *arguments: object) -> None:
        stream = None if self._device == HOST_MEMORY else self._stream().cuda_stream
        self._handle.call(function, *arguments, self._handle.pointer, stream, keep=arrays)

    def _stream(self) -> "torch.cuda.Stream":
        import torch

        return torch.cuda.current_stream(self._device)

    def _rank(self, name: str, rank: int) -> int:
        return _in_range(name, rank, 0, self.size - 1)

    def _buffers(self, data: object, out: object) -> tuple[Buffer, Buffer]:
        return buffer_of(data, "data", self._device), buffer_of(out, "out", self._device, True)

    def _alike(self, data: object, out: object, is_written: bool) -> tuple[Buffer, Buffer]:
        if out is None:
            own = buffer_of(data, "data", self._device, is_written)
            return own, own
        send, recv = self._buffers(data, out)
        check_pair(send, recv, send.length, 0)
        return send, recv

    def _part_and_whole(self, data: object, out: object) -> tuple[Buffer, Buffer]:
        send, recv = self._buffers(data, out)
        check_pair(send, recv, send.length * self.size, -self.rank * send.length)
        return send, recv

    def _whole_and_part(self, data: object, out: object) -> tuple[Buffer, Buffer]:
        send, recv = self._buffers(data, out)
        part = self._part_length(send)
        check_pair(send, recv, part, self.rank * part)
        return send, recv

    def _part_length(self, data: Buffer) -> int:
        if data.length % self.size:
            raise ValueError(
                f"data has {data.length} elements, which {self.size} ranks cannot share"
            )
        return data.length // self.size

    def _layout(self, name: str, counts: Sequence[int], buffer: Buffer) -> tuple[object, object]:
        """Return the sizes and the displacements of the ranks' parts, in bytes."""
        counts = [operator.index(count) for count in counts]
        if len(counts) != self.size or min(counts) < 0 or sum(counts) != buffer.length:
            raise ValueError(
                f"{name} is {counts}, and must be {self.size} counts that add up to {buffer.length}"
            )
        sizes = [count * buffer.element.size for count in counts]
        array = ctypes.c_size_t * self.size
        return array(*sizes), array(*itertools.accumulate(sizes[:-1], initial=0))
