"""Every name of Accelerate's, transformers' and Lightning's that is replaced, each with its reason.

A framework is patched when it is imported, before or after this package. `tests/test_frameworks.py` has the tests.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from . import singlet
from ._messages import say
from ._patches import replace

_DEVICE = torch.device("singlet", 0)


@functools.cache
def _say_preferred(framework: str) -> None:
    say(f"{framework} would have picked the CPU, and takes singlet instead")


def _patch_accelerate(module: ModuleType) -> None:
    """It knows a fixed list of devices."""

    def preferring_singlet(default: property) -> property:
        def default_device(state: Any) -> torch.device:
            if (device := default.__get__(state)).type != "cpu":
                return device
            _say_preferred("Accelerate")
            return _DEVICE

        return property(default_device)

    replace(module.PartialState, "default_device", preferring_singlet)


def _patch_training_arguments(module: ModuleType) -> None:
    """They go through a list of their own after Accelerate has chosen, and refuse bf16 on any device not in it."""

    def following_accelerate(chosen: property) -> property:
        def device(arguments: Any) -> torch.device:
            own, accelerates = chosen.__get__(arguments), getattr(arguments.distributed_state, "device", None)
            return _DEVICE if own.type == "cpu" and accelerates == _DEVICE else own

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
            if trainer.args.device == _DEVICE:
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


def _lightning_accelerator(base: Any) -> Any:
    class SingletAccelerator(base):
        def setup_device(self, device: torch.device) -> None:
            if device.type != "singlet":
                raise ValueError(f"the accelerator is singlet, but the strategy's device is {device}")

        def teardown(self) -> None:
            """Nothing was set up."""

        def get_device_stats(self, device: Any) -> dict[str, Any]:
            return {name: figure for name, figure in singlet.report().items() if isinstance(figure, (int, float))}

        @staticmethod
        def parse_devices(devices: Any) -> int:
            if devices not in (1, -1, "1", "-1", [0]):
                raise ValueError(
                    f'singlet is one device, not {devices!r}; for several processes, pass accelerator="cpu"'
                )
            return 1

        get_parallel_devices = staticmethod(lambda devices: [_DEVICE])
        auto_device_count = staticmethod(singlet.device_count)
        is_available = staticmethod(singlet.is_available)
        name = staticmethod(lambda: "singlet")

    return SingletAccelerator


def _patch_lightning(package: str, connector_name: str, module: ModuleType) -> None:
    """A registered accelerator is never picked, gets a strategy on the CPU, and has its autocast set to CUDA's."""
    accelerators = importlib.import_module(f"{package}.accelerators")
    accelerator = _lightning_accelerator(accelerators.Accelerator)
    registry = getattr(accelerators, "AcceleratorRegistry", None) or accelerators.ACCELERATOR_REGISTRY
    registry.register("singlet", accelerator, description="Any GPU that wgpu reaches")

    def before_the_cpu(choose: Callable[[], str]) -> Any:
        def choose_accelerator() -> str:
            if (chosen := choose()) != "cpu":
                return chosen
            _say_preferred("Lightning")
            return "singlet"

        return staticmethod(choose_accelerator)

    def as_last_gpu(choose: Callable[[], str]) -> Any:
        others = (accelerators.CUDAAccelerator, accelerators.MPSAccelerator)
        return staticmethod(lambda: choose() if any(other.is_available() for other in others) else "singlet")

    def on_singlet(choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def choose_strategy(connector: Any) -> Any:
            strategy = choose(connector)
            is_ours = isinstance(connector.accelerator, accelerator) and isinstance(
                strategy, module.SingleDeviceStrategy
            )
            return module.SingleDeviceStrategy(_DEVICE) if is_ours else strategy

        return choose_strategy

    def for_singlet(choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def choose_precision(connector: Any) -> Any:
            plugin = choose(connector)
            is_misplaced = type(plugin) is module.MixedPrecision and plugin.device != "singlet"
            is_ours = isinstance(connector.accelerator, accelerator)
            return module.MixedPrecision(plugin.precision, "singlet") if is_ours and is_misplaced else plugin

        return choose_precision

    connector = getattr(module, connector_name)
    replace(connector, "_choose_auto_accelerator", before_the_cpu)
    replace(connector, "_choose_gpu_accelerator_backend", as_last_gpu)
    replace(connector, "_choose_strategy", on_singlet)
    replace(connector, "_check_and_init_precision", for_singlet)


_PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "accelerate.state": _patch_accelerate,
    "transformers.training_args": _patch_training_arguments,
    "transformers.trainer": _patch_trainer,
}
for _package in ("lightning.pytorch", "pytorch_lightning"):
    _patch = functools.partial(_patch_lightning, _package, "_AcceleratorConnector")
    _PATCHES[f"{_package}.trainer.connectors.accelerator_connector"] = _patch
for _package in ("lightning.fabric", "lightning_fabric"):
    _PATCHES[f"{_package}.connector"] = functools.partial(_patch_lightning, _package, "_Connector")


class _PatchingFinder(importlib.abc.MetaPathFinder):
    """Has the other finders load a framework's module, and patches it once it has run."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in _PATCHES:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader)
        return spec


class _PatchingLoader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _PATCHES[module.__name__](module)


def patch_frameworks() -> None:
    for name, patch in _PATCHES.items():
        if name in sys.modules:
            patch(sys.modules[name])
    sys.meta_path.insert(0, _PatchingFinder())
