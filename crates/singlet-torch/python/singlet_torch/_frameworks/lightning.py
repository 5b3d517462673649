"""Every name of Lightning's and Fabric's that is replaced, each with its reason."""

import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .. import singlet
from .._dispatcher import DEVICE
from .._messages import say_preferred
from .._patches import replace


def _accelerator_class(base: Any) -> Any:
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
            count = 1 if devices in (-1, "-1", [0]) else devices
            if not str(count).isdecimal() or int(count) < 1:
                raise ValueError(f"for singlet, `devices` is a number of processes, and not {devices!r}")
            return int(count)

        # Each process calls its own adapter by the same name.
        get_parallel_devices = staticmethod(lambda count: [DEVICE] * count)
        auto_device_count = staticmethod(singlet.device_count)
        is_available = staticmethod(singlet.is_available)
        name = staticmethod(lambda: "singlet")

    return SingletAccelerator


def _patch_connector(package: str, connector_name: str, module: ModuleType) -> None:
    """A registered accelerator is never picked, gets a strategy on the CPU, and has its autocast set to CUDA's."""
    accelerators = importlib.import_module(f"{package}.accelerators")
    accelerator = _accelerator_class(accelerators.Accelerator)
    registry = getattr(accelerators, "AcceleratorRegistry", None) or accelerators.ACCELERATOR_REGISTRY
    registry.register("singlet", accelerator, description="Any GPU that wgpu reaches")

    def before_the_cpu(choose: Callable[[], str]) -> Any:
        def choose_accelerator() -> str:
            if (chosen := choose()) != "cpu":
                return chosen
            say_preferred("Lightning")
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
            return module.SingleDeviceStrategy(DEVICE) if is_ours else strategy

        return choose_strategy

    def for_singlet(choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def choose_precision(connector: Any) -> Any:
            if not isinstance(connector.accelerator, accelerator):
                return choose(connector)
            with warnings.catch_warnings():
                # That is the scaler of the plugin that is replaced here.
                warnings.filterwarnings("ignore", ".*GradScaler is enabled, but CUDA is not available")
                plugin = choose(connector)
            is_misplaced = type(plugin) is module.MixedPrecision and plugin.device != "singlet"
            return module.MixedPrecision(plugin.precision, "singlet") if is_misplaced else plugin

        return choose_precision

    connector = getattr(module, connector_name)
    replace(connector, "_choose_auto_accelerator", before_the_cpu)
    replace(connector, "_choose_gpu_accelerator_backend", as_last_gpu)
    replace(connector, "_choose_strategy", on_singlet)
    replace(connector, "_check_and_init_precision", for_singlet)


def _patch_ddp(name: str, module: ModuleType) -> None:
    """It takes any device but the CPU for CUDA, and would start a stream on it."""

    def without_ids(ids_of: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda strategy: None if strategy.root_device == DEVICE else ids_of(strategy)

    replace(module.DDPStrategy, name, without_ids)


PATCHES: dict[str, Callable[[ModuleType], None]] = {}
for _package in ("lightning.pytorch", "pytorch_lightning"):
    _patch = functools.partial(_patch_connector, _package, "_AcceleratorConnector")
    PATCHES[f"{_package}.trainer.connectors.accelerator_connector"] = _patch
    PATCHES[f"{_package}.strategies.ddp"] = functools.partial(_patch_ddp, "determine_ddp_device_ids")
for _package in ("lightning.fabric", "lightning_fabric"):
    PATCHES[f"{_package}.connector"] = functools.partial(_patch_connector, _package, "_Connector")
    PATCHES[f"{_package}.strategies.ddp"] = functools.partial(_patch_ddp, "_determine_ddp_device_ids")
