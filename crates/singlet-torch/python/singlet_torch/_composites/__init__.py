"""Definitions, in other ops, of those for which PyTorch has none that suits the device.

One that raises leaves the call to the CPU's kernel, so each checks only what it would otherwise get wrong.
"""

from . import arithmetic, complex_numbers, fourier, linalg, order, scaling, selection, special  # noqa: F401
from .table import COMPLEX_DEFINITIONS, DEFINITIONS

__all__ = ["COMPLEX_DEFINITIONS", "DEFINITIONS", "complex_numbers"]
