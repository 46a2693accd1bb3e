"""What the backend's calls return: PyTorch's handles to operations."""

import concurrent.futures
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch.distributed import Work

from .._library import Error

Tensors = list[torch.Tensor]


class FinishedWork(Work):
    """An operation that has succeeded on the caller's thread."""

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._tensors = tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return True

    def exception(self) -> BaseException | None:
        return None

    def result(self) -> Tensors:
        return self._tensors

    def get_future(self) -> "torch.futures.Future[Tensors]":
        future: torch.futures.Future[Tensors] = torch.futures.Future()
        future.set_result(self._tensors)
        return future


class PendingWork(Work):
    """An operation that another thread ends, by setting `outcome`.

    A collective has its communicator's timeout. A send or a receive may be posted long before it is
    needed, so `limit` applies only to its wait(), which then calls `expire`.
    """

    def __init__(
        self, what: str, limit: float | None = None, expire: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__()
        self.outcome: concurrent.futures.Future[Tensors] = concurrent.futures.Future()
        self.source = -1  # the rank from which a receive has got its message
        self._what, self._limit, self._expire = what, limit, expire

    def wait(self, timeout: timedelta | None = None) -> bool:
        """As elsewhere in PyTorch, a timeout of 0 is none. Another ends only the wait."""
        seconds = timeout.total_seconds() if timeout else self._limit
        try:
            self.outcome.result(seconds)
        except concurrent.futures.TimeoutError:
            if not timeout:
                self._expire()
            raise Error(f"timed out after {seconds:g} s of waiting for {self._what}") from None
        return True

    def is_completed(self) -> bool:
        return self.outcome.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self.outcome.exception() if self.outcome.done() else None

    def result(self) -> Tensors:
        self.wait()
        return self.outcome.result()

    def _source_rank(self) -> int:
        return self.source

    source_rank = _source_rank

    def get_future(self) -> "torch.futures.Future[Tensors]":
        # set_exception() would leave C++ callers, such as DDP, a future that has succeeded with an
        # exception as its value. One whose callback raises has failed for them too.
        ended: torch.futures.Future[Any] = torch.futures.Future()
        outcome = self.outcome
        future = ended.then(lambda _: outcome.result())
        outcome.add_done_callback(lambda _: ended.set_result(None))
        return future
