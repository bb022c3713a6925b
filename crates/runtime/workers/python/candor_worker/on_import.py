"""Adapts a module when it is imported, so that code which never imports it pays nothing."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable


def on_import(name: str, adapt: Callable[[Any], None]) -> None:
    if name in sys.modules:
        adapt(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, adapt))


class _Finder:
    def __init__(self, name: str, adapt: Callable[[Any], None]) -> None:
        self._name = name
        self._adapt = adapt

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                loader: Any = spec.loader and _Loader(spec.loader, self._adapt)
                spec.loader = loader
                return spec
        return None


class _Loader:
    """Adapts while the import's lock is held, so that no thread sees the module unadapted."""

    def __init__(self, loader: Any, adapt: Callable[[Any], None]) -> None:
        self._loader = loader
        self._adapt = adapt

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, _spec: ModuleSpec) -> None:
        """Asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        # Before Python 3.10, the loader of zip files has no `exec_module`.
        exec(self._loader.get_code(module.__name__), vars(module))
        self._adapt(module)
