"""Event loops: the one that `async` handlers run on, and those that other handlers ask for."""

from __future__ import annotations

import functools
import threading
from contextvars import copy_context
from types import AsyncGeneratorType, CoroutineType
from typing import Any, Callable, NoReturn

from . import output, stdlib
from .channel import LISTENING, Channel
from .threads import repeat, wake_politely

# What an `async` handler returns.
PENDING = (CoroutineType, AsyncGeneratorType)
_ASYNC_FLAGS = 0x80 | 0x200  # `inspect.CO_COROUTINE` and `CO_ASYNC_GENERATOR`.

_this_thread = threading.local()


def adapt_asyncio(events: Any) -> None:
    """Has `get_event_loop` give an open loop on any thread, whatever an earlier call did with it.

    On Kubeless each call had a new process, so handlers close their loop or use `asyncio.run`.
    """
    name = "BaseDefaultEventLoopPolicy"
    policy = vars(events).get(name) or vars(events).get(f"_{name}")
    if policy is None:
        return
    set_loop = policy.set_event_loop

    def set_event_loop(self: Any, loop: Any) -> None:
        set_loop(self, loop)
        _this_thread.loop = loop

    def get_event_loop(self: Any) -> Any:
        if current_loop() is None:
            self.set_event_loop(self.new_event_loop())
        return _this_thread.loop

    policy.get_event_loop, policy.set_event_loop = get_event_loop, set_event_loop


def current_loop() -> Any:
    """This thread's loop, if it has an open one. Unlike `get_event_loop`, it makes none."""
    loop = getattr(_this_thread, "loop", None)
    return None if loop is None or loop.is_closed() else loop


def _own_loop() -> Any:
    asyncio = stdlib.module("asyncio")
    loop = current_loop() or asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def is_async(handler: Any) -> bool:
    """Also looks through a decorator, unless that runs the coroutine itself."""
    for _ in range(20):  # A mock has a `__wrapped__` without end.
        if isinstance(handler, functools.partial):
            handler = handler.func
        code = getattr(handler, "__code__", None) or getattr(handler.__call__, "__code__", None)
        if code is None or {"run", "run_until_complete"} & set(code.co_names):
            return bool(code and code.co_flags & _ASYNC_FLAGS)
        if code.co_flags & _ASYNC_FLAGS:
            return True
        handler = getattr(handler, "__wrapped__", None)
        if not callable(handler):
            break
    return False


async def settle(pending: Any) -> tuple[object, BaseException | None]:
    """Catches even SystemExit, which would stop the loop."""
    try:
        if isinstance(pending, AsyncGeneratorType):
            return iter([piece async for piece in pending]), None
        return await pending, None
    except BaseException as error:
        return None, error


class MainLoop:
    """Runs calls as tasks on the main thread.

    The loop itself reads the channel. While a handler blocks it, the worker thus takes no calls,
    and the front gives them to a spare.
    """

    def __init__(self, channel: Channel, begin: Callable[[int, int, bytes, bytes], Any]) -> None:
        """`begin` gives the reply to a call, or a coroutine that will."""
        self._channel = channel
        self._begin = begin
        self._loop = _own_loop()
        # A loop keeps only weak references to its tasks.
        self._tasks: set[Any] = set()

    def serve(self) -> NoReturn:
        wake_politely()
        self._loop.add_reader(self._channel.fileno(), self._loop.stop)
        self._send(LISTENING)
        repeat(self._step)

    def _step(self) -> None:
        self._loop.run_forever()
        if not self._channel.has_batch_within(0):  # A handler stopped the loop.
            return
        # The loop stands still here, so a decorator that runs a loop of its own can do so.
        for call in self._channel.receive():
            copy_context().run(self._start, call)
        self._loop.call_soon(self._send, LISTENING)

    def _start(self, call: tuple[int, int, bytes, bytes]) -> None:
        reply = self._begin(*call)
        if isinstance(reply, bytes):
            self._send(reply)
            return
        task = self._loop.create_task(self._finish(reply))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _finish(self, reply: Any) -> None:
        self._send(await reply)

    def _send(self, message: bytes) -> None:
        output.flush()
        self._channel.outbox.append(message)
        self._channel.flush()


class SharedLoop:
    """For coroutines that an ordinary function returns. They share a loop, as their globals do."""

    def __init__(self, stays_on_main_thread: bool) -> None:
        self._stays_on_main_thread = stays_on_main_thread
        self._starting = threading.Lock()
        inherited = current_loop()
        self._loop = inherited if inherited and inherited.is_running() else None

    def resolve(self, pending: object) -> object:
        asyncio = stdlib.module("asyncio")
        if self._stays_on_main_thread and self._loop is None:
            value, error = _own_loop().run_until_complete(settle(pending))
        else:
            with self._starting:
                if self._loop is None:
                    self._loop = asyncio.new_event_loop()
                    threading.Thread(target=self._loop.run_forever, daemon=True).start()
            value, error = asyncio.run_coroutine_threadsafe(settle(pending), self._loop).result()
        if error:
            raise error
        return value
