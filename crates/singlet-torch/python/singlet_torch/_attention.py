"""`scaled_dot_product_attention`, which would otherwise keep every score for the backward pass."""

import torch
import torch.nn.attention
from torch import Tensor

from ._dispatcher import ABOVE_AUTOGRAD, find, implements

_PLAIN = find("scaled_dot_product_attention")
_FUSED = find("_scaled_dot_product_fused_attention_overrideable")


@implements("scaled_dot_product_attention", keys=ABOVE_AUTOGRAD)
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa and min(query.dim(), key.dim(), value.dim()) >= 3:
        key, value = (_with_heads(one, query.size(-3)) for one in (key, value))
    if _is_fusable(query, key, value, attn_mask) and 0 <= dropout_p <= 1:
        return _FUSED(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)[0]
    # PyTorch's own definition has the errors for wrong operands, and gradients of every order.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return _PLAIN.decompose(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)


def _with_heads(grouped: Tensor, heads: int) -> Tensor:
    repeats = heads // max(grouped.size(-3), 1)
    return grouped.repeat_interleave(repeats, -3) if repeats > 1 else grouped


def _is_fusable(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    # `sdpa_kernel(SDPBackend.MATH)` switches this off. It is how a program asks for second derivatives.
    if not torch._C._get_overrideable_sdp_enabled() and not torch._C._get_flash_sdp_enabled():
        return False
    operands = (query, key, value)
    if not all(one.dim() >= 2 and one.numel() and one.dtype == query.dtype for one in operands):
        return False
    if key.size(-1) != query.size(-1) or key.shape[:-1] != value.shape[:-1] or not query.is_floating_point():
        return False
    if not _broadcasts(key.shape[:-2], query.shape[:-2]) or any(one.device != query.device for one in operands):
        return False
    if mask is None:
        return True
    is_usable = mask.dtype in (torch.bool, torch.float32, query.dtype) and mask.device == query.device
    return is_usable and _broadcasts(mask.shape, (*query.shape[:-1], key.size(-2)))


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return len(shape) <= len(target) and all(own in (1, other) for own, other in zip(shape[::-1], target[::-1]))
