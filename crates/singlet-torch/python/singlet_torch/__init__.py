"""Importing this makes "singlet" a device of PyTorch, which runs on any GPU that wgpu reaches.

    import singlet_torch

    model = model.to("singlet")

`torch.singlet`, which is also `singlet_torch.singlet`, has the device's own functions.
"""

from . import _native, _setup, singlet
from ._messages import SingletWarning

__all__ = ["SingletWarning", "singlet"]
__version__ = _native.VERSION

_setup.register_device()
