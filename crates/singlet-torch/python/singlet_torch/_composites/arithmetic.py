"""Pointwise functions and products."""

import math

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


@defines("addbmm")
def addbmm(base: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    require(left.dim() == right.dim() == 3 and len(left) == len(right))
    return torch.addmm(base, left.transpose(0, 1).flatten(1), right.flatten(0, 1), beta=beta, alpha=alpha)


@defines("special_ndtri")
def ndtri(p: Tensor) -> Tensor:
    require(p.dtype == torch.float32)
    # `2 p - 1` loses the digits of a small tail, which Newton's steps on its logarithm bring back.
    tail = torch.minimum(p, 1 - p)
    square = -2 * tail.log()
    far = -(square - (2 * math.pi * square).log()).sqrt()
    for _ in range(3):
        ratio = erfcx(far * -math.sqrt(0.5))
        far = far - ((ratio / 2).log() - far * far / 2 + square / 2) * ratio * math.sqrt(math.pi / 2)
    return torch.where((tail > 0) & (tail < 0.02), torch.where(p < 0.5, far, -far), (2 * p - 1).erfinv() * math.sqrt(2))


@defines("special_erfcx")
def erfcx(x: Tensor) -> Tensor:
    require(x.dtype == torch.float32)
    # Laplace's continued fraction, which from 4 on needs only a few terms.
    fraction = x
    for depth in range(8, 0, -1):
        fraction = x + (depth / 2) / fraction
    return torch.where(x > 4, 1 / math.sqrt(math.pi) / fraction, (x * x).exp() * x.erfc())


@defines("polygamma")
def polygamma(order: int, x: Tensor) -> Tensor:
    """The first two: the second is the gradient of `digamma`, which the gamma and Dirichlet distributions need."""
    require(order in (0, 1) and x.dtype == torch.float32)
    if order == 0:
        return x.digamma()
    positive = torch.where(x < 0.5, 1 - x, x)
    z = (positive + 5).reciprocal()
    series = z * (1 + z / 2 + z * z * (1 / 6 - z * z * (1 / 30 - z * z / 42)))
    direct = sum(((positive + step).pow(-2) for step in range(5)), series)
    return torch.where(x < 0.5, (math.pi / (math.pi * (x - x.round())).sin()).square() - direct, direct)


@defines("logspace.out")
def logspace(start: float, end: float, steps: int, base: float = 10, *, out: Tensor) -> Tensor:
    """PyTorch's own definition computes in f64."""
    require(out.is_floating_point())
    exponents = torch.linspace(
        start, end, steps, dtype=torch.promote_types(out.dtype, torch.float32), device=out.device
    )
    return out.resize_(steps).copy_(base**exponents)
