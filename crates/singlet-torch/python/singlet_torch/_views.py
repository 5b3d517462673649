"""Ops that change only a tensor's sizes, strides or storage."""

from collections.abc import Sequence
from typing import Any

import torch

from . import _native
from ._dispatcher import ABOVE_AUTOGRAD, cpu_kernel, find, implements, is_ours, register
from ._steps import note_departure

# PyTorch writes every other view in terms of these, and their CPU kernels never look at an element.
_BORROWED = """
    as_strided view _reshape_alias unfold view_as_real view_as_complex is_set_to
    set_.source_Storage set_.source_Tensor
"""
for _op in map(find, _BORROWED.split()):
    register(_op, cpu_kernel(_op))

_set_storage = cpu_kernel(find("set_.source_Storage_storage_offset"))


def new_storage(size: int, address: int | None = None) -> torch.UntypedStorage:
    """A storage of `size` bytes. With an address, it is the one there made larger."""
    return _native.allocate(size, address).untyped_storage()


@implements("set_.source_Storage_storage_offset")
def _set(tensor: torch.Tensor, storage: Any, offset: int, size: Sequence[int], stride: Sequence[int] = ()) -> Any:
    stride = stride or torch.empty(size, device="meta").stride()
    last = offset + sum((count - 1) * step for count, step in zip(size, stride))
    needed = 0 if 0 in size else (last + 1) * tensor.element_size()
    if needed > storage.nbytes() and storage.device.type == "singlet":
        storage = new_storage(needed, storage.data_ptr() or None)
    _set_storage(tensor, storage, offset, size, stride)
    return tensor


@implements("set_")
def _set_empty(tensor: torch.Tensor) -> torch.Tensor:
    return _set(tensor, new_storage(0), 0, (0,))


@implements("resize_")
def _resize(tensor: torch.Tensor, size: Sequence[int], *, memory_format: torch.memory_format | None = None) -> Any:
    if tuple(size) == tensor.shape and memory_format is None:
        return tensor
    stride = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return _set(tensor, tensor.untyped_storage(), tensor.storage_offset(), size, stride)


@implements("record_stream")
def _record_stream(tensor: torch.Tensor, stream: Any) -> None:
    """There is one stream, so memory is never reused too early."""


@implements("_has_compatible_shallow_copy_type", keys=ABOVE_AUTOGRAD)
def _can_take_data_of(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Lets `Module.to` move a parameter by setting its `data`. It would otherwise make a new one, and untie weights."""
    if is_ours(tensor) and not is_ours(other):
        note_departure(tensor)
    return all(
        one.device.type in ("cpu", "cuda", "singlet")
        and one.layout == torch.strided
        and not (one.is_quantized or one.is_nested or torch._C._dispatch_keys(one).has(torch._C.DispatchKey.Python))
        for one in (tensor, other)
    )
