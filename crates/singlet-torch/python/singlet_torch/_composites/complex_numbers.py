"""complex64, which the device holds as pairs of f32. Each op is written on the real and the imaginary parts."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._dispatcher import Op, as_number, by_name, find
from .table import defines, defines_complex, require

# These ops treat the two parts alike. Beside each are the arguments that have parts.
_BY_PARTS = {
    "self": """
        neg sum mean sum.dim_IntList mean.dim cumsum flip roll repeat tril triu index.Tensor index_select gather
        reflection_pad1d replication_pad1d
    """,
    "self other": "add.Tensor add.Scalar sub.Tensor sub.Scalar rsub.Tensor rsub.Scalar where.self",
    "self value": "constant_pad_nd masked_fill.Scalar masked_fill.Tensor",
    "self values": "index_put",
    "self source": "index_add index_copy",
    "self src": "scatter.src scatter_add",
    "tensors": "cat stack",
}


def parts(z: Any) -> tuple[Any, Any]:
    """The real and the imaginary part of a tensor, a number or a list of tensors."""
    if isinstance(z, (list, tuple)):
        real, imaginary = zip(*map(parts, z))
        return real, imaginary
    if not isinstance(z := as_number(z), Tensor):
        return float(z.real), float(z.imag)
    return (z.real, z.imag) if z.is_complex() else (z.float(), torch.zeros_like(z, dtype=torch.float32))


def joined(real: Tensor, imaginary: Tensor) -> Tensor:
    # Unlike `stack`, this fuses with the ops that make the parts.
    is_real = torch.arange(2, device=real.device) == 0
    return torch.view_as_complex(torch.where(is_real, real[..., None], imaginary[..., None]).contiguous())


def _is_complex(z: Any) -> bool:
    return z.is_complex() if isinstance(z, Tensor) else isinstance(z, complex)


def _by_parts(op: Op, names: list[str], *arguments: Any, **keywords: Any) -> Tensor:
    given = by_name(op, arguments, keywords)
    require(given.pop("dtype", None) in (None, torch.complex64))
    require(not any(_is_complex(value) for name, value in given.items() if name not in names))
    split = {name: parts(given[name]) for name in names if name in given}
    return joined(*(op(**given | {name: both[part] for name, both in split.items()}) for part in (0, 1)))


for _arguments, _names in _BY_PARTS.items():
    for _name in _names.split():
        defines_complex(_name)(functools.partial(_by_parts, find(_name), _arguments.split()))


@defines("complex")
def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    require(real.dtype == imaginary.dtype == torch.float32)
    return joined(real, imaginary)


@defines("polar")
def polar(length: Tensor, angle: Tensor) -> Tensor:
    require(length.dtype == angle.dtype == torch.float32)
    return joined(length * angle.cos(), length * angle.sin())


def _product(multiply: Callable[[Any, Any], Tensor], left: Any, right: Any) -> Tensor:
    (a, b), (c, d) = parts(left), parts(right)
    if not _is_complex(right):
        return joined(multiply(a, c), multiply(b, c))
    if not _is_complex(left):
        return joined(multiply(a, c), multiply(a, d))
    return joined(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _matrix_product(op: Op, left: Tensor, right: Tensor) -> Tensor:
    require(left.dtype == right.dtype)
    return _product(op, left, right)


defines_complex("mul.Tensor", "mul.Scalar")(functools.partial(_product, torch.mul))
for _name in ("mm", "bmm", "mv", "dot"):
    defines_complex(_name)(functools.partial(_matrix_product, find(_name)))


@defines_complex("div.Tensor", "div.Scalar")
def divide(dividend: Any, divisor: Any) -> Tensor:
    if _is_complex(divisor := as_number(divisor)):
        # Squaring the divisor's length could overflow.
        (c, d), length = parts(divisor), abs(divisor)
        turn = joined(c / length, -d / length) if isinstance(divisor, Tensor) else divisor.conjugate() / length
        dividend, divisor = _product(torch.mul, dividend, turn), length
    return _product(torch.div, dividend, divisor)


@defines_complex("eq.Tensor", "eq.Scalar")
def equal(left: Any, right: Any) -> Tensor:
    (a, b), (c, d) = parts(left), parts(right)
    return (a == c) & (b == d)


@defines_complex("ne.Tensor", "ne.Scalar")
def unequal(left: Any, right: Any) -> Tensor:
    return ~equal(left, right)


@defines_complex("_index_put_impl_")
def put_in_place(z: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Tensor:
    return z.copy_(find("index_put")(z, indices, values, accumulate))


@defines_complex("reciprocal")
def reciprocal(z: Tensor) -> Tensor:
    return divide(1, z)


@defines_complex("abs")
def length(z: Tensor) -> Tensor:
    return torch.hypot(*parts(z))


@defines_complex("angle")
def angle(z: Tensor) -> Tensor:
    return torch.atan2(z.imag, z.real)


@defines_complex("sgn")
def direction(z: Tensor) -> Tensor:
    size = length(z)
    return divide(z, torch.where(size == 0, 1, size))


@defines_complex("conj_physical", "_conj_physical")
def conjugate(z: Tensor) -> Tensor:
    return joined(z.real, -z.imag)


@defines_complex("conj_physical.out")
def conjugate_into(z: Tensor, *, out: Tensor) -> Tensor:
    return out.resize_(z.shape).copy_(conjugate(z))


@defines_complex("exp")
def exp(z: Tensor) -> Tensor:
    return polar(z.real.exp(), z.imag)


@defines_complex("log")
def log(z: Tensor) -> Tensor:
    return joined(length(z).log(), angle(z))


@defines_complex("fill_.Scalar", "fill_.Tensor", "zero_")
def fill(z: Tensor, value: Any = 0) -> Tensor:
    require(z.is_complex())
    for target, part in zip(parts(z), parts(value)):
        target.fill_(part)
    return z


@defines_complex("normal_")
def normal(z: Tensor, mean: float = 0, std: float = 1, *, generator: torch.Generator | None = None) -> Tensor:
    torch.view_as_real(z).normal_(mean, std * 0.5**0.5, generator=generator)
    return z


@defines_complex("uniform_")
def uniform(z: Tensor, low: float = 0, high: float = 1, *, generator: torch.Generator | None = None) -> Tensor:
    torch.view_as_real(z).uniform_(low, high, generator=generator)
    return z


def copy(target: Tensor, source: Tensor) -> Tensor:
    """`copy_` between tensors on the device, of which at least one is complex."""
    real, imaginary = parts(source)
    if not target.is_complex():
        return target.copy_((real != 0) | (imaginary != 0) if target.dtype == torch.bool else real)
    stored = target.conj() if target.is_conj() else target
    torch.view_as_real(stored).copy_(torch.view_as_real(joined(real, -imaginary if target.is_conj() else imaginary)))
    return target
