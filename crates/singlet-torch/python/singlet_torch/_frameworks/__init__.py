"""Patches a framework when it is imported, before or after this package. `tests/test_frameworks.py` has the tests."""

import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from . import accelerate, lightning, safetensors, torchvision, transformers

_PATCHES = accelerate.PATCHES | lightning.PATCHES | safetensors.PATCHES | torchvision.PATCHES | transformers.PATCHES


class _PatchingFinder(importlib.abc.MetaPathFinder):
    """Has the other finders load a framework's module, and patches it once it has run."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in _PATCHES:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader)
        return spec


class _PatchingLoader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _PATCHES[module.__name__](module)


def patch_frameworks() -> None:
    for name, patch in _PATCHES.items():
        if name in sys.modules:
            patch(sys.modules[name])
    sys.meta_path.insert(0, _PatchingFinder())
