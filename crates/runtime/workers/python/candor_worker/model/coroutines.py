"""Runs a model's `async def` methods, all on one event loop, which its clients are bound to."""

from __future__ import annotations

from types import CoroutineType
from typing import Any

from ..event_loop import SharedLoop

_loop = SharedLoop(stays_on_main_thread=True)


def share_loop() -> None:
    """Gives the loop a thread of its own, for a model that is called from several."""
    global _loop
    _loop = SharedLoop(stays_on_main_thread=False)


def resolve(result: Any) -> Any:
    return _loop.resolve(result) if type(result) is CoroutineType else result
