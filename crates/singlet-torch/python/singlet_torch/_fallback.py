"""The last tier: PyTorch's CPU kernel runs on copies of the arguments, and the report counts it."""

import contextlib
from typing import Any

import torch

from . import _native, _random
from ._dispatcher import Arguments, Keywords, Op, by_name, is_ours, is_written, map_tensors, name_of, tensors_in
from ._transfer import copy, download, upload

# Arguments that PyTorch takes from the CPU, whichever device the others are on.
_MAY_BE_ON_CPU = {"indices", "lengths", "input_lengths", "target_lengths", "batch_sizes"}
# Arguments that an op writes although its schema does not say so.
_ALSO_WRITTEN = {"native_batch_norm": {"running_mean", "running_var"}}


def require_one_device(op: Op, arguments: Keywords) -> None:
    for name, argument in arguments.items():
        for tensor in tensors_in(argument):
            if not is_ours(tensor) and (tensor.dim() > 0 or not tensor.is_cpu) and name not in _MAY_BE_ON_CPU:
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but `{name_of(op)}` got `{name}` on "
                    f"{tensor.device} and others on singlet:0"
                )


def run_on_cpu(op: Op, reason: str, arguments: Arguments, keywords: Keywords) -> Any:
    if op.is_view:
        raise NotImplementedError(f"singlet cannot make the view `{name_of(op)}`")
    given = by_name(op, arguments, keywords)
    require_one_device(op, given)
    # By the id of each tensor on the device, so that one that is given twice stays one.
    copies = {id(tensor): download(tensor) for tensor in tensors_in(list(given.values())) if is_ours(tensor)}
    on_cpu = {name: map_tensors(lambda one: copies.get(id(one), one), value) for name, value in given.items()}
    if "device" in on_cpu:
        on_cpu["device"] = torch.device("cpu")
    for parameter in op._schema.arguments:
        # A number that was given for a tensor arrives as a number, and not every op takes it back as one.
        if parameter.type == torch._C.TensorType.get() and isinstance(on_cpu.get(parameter.name), (int, float)):
            on_cpu[parameter.name] = _as_operand(op, on_cpu[parameter.name], list(copies.values()))

    draws = torch.Tag.nondeterministic_seeded in op.tags and given.get("generator") is None
    with _random.cpu_drawing_for_device() if draws else contextlib.nullcontext():
        values = list(on_cpu.values())
        result = op(*values[: len(arguments)], **{name: on_cpu[name] for name in keywords})

    # Only now, so that a wrong call gets PyTorch's own error and is not counted.
    moved = [*copies.values(), *tensors_in(result)]
    dtype = moved[0].dtype if moved else torch.get_default_dtype()
    size = sum(tensor.nbytes for tensor in moved if tensor.layout == torch.strided and not tensor.is_nested)
    _native.count_fallback(name_of(op), dtype, reason, size)

    names = {one.name for one in op._schema.arguments if is_written(one)} | _ALSO_WRITTEN.get(name_of(op), set())
    written = {id(copies[id(one)]): one for name in names for one in tensors_in(given.get(name)) if is_ours(one)}
    for tensor in written.values():
        copy(tensor.resize_(copies[id(tensor)].shape), copies[id(tensor)])
    # PyTorch leaves the version counters of tensors in a list to the kernel.
    torch.autograd.graph.increment_version(
        [tensor for name in names if isinstance(given.get(name), list) for tensor in given[name]]
    )
    return map_tensors(lambda host: written[id(host)] if id(host) in written else upload(host), result)


def _as_operand(op: Op, number: float, others: list[torch.Tensor]) -> Any:
    if torch._C._should_allow_numbers_as_tensors(name_of(op)) or not others:
        return number
    return torch.tensor(number, dtype=torch.result_type(others[0], number), device="cpu")
