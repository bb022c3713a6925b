"""`json.loads` and `json.dumps` without the setup that they repeat on every call."""

from __future__ import annotations

import json
import json.encoder
from typing import Any, Callable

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


def encoder(default: Callable[[Any], Any]) -> Callable[[object], bytes]:
    """Makes a `dumps`. A circular value ends in a RecursionError."""
    # Only CPython has the encoder in C.
    make_encoder = getattr(json.encoder, "c_make_encoder", None)
    if make_encoder is None:
        return lambda value: json.dumps(value, default=default).encode()
    quote = json.encoder.encode_basestring_ascii
    encode = make_encoder(None, default, quote, None, ": ", ", ", False, False, True)
    return lambda value: "".join(encode(value, 0)).encode()


dumps = encoder(json.JSONEncoder().default)
