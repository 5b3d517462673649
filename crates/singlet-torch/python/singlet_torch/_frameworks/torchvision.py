"""torchvision tells autocast about its ops only for the devices that it knows."""

from collections.abc import Callable
from types import ModuleType

import torch

from .. import _autocast

_IN_FULL = "deform_conv2d nms ps_roi_align ps_roi_pool roi_align roi_pool"
# A registration lasts as long as its library does.
_library = torch.library.Library("torchvision", "IMPL")


def _register_casts(module: ModuleType) -> None:
    for name in _IN_FULL.split():
        # A build without the C++ extension has none of them.
        if hasattr(torch.ops.torchvision, name):
            _autocast.widen(getattr(torch.ops.torchvision, name).default, _library)


PATCHES: dict[str, Callable[[ModuleType], None]] = {"torchvision": _register_casts}
