"""Layers and losses whose backward ops have no definition that suits. Above autograd, they need none."""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import decomposition_table

from ._dispatcher import ABOVE_AUTOGRAD, find, implements

for _name in ("multi_margin_loss", "multilabel_margin_loss_forward"):
    implements(_name, keys=ABOVE_AUTOGRAD)(decomposition_table[find(_name)])

# ATen's numbers for the modes of an embedding bag, and for those of `grid_sample` and its padding.
_SUM, _MEAN, _MAX = range(3)
_LINEAR, _NEAREST = range(2)
_ZEROS, _BORDER, _REFLECTION = range(3)
# A log-probability that stands for -inf, whose gradient would be NaN.
_IMPOSSIBLE = -1e30


def _zeros_from(x: Tensor) -> Tensor:
    """Zeros without the last axis of `x`. Added to a step function of `x`, they give it a gradient, which is 0."""
    return x[..., :0].sum(-1)


def _lengths(vectors: Tensor, p: float) -> Tensor:
    if p == 0 or not vectors.size(-1):
        return (vectors != 0).sum(-1) + _zeros_from(vectors)
    return torch.linalg.vector_norm(vectors, p, -1)


@implements("_weight_norm_interface", keys=ABOVE_AUTOGRAD)
def _weight_norm(direction: Tensor, length: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    norms = torch.norm_except_dim(direction.to(torch.promote_types(direction.dtype, torch.float32)), 2, dim)
    return (direction * (length / norms)).to(direction.dtype), norms


@implements("renorm", keys=ABOVE_AUTOGRAD)
def _renorm(x: Tensor, p: float, dim: int, max_norm: float) -> Tensor:
    """PyTorch's own gradient computes in f64."""
    if not (p > 0 and max_norm >= 0 and x.dim() > 1 and (x.is_floating_point() or x.is_complex())):
        raise RuntimeError("renorm needs floats with two or more axes, a positive p, and a maxnorm of 0 or more")
    slices = x.movedim(dim, -1).to(torch.promote_types(x.dtype, torch.float32))
    norms = torch.linalg.vector_norm(slices, p, list(range(x.dim() - 1)))
    scaled = torch.where(norms > max_norm, slices * (max_norm / (norms + 1e-7)), slices)
    return scaled.movedim(-1, dim).to(x.dtype).contiguous()


@implements("grid_sampler_2d", keys=ABOVE_AUTOGRAD)
def _grid_sample(images: Tensor, grid: Tensor, *modes: int) -> Tensor:
    # A half type cannot tell the pixels of a large image apart.
    wide = torch.promote_types(images.dtype, torch.float32)
    sampled = decomposition_table[find("grid_sampler_2d")](images.to(wide), grid.to(wide), *modes)
    return (sampled + _zeros_from(grid)[:, None]).to(images.dtype)


def _voxel_positions(coordinates: Tensor, size: int, padding: int, align_corners: bool) -> Tensor:
    """Where along an axis coordinates from -1 to 1 point, counted in voxels from the middle of the first."""
    positions = (coordinates + 1) / 2 * (size - 1) if align_corners else ((coordinates + 1) * size - 1) / 2
    edge, span = (0, size - 1) if align_corners else (-0.5, size)
    if padding == _REFLECTION and span:
        phase = (positions - edge).abs().fmod(2 * span)
        positions = torch.where(phase < span, phase, 2 * span - phase) + edge
    return positions if padding == _ZEROS else positions.clamp(0, size - 1)


@implements("grid_sampler_3d", keys=ABOVE_AUTOGRAD)
def _grid_sample_3d(volumes: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    if volumes.dim() != 5 or grid.dim() != 5 or (len(grid), grid.size(-1)) != (len(volumes), 3) or mode > _NEAREST:
        raise RuntimeError("grid_sample of volumes needs a grid of the shape [N, D, H, W, 3], and has no bicubic mode")
    points = grid.to(torch.promote_types(grid.dtype, torch.float32)).flatten(1, 3)
    # Each corner of the cell around a point: its row-major index, and its weight.
    corners = [(points.new_zeros((), dtype=torch.long), 1 + _zeros_from(points))]
    for size, coordinates in zip(volumes.shape[2:], reversed(points.unbind(-1))):
        positions = _voxel_positions(coordinates, size, padding, align_corners)
        low = positions.detach().round() if mode == _NEAREST else positions.detach().floor()
        sides = (
            [(low, torch.ones_like(low))]
            if mode == _NEAREST
            else [(low, low + 1 - positions), (low + 1, positions - low)]
        )
        corners = [
            (index * size + side.long().clamp(0, size - 1), weight * torch.where((side >= 0) & (side < size), share, 0))
            for index, weight in corners
            for side, share in sides
        ]
    voxels, channels = volumes.flatten(2), volumes.size(1)
    terms = [voxels.gather(2, index[:, None].expand(-1, channels, -1)) * weight[:, None] for index, weight in corners]
    return sum(terms[1:], terms[0]).unflatten(2, grid.shape[1:4]).to(volumes.dtype)


@implements("_cdist_forward", keys=ABOVE_AUTOGRAD)
def _cdist(first: Tensor, second: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return _lengths(first[..., None, :] - second[..., None, :, :], p)


@implements("_pdist_forward", keys=ABOVE_AUTOGRAD)
def _pdist(points: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(points), len(points), 1, device="cpu")
    return _lengths(points[first] - points[second], p)


@implements("_embedding_bag", "_embedding_bag_forward_only", keys=ABOVE_AUTOGRAD)
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Only the first result means anything. The others would serve the backward op."""
    count = len(offsets) - include_last_offset
    if indices.dim() != 1 or offsets.dim() != 1 or count < 0 or (weights is not None and mode != _SUM):
        raise RuntimeError("embedding_bag needs vectors of indices and of offsets, and takes weights only for a sum")
    rows = F.embedding(indices, table, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    rows = rows if weights is None else rows * weights[:, None]
    # One more bag collects what belongs to none.
    bags = torch.searchsorted(offsets, torch.arange(len(indices), device=table.device), right=True) - 1
    bags = torch.where((indices == padding) | (bags < 0), count, bags).clamp(0, count)
    zeros = table.new_zeros(count + 1, table.size(1))
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
    if mode == _MAX:
        pooled = zeros.scatter_reduce(0, bags[:, None].expand_as(rows), rows, "amax", include_self=False)
    else:
        pooled = zeros.index_add(0, bags, rows) / (sizes.clamp(min=1)[:, None] if mode == _MEAN else 1)
    return pooled[:count].clone(), bags, sizes[:count], sizes[:count]


@implements("_ctc_loss", "_ctc_loss.Tensor", keys=ABOVE_AUTOGRAD)
def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[int] | Tensor,
    target_lengths: Sequence[int] | Tensor,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    (frames, batch, classes), device = log_probs.shape, log_probs.device
    durations, lengths = (one.tolist() if isinstance(one, Tensor) else one for one in (input_lengths, target_lengths))
    longest = max(lengths, default=0)
    fits = sum(lengths) == len(targets) if targets.dim() == 1 else longest <= targets.size(1)
    if not (
        fits and len(durations) == len(lengths) == batch and 0 <= min(*durations, *lengths) <= max(durations) <= frames
    ):
        raise RuntimeError("ctc_loss needs a length of the input and of the target for each sample, within their sizes")
    if not 0 <= blank < classes:
        raise RuntimeError("blank must be in label range")

    # The states of a sample are its labels, with a blank before, between and after them.
    starts = itertools.accumulate(lengths if targets.dim() == 1 else [targets.size(1)] * batch, initial=1)
    places = [
        [start + state // 2 if state % 2 and state < 2 * length else 0 for state in range(2 * longest + 1)]
        for start, length in zip(starts, lengths)
    ]
    states = F.pad(targets.to(device, torch.long).flatten(), (1, 0), value=blank)[torch.tensor(places, device=device)]
    may_skip = (states != F.pad(states, (2, 0), value=blank)[:, :-2]) & (states != blank)
    emitted = log_probs.gather(2, states.expand(frames, -1, -1)).clamp(min=_IMPOSSIBLE)
    is_running = (torch.arange(frames, device=device)[:, None] < torch.tensor(durations, device=device))[..., None]

    alpha = F.pad(log_probs.new_zeros(batch, 1), (0, 2 * longest), value=_IMPOSSIBLE)
    # Each frame's best path is taken out, so that the sums stay small and keep their digits.
    taken_out = log_probs.new_zeros(batch, 1)
    is_used = torch.tensor(
        [[state <= 2 * length for state in range(2 * longest + 1)] for length in lengths], device=device
    )
    for emission, is_live in zip(emitted.unbind(), is_running.unbind()):
        shifted = F.pad(alpha, (2, 0), value=_IMPOSSIBLE)
        ways = torch.stack([alpha, shifted[:, 1:-1], torch.where(may_skip, shifted[:, :-2], _IMPOSSIBLE)])
        alpha = torch.where(is_live & is_used, ways.logsumexp(0) + emission, alpha)
        best = alpha.detach().amax(1, True)
        alpha, taken_out = alpha - best, taken_out + best
    last = torch.tensor([[2 * length, 2 * length + 1] for length in lengths], device=device)
    losses = -F.pad(alpha, (1, 0), value=_IMPOSSIBLE).gather(1, last).logsumexp(1) - taken_out[:, 0]

    # PyTorch's gradient is that of the logits: it includes the probabilities, which `log_softmax` takes out again.
    mass = torch.where(is_running, log_probs.exp(), 0).sum((0, 2))
    losses = losses + (mass - mass.detach())
    return torch.where(losses < -_IMPOSSIBLE / 2, losses, math.inf), alpha.detach()
