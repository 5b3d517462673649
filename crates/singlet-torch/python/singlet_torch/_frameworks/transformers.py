"""Every name of transformers' that is replaced, each with its reason."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .._dispatcher import DEVICE
from .._messages import say_preferred
from .._patches import replace
from . import random_state
from .choice import built_in_accelerator

_AUTOMATIC_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")


def _patch_training_arguments(module: ModuleType) -> None:
    """They go through a list of their own after Accelerate has chosen, and refuse bf16 on any device not in it."""

    def following_accelerate(chosen: property) -> property:
        def device(arguments: Any) -> torch.device:
            own, accelerates = chosen.__get__(arguments), getattr(arguments.distributed_state, "device", None)
            return DEVICE if own.type == "cpu" and accelerates == DEVICE else own

        return property(device)

    replace(module.TrainingArguments, "device", following_accelerate)
    replace(module, "is_torch_bf16_gpu_available", lambda has: lambda: has() or not torch.cuda.is_available())


def _patch_trainer(module: ModuleType) -> None:
    """Its checkpoints hold the random states of a fixed list of devices, so dropout would not resume."""

    def saving(save: Callable[..., None]) -> Callable[..., None]:
        def save_rng_state(trainer: Any, folder: str) -> None:
            save(trainer, folder)
            if trainer.args.device == DEVICE:
                random_state.save(folder, trainer.args.process_index)

        return save_rng_state

    def loading(load: Callable[..., None]) -> Callable[..., None]:
        def load_rng_state(trainer: Any, folder: str | None) -> None:
            load(trainer, folder)
            if folder is not None:
                random_state.load(folder, trainer.args.process_index)

        return load_rng_state

    replace(module.Trainer, "_save_rng_state", saving)
    replace(module.Trainer, "_load_rng_state", loading)


def _patch_models(module: ModuleType) -> None:
    """An automatic `device_map` leaves out a device whose free memory is unknown, and wgpu does not tell it."""

    def preferring_singlet(method: Any) -> Any:
        @functools.wraps(method.__func__)
        def from_pretrained(cls: type, *arguments: Any, **keywords: Any) -> Any:
            is_automatic = keywords.get("device_map") in _AUTOMATIC_MAPS and keywords.get("max_memory") is None
            if is_automatic and not built_in_accelerator():
                say_preferred("transformers")
                keywords["device_map"] = DEVICE
            return method.__func__(cls, *arguments, **keywords)

        return classmethod(from_pretrained)

    replace(module.PreTrainedModel, "from_pretrained", preferring_singlet)


def _patch_hub_kernels(module: ModuleType) -> None:
    """Loading a model and `train()` look for kernels on the Hub, and raise for a device that is not in a list."""

    def passing_over_singlet(original: Callable[..., Any]) -> Callable[..., Any]:
        def kernelize(model: Any, **keywords: Any) -> Any:
            return model if keywords.get("device") == "singlet" else original(model, **keywords)

        return kernelize

    # It is there only beside the `kernels` package.
    if hasattr(module, "_kernels_kernelize"):
        replace(module, "_kernels_kernelize", passing_over_singlet)


def _patch_pipelines(module: ModuleType) -> None:
    """A pipeline picks from a fixed list of devices, and would move a model from singlet to the CPU."""

    def preferring_singlet(initialize: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(initialize)
        def __init__(*arguments: Any, **keywords: Any) -> None:
            call = inspect.signature(initialize).bind(*arguments, **keywords)
            model, device = call.arguments["model"], call.arguments.get("device")
            if device in (None, 0) and getattr(model, "hf_device_map", None) is None:
                if device is None and model.device.type == "singlet":
                    call.arguments["device"] = DEVICE
                elif not built_in_accelerator():
                    say_preferred("transformers")
                    call.arguments["device"] = DEVICE
            initialize(*call.args, **call.kwargs)

        return __init__

    replace(module.Pipeline, "__init__", preferring_singlet)


PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "transformers.training_args": _patch_training_arguments,
    "transformers.trainer": _patch_trainer,
    "transformers.modeling_utils": _patch_models,
    "transformers.integrations.hub_kernels": _patch_hub_kernels,
    "transformers.pipelines.base": _patch_pipelines,
}
