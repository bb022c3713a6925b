"""Lets a handler take fewer parameters than the event and the context."""

from __future__ import annotations

from types import FunctionType
from typing import TYPE_CHECKING, Any, Callable, Dict

from . import loader, stdlib

if TYPE_CHECKING:
    from inspect import Signature

Handler = Callable[[Dict[str, Any], Dict[str, Any]], Any]


class _EventOrRequest(Dict[str, Any]):
    """For a handler of one parameter, which before Kubeless 0.5 was the request."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self["extensions"]["request"], name)


def with_two_parameters(handler: Callable[..., Any]) -> Handler:
    if isinstance(handler, FunctionType) and handler.__code__.co_argcount == 2:
        return handler
    inspect = stdlib.module("inspect")
    # A decorator may take other arguments than the function that it wraps, or pass them all on.
    signature = inspect.signature(handler, follow_wrapped=False)
    if any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
        if _accepts(inspect.signature(handler), 0) and not _accepts(inspect.signature(handler), 1):
            return lambda _event, _context: handler()
        return handler
    if _accepts(signature, 2):
        return handler
    if _accepts(signature, 1):
        return lambda event, _: handler(_EventOrRequest(event))
    if _accepts(signature, 0):
        return lambda _event, _context: handler()
    raise loader.LoadError(f"the handler takes {signature}, but is called with (event, context)")


def _accepts(signature: Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True
