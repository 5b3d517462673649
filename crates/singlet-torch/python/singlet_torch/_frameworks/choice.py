"""A framework's automatic choice takes singlet before the CPU, and after PyTorch's own GPU backends."""

import torch


def built_in_accelerator() -> str | None:
    """The backend of PyTorch's own that has a device here."""
    # Unlike `is_available`, counting leaves CUDA usable in a process that is forked later.
    return next((name for name in ("cuda", "xpu", "mps") if torch.get_device_module(name).device_count()), None)
