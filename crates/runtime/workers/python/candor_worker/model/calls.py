"""From a call to its reply. `native/call.rs` describes the flags and the head."""

from __future__ import annotations

import json
import sys
from typing import Any

from .. import channel, loader, stdlib
from ..fast_json import dumps
from . import contract, tables
from .arrays import Arrays
from .component import Component
from .contract import Json
from .metadata import Metadata
from .protocol import Protocol
from .seldon import Seldon
from .v2 import V2
from .v2_outputs import BinaryAnswer

_OPERATIONS = (
    *("predict", "transform_input", "route", "aggregate", "transform_output", "send_feedback"),
    *("metadata", "health", "metrics"),
)


class Calls:
    def __init__(self, component: Component, arrays: Arrays, model_settings: Json) -> None:
        self.component = component
        self._metadata = Metadata(component)
        self._protocols = (Seldon(component, arrays), V2(component, arrays, model_settings))
        # By their flags, the predictions that `read`, `predict` and `write` answer.
        self.plain = {
            flags: protocol
            for flags, protocol in enumerate(self._protocols)
            if not protocol.has_raw_predict
        }

    def answer(self, call_id: int, flags: int, head: bytes, body: bytes) -> bytes:
        protocol = self._protocols[flags & 1]
        try:
            if flags in self.plain:
                request = protocol.decode(head, body)
                features, names, meta = protocol.read(request)
                result = protocol.predict(features, names, meta)
                return reply(call_id, 200, protocol.write("predict", request, meta, result))
            operation = _OPERATIONS[flags >> 1]
            if operation == "metrics":
                return channel.reply(call_id, 200, b"", protocol.component.metrics.render())
            if operation == "metadata":
                return reply(call_id, 200, self._metadata.render(*protocol.identity()))
            if operation == "health":
                return reply(call_id, 200, protocol.health())
            answer = protocol.answer(operation, protocol.decode(head, body))
            status = protocol.status_of(answer) if operation == "predict" else 200
            return reply(call_id, status, answer)
        except BaseException as error:
            return failed(call_id, protocol, error)


def reply(call_id: int, status: int, answer: Any) -> bytes:
    if type(answer) is BinaryAnswer:
        body = json.dumps(answer.message, default=_as_json).encode()
        return channel.reply(call_id, status, b"%d" % len(body), body + answer.tail)
    try:
        body = dumps(answer)
    except TypeError:
        body = json.dumps(answer, default=_as_json).encode()
    return channel.reply(call_id, status, b"", body)


def failed(call_id: int, protocol: Protocol, error: BaseException) -> bytes:
    if not isinstance(error, contract.SeldonMicroserviceException):
        sys.stderr.write(loader.describe(error))
        error = contract.internal(_summary(error))
    body = json.dumps(protocol.complaint(error), default=str).encode()
    is_valid = isinstance(error.status_code, int) and 200 <= error.status_code < 600
    return channel.reply(call_id, error.status_code if is_valid else 500, b"", body)


def _summary(error: BaseException) -> str:
    """Seldon gives the text alone, which says nothing where it is empty, a key or a number."""
    text = str(error)
    if " " in text and not isinstance(error, (KeyError, SystemExit)):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _as_json(value: Any) -> Any:
    """Writes what Flask does for Seldon, and the values of numpy and pandas."""
    if tables.is_missing(value):
        return None
    if tables.is_frame(value):
        return {str(name): column for name, column in value.items()}
    if hasattr(value, "tolist"):
        is_dates = type(value).__name__ in ("ndarray", "datetime64") and value.dtype.kind == "M"
        return (value.astype("datetime64[us]") if is_dates else value).tolist()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if type(value).__name__ in ("Decimal", "UUID"):
        return str(value)
    if hasattr(value, "timetuple"):
        utc = value.utctimetuple() if hasattr(value, "utctimetuple") else value.timetuple()
        seconds = stdlib.module("calendar").timegm(utc)
        return stdlib.module("email.utils").formatdate(seconds, usegmt=True)
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
