"""Looking up ATen's ops, and registering kernels for them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import torch

Op: TypeAlias = torch._ops.OpOverload
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

DEVICE = torch.device("singlet", 0)
BACKEND = "PrivateUse1"
# A kernel with these keys needs no backward op: autograd differentiates the ops that it calls.
ABOVE_AUTOGRAD = (BACKEND, "AutogradPrivateUse1")

# A registration lasts as long as its library does.
_aten = torch.library.Library("aten", "IMPL")
_every_op = torch.library.Library("_", "IMPL")


def find(name: str) -> Op:
    """The op with a name such as `add.Tensor` or `view`."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def find_all(names: Iterable[str]) -> Iterator[Op]:
    """Those of the ops that this PyTorch has. Each version drops a few, and then no program can call them."""
    for name in names:
        with contextlib.suppress(AttributeError):
            yield find(name)


def name_of(op: Op) -> str:
    """The name without the namespace of ATen or the overload."""
    return op._schema.name.removeprefix("aten::")


def overloads(name: str) -> Iterator[Op]:
    """The overloads that reach a device's kernel, and that PyTorch did not derive from another."""
    for overload in getattr(torch.ops.aten, name).overloads() if hasattr(torch.ops.aten, name) else []:
        op = find(f"{name}.{overload}")
        if not torch._C._dispatch_has_kernel(op.name()) or torch.Tag.generated in op.tags:
            continue
        if not has_kernel(op, "CompositeImplicitAutograd") or has_kernel(op, "CPU") or has_kernel(op, "CUDA"):
            yield op


def has_kernel(op: Op, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_written(argument: torch.Argument) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


def by_name(op: Op, arguments: Arguments, keywords: Keywords) -> Keywords:
    return {parameter.name: argument for parameter, argument in zip(op._schema.arguments, arguments)} | keywords


def register(op: Op, kernel: Callable[..., Any], key: str = BACKEND) -> None:
    _aten.impl(op, kernel, key)


def register_for_every_op(kernel: Callable[..., Any], key: str) -> None:
    _every_op.fallback(kernel, key)


def implements(*names: str, keys: tuple[str, ...] = (BACKEND,)) -> Callable[[_Kernel], _Kernel]:
    """Registers the decorated function as the kernel of these ops."""

    def decorate(kernel: _Kernel) -> _Kernel:
        for op in find_all(names):
            for key in keys:
                register(op, kernel, key)
        return kernel

    return decorate


def cpu_kernel(op: Op) -> Callable[..., Any]:
    """The CPU's kernel, to be run on tensors of the device. It must not touch their memory."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    return functools.partial(torch.library.get_kernel(op, "CPU").call_boxed, keys)


def is_ours(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "singlet"


def as_number(value: Any) -> Any:
    """Autograd keeps a Python number as a tensor on the CPU with no axes. This undoes that."""
    return value.item() if isinstance(value, torch.Tensor) and value.is_cpu and not value.dim() else value


def is_complex64(values: Iterable[Any]) -> bool:
    """Whether an op on these tensors, numbers and dtypes computes in complex64."""
    values = list(values)
    if any(tensor.dim() for tensor in tensors_in(values)):
        values = list(map(as_number, values))
    dtypes = {tensor.dtype for tensor in tensors_in(values)} | {one for one in values if isinstance(one, torch.dtype)}
    if any(isinstance(one, complex) for one in values):
        dtypes.add(torch.get_default_dtype().to_complex())
    inexact = {dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex}
    return inexact - {torch.float32} == {torch.complex64}


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value) if isinstance(value, torch.Tensor) else value
