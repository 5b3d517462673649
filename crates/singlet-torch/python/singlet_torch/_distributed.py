"""Collectives on tensors of the device. They go through the host, and gloo carries them there."""

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist

from ._dispatcher import BACKEND, Op, cpu_kernel, find, is_ours, map_tensors, tensors_in
from ._transfer import copy, download

# Each of these writes only its first argument.
_COLLECTIVES = """
    allreduce_ allreduce_coalesced_ broadcast_ reduce_ recv_ recv_any_source_ gather_ scatter_
    allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_ alltoall_ alltoall_base_
    reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_ send barrier
"""

_c10d = torch.library.Library("c10d", "IMPL")
_aten = torch.library.Library("aten", "IMPL")


def register_collectives() -> None:
    with warnings.catch_warnings():
        # PyTorch's own kernels would hand gloo the device's addresses, and it warns when they are replaced.
        warnings.simplefilter("ignore")
        for name in _COLLECTIVES.split():
            op = getattr(torch.ops.c10d, name).default
            _c10d.impl(op, functools.partial(_through_host, op), BACKEND, allow_override=True)


@functools.cache
def pretend_to_pin() -> None:
    """Has the CPU give ordinary memory where pinned memory is asked for, and call all memory pinned.

    Every allocation on the CPU then passes through Python, so this is done only for a program that needs it.
    """

    def allocate(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        return kernel(*arguments, **keywords | {"pin_memory": False})

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for op in map(find, ["empty.memory_format", "empty_strided"]):
            _aten.impl(op, functools.partial(allocate, cpu_kernel(op)), "CPU", allow_override=True)
        _aten.impl(find("is_pinned"), lambda tensor, device=None: True, "CPU", allow_override=True)


def _through_host(op: Op, *arguments: Any, **keywords: Any) -> Any:
    """Runs a collective to its end, so the work that it returns is already done."""
    staged = map_tensors(lambda tensor: download(tensor).contiguous() if is_ours(tensor) else tensor, arguments)
    result = op(*staged, **keywords)
    work = result[-1] if isinstance(result, tuple) else result
    if work is not None:
        dist.Work.unbox(work).wait()
    if op.__name__ not in ("send.default", "barrier.default"):
        for target, host in zip(tensors_in(arguments[0]), tensors_in(staged[0])):
            copy(target, host)
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(list(tensors_in(arguments[0])))
    done = torch._C._distributed_c10d._create_work_from_future(future).boxed()
    return (arguments[0], done) if isinstance(result, tuple) else done
