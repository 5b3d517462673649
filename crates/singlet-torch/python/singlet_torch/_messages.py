"""What the package tells its user."""

import functools
import sys
import warnings

import torch


class SingletWarning(UserWarning):
    """An op ran on the CPU, a driver misbehaved, or a framework is about to pass over the device."""


def say(text: str) -> None:
    print(f"singlet: {text}", file=sys.stderr)


def announce(device: str, reason: str) -> None:
    say(f'using "{device}": {reason}')


@functools.cache
def say_preferred(framework: str) -> None:
    say(f"{framework} would have picked the CPU, and takes singlet instead")


def warn(text: str) -> None:
    warnings.warn(text, SingletWarning, stacklevel=2)


def check_autocast() -> None:
    """Called for a product in f32. Scripts that know only CUDA and the CPU name one of those to `torch.autocast`."""
    for device in ("cpu", "cuda"):
        if torch.is_autocast_enabled(device):
            warn(f'`torch.autocast("{device}")` leaves tensors on singlet in f32; use `torch.autocast("singlet")`')
