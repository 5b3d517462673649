"""Fourier transforms in f32, by Cooley and Tukey's algorithm with so large a radix that a stage is a product."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .table import defines, defines_complex, require

_MAX_RADIX = 64
# A length with no small factor is transformed by one square matrix.
_MAX_UNFACTORED = 2048


@functools.lru_cache(maxsize=32)
def _roots(rows: int, columns: int, period: int, sign: int) -> Tensor:
    """`exp(sign * 2 pi i * row * column / period)`. The host computes them, in f64."""
    steps = torch.outer(torch.arange(rows, device="cpu"), torch.arange(columns, device="cpu")) % period
    return torch.exp(steps.double() * (sign * 2j * math.pi / period)).to("singlet", torch.complex64)


def _along_last_axis(z: Tensor, sign: int) -> Tensor:
    size = z.size(-1)
    radix = max(factor for factor in range(1, _MAX_RADIX + 1) if size % factor == 0)
    if radix in (1, size):
        require(size <= _MAX_UNFACTORED)
        return z @ _roots(size, size, size, sign)
    # Row `r` is the transform of every `radix`-th element from `r` on.
    rows = _along_last_axis(z.unflatten(-1, (size // radix, radix)).mT, sign) * _roots(radix, size // radix, size, sign)
    return _along_last_axis(rows.mT, sign).mT.flatten(-2)


def _transformed(z: Tensor, dims: Sequence[int], sign: int) -> Tensor:
    for dim in dims:
        z = _along_last_axis(z.movedim(dim, -1), sign).movedim(-1, dim)
    return z


def _scale(x: Tensor, dims: Sequence[int], normalization: int) -> float:
    """ATen's 0, 1 and 2 stand for no division, one by the root of the size, and one by the size."""
    return math.prod(x.size(dim) for dim in dims) ** (-normalization / 2)


@defines_complex("_fft_c2c")
def complex_to_complex(z: Tensor, dims: Sequence[int], normalization: int, is_forward: bool) -> Tensor:
    return _transformed(z, dims, -1 if is_forward else 1) * _scale(z, dims, normalization)


@defines("_fft_r2c")
def real_to_complex(x: Tensor, dims: Sequence[int], normalization: int, is_one_sided: bool) -> Tensor:
    require(x.dtype == torch.float32)
    spectrum = _transformed(x.to(torch.complex64), dims[-1:], -1)
    if is_one_sided:
        spectrum = spectrum.narrow(dims[-1], 0, x.size(dims[-1]) // 2 + 1)
    return _transformed(spectrum, dims[:-1], -1) * _scale(x, dims, normalization)


@defines_complex("_fft_c2r")
def complex_to_real(z: Tensor, dims: Sequence[int], normalization: int, size: int) -> Tensor:
    last = dims[-1]
    half = _transformed(z.narrow(last, 0, size // 2 + 1), dims[:-1], 1)
    mirrored = half.narrow(last, 1, (size - 1) // 2).flip(last).conj()
    signal = _transformed(torch.cat([half, mirrored], last), [last], 1).real
    return signal * _scale(signal, dims, normalization)
