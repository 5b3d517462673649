"""Every name of Accelerate's and transformers' that is replaced, each with its reason."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .. import singlet
from .._dispatcher import DEVICE
from .._messages import say_preferred
from .._patches import replace


def _patch_state(module: ModuleType) -> None:
    """It knows a fixed list of devices, and under `torchrun` would have each rank of any other train alone."""

    def preferring_singlet(default: property) -> property:
        def default_device(state: Any) -> torch.device:
            if (device := default.__get__(state)).type != "cpu":
                return device
            say_preferred("Accelerate")
            return DEVICE

        return property(default_device)

    def joining_over_gloo(prepare: Callable[..., Any]) -> Callable[..., Any]:
        def prepare_backend(state: Any, cpu: bool = False, *arguments: Any) -> Any:
            backend, kind = prepare(state, cpu, *arguments)
            if cpu or kind != module.DistributedType.NO or "LOCAL_RANK" not in os.environ:
                return backend, kind
            state.device = state.device or state.default_device
            return ("gloo", module.DistributedType.MULTI_CPU) if state.device.type == "singlet" else (backend, kind)

        return prepare_backend

    replace(module.PartialState, "default_device", preferring_singlet)
    replace(module.PartialState, "_prepare_backend", joining_over_gloo)


def _patch_accelerator(module: ModuleType) -> None:
    """Its constructor refuses fp16 on any device that is not in a list, and would make the scaler for CUDA."""
    in_construction: set[int] = set()

    def scales_on_singlet(accelerator: Any) -> bool:
        return accelerator.state.device.type == "singlet" and accelerator.state.mixed_precision == "fp16"

    def hidden_from_the_list(own: property) -> property:
        def device(accelerator: Any) -> torch.device:
            is_hidden = id(accelerator) in in_construction and scales_on_singlet(accelerator)
            return torch.device("cpu") if is_hidden else own.__get__(accelerator)

        return property(device)

    def with_a_scaler(initialize: Callable[..., None]) -> Callable[..., None]:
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

        return __init__

    replace(module.Accelerator, "device", hidden_from_the_list)
    replace(module.Accelerator, "__init__", with_a_scaler)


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

    def file_of(trainer: Any, folder: str) -> Path:
        return Path(folder, f"rng_state_singlet_{trainer.args.process_index}.pth")

    def saving(save: Callable[..., None]) -> Callable[..., None]:
        def save_rng_state(trainer: Any, folder: str) -> None:
            save(trainer, folder)
            if trainer.args.device == DEVICE:
                torch.save(singlet.get_rng_state(), file_of(trainer, folder))

        return save_rng_state

    def loading(load: Callable[..., None]) -> Callable[..., None]:
        def load_rng_state(trainer: Any, folder: str | None) -> None:
            load(trainer, folder)
            if folder is not None and file_of(trainer, folder).is_file():
                singlet.set_rng_state(torch.load(file_of(trainer, folder), weights_only=True))

        return load_rng_state

    replace(module.Trainer, "_save_rng_state", saving)
    replace(module.Trainer, "_load_rng_state", loading)


PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "accelerate.state": _patch_state,
    "accelerate.accelerator": _patch_accelerator,
    "transformers.training_args": _patch_training_arguments,
    "transformers.trainer": _patch_trainer,
}
