"""Keeps a user's file, such as token.py, from standing in for a module that we import late."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
from typing import Any, Iterable

# What we import on first use, and what those modules do in turn.
_LATE = (
    "ast",
    "asyncio",
    "base64",
    "calendar",
    "email.utils",
    "http.cookies",
    "inspect",
    "tokenize",
    "traceback",
    "urllib.parse",
    "warnings",
)


@functools.lru_cache(maxsize=None)
def module(name: str) -> Any:
    """For top-level modules. A submodule is found by its full name, whatever hides its parent."""
    return importlib.import_module(name)


def protect(late: Iterable[str]) -> None:
    """Call this before the working directory joins the path. Few functions need the cost."""
    names = {os.path.splitext(entry)[0] for entry in os.listdir() if _is_module(entry)}
    unloaded = [name for name in names if name.isidentifier() and name not in sys.modules]
    shadowing = [name for name in unloaded if importlib.util.find_spec(name)]
    if shadowing:
        for name in _LATE:
            module(name)
        for name in late:
            if name.partition(".")[0] not in names:
                # The error comes again, and is logged, where the module is needed.
                with contextlib.suppress(Exception):
                    module(name)
        module("asyncio").new_event_loop().close()  # The first loop imports more.
        for name in shadowing:
            sys.modules.pop(name, None)  # The user's own imports get the user's file.


def _is_module(entry: str) -> bool:
    return entry.endswith(".py") or os.path.exists(os.path.join(entry, "__init__.py"))
