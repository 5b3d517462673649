"""`torch.singlet`: the device's counterpart of `torch.cuda`.

A process has one device. Functions take a `device` argument as their namesakes do, and it changes nothing.
"""

import contextlib
import json
import os
import secrets
import struct
from typing import Any

import torch

from . import _native

_RANDOM_STATE = struct.Struct("<QQ")


def report() -> dict[str, Any]:
    """What the device has done: its dispatches, pipelines and memory, and in `fallbacks` all that ran on the CPU."""
    return json.loads(_native.report_json())


def synchronize(device: Any = None) -> None:
    """Computes every tensor that is alive, and waits."""
    _native.synchronize()


def is_available() -> bool:
    """Always true: without a GPU, the device is Singlet's CPU backend."""
    return True


def is_initialized() -> bool:
    """Whether the device has been opened, which its first use does."""
    return _native.is_open()


def init() -> None:
    """Opens the device now."""
    _native.selected()


def get_device_name(device: Any = None) -> str:
    """The adapter's name, or "CPU"."""
    return _native.selected()[0]


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    """Checks that `device` is this process's: index 0, or its local rank under `torchrun`."""
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is not None and index > 0 and str(index) != os.environ.get("LOCAL_RANK"):
        raise RuntimeError(
            f"there is no singlet:{index}, since a process has one device\n"
            "help: SINGLET_DEVICE=gpu:N chooses its adapter"
        )


def device(device: Any) -> contextlib.AbstractContextManager[None]:
    """A context in which `device` is the current one."""
    set_device(device)
    return contextlib.nullcontext()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Always true: half types are stored in two bytes and computed in f32 on every adapter."""
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def manual_seed(seed: int) -> None:
    """Restarts the device's random numbers. `torch.manual_seed` does this too."""
    _native.set_random_state(int(seed) % 2**64, 0)


manual_seed_all = manual_seed


def seed() -> None:
    """Restarts them from a seed that the operating system picks."""
    manual_seed(secrets.randbits(64))


seed_all = seed


def initial_seed(device: Any = None) -> int:
    return _native.random_state()[0]


def get_rng_state(device: Any = None) -> torch.Tensor:
    """The seed and the number of draws since, as sixteen bytes on the CPU."""
    return torch.tensor(list(_RANDOM_STATE.pack(*_native.random_state())), dtype=torch.uint8, device="cpu")


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    if new_state.dtype != torch.uint8 or new_state.shape != (_RANDOM_STATE.size,):
        raise ValueError("a random state of singlet is the sixteen bytes that `get_rng_state` gives")
    _native.set_random_state(*_RANDOM_STATE.unpack(bytes(new_state.tolist())))


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    (state,) = new_states
    set_rng_state(state)


def memory_allocated(device: Any = None) -> int:
    """The size of the storages that are alive. One that has not been computed yet takes no memory of the device."""
    return _native.allocated_bytes(False)[0]


def max_memory_allocated(device: Any = None) -> int:
    """The most that `memory_allocated` has been since `reset_peak_memory_stats`."""
    return _native.allocated_bytes(False)[1]


def reset_peak_memory_stats(device: Any = None) -> None:
    """Restarts `max_memory_allocated`."""
    _native.allocated_bytes(True)


def max_memory_reserved(device: Any = None) -> int:
    """The most memory that the device has really held since it was opened: the report's `peak_bytes`."""
    return report()["peak_bytes"] if _native.is_open() else 0


def empty_cache() -> None:
    """Has nothing to do: Singlet frees its idle buffers by itself when it needs the room."""


# `torch.manual_seed` asks for this.
_is_in_bad_fork = _native.is_in_forked_child
# Without this, `torch.utils.checkpoint` does not replay the random numbers.
_initialized = True
