"""Special functions, to the precision of f32. In f64 they go to the CPU."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._dispatcher import DEVICE
from .table import defines, require

_EULER_GAMMA = 0.5772156649015329
# Each Bernoulli number from the second on, over the factorial of its index.
_BERNOULLI_TERMS = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600)
# A sum or a recurrence whose length depends on the elements takes at most this many steps.
_MAX_STEPS = 64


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


def _in_f32(first: Any, second: Any) -> tuple[Tensor, Tensor]:
    """Two operands, of which one may be a number, as tensors on the device."""
    require(torch.result_type(first, second) == torch.float32)
    first, second = (torch.as_tensor(one, dtype=torch.float32, device=DEVICE) for one in (first, second))
    return first, second


@defines("special_zeta")
def zeta(s: Any, q: Any) -> Tensor:
    """The first terms one by one, and the rest by Euler and Maclaurin's formula."""
    s, q = _in_f32(s, q)
    count = 9 + math.ceil(max(-q.min().item(), 0) if q.numel() else 0)
    require(count <= _MAX_STEPS)
    start = q + count
    rest, rising = start / (s - 1) + 0.5, s / start
    for index, term in enumerate(_BERNOULLI_TERMS):
        rest, rising = rest + term * rising, rising * (s + 2 * index + 1) * (s + 2 * index + 2) / start.square()
    power = start.pow(-s)
    total = sum(((q + step).pow(-s) for step in reversed(range(count))), torch.where(power == 0, 0, rest * power))
    is_pole = (s == 1) | ((q <= 0) & (q == q.floor()))
    return torch.where(s < 1, math.nan, torch.where(is_pole, math.inf, total))


@defines("polygamma")
def polygamma(order: int, x: Tensor) -> Tensor:
    require(order >= 0 and x.dtype == torch.float32)
    if order == 0:
        return x.digamma()
    if order > 1:
        return zeta(order + 1, x) * ((-1.0) ** (order + 1) * math.factorial(order))
    # The gamma and Dirichlet distributions train on this one, so it does not wait for the device as `zeta` does.
    positive = torch.where(x < 0.5, 1 - x, x)
    z = (positive + 5).reciprocal()
    series = z * (1 + z / 2 + z * z * (1 / 6 - z * z * (1 / 30 - z * z / 42)))
    direct = sum(((positive + step).pow(-2) for step in range(5)), series)
    return torch.where(x < 0.5, (math.pi / (math.pi * (x - x.round())).sin()).square() - direct, direct)


def _nested(ratios: list[float], x: Tensor) -> Tensor:
    """The power series that starts with 1, and whose coefficients grow by these ratios."""
    return functools.reduce(lambda total, ratio: 1 + ratio * x * total, reversed(ratios), torch.ones_like(x))


def _scaled_bessel_i(order: int, x: Tensor) -> Tensor:
    """`exp(-|x|) I(x)`: the power series up to 10, and Hankel's expansion from there on."""
    require(x.dtype == torch.float32)
    size = x.abs()
    near = _nested([1 / (k * (k + order)) for k in range(1, 19)], size.square() / 4) * (-size).exp()
    far = _nested([((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 9)], 1 / size)
    far = far * size.rsqrt() / math.sqrt(2 * math.pi)
    return torch.where(size <= 10, near * x / 2, far * x.sign()) if order else torch.where(size <= 10, near, far)


def _bessel_i(order: int, x: Tensor) -> Tensor:
    return _scaled_bessel_i(order, x) * x.abs().exp()


def _scaled_bessel_k(order: int, x: Tensor) -> Tensor:
    """`exp(x) K(x)`: the power series up to 1, and from there on the trapezoid rule over its integral."""
    i0, term, harmonic = _bessel_i(0, x), torch.ones_like(x), 0.0
    near = -((x / 2).log() + _EULER_GAMMA) * i0
    for k in range(1, 6):
        term, harmonic = term * x.square() / (4 * k * k), harmonic + 1 / k
        near = near + harmonic * term
    # The Wronskian gives the one order from the other.
    near = (1 / x - _bessel_i(1, x) * near) / i0 if order else near

    # The integrand has fallen below `exp(-20)` at the last of the 12 points.
    step = (10 / x).sqrt().asinh() / 6
    rises = (2 * (step * (point / 2)).sinh().square() for point in range(1, 13))
    far = step * sum(((-x * rise).exp() * (1 + order * rise) for rise in rises), torch.full_like(x, 0.5))
    return torch.where(x == 0, math.inf, torch.where(x <= 1, near * x.exp(), torch.where(x == math.inf, 0, far)))


def _bessel_k(order: int, x: Tensor) -> Tensor:
    return _scaled_bessel_k(order, x) * (-x).exp()


for _order in (0, 1):
    defines(f"special_i{_order}e")(functools.partial(_scaled_bessel_i, _order))
    defines(("i0", "special_i1")[_order], f"special_modified_bessel_i{_order}")(functools.partial(_bessel_i, _order))
    defines(f"special_scaled_modified_bessel_k{_order}")(functools.partial(_scaled_bessel_k, _order))
    defines(f"special_modified_bessel_k{_order}")(functools.partial(_bessel_k, _order))


@defines("special_spherical_bessel_j0")
def spherical_bessel_j0(x: Tensor) -> Tensor:
    require(x.dtype == torch.float32)
    return torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x))


# From the argument, a degree, and the polynomials of that degree and of the one before, the next polynomial.
_Recurrence = Callable[[Tensor, int, Tensor, Tensor], Tensor]


def _orthogonal(first: Callable[[Tensor], Tensor], recurrence: _Recurrence, x: Any, degrees: Any) -> Tensor:
    """A family's polynomial of each degree. That of degree 0 is 1, and `first` gives the next."""
    x, degrees = _in_f32(x, degrees)
    highest, degrees = int(degrees.max()) if degrees.numel() else 0, degrees.trunc()
    require(highest <= _MAX_STEPS)
    before, latest = torch.ones_like(x), first(x)
    chosen = torch.where(degrees == 0, before, 0)
    for degree in range(1, highest + 1):
        chosen = torch.where(degrees == degree, latest, chosen)
        before, latest = latest, recurrence(x, degree, latest, before)
    return chosen


def _chebyshev(slope: int, offset: int, is_shifted: bool, x: Any, degrees: Tensor) -> Tensor:
    x = 2 * x - 1 if is_shifted else x
    return _orthogonal(lambda x: slope * x + offset, lambda x, n, p, q: 2 * x * p - q, x, degrees)


for _kind, _line in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items():
    defines(f"special_chebyshev_polynomial_{_kind}")(functools.partial(_chebyshev, *_line, False))
    defines(f"special_shifted_chebyshev_polynomial_{_kind}")(functools.partial(_chebyshev, *_line, True))

_FAMILIES: dict[str, tuple[Callable[[Tensor], Tensor], _Recurrence]] = {
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, n, p, q: 2 * x * p - 2 * n * q),
    "hermite_polynomial_he": (lambda x: x, lambda x, n, p, q: x * p - n * q),
    "laguerre_polynomial_l": (lambda x: 1 - x, lambda x, n, p, q: ((2 * n + 1 - x) * p - n * q) / (n + 1)),
    "legendre_polynomial_p": (lambda x: x, lambda x, n, p, q: ((2 * n + 1) * x * p - n * q) / (n + 1)),
}
for _name, _family in _FAMILIES.items():
    defines(f"special_{_name}")(functools.partial(_orthogonal, *_family))
