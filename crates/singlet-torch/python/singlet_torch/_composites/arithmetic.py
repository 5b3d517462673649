"""Pointwise functions and products."""

import math
from typing import Any

import torch
from torch import Tensor

from .table import defines, require


@defines("fmax")
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a >= b) | b.isnan(), a, b)


@defines("fmin")
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a <= b) | b.isnan(), a, b)


@defines("angle")
def angle(x: Tensor) -> Tensor:
    require(x.is_floating_point())
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


@defines("hardshrink_backward", "softshrink_backward")
def shrink_backward(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return torch.where(x.abs() <= threshold, 0, gradient)


@defines("rrelu_with_noise")
def rrelu(
    x: Tensor,
    slopes: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2)
    return x * slopes.uniform_(lower, upper, generator=generator).masked_fill_(x > 0, 1)


@defines("rrelu_with_noise_")
def rrelu_in_place(x: Tensor, *arguments: Any) -> Tensor:
    return x.copy_(rrelu(x, *arguments))


@defines("addbmm")
def addbmm(base: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    require(left.dim() == right.dim() == 3 and len(left) == len(right))
    return torch.addmm(base, left.transpose(0, 1).flatten(1), right.flatten(0, 1), beta=beta, alpha=alpha)


@defines("logspace.out")
def logspace(start: float, end: float, steps: int, base: float = 10, *, out: Tensor) -> Tensor:
    """PyTorch's own definition computes in f64."""
    require(out.is_floating_point())
    exponents = torch.linspace(
        start, end, steps, dtype=torch.promote_types(out.dtype, torch.float32), device=out.device
    )
    return out.resize_(steps).copy_(base**exponents)
