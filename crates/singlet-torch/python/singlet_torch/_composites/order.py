"""Order statistics, searching and counting."""

import math
from typing import Any

import torch
from torch import Tensor

from .table import defines, require


def _picked(x: Tensor, dim: int, keepdim: bool, rank_of: Any) -> tuple[Tensor, Tensor]:
    """From each line, the element whose rank `rank_of` gives for the sorted lines, and its position."""
    require(x.dim() == 0 or x.size(dim) > 0)
    values, positions = torch.atleast_1d(x).sort(dim=dim, stable=True)
    rank = rank_of(values)
    picked = values.gather(dim, rank), positions.gather(dim, rank)
    return picked if keepdim and x.dim() else (picked[0].squeeze(dim), picked[1].squeeze(dim))


@defines("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _picked(
        x, dim, keepdim, lambda lines: torch.full_like(lines.narrow(dim, k - 1, 1), _rank(k), dtype=torch.long)
    )


def _rank(k: int) -> int:
    require(k >= 1)
    return k - 1


@defines("median.dim")
def median_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def rank_of(lines: Tensor) -> Tensor:
        numbers, size = (lines == lines).sum(dim, True), lines.size(dim)
        # A NaN makes the median NaN, and the first one follows the numbers.
        return torch.where(numbers < size, numbers, (size - 1) // 2).clamp(max=size - 1)

    return _picked(x, dim, keepdim, rank_of)


@defines("nanmedian.dim")
def nanmedian_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _picked(x, dim, keepdim, lambda lines: ((lines == lines).sum(dim, True) - 1).clamp(min=0) // 2)


@defines("median")
def median(x: Tensor) -> Tensor:
    return median_along(x.flatten(), 0)[0] if x.numel() else x.new_full((), math.nan)


@defines("nanmedian")
def nanmedian(x: Tensor) -> Tensor:
    return nanmedian_along(x.flatten(), 0)[0] if x.numel() else x.new_full((), math.nan)


@defines("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    sequence: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    require(side in (None, "right") or (side == "left" and not right))
    values = values if isinstance(values, Tensor) else torch.full((), values, device=sequence.device)
    require(sequence.dim() == 1 or (sequence.dim() == values.dim() > 0 and sequence.shape[:-1] == values.shape[:-1]))
    sequence = sequence if sorter is None else sequence.gather(-1, sorter)
    queries, size = values.flatten() if sequence.dim() == 1 else values, sequence.size(-1)
    # A binary search that finds, bit by bit, how many elements come before each query.
    count = torch.zeros(queries.shape, dtype=torch.long, device=sequence.device)
    for bit in reversed(range(size.bit_length())):
        further = count + (1 << bit)
        last = sequence.gather(-1, (further - 1).clamp(max=size - 1))
        is_past = last > queries if right or side == "right" else last >= queries
        count = torch.where((further > size) | is_past, count, further)
    return count.clamp(max=size).reshape(values.shape).to(torch.int32 if out_int32 else torch.long)


@defines("bucketize.Tensor", "bucketize.Scalar")
def bucketize(values: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    require(boundaries.dim() == 1)
    return searchsorted(boundaries, values, out_int32=out_int32, right=right)


@defines("repeat_interleave.Tensor")
def repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    require(repeats.dim() == 1 and repeats.dtype in (torch.int32, torch.long))
    if not repeats.numel():
        return repeats.clone()
    ends = repeats.cumsum(0)
    if output_size is None:
        least, output_size = torch.stack([repeats.min(), ends[-1]]).tolist()
        require(least >= 0)
    sources = searchsorted(ends, torch.arange(output_size, device=repeats.device), right=True)
    return sources.to(repeats.dtype)


@defines("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require(x.dim() == 1 and x.numel() and not x.is_floating_point() and minlength >= 0)
    require(weights is None or (weights.shape == x.shape and weights.dtype in (torch.float32, torch.float64)))
    least, most = torch.stack(x.aminmax()).tolist()
    require(least >= 0)
    terms = torch.ones_like(x, dtype=torch.long) if weights is None else weights
    return terms.new_zeros(max(most + 1, minlength)).index_add(0, x.long(), terms)


@defines("histc")
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    low, high = torch.stack(x.aminmax()).tolist() if min == max and x.numel() else (min, max)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    require(x.dtype != torch.bool and bins > 0 and -math.inf < low < high < math.inf)
    x = x.flatten()
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    chosen = ((wide - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return x.new_zeros(bins, dtype=torch.long).index_add(0, chosen, ((x >= low) & (x <= high)).long()).to(x.dtype)


def _runs(line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For the runs of equal elements in a vector: their values, the run of each element, and their lengths."""
    is_first = torch.cat([torch.ones_like(line[:1], dtype=torch.bool), line[1:] != line[:-1]])
    starts = is_first.nonzero().flatten()
    return line[starts], is_first.cumsum(0) - 1, starts.diff(append=starts.new_full((1,), len(line)))


@defines("unique_consecutive")
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    require(x.numel() and (dim is None or (x.dim() == 1 and dim in (0, -1))))
    values, runs, counts = _runs(x.flatten())
    return values, runs.reshape(x.shape) if return_inverse else runs[:0], counts if return_counts else counts[:0]


@defines("_unique2")
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    require(x.numel())
    line, origins = x.flatten().sort(stable=True)
    values, runs, counts = _runs(line)
    inverse = torch.zeros_like(runs).index_add(0, origins, runs).reshape(x.shape) if return_inverse else runs[:0]
    return values, inverse, counts if return_counts else counts[:0]


@defines("_unique")
def unique_without_counts(x: Tensor, sorted: bool = True, return_inverse: bool = False) -> tuple[Tensor, Tensor]:
    return unique(x, sorted, return_inverse)[:2]


@defines("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def rank_of(lines: Tensor) -> Tensor:
        lines = lines.movedim(dim, -1)
        ends = searchsorted(lines, lines, right=True)
        # The last element of the first of the longest runs.
        return (ends - 1).gather(-1, (ends - searchsorted(lines, lines)).argmax(-1, True)).movedim(-1, dim)

    return _picked(x, dim, keepdim, rank_of)


@defines("mode.values")
def mode_into(x: Tensor, dim: int = -1, keepdim: bool = False, *, values: Tensor, indices: Tensor) -> Any:
    """PyTorch's default for this form refuses every device but its own."""
    return tuple(out.resize_(one.shape).copy_(one) for out, one in zip((values, indices), mode(x, dim, keepdim)))
