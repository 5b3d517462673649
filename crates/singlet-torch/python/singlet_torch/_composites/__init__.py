"""Definitions, in other ops, of those for which PyTorch has none that suits the device.

One that raises leaves the call to the CPU's kernel, so each checks only what it would otherwise get wrong.
"""

from . import arithmetic, linalg, order, scaling, selection
from .table import DEFINITIONS

__all__ = ["DEFINITIONS", "arithmetic", "linalg", "order", "scaling", "selection"]
