"""Makes Bottle's `request` and `response` follow a call, rather than a thread."""

from __future__ import annotations

import importlib
import sys
from contextvars import ContextVar
from typing import Any

from .request import Request
from .response import Response

_RESPONSE_FIELDS = ("_status_line", "_status_code", "_cookies", "_headers", "body")
_current: ContextVar[Binding] = ContextVar("binding")


class Binding:
    """The globals' state in the current context. It is built only if the handler looks."""

    def __init__(self, request: Request | None) -> None:
        self._request = request
        self._fields: dict[str, Any] | None = None
        _current.set(self)

    def fields(self) -> dict[str, Any]:
        if self._fields is None:
            self._fields = {"environ": self._request.environ if self._request else {}}
            sys.modules["bottle"].response.bind()
        return self._fields

    def copy_to(self, response: Response) -> None:
        if self._fields is not None:
            response.adopt(sys.modules["bottle"].response)


def take_over() -> bool:
    """Says whether Bottle is there. It is imported now, since a handler may do so mid-call."""
    try:
        bottle = importlib.import_module("bottle")
        request, response = bottle.LocalRequest, bottle.LocalResponse
    except Exception:  # A handler that needs it meets the same error, and that is logged.
        return False
    request.environ = _field("environ")
    for name in _RESPONSE_FIELDS:
        setattr(response, name, _field(name))
    return True


def _field(name: str) -> property:
    def fields() -> dict[str, Any]:
        # A thread that the handler started is in no call.
        return (_current.get(None) or Binding(None)).fields()

    return property(lambda _: fields()[name], lambda _, value: fields().__setitem__(name, value))
