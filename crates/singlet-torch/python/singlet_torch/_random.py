"""Generators for the device. Singlet's own is a seed and a counter, so one of the CPU's can stand behind any draw."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch

from . import _native

CpuGenerator: TypeAlias = torch.Generator


class DeviceGenerator(CpuGenerator):
    """What `torch.Generator("singlet")` gives."""

    @property
    def device(self) -> torch.device:
        return torch.device("singlet")


class _AnyGenerator(type(CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator) if cls is Generator else super().__instancecheck__(instance)


class Generator(CpuGenerator, metaclass=_AnyGenerator):
    """Takes the place of `torch.Generator`, and differs from it only for the device."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type == "singlet":
            return DeviceGenerator("cpu")
        return CpuGenerator(device) if cls is Generator else super().__new__(cls, device)


def seed_from(generator: torch.Generator) -> int:
    """Advances a generator, and returns a seed for one draw on the device."""
    return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))


@contextlib.contextmanager
def cpu_drawing_for_device() -> Iterator[None]:
    """Has the CPU's default generator follow the device's for a while, and leaves its own state as it was."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(_native.next_seed())
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
