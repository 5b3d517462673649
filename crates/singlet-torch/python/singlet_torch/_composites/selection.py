"""Ops that choose or move elements."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .table import defines, require


@defines("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype == torch.bool)
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


@defines("masked_scatter_")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(mask.dtype == torch.bool and source.dtype == x.dtype)
    if not source.numel():
        require(not mask.any())
        return x
    mask = mask.expand(x.shape)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return x.copy_(torch.where(mask, source.flatten().gather(0, places).view(x.shape), x))


@defines("nonzero_static")
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    require(size >= 0)
    found = x.nonzero()[:size]
    return torch.cat([found, found.new_full((size - len(found), x.dim()), fill_value)])


@defines("take")
def take(x: Tensor, index: Tensor) -> Tensor:
    require(index.dtype == torch.long)
    return x.flatten()[index.flatten()].reshape(index.shape)


@defines("put_")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    require(index.dtype == torch.long and index.numel() == source.numel())
    return x.copy_(x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape))


@defines("index_fill_.int_Scalar", "index_fill_.int_Tensor")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    require(index.dtype == torch.long and index.dim() <= 1)
    lines = torch.atleast_1d(x).movedim(dim, -1)
    is_named = lines.new_zeros(lines.size(-1), dtype=torch.bool).index_put(
        [index.flatten()], index.new_ones((), dtype=torch.bool)
    )
    lines.masked_fill_(is_named, value)
    return x


@defines("roll")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % max(x.size(dim), 1)
        x = torch.cat([x.narrow(dim, cut, x.size(dim) - cut), x.narrow(dim, 0, cut)], dim)
    return x


@defines("equal")
def equal(x: Tensor, other: Tensor) -> bool:
    return x.shape == other.shape and bool((x == other).all())


@defines("_assert_async", "_assert_async.msg")
def assert_async(condition: Tensor, message: str = "") -> None:
    require(condition.item())


@defines("_nested_tensor_from_mask_left_aligned")
def is_left_aligned(x: Tensor, mask: Tensor) -> bool:
    """`nn.TransformerEncoder` asks whether all padding comes last, even where it then makes no nested tensor."""
    return bool((mask[:, 1:] <= mask[:, :-1]).all())


@defines("embedding_renorm_")
def embedding_renorm(table: Tensor, indices: Tensor, max_norm: float, p: float) -> Tensor:
    rows = table[indices.flatten()]
    norms = torch.linalg.vector_norm(rows, p, 1, True)
    return table.index_put_(
        [indices.flatten()], torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    )
