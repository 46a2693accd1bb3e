"""Sends and receives as Gloo has them: asynchronous, tagged, and from one rank or from any.

The library's are blocking and ordered. So each direction between two ranks gets a communicator and
a thread of its own on first use, and waits for nothing else. A message is a header, with its tag
and its size, and then its bytes. One that comes before its receive is kept until that is posted.
"""

import queue
import threading
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._communicator import Communicator
from .._library import Error
from .tensors import plain, store
from .work import PendingWork

ENDED = "the process group has been destroyed or aborted"


class _Request(NamedTuple):
    work: PendingWork
    tensor: Tensor
    peer: int | None  # None in a receive from any rank
    tag: int


class _Message(NamedTuple):
    peer: int
    tag: int
    data: Tensor


def _bytes_of(tensor: Tensor) -> Tensor:
    """View a plain tensor as bytes. One of a single element may have any stride."""
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


class _Link:
    """The two directions between this rank and a peer."""

    def __init__(self, comm: Communicator, peer: int) -> None:
        self.parent, self.peer = comm, peer
        self.far = int(peer > comm.rank)  # the peer's rank in the two communicators
        self.outgoing, self.incoming = (comm._child(1 - self.far, 2, None) for _ in range(2))
        self.sends: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self.is_open = threading.Event()  # also if opening has failed
        self.failure: Exception | None = None  # with which opening or receiving has failed
        self.threads: list[threading.Thread] = []

    def transmit(self, request: _Request) -> Error | None:
        try:
            data = plain(request.tensor)
            self.outgoing.send(torch.tensor([request.tag, data.nbytes], device="cpu"), self.far)
            self.outgoing.send(data, self.far)
        except Exception as error:
            return self.explain(error)
        return None

    def explain(self, error: Exception) -> Error:
        return Error(
            self.parent._handle.refusal
            or f"the exchange with rank {self.peer}, which is rank {self.far} of the pair, has "
            f"failed: {error}"
        )


class Messages:
    """Any thread may call the methods. `explain` turns a failure into what a work raises."""

    def __init__(self, comm: Communicator, explain: Callable[[Exception], Exception]) -> None:
        self._comm, self._explain = comm, explain
        self._changed = threading.Condition()  # It guards all that follows.
        self._links: dict[int, _Link] = {}
        self._receives: list[_Request] = []
        self._early: list[_Message] = []
        self._has_ended = False

    def send(self, work: PendingWork, tensor: Tensor, peer: int, tag: int) -> None:
        if peer == self._comm.rank:
            self._deliver(_Message(peer, tag, _bytes_of(plain(tensor)).clone()))
            work.outcome.set_result([tensor])
            return
        with self._changed:
            self._link(peer).sends.put(_Request(work, tensor, peer, tag))

    def receive(self, work: PendingWork, tensor: Tensor, peer: int | None, tag: int) -> None:
        request = _Request(work, tensor, peer, tag)
        with self._changed:
            message = self._take_message(request)
            if not message:
                for rank in self._sources(request):
                    self._link(rank)
                self._receives.append(request)
                self._changed.notify_all()
        if message:
            self._fill(request, message.peer, len(message.data), lambda to: store(to, message.data))
        else:
            self._fail_hopeless()

    def close(self, is_abort: bool) -> None:
        """Fail all that has not ended. Unless it is an abort, wait for finished sends to arrive."""
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()
        links = self._links.values()
        # A peer that is closing too may wait for this rank to take its messages, or give them up.
        for comm in [link.incoming for link in links] + [link.outgoing for link in links]:
            (comm.abort if is_abort else comm._handle.end)()
        for link in links:
            link.sends.put(None)
            for thread in link.threads:
                if thread is not threading.current_thread():
                    thread.join()
        self._fail_hopeless()

    def _sources(self, request: _Request) -> list[int]:
        ranks = range(self._comm.size) if request.peer is None else [request.peer]
        return [rank for rank in ranks if rank != self._comm.rank]

    def _link(self, peer: int) -> _Link:
        if self._has_ended:
            raise Error(ENDED)
        if peer not in self._links:
            link = self._links[peer] = _Link(self._comm, peer)
            for run in (self._run_sends, self._run_receives):
                thread = threading.Thread(target=run, args=(link,), name="weft-p2p", daemon=True)
                link.threads.append(thread)
                thread.start()
        return self._links[peer]

    def _open(self, link: _Link) -> None:
        """Both ranks first open the direction from the lower to the higher."""
        upward, downward = (link.outgoing, link.incoming)[:: 1 if link.far else -1]
        try:
            self._comm._open_pair(upward, link.peer)
            self._comm._open_pair(downward, link.peer)
        except Exception as error:
            link.failure = link.explain(error)

    def _run_sends(self, link: _Link) -> None:
        self._open(link)
        failure = link.failure
        link.is_open.set()
        while request := link.sends.get():
            failure = failure or link.transmit(request)
            if failure:
                request.work.outcome.set_exception(self._explain(failure))
            else:
                request.work.outcome.set_result([request.tensor])
            del request  # Keep no tensor alive while there is nothing to send.

    def _run_receives(self, link: _Link) -> None:
        link.is_open.wait()
        try:
            while not link.failure and self._await_receive(link.peer):
                self._receive_next(link)
        except Exception as error:
            link.failure = link.explain(error)
        self._fail_hopeless()

    def _await_receive(self, peer: int) -> bool:
        """Wait until a receive may be for the peer. Return False if the end has come instead."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._has_ended or any(r.peer in (peer, None) for r in self._receives)
            )
            return not self._has_ended

    def _receive_next(self, link: _Link) -> None:
        header = torch.empty(2, dtype=torch.int64, device="cpu")
        link.incoming.recv(header, link.far)
        tag, size = header.tolist()
        with self._changed:
            request = self._take_receive(link.peer, tag, size)
        if not request:
            data = torch.empty(size, dtype=torch.uint8, device="cpu")
            link.incoming.recv(data, link.far)
            self._deliver(_Message(link.peer, tag, data))
            return
        try:
            self._fill(request, link.peer, size, lambda to: link.incoming.recv(to, link.far))
        except Exception as error:
            request.work.outcome.set_exception(self._explain(link.explain(error)))
            raise

    def _deliver(self, message: _Message) -> None:
        with self._changed:
            request = self._take_receive(message.peer, message.tag, 0)
            if not request:
                self._early.append(message)
                return
        self._fill(request, message.peer, len(message.data), lambda to: store(to, message.data))

    def _take_receive(self, peer: int, tag: int, size: int) -> _Request | None:
        """Take the first receive that matches, unless it has less room than `size`."""
        for index, request in enumerate(self._receives):
            if request.peer in (peer, None) and request.tag == tag:
                return self._receives.pop(index) if request.tensor.nbytes >= size else None
        return None

    def _take_message(self, request: _Request) -> _Message | None:
        for index, message in enumerate(self._early):
            if request.peer in (message.peer, None) and request.tag == message.tag:
                return self._early.pop(index)
        return None

    def _fill(
        self, request: _Request, peer: int, size: int, read: Callable[[Tensor], None]
    ) -> None:
        """End a receive with a message of that size. As in Gloo, its tensor may be larger."""
        work, tensor = request.work, request.tensor
        if size > tensor.nbytes:
            text = f"rank {peer} has sent {size} bytes, and the tensor has only {tensor.nbytes}"
            work.outcome.set_exception(self._explain(Error(text)))
            return
        out = plain(tensor)
        read(_bytes_of(out)[:size])
        store(tensor, out)
        work.source = peer
        work.outcome.set_result([tensor])

    def _hopeless_cause(self, request: _Request) -> Exception | None:
        if self._has_ended:
            return Error(ENDED)
        failures = [self._links[rank].failure for rank in self._sources(request)]
        return failures[0] if failures and all(failures) else None

    def _fail_hopeless(self) -> None:
        """Fail the receives to which no rank can send any more."""
        with self._changed:
            causes = [(request, self._hopeless_cause(request)) for request in self._receives]
            self._receives = [request for request, cause in causes if not cause]
        for request, cause in causes:
            if cause:
                request.work.outcome.set_exception(self._explain(cause))
