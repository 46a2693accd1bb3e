"""The process group, which orders the collectives and says on which thread each runs.

PyTorch lets a backend in Python replace only a whole ProcessGroup. So with "cpu:weft,cuda:nccl",
this group makes the one for NCCL itself, and hands it the calls on CUDA tensors.
"""

import atexit
import os
import queue
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._communicator import Communicator
from .._launchers import share_id
from .._library import Error
from . import collectives
from .messages import ENDED, Messages
from .work import FinishedWork, PendingWork, Tensors

Collective = Callable[..., Tensors]


class _Call(NamedTuple):
    work: PendingWork
    collective: Collective
    arguments: tuple[Any, ...]


class Group(dist.ProcessGroup):
    # PyTorch reads these from what _get_backend() returns.
    supports_splitting = supports_coalescing = False

    def __init__(self, options: Any, nccl_options: Any) -> None:
        store, rank, size = options.store, options.group_rank, options.group_size
        super().__init__(rank, size)
        self._store, self._nccl_options = store, nccl_options
        self._timeout: timedelta = options.timeout
        self._global_ranks: list[int] = list(options.global_ranks_in_group)
        self._name = self._description = ""
        self._pid = os.getpid()
        seconds = self._timeout.total_seconds()
        self._comm = Communicator(share_id(store, size), rank, size, timeout=seconds)
        self._messages = Messages(self._comm, self._explain)
        self._calls: queue.Queue[_Call | None] = queue.Queue()
        self._worker = threading.Thread(target=self._run_calls, name="weft-calls", daemon=True)
        self._worker.start()
        self._cuda_group: Any = None
        self._has_ended = False
        atexit.register(self._end_at_exit)

    def getBackendName(self) -> str:
        return "weft"

    # ProcessGroup keeps these two in its backends, and this one has none.
    def _set_group_name(self, name: str) -> None:
        self._name = name

    def getGroupName(self) -> str:
        return self._name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    def getGroupDesc(self) -> str:
        return self._description

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        """There are none while PyTorch makes the group, so it attaches no flight recorder."""
        return [torch.device(entry.partition(":")[0]) for entry in self._backends()]

    def _backends(self) -> list[str]:
        """Return entries like "cpu:weft". PyTorch notes them once it has made the group."""
        config = dist.distributed_c10d._world.pg_backend_config.get(self)
        return config.split(",") if config else []

    def _get_backend(self, device: torch.device) -> Any:
        if torch.device(device).type == "cuda" and self._cuda_group:
            return self._cuda_group._get_backend(device)
        return self

    def get_group_store(self) -> Any:
        return self._store

    def _set_sequence_number_for_group(self) -> None:
        """The library numbers the collectives itself."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        self._comm._handle.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        """Finish the collectives that are queued, and free the group."""
        self._end(is_abort=False)

    def abort(self) -> None:
        self._end(is_abort=True)

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:
        """ProcessGroup also has short forms, with a lone tensor and a bare op."""
        if not isinstance(opts, c10d.AllreduceOptions):
            op, opts = opts, c10d.AllreduceOptions()
            opts.reduceOp = dist.ReduceOp.SUM if op is None else op
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        return self._submit("allreduce", collectives.allreduce, (tensors, opts))

    def broadcast(self, tensors: Any, opts: Any = 0) -> Any:
        if isinstance(opts, int):
            root, opts = opts, c10d.BroadcastOptions()
            opts.rootRank = root
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        return self._submit("broadcast", collectives.broadcast, (tensors, opts))

    def barrier(self, opts: Any = None) -> Any:
        if self._cuda_group:
            torch.cuda.current_stream().synchronize()
        return self._run(collectives.barrier, (opts or c10d.BarrierOptions(),))

    def send(self, tensors: Tensors, peer: int, tag: int) -> PendingWork:
        work, tensor = self._message(f"a send to rank {peer}", tensors, peer)
        self._messages.send(work, tensor, peer, tag)
        return work

    def recv(self, tensors: Tensors, peer: int | None, tag: int) -> PendingWork:
        source = "any rank" if peer is None else f"rank {peer}"
        work, tensor = self._message(f"a receive from {source}", tensors, peer)
        self._messages.receive(work, tensor, peer, tag)
        return work

    def recv_anysource(self, tensors: Tensors, tag: int) -> PendingWork:
        return self.recv(tensors, None, tag)

    def _start_coalescing(self, device: torch.device) -> None:
        if device.type != "cpu":
            self._group_for(device)._start_coalescing(device)

    def _end_coalescing(self, device: torch.device) -> Any:
        """On the CPU this returns a work that ends after the collectives that are queued."""
        if device.type != "cpu":
            return self._group_for(device)._end_coalescing(device)
        return self._run(lambda comm, opts: comm.synchronize() or [], (None,))

    def _message(self, what: str, tensors: Tensors, peer: int | None) -> tuple[PendingWork, Tensor]:
        tensor = collectives.only(tensors)
        # batch_isend_irecv() does not group the calls of a ProcessGroup in Python, and NCCL would
        # then deadlock.
        if not tensor.is_cpu or tensor.layout != torch.strided:
            raise ValueError(
                'the backend "weft" sends only dense CPU tensors; for CUDA tensors, use '
                'new_group(backend="nccl")'
            )
        if peer is not None:
            self._comm._rank("the peer's rank", peer)
        self._check_usable()
        return PendingWork(what, self._timeout.total_seconds(), self.abort), tensor

    def _submit(self, name: str, collective: Collective, arguments: tuple[Any, ...]) -> Any:
        """Run a collective where its first tensor is."""
        first = arguments[0]
        while not isinstance(first, Tensor):
            first = first[0] if first else arguments[1]
        if first.is_cpu:
            return self._run(collective, arguments)
        return getattr(self._group_for(first.device), name)(*arguments)

    def _run(self, collective: Collective, arguments: tuple[Any, ...]) -> Any:
        """The last argument has the options, which say whether the caller will wait at once.

        A call from a future's callback on the worker runs at once too. The callback may wait for
        it, and on a rank where the future has ended sooner, it has come before the queued calls.
        """
        is_sync = not getattr(arguments[-1], "asyncOp", True)
        if (is_sync and not self._calls.unfinished_tasks) or self._is_on_worker():
            try:
                return FinishedWork(collective(self._comm, *arguments))
            except Error as error:
                raise self._explain(error) from None
        self._check_usable()
        work = PendingWork(collective.__name__)
        self._calls.put(_Call(work, collective, arguments))
        return work

    def _is_on_worker(self) -> bool:
        return threading.current_thread() is self._worker

    def _run_calls(self) -> None:
        while call := self._calls.get():
            try:
                call.work.outcome.set_result(call.collective(self._comm, *call.arguments))
            except Exception as error:
                call.work.outcome.set_exception(self._explain(error))
            del call  # Keep no tensor alive while the queue is empty.
            self._calls.task_done()

    def _check_usable(self) -> None:
        """No thread would take a call after the end, or in a forked child."""
        if refusal := self._comm._handle.refusal:
            raise self._explain(Error(refusal))
        if self._has_ended:
            raise Error(ENDED)

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, Error) and self._global_ranks:
            return Error(f"{error} (ranks are counted in the group of ranks {self._global_ranks})")
        return error

    def _group_for(self, device: torch.device) -> Any:
        if device.type == "cuda" and self._cuda_group:
            return self._cuda_group
        if device.type != "cuda" or "cuda:nccl" not in self._backends():
            raise ValueError(
                f'the backend "weft" takes CPU tensors, and this one is on {device}; for CUDA '
                'tensors too, use the backend "cpu:weft,cuda:nccl"'
            )
        store = dist.PrefixStore("cuda", self._store)
        options = self._nccl_options or dist.ProcessGroupNCCL.Options()
        options._timeout = self._timeout
        options.global_ranks_in_group = self._global_ranks
        options.group_name = self._name
        nccl = dist.ProcessGroupNCCL(store, self.rank(), self.size(), options)
        group = dist.ProcessGroup(store, self.rank(), self.size())
        group._set_default_backend(dist.ProcessGroup.BackendType.NCCL)
        group._register_backend(torch.device("cuda"), dist.ProcessGroup.BackendType.NCCL, nccl)
        group._set_group_name(self._name)
        self._cuda_group = group
        return group

    def _end(self, is_abort: bool) -> None:
        if self._pid != os.getpid() or (self._has_ended and not is_abort):
            return
        self._has_ended = True
        atexit.unregister(self._end_at_exit)
        if is_abort:
            self._comm.abort()
        self._calls.put(None)
        if not self._is_on_worker():
            self._worker.join()
        self._comm._handle.end()
        self._messages.close(is_abort)
        if self._cuda_group:
            (self._cuda_group.abort if is_abort else self._cuda_group.shutdown)()

    def _end_at_exit(self) -> None:
        """The threads must leave the library before Python ends, and nobody awaits their calls."""
        self._end(is_abort=self._calls.unfinished_tasks > 0)


def _add_method(names: str, options: Callable[[], Any], tensor_arguments: int = 2) -> None:
    """Give Group a collective under each name that it has in some release of PyTorch."""
    collective = getattr(collectives, names.split()[0])

    def method_named(name: str) -> Callable[..., Any]:
        def method(self: Group, *arguments: Any, opts: Any = None) -> Any:
            if len(arguments) == tensor_arguments:
                arguments = (*arguments, opts or options())
            return self._submit(name, collective, arguments)

        return method

    for name in names.split():
        setattr(Group, name, method_named(name))


_add_method("allreduce_coalesced", c10d.AllreduceCoalescedOptions, 1)
_add_method("reduce", c10d.ReduceOptions, 1)
_add_method("reduce_scatter", c10d.ReduceScatterOptions)
_add_method("reduce_scatter_single _reduce_scatter_base", c10d.ReduceScatterOptions)
_add_method(
    "reduce_scatter_single_coalesced reduce_scatter_tensor_coalesced", c10d.ReduceScatterOptions
)
_add_method("allgather", c10d.AllgatherOptions)
_add_method("allgather_coalesced", c10d.AllgatherOptions)
_add_method("all_gather_single _allgather_base", c10d.AllgatherOptions)
_add_method("all_gather_single_coalesced allgather_into_tensor_coalesced", c10d.AllgatherOptions)
_add_method("gather", c10d.GatherOptions)
_add_method("gather_single gather_into_tensor", c10d.GatherOptions)
_add_method("scatter", c10d.ScatterOptions)
_add_method("alltoall", c10d.AllToAllOptions)
_add_method("all_to_all_single alltoall_base", c10d.AllToAllOptions, 4)
