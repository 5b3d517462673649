"""Copies that involve the host: to the device, from it, and of dtypes that only the host can hold."""

from typing import Any, NoReturn

import torch

from . import _native
from ._composites import complex_numbers
from ._dispatcher import implements, is_complex64, is_ours


def download(tensor: torch.Tensor) -> torch.Tensor:
    """A copy on the CPU, with the same strides if they are dense."""
    host = torch.empty_like(tensor, device="cpu")
    _native.download(_stored(tensor), host)
    return _with_signs_of(tensor, host)


def refuse_layout(*arguments: Any, **keywords: Any) -> NoReturn:
    raise NotImplementedError(
        "singlet holds only dense tensors\n"
        "help: keep sparse, nested and quantized ones on the CPU, and give an embedding `sparse=False`"
    )


def upload(host: torch.Tensor) -> torch.Tensor:
    if host.layout != torch.strided or host.is_quantized or host.is_nested:
        refuse_layout()
    return copy(torch.empty_like(host, device="singlet"), host)


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    """A view of what is in the storage, without the conjugation and the negation that PyTorch has put off."""
    tensor = tensor.conj() if tensor.is_conj() else tensor
    return tensor._neg_view() if tensor.is_neg() else tensor


def _with_signs_of(model: torch.Tensor, host: torch.Tensor) -> torch.Tensor:
    host = host.conj().resolve_conj() if model.is_conj() else host
    return host.neg() if model.is_neg() else host


def copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    """`copy_` by way of the CPU, which also converts and broadcasts. Every transfer is blocking."""
    if not isinstance(source, torch.Tensor):
        source = torch.tensor(source, dtype=target.dtype, device="cpu")
    if source.is_meta:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    if not is_ours(target):
        return target if target.is_meta else target.copy_(download(source))
    if is_ours(source) and is_complex64([target, source]):
        return complex_numbers.copy(target, source)

    host = download(source) if is_ours(source) else source.cpu()
    is_ready = host.dtype == target.dtype and host.shape == target.shape and host.is_contiguous()
    if not is_ready or host.is_conj() or host.is_neg() or host._is_zerotensor():
        host = torch.empty_like(target, device="cpu").copy_(host)
    # Whole storages are copied as bytes, whatever they hold. That is a transfer, and computes nothing.
    if is_ours(source) and not source.dtype == target.dtype == torch.uint8:
        reason = "the device cannot hold these elements, or their storage is viewed as another dtype"
        _native.count_fallback("copy_", source.dtype, reason, source.nbytes + host.nbytes)
    _native.upload(_with_signs_of(target, host), _stored(target))
    return target


def to_copy(source: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    if options.get("layout") not in (None, torch.strided):
        refuse_layout()
    # The device has no pinned memory to offer.
    options.pop("pin_memory", None)
    if is_ours(source) and options.get("device") is not None and options["device"].type not in ("singlet", "meta"):
        return download(source).to(**{name: options.get(name) for name in ("device", "dtype", "memory_format")})
    return copy(torch.empty_like(source, **options), source)


def clone(source: torch.Tensor, *, memory_format: torch.memory_format | None = None) -> torch.Tensor:
    return copy(torch.empty_like(source, memory_format=memory_format), source)


@implements("_copy_from")
def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    return copy(target, source)


@implements("_copy_from_and_resize")
def _copy_from_and_resize(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return copy(target.resize_(source.shape), source)


# Those keys would resolve a view by copying it, which comes back here.
implements("_copy_from", keys=("Conjugate", "Negative"))(torch.library.fallthrough_kernel)


@implements("_pin_memory", keys=("CPU",))
def _pin_memory(tensor: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    """PyTorch pins for its accelerator, which is now this device. An upload is as fast from any memory."""
    return tensor.clone()
