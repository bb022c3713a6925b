"""Imports the user's code, and words its failures without any frame of ours."""

from __future__ import annotations

import importlib
import importlib.util
import os
import site
import sys
from types import ModuleType
from typing import Any, Callable, Iterable, TypeVar

from . import channel, output, stdlib

_Loaded = TypeVar("_Loaded")

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_WHEELS = os.path.join(_OURS, "packages")


class LoadError(Exception):
    """The code imports, but does not hold what the manifest names."""


def start(
    dependencies: list[str], load: Callable[[], _Loaded], late: Iterable[str] = ()
) -> tuple[channel.Channel, _Loaded]:
    """Opens the channel and runs `load`. If that fails, it tells the front why and exits.

    `late` names the modules that the worker itself may import after the user's code.
    """
    output.configure()
    del sys.argv[1:]  # The code may parse its arguments, and these are ours.
    front = channel.Channel()
    try:
        _extend_path(dependencies)
        stdlib.protect(late)
        sys.path.insert(0, os.getcwd())
        return front, load()
    except BaseException as error:
        output.flush()
        front.outbox.append(channel.load_failed(describe(error)))
        front.flush()
        os._exit(1)


def _extend_path(dependencies: list[str]) -> None:
    """Orders imports: the standard library, dependencies, installed packages, those we supply."""
    installed = [i for i, entry in enumerate(sys.path) if entry.endswith("-packages")]
    position = min(installed, default=len(sys.path))
    sys.path[position:position] = dependencies
    for folder in dependencies:
        site.addsitedir(folder)  # Reads its .pth files.
    if os.path.isdir(_WHEELS):
        wheels = sorted(name for name in os.listdir(_WHEELS) if name.endswith(".whl"))
        sys.path.extend(os.path.join(_WHEELS, name) for name in wheels)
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
    if os.path.dirname(file) != os.getcwd():
        # It comes last, so that a package's own redis.py does not hide the library of that name.
        sys.path.append(os.path.dirname(file))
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
    is_ours = filename.startswith(_OURS) and not filename.startswith(_WHEELS)
    return is_ours or filename.startswith("<frozen importlib") or folder == "importlib"
