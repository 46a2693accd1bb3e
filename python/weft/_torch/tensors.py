"""Passing any CPU tensor, or a list of them, to a communicator, which takes only plain memory."""

import torch
from torch import Tensor


def is_plain(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def plain(tensor: Tensor) -> Tensor:
    """Return the tensor, or else a copy that a communicator takes."""
    if is_plain(tensor):
        return tensor
    if tensor.layout != torch.strided:
        raise ValueError(f"this call takes only dense tensors, not {tensor.layout}")
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def store(target: Tensor, source: Tensor) -> None:
    """Copy, unseen by autograd, as the library's own writes are."""
    if source is not target:
        with torch.inference_mode():
            target.data.copy_(source.view(target.shape))


def check_list(tensors: list[Tensor], ranks: int, like: Tensor, same_size: bool = True) -> None:
    if len(tensors) != ranks:
        raise ValueError(f"the list has {len(tensors)} tensors, and the group {ranks} ranks")
    for tensor in tensors:
        if tensor.dtype != like.dtype:
            raise TypeError(f"the list has {tensor.dtype}, and must have only {like.dtype}")
        if same_size and tensor.numel() != like.numel():
            raise ValueError(
                f"a tensor of the list has {tensor.numel()} elements, and must have {like.numel()}"
            )


def join(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def store_parts(targets: list[Tensor], joined: Tensor) -> None:
    parts = joined.split([target.numel() for target in targets])
    for target, part in zip(targets, parts, strict=True):
        store(target, part)
