"""Tells whether a function's calls may overlap on threads.

On Kubeless each call had the main thread of its own process. Code that counts on that would fail
beside another call, or mix its state with the other's, so its calls take turns. A wrong guess in
that direction costs only speed.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from types import CodeType, FunctionType, ModuleType
from typing import Any, Callable, Iterator

from . import stdlib
from .event_loop import current_loop
from .loader import LoadError
from .results import is_instance

_VARIABLE = "CANDOR_THREADS"
_FUNCTION_FLAG = 0x1  # `inspect.CO_OPTIMIZED`, which the code of a module or a class lacks.
# Names that change the whole process when a function uses them.
_PROCESS_WIDE = {
    "SIGALRM": "it uses signals",
    "setitimer": "it uses signals",
    "add_signal_handler": "it uses signals",
    "chdir": "it changes the working directory",
    "setlocale": "it sets the locale",
    "tzset": "it sets the time zone",
    "redirect_stdout": "it redirects standard output",
}
# What libraries say when they are used from a second thread.
_COMPLAINTS = (
    "only works in main thread",
    "can only be used in that same thread",
    "This event loop is already running",
    "attached to a different loop",
    "is bound to a different event loop",
    "annot switch to a different thread",
)


def setting() -> bool | None:
    """What the user has chosen, if anything."""
    value = os.environ.get(_VARIABLE, "")
    choices = {"": None, "true": True, "false": False}
    if value.strip().lower() not in choices:
        raise LoadError(f"the variable {_VARIABLE} is {value!r}; set it to true or false")
    return choices[value.strip().lower()]


def announce(reason: str) -> None:
    sys.stderr.write(
        f"this function's calls take turns on the main thread, since {reason}; "
        f"set {_VARIABLE}=true if they may overlap\n"
    )


def is_complaint(error: BaseException) -> bool:
    return any(
        complaint in argument
        for argument in error.args
        if isinstance(argument, str)
        for complaint in _COMPLAINTS
    )


def watch_alarms(signal: Any, found: Callable[[str], None]) -> None:
    """A library's timeout shows in none of the function's code, but does in its first call."""
    if not hasattr(signal, "SIGALRM"):  # The user has another module of that name.
        return
    install = signal.signal

    @functools.wraps(install)
    def watched(signalnum: int, handler: object) -> object:
        if signalnum == signal.SIGALRM:
            found("it uses signals")
        return install(signalnum, handler)

    signal.signal = watched


def obstacle(root: str) -> str | None:
    """Why the code imported from `root` needs the main thread to itself, if it does."""
    loop = current_loop()
    if loop and not loop.is_running():
        return "its import set up an event loop"
    modules = {module: list(_nested(_code_of(module))) for module in _own_modules(root)}
    reasons = (reason for module, own in modules.items() for reason in _obstacles(module, own))
    shared = "they share a database connection" if _shares_connection(modules) else None
    return next(reasons, shared)


def _obstacles(module: ModuleType, own: list[CodeType]) -> Iterator[str]:
    values = list(vars(module).values())
    names = {name for code in own for name in code.co_names}
    if any(_keeps_sqlite(code, "sqlite3" in names) for code in own):
        yield "it keeps an SQLite connection"
    if "matplotlib.pyplot" in names or {"matplotlib", "pyplot"} <= names:
        yield "pyplot has one current figure"
    has_loop = any(is_instance(value, "asyncio.events", "AbstractEventLoop") for value in values)
    if has_loop and "run_until_complete" in names:
        yield "it runs a global event loop"
    has_local = any(type(value) is threading.local and vars(value) for value in values)
    if has_local and not names & {"hasattr", "getattr", "AttributeError"}:
        yield "its import filled a thread-local"
    # A library's decorator, such as one for timeouts, shows only in the function that it made.
    made = [value.__code__ for value in values if type(value) is FunctionType]
    for code in own + made:
        used = set(code.co_names) if code.co_flags & _FUNCTION_FLAG else set()
        yield from (_PROCESS_WIDE[name] for name in sorted(used & _PROCESS_WIDE.keys()))
        sends_signals = used & {"kill", "killpg", "send_signal"}
        if "signal" in used and not sends_signals and any(n.startswith("SIG") for n in used):
            yield "it uses signals"
        if {"random", "seed"} <= used:
            yield "it seeds a shared random generator"


def _shares_connection(modules: dict[ModuleType, list[CodeType]]) -> bool:
    """A connection has one transaction, so a call would commit or undo the work of another."""
    codes = [code for own in modules.values() for code in own]
    if any({"Lock", "RLock"} & set(code.co_names) for code in codes):
        return False  # Its author has thought of threads.
    functions = [code for code in codes if code.co_flags & _FUNCTION_FLAG]
    used = {name for code in functions for name in code.co_names}
    if used & {"cursor", "commit"} and any(map(_connects_a_global, functions)):
        return True
    own_names = [module.__name__ for module in modules]
    kept = [pair for module in modules for pair in vars(module).items()]
    holders = [value for _, value in kept if _module_of(value) in own_names]
    kept += [pair for holder in holders for pair in getattr(holder, "__dict__", {}).items()]
    return any(name in used and _is_connection(type(value)) for name, value in kept)


def _module_of(value: Any) -> object:
    """Where a class, or the class of an instance, was defined."""
    return getattr(value if issubclass(type(value), type) else type(value), "__module__", None)


def _connects_a_global(code: CodeType) -> bool:
    if not {"connect", "Session"} & set(code.co_names):
        return False
    steps = stdlib.module("dis").get_instructions(code)
    return any(step.opname == "STORE_GLOBAL" for step in steps)


def _is_connection(kind: type) -> bool:
    """A connection or cursor of Python's database API, or a session of an ORM."""
    if kind.__name__ == "scoped_session":  # SQLAlchemy's, which has one for each thread.
        return False
    return hasattr(kind, "fetchone") or (hasattr(kind, "commit") and hasattr(kind, "rollback"))


def _keeps_sqlite(code: CodeType, imports_sqlite: bool) -> bool:
    # The names of keywords, and the keys of a dict, are constants within a tuple.
    nested = (each if isinstance(each, tuple) else [each] for each in code.co_consts)
    texts = {text for each in nested for text in each if isinstance(text, str)}
    is_for_one_call = code.co_flags & _FUNCTION_FLAG and "close" in code.co_names
    if is_for_one_call or "check_same_thread" in texts:
        return False
    # Libraries give each thread its own connection, and so an empty database in memory.
    is_in_memory = bool(texts & {":memory:", "sqlite://", "sqlite:///:memory:"})
    return is_in_memory or (imports_sqlite and "connect" in code.co_names)


def _nested(code: CodeType | None) -> Iterator[CodeType]:
    if code:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from _nested(constant)


def _code_of(module: ModuleType) -> CodeType | None:
    try:
        code: CodeType = vars(module)["__loader__"].get_code(None)
    except Exception:  # It is compiled, or its file has gone, so there is nothing to read.
        return None
    return code


def _own_modules(root: str) -> Iterator[ModuleType]:
    """The modules of the function's folder, without the packages that were installed into it."""
    listings: dict[str, set[str]] = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str) and file.startswith(os.path.join(root, "")):
            depth = name.count(".") + file.endswith("__init__.py")
            folder = file.rsplit(os.sep, depth + 1)[0]
            if folder not in listings:
                listings[folder] = _installed_in(folder)
            if file[len(folder) + 1 :].partition(os.sep)[0] not in listings[folder]:
                yield module


def _installed_in(folder: str) -> set[str]:
    installed: set[str] = set()
    for entry in os.listdir(folder) if os.path.isdir(folder) else ():
        record = os.path.join(folder, entry, "RECORD")
        if entry.endswith(".dist-info") and os.path.isfile(record):
            with open(record, encoding="utf-8", errors="replace") as lines:
                installed.update(line.partition(",")[0].partition("/")[0] for line in lines)
    return installed
