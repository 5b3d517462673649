"""The schedule of `GradScaler`."""

import torch
from torch import Tensor

from .table import defines


@defines("_amp_update_scale_")
def update_scale(
    scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    """This waits for the flag, so that the host knows the scale: `GradScaler` inverts it in f64."""
    if found_inf.item():
        streak.zero_()
        return scale.fill_(scale.item() * backoff)
    count = int(streak.item()) + 1
    streak.fill_(count % interval)
    grown = scale.item() * growth
    return scale.fill_(grown) if count == interval and grown <= torch.finfo(scale.dtype).max else scale
