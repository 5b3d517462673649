"""The device's random state, in the checkpoint of a framework that would leave it out."""

from pathlib import Path

import torch

from .. import singlet


def save(folder: str, rank: int) -> None:
    torch.save(singlet.get_rng_state(), _file(folder, rank))


def load(folder: str, rank: int) -> None:
    """Does nothing for a checkpoint from another device."""
    if (file := _file(folder, rank)).is_file():
        singlet.set_rng_state(torch.load(file, weights_only=True))


def _file(folder: str, rank: int) -> Path:
    return Path(folder, f"rng_state_singlet_{rank}.pth")
