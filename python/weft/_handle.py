"""Calling the library for one communicator, with timeouts, signals, threads and forks."""

import contextlib
import ctypes
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator

from . import _library
from ._library import Error

_ABORTED = "the communicator has been aborted"
_CLOSED = "the communicator has been closed"
_FORKED = "a forked process cannot use its parent's communicator; make one after the fork"
_BUSY = "a signal handler cannot use a communicator whose call it has interrupted"


class _OpenGroup(threading.local):
    """The library has one group for each thread, which takes the calls of every communicator."""

    handle: "Handle | None" = None
    arrays: list[object]  # of its calls, which must live until it has run


_group = _OpenGroup()
_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()


def refuse_in_group(name: str) -> None:
    if _group.handle:
        raise Error(f"{name}() cannot be called inside a group")


def _disown_handles() -> None:
    for handle in _handles:
        handle.disown()


os.register_at_fork(after_in_child=_disown_handles)


class Handle:
    """An ncclComm_t. Threads take turns at it, but any may abort() at any time."""

    def __init__(self, timeout: float | None) -> None:
        self.pointer = ctypes.c_void_p()  # NULL until the library stores it, and after the end
        self.timeout = timeout
        self.refusal = ""  # why it takes no more calls
        self._library = _library.load()
        self._lock = threading.RLock()
        self._is_calling = False
        self._waiting_since = 0.0  # when the latest call first called the hook, or 0
        self._interruption: BaseException | None = None
        watcher = self._watch()
        next(watcher)
        self._hook = _library.WaitHook(watcher.send)
        _handles.add(self)

    def call(self, function: Callable[..., int], *arguments: object, keep: object = None) -> None:
        """Call a function of the library. An open group keeps `keep` alive until it has run."""
        if _group.handle:
            if _group.handle is not self:
                raise Error("a group takes only the calls of the communicator that has opened it")
            _group.arrays.append(keep)
        with self._lock:
            if self.refusal or self._is_calling:
                raise Error(self.refusal or _BUSY)
            outer_hook = None
            try:
                self._is_calling, self._waiting_since = True, 0.0
                outer_hook = self._library.weftSetWaitHook(self._hook)
                result = function(*arguments)
            finally:
                self._is_calling = False
                self._library.weftSetWaitHook(outer_hook)
            if self._interruption:
                interruption, self._interruption = self._interruption, None
                self._abort_for(interruption)
                raise interruption
            if result:
                raise (
                    Error(self.refusal)
                    if self.refusal
                    else _library.error_for(result, self.pointer)
                )

    def open(self, function: Callable[..., int], *arguments: object) -> None:
        """Call a function that stores the pointer before it waits, and frees it if it fails."""
        refuse_in_group("Communicator")
        try:
            self.call(function, *arguments)
        except (Error, ValueError):
            self.pointer.value = None
            raise
        if self.refusal:
            self.abort()

    def check(self, waited: float) -> None:
        """Raise if the communicator has failed, or if a wait of that length is too long."""
        state = ctypes.c_int()
        self.call(self._library.ncclCommGetAsyncError, self.pointer, ctypes.byref(state))
        if state.value not in (0, _library.IN_PROGRESS):
            raise _library.error_for(state.value, self.pointer)
        if error := self._timeout_error(waited, -1):
            self._abort_for(error)
            raise error

    @contextlib.contextmanager
    def group(self) -> Iterator[None]:
        refuse_in_group("group")
        with self._lock:
            self.call(self._library.ncclGroupStart)
            try:
                _group.handle, _group.arrays = self, []
                yield
                if self.refusal:
                    raise Error(self.refusal)
            except BaseException:
                self._library.ncclGroupSimulateEnd(None)  # This drops the calls.
                raise
            else:
                self.call(self._library.ncclGroupEnd)
            finally:
                _group.handle, _group.arrays = None, []

    def close(self) -> None:
        with self._lock:
            if self._is_calling:  # The caller is a signal handler.
                self.abort()
            if self.refusal:
                return
            try:
                self.call(self._destroy)
            finally:
                self.refusal = self.refusal or _CLOSED

    def end(self) -> None:
        """Close, or abort if another thread is in a call. The library logs what is undelivered."""
        if not self._lock.acquire(blocking=False):
            self.abort()
            return
        try:
            with contextlib.suppress(Error):
                self.close()
        finally:
            self._lock.release()

    def abort(self) -> None:
        self.refusal = self.refusal or _ABORTED
        if pointer := self.pointer.value:
            self.pointer.value = None
            self._library.ncclCommAbort(pointer)

    def disown(self) -> None:
        """In a forked child, where the lock may be held by a thread that the child lacks."""
        self.pointer.value = None
        self.refusal = _FORKED
        self._lock = threading.RLock()

    def _destroy(self) -> int:
        result: int = self._library.ncclCommDestroy(self.pointer)
        self.pointer.value = None
        return result

    def _abort_for(self, cause: BaseException) -> None:
        self.refusal = self.refusal or f"{_ABORTED} after {cause!r}"
        self.abort()

    def _timeout_error(self, waited: float, rank: int) -> Error | None:
        if self.timeout is None or waited < self.timeout:
            return None
        awaited = f"rank {rank}" if rank >= 0 else "other ranks"
        return Error(f"timed out after {self.timeout:g} s of waiting for {awaited}")

    def _watch(self) -> Generator[None, int, None]:
        """The library's wait hook resumes this, which lets Python run its signal handlers.

        It is a generator so that it resumes inside the `try`. A function would get the handler's
        exception before its first line, and ctypes would drop it.
        """
        while True:
            try:
                while True:
                    rank = yield
                    # Set-up outlasts a revoke, and an abort that came before the pointer.
                    if self._interruption or self.refusal:
                        self.abort()
                    elif not self._waiting_since:
                        self._waiting_since = time.monotonic()
                    elif error := self._timeout_error(time.monotonic() - self._waiting_since, rank):
                        raise error
            except GeneratorExit:
                raise
            except BaseException as interruption:
                self._interruption = interruption
                self._library.ncclCommRevoke(self.pointer, 0)
