"""A model's worker. As on Seldon, the model gets one call at a time unless it asks for threads."""

from __future__ import annotations

import json
import os
import threading
from itertools import starmap
from time import monotonic
from typing import NoReturn

from .. import loader
from ..channel import LISTENING, Channel
from ..threads import Threads, wake_politely
from . import contract, servers
from .arrays import Arrays, NumpyArrays
from .batching import Batcher
from .calls import Calls
from .component import Component

# Replies share a write, unless one would wait longer than this for the next.
_HOLD_SECONDS = 0.002


def serve(dependencies: list[str]) -> NoReturn:
    settings = json.loads(os.environ.pop("CANDOR_MODEL"))

    def load() -> Calls:
        arrays = NumpyArrays() if settings["numpy"] else Arrays()
        contract.provide()
        return Calls(Component(servers.build(settings)), arrays)

    front, calls = loader.start(dependencies, load)
    size, seconds = settings["batchSize"], settings["batchSeconds"]
    if size == 1 and settings["threads"] > 1:
        _serve_on_threads(front, calls, settings["threads"])
    wake_politely()
    try:
        _serve_in_turn(front, calls, Batcher(calls, size) if size > 1 else None, seconds)
    except EOFError:
        os._exit(0)


def _serve_in_turn(
    front: Channel, calls: Calls, batcher: Batcher | None, seconds: float
) -> NoReturn:
    """Waits up to `seconds` for a batch to fill, and answers all the calls that have come."""
    outbox, has_asked = front.outbox, False
    while True:
        if not has_asked:
            outbox.append(LISTENING)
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
