"""A model's worker. As on Seldon, the model gets one call at a time unless it asks for threads."""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
from itertools import starmap
from time import monotonic, sleep
from typing import NoReturn

from .. import loader, output
from ..channel import LISTENING, Channel
from ..event_loop import adapt_asyncio
from ..on_import import on_import
from ..threads import Threads, wake_politely
from . import contract, coroutines, servers
from .arrays import Arrays, NumpyArrays
from .batching import Batcher
from .calls import Calls
from .component import Component

# Replies share a write, unless one would wait longer than this for the next.
_HOLD_SECONDS = 0.002
# How long a reply may be held when the next call turns out to be slow.
_RELEASE_SECONDS = 0.05


def serve(dependencies: list[str]) -> NoReturn:
    settings = json.loads(os.environ.pop("CANDOR_MODEL"))
    size, seconds = settings["batchSize"], settings["batchSeconds"]
    has_threads = size == 1 and settings["threads"] > 1
    if has_threads:
        coroutines.share_loop()

    def load() -> Calls:
        _configure_logging()
        on_import("asyncio.events", adapt_asyncio)
        arrays = NumpyArrays() if settings["numpy"] else Arrays()
        model_settings = servers.read_model_settings(settings)
        instance = servers.build(settings, model_settings)
        if settings["seldonCore"] or "seldon_core" in sys.modules:
            contract.adopt()
        return Calls(Component(instance), arrays, model_settings)

    front, calls = loader.start(dependencies, load, late=("bottle",))
    if has_threads:
        _serve_on_threads(front, calls, settings["threads"])
    wake_politely()
    threading.Thread(target=_release_replies, args=[front], daemon=True).start()
    try:
        _serve_in_turn(front, calls, Batcher(calls, size) if size > 1 else None, seconds)
    except EOFError:
        os._exit(0)


def _configure_logging() -> None:
    level = (os.getenv("SELDON_LOG_LEVEL") or "INFO").strip().upper()
    if not isinstance(logging.getLevelName(level), int):
        raise loader.LoadError(
            f"SELDON_LOG_LEVEL is {level!r}; set it to DEBUG, INFO, WARNING, ERROR or CRITICAL"
        )
    logging.basicConfig(level=level, format="%(levelname)s %(name)s: %(message)s")


def _release_replies(front: Channel) -> NoReturn:
    """Keeps a finished call from waiting for one that hangs after it."""
    while True:
        sleep(_RELEASE_SECONDS)
        if front.outbox:
            front.flush()


def _serve_in_turn(
    front: Channel, calls: Calls, batcher: Batcher | None, seconds: float
) -> NoReturn:
    """Waits up to `seconds` for a batch to fill, and answers all the calls that have come."""
    outbox, has_asked = front.outbox, False
    while True:
        if not has_asked:
            outbox.append(LISTENING)
        output.flush()
        front.flush()
        waiting, has_asked = front.receive(), False
        deadline = monotonic() + seconds
        while batcher and batcher.has_room(waiting) and not has_asked and monotonic() < deadline:
            outbox.append(LISTENING)
            front.flush()
            if front.has_batch_within(max(deadline - monotonic(), 0)):
                waiting += front.receive()
            else:
                has_asked = True
        deadline = monotonic() + _HOLD_SECONDS
        for reply in batcher.answer(waiting) if batcher else starmap(calls.answer, waiting):
            outbox.append(reply)
            if monotonic() > deadline:
                front.flush()
                deadline = monotonic() + _HOLD_SECONDS


def _serve_on_threads(front: Channel, calls: Calls, count: int) -> NoReturn:
    turns = threading.Semaphore(count)

    def answer(call_id: int, flags: int, head: bytes, body: bytes) -> bytes:
        with turns:
            return calls.answer(call_id, flags, head, body)

    Threads(front, answer).serve()
