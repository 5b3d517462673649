"""Every name of Accelerate's that is replaced, each with its reason."""

import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .._dispatcher import DEVICE
from .._messages import say_preferred
from .._patches import replace
from . import random_state
from .choice import built_in_accelerator

# Later versions ask PyTorch for its accelerator through this function. Earlier ones go through a list of devices.
_DISCOVERY = "get_torch_accelerator_backend"


def _patch_discovery(module: ModuleType) -> None:
    """PyTorch names singlet as its accelerator even beside CUDA, which would take a CUDA program off its card."""

    def after_built_in_devices(discover: Callable[..., Any]) -> Callable[..., Any]:
        def get_backend(*arguments: Any, **keywords: Any) -> Any:
            other = built_in_accelerator()
            return (other, torch.get_device_module(other)) if other else discover(*arguments, **keywords)

        return get_backend

    # Its modules import the function by name, and may have done so already.
    for name, holder in list(sys.modules.items()):
        if name.startswith("accelerate.") and _DISCOVERY in vars(holder):
            replace(holder, _DISCOVERY, after_built_in_devices)


def _patch_state(module: ModuleType) -> None:
    """It knows a fixed list of devices. Under `torchrun`, the ranks of any other would train alone or on the CPU."""

    def preferring_singlet(default: property) -> property:
        def default_device(state: Any) -> torch.device:
            if (device := default.__get__(state)).type not in ("cpu", "singlet"):
                return device
            say_preferred("Accelerate")
            return DEVICE

        return property(default_device)

    def joining_over_gloo(prepare: Callable[..., Any]) -> Callable[..., Any]:
        def prepare_backend(state: Any, cpu: bool = False, *arguments: Any) -> Any:
            backend, kind = prepare(state, cpu, *arguments)
            found_no_gpu = kind in (module.DistributedType.NO, module.DistributedType.MULTI_CPU)
            if cpu or not found_no_gpu or "LOCAL_RANK" not in os.environ:
                return backend, kind
            state.device = state.device or state.default_device
            return ("gloo", module.DistributedType.MULTI_CPU) if state.device.type == "singlet" else (backend, kind)

        return prepare_backend

    replace(module.PartialState, "default_device", preferring_singlet)
    replace(module.PartialState, "_prepare_backend", joining_over_gloo)


def _patch_accelerator(module: ModuleType) -> None:
    """A version with a list of devices refuses fp16 on any other, and leaves its random state out of checkpoints."""
    if hasattr(module, _DISCOVERY):
        return
    in_construction: set[int] = set()

    def scales_on_singlet(accelerator: Any) -> bool:
        return accelerator.state.device.type == "singlet" and accelerator.state.mixed_precision == "fp16"

    def hidden_from_the_list(own: property) -> property:
        def device(accelerator: Any) -> torch.device:
            is_hidden = id(accelerator) in in_construction and scales_on_singlet(accelerator)
            return torch.device("cpu") if is_hidden else own.__get__(accelerator)

        return property(device)

    def with_scaler_and_hooks(initialize: Callable[..., None]) -> Callable[..., None]:
        # transformers reads the signature.
        @functools.wraps(initialize)
        def __init__(accelerator: Any, *arguments: Any, **keywords: Any) -> None:
            in_construction.add(id(accelerator))
            try:
                initialize(accelerator, *arguments, **keywords)
            finally:
                in_construction.remove(id(accelerator))
            if scales_on_singlet(accelerator):
                options = accelerator.scaler_handler.to_kwargs() if accelerator.scaler_handler else {}
                accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("singlet", **options)
            if accelerator.device.type == "singlet":
                _checkpoint_random_state(accelerator)

        return __init__

    replace(module.Accelerator, "device", hidden_from_the_list)
    replace(module.Accelerator, "__init__", with_scaler_and_hooks)


def _checkpoint_random_state(accelerator: Any) -> None:
    rank = accelerator.process_index
    accelerator.register_save_state_pre_hook(lambda models, weights, folder: random_state.save(folder, rank))
    accelerator.register_load_state_pre_hook(lambda models, folder: random_state.load(folder, rank))


PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "accelerate.utils.imports": _patch_discovery,
    "accelerate.state": _patch_state,
    "accelerate.accelerator": _patch_accelerator,
}
