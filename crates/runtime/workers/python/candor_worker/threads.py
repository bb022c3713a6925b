"""Runs calls on as few threads as keep every call moving.

A thread wakes a relief thread before it runs a call. The relief needs the interpreter lock, so it
gets to run only when the call blocks or runs long, and then takes over the calls that wait. Quick
handlers thus run back to back on one thread, and blocking ones get a thread each. The front
limits the calls in flight, and with them the threads.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import deque
from queue import SimpleQueue
from typing import Callable, NoReturn

from .channel import LISTENING, Call, Channel

# How long a computing handler may keep the others waiting at a time.
_SWITCH_SECONDS = 0.001


class Threads:
    def __init__(self, channel: Channel, answer: Callable[[int, int, bytes, bytes], bytes]) -> None:
        self._channel = channel
        self._answer = answer
        self._waiting: deque[Call] = deque()
        self._listener = threading.Lock()
        # Held from the moment that a relief is called until it runs.
        self._relief = threading.Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._parked: list[None] = []
        sys.setswitchinterval(_SWITCH_SECONDS)
        wake_politely()

    def serve(self) -> NoReturn:
        try:
            while True:
                self._run_waiting()
                if self._listener.acquire(blocking=False):
                    self._listen()
                else:
                    self._park()
        except EOFError:
            os._exit(0)
        except BaseException as error:
            # With one thread lost, calls could wait forever. The front starts a new worker.
            sys.stderr.write(f"the worker cannot go on: {error!r}\n")
            os._exit(1)

    def _run_waiting(self) -> None:
        waiting, answer, outbox = self._waiting, self._answer, self._channel.outbox
        relief_called = self._relief.locked
        while waiting:
            try:
                call = waiting.popleft()
            except IndexError:  # Another thread took the last one.
                return
            if not relief_called():
                self._call_relief()
            outbox.append(answer(*call))

    def _call_relief(self) -> None:
        if not self._relief.acquire(blocking=False):
            return
        if self._parked:
            self._parked.pop()
            self._wakeups.put(None)
        else:
            threading.Thread(target=self._relieve, daemon=True).start()

    def _relieve(self) -> NoReturn:
        self._relief.release()
        self._channel.flush()
        self.serve()

    def _listen(self) -> None:
        self._channel.outbox.append(LISTENING)
        self._channel.flush()
        self._waiting.extend(self._channel.receive())
        self._listener.release()

    def _park(self) -> None:
        self._channel.flush()
        self._parked.append(None)
        self._wakeups.get()
        self._relief.release()
        # Whoever called is busy, and may have left finished replies behind.
        self._channel.flush()


def wake_politely() -> None:
    """Keeps a waking thread from pushing a running one off its core, only to wait for it."""
    if sys.platform == "linux":
        # Only speed depends on it, so a sandbox may refuse.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
