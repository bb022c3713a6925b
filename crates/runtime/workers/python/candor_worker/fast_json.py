"""`json.loads` and `json.dumps` without the setup that they repeat on every call."""

from __future__ import annotations

import json
import json.encoder
from typing import Any

_scan = json.JSONDecoder().raw_decode


def loads(body: bytes) -> Any:
    try:
        text = body.decode()
        value, end = _scan(text)
        if end == len(text):
            return value
    except ValueError:
        pass
    # This also skips white space and a byte order mark, and words any error.
    return json.loads(body)


def _encode_slowly(value: object, _indent: int) -> list[str]:
    return [json.dumps(value)]


# Only CPython has the encoder in C. A circular value ends in a RecursionError.
_make_encoder = getattr(json.encoder, "c_make_encoder", None)
_default, _quote = json.JSONEncoder().default, json.encoder.encode_basestring_ascii
_encode = (
    _make_encoder(None, _default, _quote, None, ": ", ", ", False, False, True)
    if _make_encoder
    else _encode_slowly
)


def dumps(value: object) -> bytes:
    return "".join(_encode(value, 0)).encode()
