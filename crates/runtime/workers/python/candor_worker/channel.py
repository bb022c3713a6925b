"""The framed channel to the front. `frame.rs` describes the format."""

from __future__ import annotations

import os
import select
import struct
import threading
from typing import Tuple

Call = Tuple[int, int, bytes, bytes]  # id, flags, head, body

JSON_BODY, EVENT_HEADERS = 1, 4
_LISTENING, _REPLY, _RAISED, _LOAD_FAILED = range(4)
_DESCRIPTOR = 3
_READ_SIZE = 1 << 16
_LENGTH = struct.Struct("<I")
_CALL = struct.Struct("<IBII")
_pack_message = struct.Struct("<BIHII").pack

LISTENING = _pack_message(_LISTENING, 0, 0, 0, 0)


def reply(call_id: int, status: int, head: bytes, body: bytes) -> bytes:
    return _pack_message(_REPLY, call_id, status, len(head), len(body)) + head + body


def raised(call_id: int, explanation: str) -> bytes:
    body = explanation.encode(errors="replace")
    return _pack_message(_RAISED, call_id, 0, 0, len(body)) + body


def load_failed(explanation: str) -> bytes:
    body = explanation.encode(errors="replace")
    return _pack_message(_LOAD_FAILED, 0, 0, 0, len(body)) + body


class Channel:
    def __init__(self) -> None:
        # Messages wait here, so that one write carries the replies to a whole batch.
        self.outbox: list[bytes] = []
        self._writing = threading.Lock()
        self._reader = open(_DESCRIPTOR, "rb", _READ_SIZE, closefd=False)  # noqa: SIM115
        os.set_inheritable(_DESCRIPTOR, False)
        os.register_at_fork(after_in_child=_disconnect)

    def fileno(self) -> int:
        return _DESCRIPTOR

    def flush(self) -> None:
        with self._writing:
            count = len(self.outbox)
            unsent = memoryview(b"".join(self.outbox[:count]))
            del self.outbox[:count]
            while unsent:
                unsent = unsent[os.write(_DESCRIPTOR, unsent) :]

    def has_batch_within(self, seconds: float) -> bool:
        """One batch comes for each `LISTENING`, so none can hide in the reader's buffer."""
        return bool(select.select([_DESCRIPTOR], [], [], seconds)[0])

    def receive(self) -> list[Call]:
        """Waits for the next batch. Raises EOFError once the front has gone."""
        (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
        batch = self._read(size)
        calls = []
        end = 0
        while end < size:
            call_id, flags, head_size, body_size = _CALL.unpack_from(batch, end)
            head = end + _CALL.size
            body = head + head_size
            end = body + body_size
            calls.append((call_id, flags, batch[head:body], batch[body:end]))
        return calls

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise EOFError
        return data


def _disconnect() -> None:
    """Keeps a process that the handler forks from taking or answering calls."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, _DESCRIPTOR, inheritable=False)
    os.close(nowhere)
