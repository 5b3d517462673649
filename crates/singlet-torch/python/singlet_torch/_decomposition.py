"""The second tier: an op with no kernel in Rust is written in other ops, by this package or else by PyTorch."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from . import _autocast
from ._composites import COMPLEX_DEFINITIONS, DEFINITIONS
from ._dispatcher import Op, by_name, is_complex64, is_written, name_of, overloads, tensors_in
from ._fallback import require_one_device, run_on_cpu

_HELD = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_HELD |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}
# PyTorch's definition gives the attention weights where the op gives their log-sum-exp.
_MISDEFINED = {"_scaled_dot_product_flash_attention_for_cpu"}


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: set[tuple[str, bool]] = set()


_running = _Running()


def dispatch(op: Op, *arguments: Any, **keywords: Any) -> Any:
    """Runs any op that has no kernel of its own."""
    values = [*arguments, *keywords.values()]
    is_complex = is_complex64(values)
    call, definition = (name_of(op), is_complex), _definition_of(op, is_complex)
    dtypes = {tensor.dtype for tensor in tensors_in(values)} | {keywords.get("dtype") or torch.float32}
    if not (dtypes <= _HELD or is_complex):
        return run_on_cpu(op, "Singlet has no such dtype", arguments, keywords)
    # Many of PyTorch's definitions end in the op that they define.
    if definition is not None and call not in _running.calls:
        require_one_device(op, by_name(op, arguments, keywords))
        _running.calls.add(call)
        try:
            # Autocast has had its say on the op, and must not round the products inside it.
            with _autocast.suspended():
                return definition(*arguments, **keywords)
        except (torch.OutOfMemoryError, Warning):
            raise
        except Exception:
            # The CPU's kernel either takes these arguments, or has the error for them that users know.
            pass
        finally:
            _running.calls.discard(call)
    return run_on_cpu(op, "Singlet has no kernel for it", arguments, keywords)


@functools.cache
def _definition_of(op: Op, is_complex: bool) -> Callable[..., Any] | None:
    if op.namespace != "aten" or name_of(op) in _MISDEFINED:
        return None
    own = COMPLEX_DEFINITIONS if is_complex else DEFINITIONS
    functional = op if op in own else _functional_form(op)
    definition = own.get(functional) or decomposition_table.get(functional)
    if definition is None or functional is op:
        return definition or decomposition_table.get(op)
    return functools.partial(_write_results, op, definition)


def _functional_form(op: Op) -> Op:
    """The overload that returns what an in-place or `out` one writes, or else the op itself."""
    if not any(map(is_written, op._schema.arguments)):
        return op

    def inputs(one: Op) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in one._schema.arguments if not argument.is_out]

    candidates = overloads(name_of(op).removesuffix("_"))
    alike = (one for one in candidates if inputs(one) == inputs(op) and not any(map(is_written, one._schema.arguments)))
    return next(alike, op)


def _write_results(op: Op, definition: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    outs = [keywords.pop(argument.name) for argument in op._schema.arguments if argument.is_out]
    targets, results = outs or arguments[:1], list(tensors_in(definition(*arguments, **keywords)))
    for target, result in zip(targets, results, strict=True):
        if not torch.can_cast(result.dtype, target.dtype) or not (outs or target.shape == result.shape):
            raise RuntimeError("the result does not fit its target")
    for target, result in zip(targets, results):
        target.resize_(result.shape).copy_(result)
    return targets[0] if len(targets) == 1 else tuple(targets)
