"""The calls of libweft.so that the package uses. collectives/nccl.h declares them."""

import ctypes
import functools
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from ._install import library_path

UNIQUE_ID_BYTES = 128
INVALID_ARGUMENT = 4
IN_PROGRESS = 7
UINT8 = 1
OPS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
HOST_MEMORY = -1
SHRINK_CONCURRENT = 0x10000

WaitHook = ctypes.CFUNCTYPE(None, c_int)


class Error(RuntimeError):
    """A call has failed, timed out or been aborted. The text names the cause."""

    __module__ = "weft"


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * UNIQUE_ID_BYTES),)


_TAIL = (c_void_p, c_void_p)  # the communicator and the stream
_COLLECTIVE = (c_void_p, c_void_p, c_size_t, c_int)  # send, recv, count and type
_ARGUMENTS = {
    "ncclGetUniqueId": (c_void_p,),
    "weftCommInitRank": (c_void_p, c_int, UniqueId, c_int, c_int),
    "ncclCommSplit": (c_void_p, c_int, c_int, c_void_p, c_void_p),
    "ncclCommShrink": (c_void_p, c_void_p, c_int, c_void_p, c_void_p, c_int),
    "ncclCommCount": (c_void_p, c_void_p),
    "ncclCommUserRank": (c_void_p, c_void_p),
    "ncclCommGetAsyncError": (c_void_p, c_void_p),
    "ncclCommRevoke": (c_void_p, c_int),
    "ncclCommAbort": (c_void_p,),
    "ncclCommDestroy": (c_void_p,),
    "ncclGetLastError": (c_void_p,),
    "weftSetWaitHook": (c_void_p,),
    "ncclGroupStart": (),
    "ncclGroupEnd": (),
    "ncclGroupSimulateEnd": (c_void_p,),
    "ncclAllReduce": (*_COLLECTIVE, c_int, *_TAIL),
    "ncclReduceScatter": (*_COLLECTIVE, c_int, *_TAIL),
    "ncclReduce": (*_COLLECTIVE, c_int, c_int, *_TAIL),
    "ncclAllGather": (*_COLLECTIVE, *_TAIL),
    "ncclAlltoAll": (*_COLLECTIVE, *_TAIL),
    "ncclBroadcast": (*_COLLECTIVE, c_int, *_TAIL),
    "ncclGather": (*_COLLECTIVE, c_int, *_TAIL),
    "ncclScatter": (*_COLLECTIVE, c_int, *_TAIL),
    "ncclAllToAllv": (*[c_void_p] * 6, c_int, *_TAIL),
    "ncclSend": (c_void_p, c_size_t, c_int, c_int, *_TAIL),
    "ncclRecv": (c_void_p, c_size_t, c_int, c_int, *_TAIL),
}


@functools.cache
def load() -> ctypes.CDLL:
    """Open the library privately, so that its symbols do not replace those of PyTorch's NCCL."""
    library = ctypes.CDLL(str(library_path()), ctypes.RTLD_LOCAL)
    for name, arguments in _ARGUMENTS.items():
        getattr(library, name).argtypes = arguments
    library.ncclGetLastError.restype = c_char_p
    library.weftSetWaitHook.restype = c_void_p
    return library


def error_for(result: int, handle: c_void_p | None) -> Exception:
    """Return the exception for a call that has just failed on this thread."""
    text = load().ncclGetLastError(handle).decode(errors="replace")
    return ValueError(text) if result == INVALID_ARGUMENT else Error(text)
