"""The first tier: registers each kernel in Rust for all the overloads of its op, and the other tiers behind them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import _decomposition, _native, _transfer
from ._composites import DEFINITIONS
from ._dispatcher import (
    BACKEND,
    Arguments,
    Keywords,
    Op,
    cpu_kernel,
    is_complex64,
    is_written,
    name_of,
    overloads,
    register,
    register_for_every_op,
)
from ._fallback import run_on_cpu

# What these decline is a transfer, and no fallback.
_TRANSFERS: dict[str, Callable[..., Any]] = {
    "copy_": _transfer.copy,
    "_to_copy": _transfer.to_copy,
    "clone": _transfer.clone,
}


def register_kernels() -> None:
    for name in set(_native.op_names()):
        in_place = f"__i{name[2:]}" if name.startswith("__") else f"{name}_"
        for form in (name, in_place, f"_foreach_{name}", f"_foreach_{name}_"):
            for op in overloads(form):
                if kernel := _kernel(name, op):
                    register(op, kernel)
    # PyTorch has a default for some of these, which would otherwise come first.
    for op in DEFINITIONS:
        register(op, functools.partial(_decomposition.dispatch, op))
    register_for_every_op(_decomposition.dispatch, BACKEND)
    for layout in ("Sparse", "SparseCsr", "NestedTensor", "Quantized"):
        register_for_every_op(_transfer.refuse_layout, layout + BACKEND)


def _kernel(name: str, op: Op) -> _native.Kernel | None:
    parameters, is_foreach = op._schema.arguments, name_of(op).startswith("_foreach_")
    written = [position for position, parameter in enumerate(parameters) if is_written(parameter)]
    # A kernel sees to any other writes itself.
    targets = [position for position in written if parameters[position].is_out]
    if written[:1] == [0] and (is_foreach or op._schema.returns):
        targets = [0]
    defaults = [(parameter.name, _default(parameter)) for parameter in parameters]
    results = 1 if is_foreach else len(op._schema.returns)
    return _native.kernel(name, results, defaults, targets, is_foreach, functools.partial(_declined, op))


def _default(parameter: torch.Argument) -> Any:
    # A schema gives a dtype as a number, and none but int64 is ever a default.
    is_dtype = parameter.name == "dtype" and parameter.default_value is not None
    return torch.int64 if is_dtype else parameter.default_value


def _declined(op: Op, reason: str, arguments: Arguments, keywords: Keywords | None) -> Any:
    name, keywords = name_of(op), keywords or {}
    if name in _TRANSFERS:
        return _TRANSFERS[name](*arguments, **keywords)
    if name.startswith("_foreach_"):
        # It calls the plain op for each tensor, so only those that have to will fall back.
        return cpu_kernel(op)(*arguments, **keywords)
    if is_complex64([*arguments, *keywords.values()]):
        return _decomposition.dispatch(op, *arguments, **keywords)
    return run_on_cpu(op, reason, arguments, keywords)
