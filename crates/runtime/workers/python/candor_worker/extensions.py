"""Bottle's request and response for a call. Bottle is imported only once a handler wants one."""

from __future__ import annotations

import gc
import io
import os
import threading
from contextvars import ContextVar
from typing import Any, Callable, Dict

from . import stdlib, wsgi

_DEFAULT_BODY_LIMIT = 100 << 20
_RESPONSE_FIELDS = ("_status_line", "_status_code", "_cookies", "_headers", "body")
_COLLECT_AFTER_BYTES = 16 << 20

_uncollected_bytes = 0


class Extensions(Dict[str, Any]):
    """`event["extensions"]`, which fills itself when it is first looked at."""

    head = body = b""
    request: Any = None
    response: Any = None

    def fill(self) -> Extensions:
        if self.response is None:
            bottle = stdlib.module("bottle")
            _free_old_bodies(len(self.body))
            environ = wsgi.environ(self.head, self.body) if self.head else {}
            environ.update({"bottle.app": bottle.default_app(), "route.url_args": {}})
            # If the handler's threads race here, all get the objects of the first.
            self.request = dict.setdefault(self, "request", bottle.BaseRequest(environ))
            self.response = dict.setdefault(self, "response", bottle.BaseResponse())
        return self

    def __missing__(self, key: str) -> Any:
        if key in self:
            return dict.get(self, key)
        raise KeyError(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def _free_old_bodies(size: int) -> None:
    """A request refers to itself, and the collector counts objects, however large their bodies."""
    global _uncollected_bytes
    _uncollected_bytes += size
    if _uncollected_bytes > _COLLECT_AFTER_BYTES:
        _uncollected_bytes = 0
        gc.collect()


def _filling(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda extensions, *arguments: method(extensions.fill(), *arguments)


for _name in (
    *("__contains__", "__delitem__", "__eq__", "__iter__", "__len__", "__ne__", "__repr__"),
    *("clear", "copy", "get", "items", "keys", "pop", "popitem", "setdefault", "values"),
):
    setattr(Extensions, _name, _filling(getattr(dict, _name)))

# The call that Bottle's globals stand for.
current: ContextVar[Extensions] = ContextVar("extensions")


def adapt_bottle(bottle: Any) -> None:
    """Makes `bottle.request` and `bottle.response` follow a call, rather than a thread."""
    if not hasattr(bottle, "LocalRequest"):  # The user has another module of that name.
        return
    bottle.BaseRequest.MEMFILE_MAX = int(os.environ.get("FUNC_MEMFILE_MAX", _DEFAULT_BODY_LIMIT))
    bottle.LocalRequest.environ = _field_of("request", "environ")
    for name in _RESPONSE_FIELDS:
        setattr(bottle.LocalResponse, name, _field_of("response", name))
    # On Kubeless, a handler could pass its event to another process.
    bottle.BaseRequest.__reduce__ = _reduce_request


def _field_of(owner: str, name: str) -> property:
    def read(_: object) -> Any:
        if current.get(None) is None and threading.current_thread() is not threading.main_thread():
            raise RuntimeError(
                f'bottle.{owner} is not set on this thread; pass it event["extensions"]["{owner}"]'
            )
        return getattr(_target(owner), name)

    return property(read, lambda _, value: setattr(_target(owner), name, value))


def _target(owner: str) -> Any:
    if current.get(None) is None:  # The import, or a thread that runs a Bottle app of its own.
        current.set(Extensions())
    return getattr(current.get().fill(), owner)


def _reduce_request(request: Any) -> tuple[Any, tuple[Any, ...]]:
    environ: dict[str, object] = {
        key: value for key, value in request.environ.items() if isinstance(value, str)
    }
    environ["wsgi.input"] = io.BytesIO(request.body.read())
    return stdlib.module("bottle").BaseRequest, (environ,)
