"""Registers the device. Nothing here opens it."""

import contextlib
import functools
import importlib
import os

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import _native, singlet

_DTYPES = """
    bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex32 complex64 complex128
    uint16 uint32 uint64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
"""

# What a device needs in order to be written without C++.
_NEEDED = """
    Tensor.__dlpack_c_exchange_api__ library.get_kernel _C._acc.DeviceGuard
    utils.backend_registration._setup_privateuseone_for_python_backend
"""


def register_device() -> None:
    _check_torch()
    _load_triton_first()
    # An empty tensor of each dtype shows DLPack's code for it.
    samples = [torch.empty(0, dtype=torch.uint8, device="cpu").view(getattr(torch, name)) for name in _DTYPES.split()]
    _native.initialize(torch.Tensor.__dlpack_c_exchange_api__, samples)

    class Guard(torch._C._acc.DeviceGuard):
        # No Python code may run here: see `guard.rs`.
        type_ = staticmethod(functools.partial(_native.set_exception_aside, torch._C._autograd.DeviceType.PrivateUse1))

    # PyTorch keeps only a pointer to it.
    global _guard
    _guard = Guard()
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(
        "singlet", backend_module=singlet, device_guard=_guard
    )

    # These register their kernels as they are imported, for which the device must have its name.
    for module in ("_views", "_transfer", "_attention", "_recurrent", "_layers"):
        importlib.import_module(f".{module}", __package__)
    from . import _autocast, _distributed, _frameworks, _kernels, _patches, _steps

    _kernels.register_kernels()
    _autocast.register_casts()
    if torch.distributed.is_available():
        _distributed.register_collectives()
    _patches.patch_torch()
    _frameworks.patch_frameworks()

    register_optimizer_step_post_hook(_steps.after_step)
    singlet.manual_seed(torch.initial_seed())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_native.note_fork)


_guard: object = None


def _load_triton_first() -> None:
    """Looking for adapters loads Mesa's OpenGL driver, which can make its LLVM global. Triton has an LLVM of its own,
    and crashes the interpreter if it is loaded after that, as the first optimizer would do."""
    with contextlib.suppress(ImportError):
        importlib.import_module("triton")


def _check_torch() -> None:
    for path in _NEEDED.split():
        try:
            functools.reduce(getattr, path.split("."), torch)
        except AttributeError:
            raise ImportError(
                f"singlet_torch does not fit PyTorch {torch.__version__}, which has no `torch.{path}`\n"
                "help: install PyTorch 2.11 or later, or upgrade singlet-torch"
            ) from None
    taken = torch._C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise ImportError(f'PyTorch has room for one device from another package, and "{taken}" has taken it')
