"""What happens when an optimizer has stepped."""

import weakref
from typing import Any

import torch

from . import _native
from ._dispatcher import is_ours
from ._messages import warn

# By their ids: parameters that were on the device, and were moved off it.
_departed: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
_checked: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def note_departure(parameter: torch.Tensor) -> None:
    _departed[id(parameter)] = parameter
    _checked.clear()


def after_step(optimizer: torch.optim.Optimizer, arguments: Any, keywords: Any) -> None:
    _native.end_step()
    if not _departed or optimizer in _checked:
        return
    # Trainers move a model to the device that they have picked, whichever it was on.
    _checked.add(optimizer)
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    moved = next((one for one in parameters if id(one) in _departed and not is_ours(one)), None)
    if moved is not None:
        warn(f"a model that was on singlet has been moved, and is training on {moved.device}")
