"""Kubeless's handler contract: a call becomes an event, and a return value a reply."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable, NoReturn

from . import channel, event_loop, extensions, loader, overlap, python2, scrape, stdlib, wsgi
from .event_loop import PENDING, MainLoop, SharedLoop
from .extensions import Extensions
from .fast_json import loads
from .on_import import on_import
from .results import HTML_HEAD, JSON_HEAD, drain, dumps, is_instance, render
from .signature import Handler, with_two_parameters
from .threads import Threads

_EVENT_HEADERS = ("event-id", "event-type", "event-time", "event-namespace")
_enter, _leave = extensions.current.set, extensions.current.reset


def serve(dependencies: list[str]) -> NoReturn:
    scrapes = scrape.Scrapes()
    front, function = loader.start(dependencies, Function, ("bottle", "signal", *scrape.MODULES))
    scrapes.is_loaded = True
    function.serve(front)


class Function:
    def __init__(self) -> None:
        self._context = {
            "function-name": os.environ["FUNC_HANDLER"],
            "timeout": float(os.environ["FUNC_TIMEOUT"]),
            "runtime": os.environ["FUNC_RUNTIME"],
            "memory-limit": os.environ["FUNC_MEMORY_LIMIT"],
        }
        self._is_python2 = os.environ["FUNC_RUNTIME"].partition(".")[0] == "python2"
        self._root = os.getcwd()
        self._chosen_overlap = overlap.setting()
        self._threads: Threads | None = None
        self._resolve: Callable[[object], object] | None = None
        on_import("asyncio.events", event_loop.adapt_asyncio)
        on_import("bottle", self._adapt_bottle)
        on_import("signal", lambda signal: overlap.watch_alarms(signal, self._take_turns))
        handler = loader.load(os.environ["MOD_NAME"], os.environ["FUNC_HANDLER"])
        self._is_async = event_loop.is_async(handler)
        self._handler = with_two_parameters(handler)

    def _adapt_bottle(self, bottle: Any) -> None:
        extensions.adapt_bottle(bottle)
        if self._is_python2:
            python2.adapt_bottle(bottle)

    def serve(self, front: channel.Channel) -> NoReturn:
        loop = event_loop.current_loop()
        allows_overlap = self._chosen_overlap
        if self._is_async and allows_overlap is not False and not (loop and loop.is_running()):
            MainLoop(front, self._answer).serve()
        if allows_overlap is None:
            obstacle = overlap.obstacle(self._root)
            allows_overlap = obstacle is None
            if obstacle:
                overlap.announce(obstacle)
        if not allows_overlap:
            self._handler = _cancelling_alarms(self._handler)
        self._resolve = SharedLoop(stays_on_main_thread=not allows_overlap).resolve
        self._threads = Threads(front, self._answer)
        self._threads.allows_overlap = allows_overlap
        self._threads.serve()

    def _answer(self, call_id: int, flags: int, head: bytes, body: bytes) -> Any:
        """Gives the reply. On the main loop, it may give a coroutine for the reply instead."""
        data: object = body
        if flags & channel.JSON_BODY:
            try:
                data = loads(body) if body else None
            except (ValueError, RecursionError) as error:
                complaint = f"The body is declared as JSON, but is not: {error}\n"
                return channel.reply(call_id, 400, b"content-type:text/plain", complaint.encode())
        elif self._is_python2:
            data = python2.data(body)
        call = Extensions()
        call.head, call.body = head, body
        event = {
            "data": data,
            "event-id": None,
            "event-type": None,
            "event-time": None,
            "event-namespace": None,
            "extensions": call,
        }
        if flags & channel.EVENT_HEADERS:
            event.update(_event_headers(head))
        token = _enter(call)
        try:
            result = self._handler(event, self._context.copy())
            if type(result) is dict and call.response is None:
                return channel.reply(call_id, 200, JSON_HEAD, dumps(result))
            if isinstance(result, PENDING):
                if self._resolve is None:
                    return self._finish(call_id, result, call)
                result = self._resolve(result)
            return _reply(call_id, result, call)
        except BaseException as error:
            return self._failed(call_id, error)
        finally:
            _leave(token)

    async def _finish(self, call_id: int, pending: object, call: Extensions) -> bytes:
        _enter(call)  # A task has a context of its own, which ends with it.
        result, error = await event_loop.settle(pending)
        try:
            return self._failed(call_id, error) if error else _reply(call_id, result, call)
        except BaseException as unsendable:
            return self._failed(call_id, unsendable)

    def _failed(self, call_id: int, error: BaseException) -> bytes:
        if is_instance(error, "bottle", "HTTPResponse"):  # From `abort` or `redirect`.
            try:
                # A global one would otherwise keep the frames of every call that raised it.
                return channel.reply(call_id, *render(error.with_traceback(None), None))
            except Exception as unsendable:
                error = unsendable
        explanation = loader.describe(error)
        sys.stderr.write(explanation)
        if overlap.is_complaint(error):
            self._take_turns("a call has failed for want of it")
        return channel.raised(call_id, explanation)

    def _take_turns(self, reason: str) -> None:
        if self._threads and self._threads.allows_overlap and self._chosen_overlap is None:
            self._threads.allows_overlap = False
            overlap.announce(reason)


def _reply(call_id: int, result: object, call: Extensions) -> bytes:
    if call.response is None:
        if type(result) is str:
            return channel.reply(call_id, 200, HTML_HEAD, result.encode())
        if type(result) is dict:
            return channel.reply(call_id, 200, JSON_HEAD, dumps(result))
    result = drain(result)
    return channel.reply(call_id, *render(result, call.response))


def _event_headers(head: bytes) -> dict[str, str]:
    headers = wsgi.headers(head)
    present = filter(headers.__contains__, _EVENT_HEADERS)
    return {name: headers[name].encode("latin-1").decode(errors="replace") for name in present}


def _cancelling_alarms(handler: Handler) -> Handler:
    """On Kubeless a call's alarm ended with its process. Here it would hit a later call."""
    signal = stdlib.module("signal")
    if any(signal.getitimer(signal.ITIMER_REAL)):  # The import has set one, for its own ends.
        return handler

    def call(event: dict[str, Any], context: dict[str, Any]) -> Any:
        try:
            return handler(event, context)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    return call
