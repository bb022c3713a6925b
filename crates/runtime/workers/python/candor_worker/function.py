"""Kubeless's handler contract: a call becomes an event, and a return value a reply."""

from __future__ import annotations

import os
import sys
import threading
from types import CoroutineType, FunctionType
from typing import TYPE_CHECKING, Any, Callable, Dict, NoReturn

from . import bottle_globals, channel, loader, stdlib
from .fast_json import dumps, loads
from .request import Request
from .response import JSON_HEAD, Response, is_bottle_response, render
from .threads import Threads

if TYPE_CHECKING:
    from inspect import Signature

Event = Dict[str, Any]
Handler = Callable[[Event, Dict[str, Any]], Any]

_EVENT_HEADERS = ("event-id", "event-type", "event-time", "event-namespace")


def serve(dependencies: list[str]) -> NoReturn:
    def load() -> Function:
        return Function(loader.load(os.environ["MOD_NAME"], os.environ["FUNC_HANDLER"]))

    front, function = loader.start(dependencies, load)
    Threads(front, function.answer).serve()


class Function:
    def __init__(self, handler: Callable[..., Any]) -> None:
        self._handler = _with_two_parameters(handler)
        self._context = {
            "function-name": os.environ["FUNC_HANDLER"],
            "timeout": float(os.environ["FUNC_TIMEOUT"]),
            "runtime": os.environ["FUNC_RUNTIME"],
            "memory-limit": os.environ["FUNC_MEMORY_LIMIT"],
        }
        self._loop = _SharedLoop()
        self._has_bottle = bottle_globals.take_over()

    def answer(self, call_id: int, flags: int, head: bytes, body: bytes) -> bytes:
        data: object = body
        if flags & channel.JSON_BODY:
            try:
                data = loads(body) if body else None
            except (ValueError, RecursionError) as error:
                complaint = f"The body is declared as JSON, but is not: {error}\n"
                return channel.reply(call_id, 400, b"content-type:text/plain", complaint.encode())
        request, response = Request(head, body), Response()
        event = {
            "data": data,
            "event-id": None,
            "event-type": None,
            "event-time": None,
            "event-namespace": None,
            "extensions": {"request": request, "response": response},
        }
        try:
            if flags & channel.EVENT_HEADERS:
                event.update((name, request.get_header(name)) for name in _EVENT_HEADERS)
            if self._has_bottle:
                return self._answer_with_bottle(call_id, event)
            result = self._handler(event, self._context.copy())
            if type(result) is dict and not response.__dict__:
                return channel.reply(call_id, 200, JSON_HEAD, dumps(result))
            return channel.reply(call_id, *render(self._loop.resolve(result), response))
        except BaseException as error:
            return _failed(call_id, error, response)

    def _answer_with_bottle(self, call_id: int, event: Event) -> bytes:
        """Also serves Bottle's own `request` and `response` globals."""
        request, response = event["extensions"]["request"], event["extensions"]["response"]
        binding = bottle_globals.Binding(request)
        result = self._loop.resolve(self._handler(event, self._context.copy()))
        binding.copy_to(response)
        return channel.reply(call_id, *render(result, response))


def _failed(call_id: int, error: BaseException, response: Response) -> bytes:
    if is_bottle_response(error):  # From `abort` or `redirect`.
        try:
            return channel.reply(call_id, *render(error, response))
        except Exception as unrenderable:
            error = unrenderable
    sys.stderr.write(loader.describe(error))
    return channel.raised(call_id)


class _SharedLoop:
    """One event loop for every call, so that globals bound to it, such as sessions, stay usable."""

    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._loop: Any = None
        self._inherited = _loop_of_imports()

    def resolve(self, result: object) -> object:
        if not isinstance(result, CoroutineType):
            return result
        asyncio = stdlib.module("asyncio")
        with self._starting:
            if self._loop is None:
                is_usable = self._inherited and not self._inherited.is_closed()
                self._loop = self._inherited if is_usable else asyncio.new_event_loop()
                if not self._loop.is_running():
                    threading.Thread(target=self._loop.run_forever, daemon=True).start()
        value, error = asyncio.run_coroutine_threadsafe(_settle(result), self._loop).result()
        if error:
            raise error
        return value


def _loop_of_imports() -> Any:
    """The main thread's loop, to which globals may be bound. Before Python 3.10, a Lock is."""
    if "asyncio.events" not in sys.modules:
        return None
    with stdlib.module("warnings").catch_warnings(record=True):
        try:
            return stdlib.module("asyncio").get_event_loop()
        except RuntimeError:  # There is none.
            return None


async def _settle(pending: Any) -> tuple[object, BaseException | None]:
    """Catches even SystemExit, which would stop the loop."""
    try:
        return await pending, None
    except BaseException as error:
        return None, error


class _EventOrRequest(Dict[str, Any]):
    """For a handler of one parameter, which before Kubeless 0.5 was the request."""

    def __getattr__(self, name: str) -> object:
        return getattr(self["extensions"]["request"], name)


def _with_two_parameters(handler: Callable[..., Any]) -> Handler:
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
