"""Runs calls on the main thread, and on as few others as keep every call moving.

A thread wakes a relief thread before it runs a call. The relief needs the interpreter lock, so it
gets to run only when the call blocks or runs long, and then takes over the calls that wait. Quick
handlers thus run back to back on one thread, and blocking ones get a thread each. The front
limits the calls in flight, and with them the threads.

Another thread takes a call only while the main thread is in one. So a call that overlaps with none
can use signals, and whatever the import bound to the main thread.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
import threading
from collections import deque
from queue import SimpleQueue
from typing import Callable, NoReturn

from . import output
from .channel import LISTENING, Call, Channel

# How long a computing handler may keep the others waiting at a time.
_SWITCH_SECONDS = 0.001


class Threads:
    def __init__(self, channel: Channel, answer: Callable[[int, int, bytes, bytes], bytes]) -> None:
        # Without overlap a busy worker reads no calls, so the front can give them to a spare.
        self.allows_overlap = True
        self._channel = channel
        self._answer = answer
        self._waiting: deque[Call] = deque()
        self._listener = threading.Lock()
        # Held from the moment that a relief is called until it runs.
        self._relief = threading.Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._parked: list[None] = []
        self._main_needs_relief = False
        self._main_wakeups: SimpleQueue[None] = SimpleQueue()
        # A thread starts with none of what the import has set, such as the rounding of decimals.
        self._imported = contextvars.copy_context()
        self._imported.run(_copy_decimal_context)
        sys.setswitchinterval(_SWITCH_SECONDS)
        wake_politely()

    def serve(self) -> NoReturn:
        """Call this on the main thread."""
        repeat(self._main_step)

    def _main_step(self) -> None:
        waiting, answer, outbox = self._waiting, self._answer, self._channel.outbox
        relief_called = self._relief.locked
        while waiting:
            try:
                call = waiting.popleft()
            except IndexError:  # Another thread took the last one.
                break
            self._main_needs_relief = self.allows_overlap
            if not relief_called():
                self._call_relief()
            reply = answer(*call)
            # This comes first, since the caller's next call may follow the reply at once.
            self._main_needs_relief = False
            outbox.append(reply)
        output.flush()
        if not self._listen():
            self._channel.flush()
            self._main_wakeups.get()

    def _relief_step(self) -> None:
        if not self._main_needs_relief:
            if self._main_wakeups.empty():
                self._main_wakeups.put(None)
            self._park()
            return
        try:
            call = self._waiting.popleft()
        except IndexError:
            if not self._listen():
                self._park()
            return
        self._call_relief()
        self._channel.outbox.append(self._answer(*call))
        output.flush()

    def _call_relief(self) -> None:
        if not self._relief.acquire(blocking=False):
            return
        if self._parked:
            self._parked.pop()
            self._wakeups.put(None)
        else:
            run = self._imported.copy().run
            threading.Thread(target=run, args=[self._relieve], daemon=True).start()

    def _relieve(self) -> NoReturn:
        _copy_decimal_context()
        self._relief.release()
        self._channel.flush()
        repeat(self._relief_step)

    def _listen(self) -> bool:
        """Waits for calls, unless another thread is doing so."""
        if not self._listener.acquire(blocking=False):
            return False
        if not self._waiting:  # The last listener may have just left some.
            self._channel.outbox.append(LISTENING)
            self._channel.flush()
            self._waiting.extend(self._channel.receive())
        self._listener.release()
        return True

    def _park(self) -> None:
        self._channel.flush()
        self._parked.append(None)
        self._wakeups.get()
        self._relief.release()
        # Whoever called is busy, and may have left finished replies behind.
        self._channel.flush()


def _copy_decimal_context() -> None:
    """It is changed in place, so threads must not share one."""
    decimal = sys.modules.get("decimal")
    if decimal and hasattr(decimal, "setcontext"):
        decimal.setcontext(decimal.getcontext().copy())


def repeat(step: Callable[[], None]) -> NoReturn:
    """Ends the process once the front has gone, or `step` fails."""
    try:
        while True:
            step()
    except EOFError:
        os._exit(0)
    except BaseException as error:
        # With one thread lost, calls could wait forever. The front starts a new worker.
        sys.stderr.write(f"the worker cannot go on: {error!r}\n")
        os._exit(1)


def wake_politely() -> None:
    """Keeps a waking thread from pushing a running one off its core, only to wait for it."""
    if sys.platform == "linux":
        # Only speed depends on it, so a sandbox may refuse.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
