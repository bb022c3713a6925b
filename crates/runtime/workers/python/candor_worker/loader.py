"""Imports the user's code, and words its failures without any frame of ours."""

from __future__ import annotations

import importlib
import importlib.util
import io
import os
import site
import sys
from types import ModuleType
from typing import Any, Callable, TypeVar

from . import channel, stdlib

_Loaded = TypeVar("_Loaded")

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class LoadError(Exception):
    """The code imports, but does not hold what the manifest names."""


def start(dependencies: list[str], load: Callable[[], _Loaded]) -> tuple[channel.Channel, _Loaded]:
    """Opens the channel and runs `load`. If that fails, it tells the front why and exits."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    front = channel.Channel()
    try:
        stdlib.protect()
        _extend_path(dependencies)
        return front, load()
    except BaseException as error:
        front.outbox.append(channel.load_failed(describe(error)))
        front.flush()
        os._exit(1)


def _extend_path(dependencies: list[str]) -> None:
    """Orders imports: the function's files, the standard library, its dependencies, the rest."""
    installed = [i for i, entry in enumerate(sys.path) if entry.endswith("-packages")]
    position = min(installed, default=len(sys.path))
    sys.path[position:position] = dependencies
    sys.path.insert(0, os.getcwd())
    for folder in dependencies:
        site.addsitedir(folder)  # Reads its .pth files.
    # For the interpreters that the handler starts.
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.getcwd(), *dependencies, inherited])
    )


def load(module_path: str, name: str) -> Callable[..., Any]:
    module = import_file(module_path, "function")
    found: object = getattr(module, name, None)
    if callable(found):
        return found
    defined = [
        key
        for key, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    ]
    raise LoadError(
        f"module {module_path} has no function named {name}; "
        f"it defines: {', '.join(defined) or 'none'}"
    )


def import_file(module_path: str, owner: str) -> ModuleType:
    name = os.path.normpath(module_path).replace(os.sep, ".")
    file = os.path.abspath(f"{module_path}.py")
    if name in sys.modules or name in sys.builtin_module_names:
        # A file such as queue.py is the user's, whatever else goes by that name.
        spec = importlib.util.spec_from_file_location(name, file)
        if os.path.exists(file) and spec and spec.loader:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    elif not os.path.exists(file) and not importlib.util.find_spec(name.partition(".")[0]):
        present = ", ".join(sorted(os.listdir())[:20])
        raise LoadError(f"there is no {module_path}.py; the {owner}'s files are: {present}")
    return importlib.import_module(name)


def describe(error: BaseException) -> str:
    if isinstance(error, LoadError):
        return f"{error}\n"
    try:
        return _traceback(error)
    except Exception as obstacle:
        return f"{type(error).__name__}, whose traceback cannot be shown: {obstacle!r}\n"


def _traceback(error: BaseException) -> str:
    report = stdlib.module("traceback").TracebackException.from_exception(error)
    chain = [report]
    for link in chain:
        link.stack[:] = [frame for frame in link.stack if not _is_plumbing(frame.filename)]
        chain.extend(cause for cause in (link.__cause__, link.__context__) if cause)
    return "".join(report.format())


def _is_plumbing(filename: str) -> bool:
    folder = os.path.basename(os.path.dirname(filename))
    return filename.startswith((_OURS, "<frozen importlib")) or folder == "importlib"
