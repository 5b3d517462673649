"""Every name of PyTorch's that is replaced, each with its reason. The frameworks' are in `_frameworks`.

`tests/test_patches.py` has a test for each, and `tests/ranks.py` for those of `torch.distributed`.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from . import _distributed, _native, _random, singlet
from ._dispatcher import is_ours
from ._views import new_storage

# An update is about 20 ops for each parameter, and the planner fuses ops that are up to 512 apart.
_GROUP_SIZE = 12
_MEMORY_FUNCTIONS = "empty_cache memory_allocated max_memory_allocated max_memory_reserved reset_peak_memory_stats"
_ALLOCATOR_FUNCTIONS = "get_memory_info memory_reserved memory_stats reset_accumulated_memory_stats"
_RANDOM_FUNCTIONS = "get_rng_state get_rng_state_all initial_seed"


def replace(owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    """Sets an attribute to what `wrap` makes of the one that is there."""
    if not hasattr(owner, name):
        raise ImportError(
            f"singlet_torch does not fit the installed version of {owner.__name__}, which has no `{name}`\n"
            "help: upgrade singlet-torch, or install a version that its manual names"
        )
    setattr(owner, name, wrap(getattr(owner, name)))


def patch_torch() -> None:
    replace(torch.autograd, "_engine_run_backward", _guarded_backward)
    replace(torch.UntypedStorage, "__new__", _allocating_storage)
    replace(torch.UntypedStorage, "new", _allocating_empty_storage)
    replace(torch._TorchCompileInductorWrapper, "__call__", _leaving_fusion_to_singlet)
    replace(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", _in_small_groups)
    # The device's generator would have to be written in C++.
    replace(torch, "Generator", lambda _: _random.Generator)
    # Transformer layers look here for the devices that have their fused inference kernels and nested tensors.
    replace(torch.utils.backend_registration, "_privateuse1_backend_name", lambda _: "privateuseone")
    _patch_accelerator_module()
    if torch.distributed.is_available():
        # A group that is given no backend asks for the accelerator's, and then serves no other device.
        torch.distributed.Backend.default_device_backend_map["singlet"] = "gloo"
        replace(torch.distributed.BackendConfig, "__init__", _serving_both_with_gloo)
        replace(torch.nn.parallel.DistributedDataParallel, "_ddp_init_helper", _ready_for_unused_parameters)


def _patch_accelerator_module() -> None:
    """These ask the device's C++ streams, allocator and generator, which do not exist."""
    replace(torch.accelerator, "synchronize", lambda _: singlet.synchronize)
    for module in (torch.accelerator, torch.accelerator.memory):
        for name in _MEMORY_FUNCTIONS.split():
            replace(module, name, functools.partial(_ours, name))
        for name in _ALLOCATOR_FUNCTIONS.split():
            replace(module, name, _refusing)
    # PyTorch has it from 2.14 on.
    if random := getattr(torch.accelerator, "random", None):
        for name in _RANDOM_FUNCTIONS.split():
            replace(random, name, functools.partial(_ours, name))


def _ready_for_unused_parameters(initialize: Callable[..., None]) -> Callable[..., None]:
    """To tell the other ranks which parameters it used, the reducer insists on pinned memory."""

    def _ddp_init_helper(model: Any, *arguments: Any, **keywords: Any) -> None:
        if model.device_type == "singlet" and (model.find_unused_parameters or model.static_graph):
            _distributed.pretend_to_pin()
        initialize(model, *arguments, **keywords)

    return _ddp_init_helper


def _serving_both_with_gloo(initialize: Callable[..., None]) -> Callable[..., None]:
    def __init__(config: Any, backend: Any) -> None:
        initialize(config, backend)
        backends = config.device_backend_map
        if "gloo" in (backends.get("cpu"), backends.get("singlet")):
            config.device_backend_map = {"cpu": "gloo", **backends, "singlet": backends.get("singlet", "gloo")}
        if backend == "undefined" and torch.cuda.is_available() and torch.distributed.is_nccl_available():
            config.device_backend_map["cuda"] = "nccl"

    return __init__


def _ours(name: str, original: Any) -> Any:
    return getattr(singlet, name)


def _refusing(original: Callable[..., Any]) -> Callable[..., Any]:
    def refuse(*arguments: Any) -> Any:
        raise NotImplementedError(
            f"singlet has no figures for `{original.__name__}`\n"
            "help: it has `memory_allocated`, `max_memory_allocated` and `max_memory_reserved`"
        )

    return refuse


class _Depth(threading.local):
    """How many backward passes are running on this thread. A checkpoint starts one inside another."""

    passes = 0


def _guarded_backward(run: Callable[..., Any]) -> Callable[..., Any]:
    """Raises the exception that the device guard set aside, and marks the steps of a loop that has no optimizer."""
    depth = _Depth()

    @functools.wraps(run)
    def run_backward(*arguments: Any, **keywords: Any) -> Any:
        if not _native.is_open():
            return run(*arguments, **keywords)
        if not depth.passes:
            _native.before_backward()
        depth.passes += 1
        try:
            # Kernels only record, so a thread of autograd's own would gain nothing, and hide the exception.
            with torch.autograd.set_multithreading_enabled(False):
                return run(*arguments, **keywords)
        except BaseException:
            exception = _native.take_exception()
            if exception is None:
                raise
        finally:
            depth.passes -= 1
            _native.after_backward()
        raise exception

    return run_backward


class _Groups(list[tuple[Any, Any]]):
    """As much of a dict as the optimizers use, in which a key may repeat."""

    def items(self) -> list[tuple[Any, Any]]:
        return self

    def values(self) -> list[Any]:
        return [group for _, group in self]


def _in_small_groups(group: Callable[..., Any]) -> Any:
    """A `foreach` optimizer takes each op through all its parameters, which puts one parameter's ops too far apart to
    fuse, and its temporaries in memory. So it gets a few parameters at a time."""

    def group_tensors(lists: Any, with_indices: bool = False) -> Any:
        groups = group(lists, with_indices)
        if torch.compiler.is_compiling() or all(device.type != "singlet" for device, _ in groups):
            return groups
        return _Groups(
            (key, ([one[part] for one in tensors], indices[part]))
            for key, (tensors, indices) in groups.items()
            for part in (slice(start, start + _GROUP_SIZE) for start in range(0, len(tensors[0]), _GROUP_SIZE))
        )

    return staticmethod(group_tensors)


def _allocating_storage(new: Callable[..., Any]) -> Any:
    """`deepcopy` and `torch.load` make storages, and would call an allocator that does not exist."""

    def __new__(cls: type, *arguments: Any, **keywords: Any) -> torch.UntypedStorage:
        device = keywords.get("device")
        if device is None or torch.device(device).type != "singlet":
            return new(cls, *arguments, **keywords)
        if not arguments or isinstance(arguments[0], int):
            return new_storage(arguments[0] if arguments else 0)
        return torch.tensor(arguments[0], dtype=torch.uint8, device=device).untyped_storage()

    return staticmethod(__new__)


def _allocating_empty_storage(new: Callable[..., Any]) -> Callable[..., Any]:
    """The same for `storage.new()`."""
    return lambda storage: new_storage(0) if storage.device.type == "singlet" else new(storage)


def _leaving_fusion_to_singlet(compile_graph: Callable[..., Any]) -> Callable[..., Any]:
    """Inductor has no code generator for the device, and Singlet fuses the graph's ops anyway."""

    def __call__(compiler: Any, graph: Any, inputs: Any, **keywords: Any) -> Any:
        values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
        return graph.forward if any(map(is_ours, values)) else compile_graph(compiler, graph, inputs, **keywords)

    return __call__
