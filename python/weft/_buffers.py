"""Checking arrays and tensors, and finding their memory. This imports neither NumPy nor PyTorch."""

import functools
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ._library import HOST_MEMORY, OPS

if TYPE_CHECKING:
    import numpy.typing
    import torch

Array: TypeAlias = "numpy.typing.NDArray[Any] | torch.Tensor"

# The ncclDataType_t of each dtype that can be reduced. A complex number is two of its type.
_TYPES = {
    "int8": 0,
    "uint8": 1,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "bfloat16": 9,
    "float8_e4m3fn": 10,
    "float8_e5m2": 11,
    "complex32": 6,
    "complex64": 7,
    "complex128": 8,
}


class Element(NamedTuple):
    name: str
    size: int
    type: int | None
    parts: int  # 2 for a complex number, and otherwise 1


class Buffer(NamedTuple):
    address: int
    length: int  # in elements
    element: Element

    @property
    def bytes(self) -> int:
        return self.length * self.element.size


@functools.cache
def element_of(dtype: Any) -> Element:
    """Describe a dtype of NumPy or PyTorch. One of the other byte order has a name like '>f4'."""
    name = str(dtype).removeprefix("torch.")
    if getattr(dtype, "hasobject", False):
        raise TypeError(f"dtype {name} holds Python objects, which cannot be sent; pickle them")
    return Element(name, dtype.itemsize, _TYPES.get(name), 2 if name.startswith("complex") else 1)


def device_name(device: int) -> str:
    return "cpu" if device == HOST_MEMORY else f"cuda:{device}"


def _wrong_device(name: str, found: object, device: int) -> ValueError:
    return ValueError(f"{name} is on {found}, and the communicator on {device_name(device)}")


def _tensor_buffer(tensor: "torch.Tensor", name: str, device: int) -> Buffer:
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.get_device() != device:
        raise _wrong_device(name, tensor.device, device)
    if not tensor.is_contiguous():
        raise ValueError(f"{name} is not contiguous; pass a copy from .contiguous()")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"{name} is a conjugate or negative view; pass a copy from .clone()")
    return Buffer(tensor.data_ptr(), tensor.numel(), element_of(tensor.dtype))


def buffer_of(array: Any, name: str, device: int, is_written: bool = False) -> Buffer:
    """Check the argument of that name, which must be on the given GPU or in HOST_MEMORY."""
    pytorch, np = sys.modules.get("torch"), sys.modules.get("numpy")
    if pytorch and isinstance(array, pytorch.Tensor):
        return _tensor_buffer(array, name, device)
    if not (np and isinstance(array, np.ndarray)):
        raise TypeError(f"{name} must be a NumPy array or a tensor, not {type(array).__name__}")
    if device != HOST_MEMORY:
        raise _wrong_device(name, "cpu", device)
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        raise ValueError(f"{name} is not contiguous and aligned; pass a copy from .copy()")
    if is_written and not flags.writeable:
        raise ValueError(f"{name} is read-only, and the call writes to it")
    return Buffer(array.ctypes.data, array.size, element_of(array.dtype))


def reduction(element: Element, op: str) -> tuple[int, int]:
    """Return the ncclDataType_t and the ncclRedOp_t."""
    if op not in OPS:
        raise ValueError(f"op is {op!r}, and must be one of {', '.join(OPS)}")
    if element.type is None:
        raise TypeError(f"{element.name} cannot be reduced; use one of {', '.join(_TYPES)}")
    if element.parts == 2 and op not in ("sum", "avg"):
        raise TypeError(f"{element.name} can be reduced only by sum and avg, not by {op}")
    return element.type, OPS[op]


def check_pair(data: Buffer, out: Buffer, length: int, in_place_at: int | None) -> None:
    """Check that `out` has that length and the dtype of `data`.

    They may overlap only if `out` begins in_place_at elements after `data`.
    """
    if out.element != data.element:
        raise TypeError(f"data is {data.element.name} and out {out.element.name}; they must agree")
    if out.length != length:
        raise ValueError(f"out has {out.length} elements, and must have {length}")
    start = max(data.address, out.address)
    if start < min(data.address + data.bytes, out.address + out.bytes) and (
        in_place_at is None or out.address != data.address + in_place_at * data.element.size
    ):
        raise ValueError("data and out overlap in a way that this call does not allow")
