"""The name of safetensors' that is replaced. PEFT loads every adapter through it, onto PyTorch's accelerator."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .._patches import replace


class _Uploading:
    """A file that is open on the CPU, and gives its tensors on `device`."""

    def __init__(self, file: Any, device: str) -> None:
        self._file, self._device = file, device

    def __enter__(self) -> "_Uploading":
        self._file.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._file.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self._file.offset_keys()}

    def get_slice(self, name: str) -> Any:
        raise NotImplementedError("safetensors cannot slice onto singlet\nhelp: open the file on the CPU")


def _patch_opening(module: ModuleType) -> None:
    """It refuses any device that is not in a list."""

    def through_the_cpu(original: Callable[..., Any]) -> Callable[..., Any]:
        def safe_open(filename: Any, framework: str, device: Any = "cpu", **keywords: Any) -> Any:
            if str(device).partition(":")[0] != "singlet":
                return original(filename, framework, device, **keywords)
            return _Uploading(original(filename, framework, "cpu", **keywords), device)

        return safe_open

    replace(module, "safe_open", through_the_cpu)


PATCHES: dict[str, Callable[[ModuleType], None]] = {"safetensors.torch": _patch_opening}
