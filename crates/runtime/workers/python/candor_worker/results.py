"""Turns what a handler returned into a status, headers and a body."""

from __future__ import annotations

import re
import sys
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Iterable

from . import fast_json

JSON_HEAD = b"content-type:application/json"
HTML_HEAD = b"content-type:text/html; charset=UTF-8"
_JSON, _HTML, _TEXT = "application/json", "text/html; charset=UTF-8", "text/plain; charset=UTF-8"
_BYTES = (bytes, bytearray, memoryview)


def render(result: Any, response: Any) -> tuple[int, bytes, bytes]:
    """`response` is the call's own Bottle response, or None if the handler has not touched it."""
    reply = _Reply()
    if response is not None:
        reply.take_bottle(response)
    body = reply.encode(result)
    return reply.status, reply.head(), body


def is_instance(value: object, module: str, kind: str) -> bool:
    """Needs no import, since there is no instance of a class that nobody has imported."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def drain(result: Any) -> Any:
    """Runs a generator to its end, since until then it may change the response."""
    return iter(list(result)) if _is_generator(result) else result


def _is_generator(value: object) -> bool:
    return isinstance(value, Iterator) and not hasattr(value, "read")


class _Reply:
    def __init__(self) -> None:
        self.status = 200
        self._headers: list[tuple[str, str]] = []

    def head(self) -> bytes:
        if not 200 <= self.status <= 999:
            raise ValueError(f"{self.status} is not a final HTTP status")
        lines = []
        for name, value in self._headers:
            if ":" in name or "\n" in name + value:
                raise ValueError(f"the response header {name!r} has a line break or a bad name")
            if name != "content-type" or self.status not in (204, 304):
                lines.append(f"{name}:{value}")
        return "\n".join(lines).encode()

    def take_bottle(self, response: Any) -> None:
        """As in Bottle, a response that is returned or raised replaces all that was set before."""
        self.status, self._headers = response.status_code, []
        self._set(
            (name, value.encode("latin-1").decode(errors="replace"))
            for name, value in response.headerlist
            # Bottle lists a default type, but ours depends on the body.
            if name != "Content-Type" or name in response
        )

    def encode(self, result: Any) -> bytes:
        if result is None or isinstance(result, (str, *_BYTES)):
            return self._join([] if result is None else [result])
        if is_instance(result, "bottle", "BaseResponse"):
            self.take_bottle(result)
            if is_instance(result, "bottle", "HTTPError") and isinstance(result.body, str):
                # Bottle escapes this text, so it may well quote the caller.
                self._set([("content-type", self._content_type() or _TEXT)])
            return self.encode(result.body)
        if isinstance(result, BaseException):
            raise result
        if type(result) is tuple and _is_response_tuple(result):
            return self._encode_tuple(*result)
        if isinstance(result, (list, tuple)):
            return self._encode_list(result)
        return self._encode_object(result)

    def _encode_tuple(self, body: Any, *rest: Any) -> bytes:
        """The headers are set twice, as they choose the charset but also override a response's."""
        headers = [] if _is_status(rest[-1]) else _pairs(rest[-1])
        self._set(headers)
        encoded = self.encode(body)
        self._set(headers)
        if _is_status(rest[0]):
            self.status = int(rest[0][:3] if isinstance(rest[0], str) else rest[0])
        return encoded

    def _encode_list(self, items: Any) -> bytes:
        """Bottle joined all lists of text. That is meant only if they cannot be sent as JSON."""
        declared = self._content_type()
        is_declared_text = bool(declared) and "json" not in declared
        kinds = (str, *_BYTES) if is_declared_text else _BYTES
        if (items or is_declared_text) and all(isinstance(item, kinds) for item in items):
            return self._join(items)
        return self._json(items)

    def _encode_object(self, result: Any) -> bytes:
        kind = type(result)
        if hasattr(kind, "iter_encoded"):  # Flask's response.
            self.status = result.status_code
            self._set(result.headers.items())
            with result:
                return self._join(result.iter_encoded())
        if hasattr(kind, "raise_for_status") and hasattr(result, "status_code"):  # requests, HTTPX.
            return self._relay(result.status_code, result.headers, result.content)
        if is_instance(result, "urllib3", "HTTPResponse"):
            return self._relay(result.status, result.headers, result.data)
        if is_instance(result, "http.client", "HTTPResponse"):
            with result:
                self._set(_pick(result.headers, "content-encoding"))  # It does not decompress.
                return self._relay(result.status, result.headers, result.read())
        if callable(getattr(result, "read", None)):
            try:
                return self._join([result.read()])
            finally:
                # A buffer in memory holds no descriptor, and a global one is used again.
                if hasattr(result, "close") and not hasattr(result, "getvalue"):
                    result.close()
        if isinstance(result, Iterator) or is_instance(result, "bottle", "_closeiter"):
            items = list(result)
            getattr(result, "close", list)()
            if items and is_instance(items[0], "bottle", "HTTPResponse"):
                return self.encode(items[0])
            is_text = all(isinstance(item, (str, *_BYTES)) for item in items)
            return self._join(items) if is_text else self._json(items)
        return self._json(result)

    def _relay(self, status: int, headers: Any, body: bytes) -> bytes:
        """Passes on another server's answer, without the cookies that were for the handler."""
        self.status = status
        self._set(_pick(headers, "content-type", "content-disposition", "location"))
        return self._join([body])

    def _join(self, pieces: Iterable[Any]) -> bytes:
        content_type = self._content_type() or _HTML
        self._set([("content-type", content_type)])
        declared = re.search(r'charset="?([^";\s]+)', content_type, re.IGNORECASE)
        charset = declared[1] if declared else "utf-8"
        return b"".join(each.encode(charset) if isinstance(each, str) else each for each in pieces)

    def _json(self, value: object) -> bytes:
        if "json" not in self._content_type():
            self._set([("content-type", _JSON)])
        return dumps(value)

    def _content_type(self) -> str:
        return dict(self._headers).get("content-type", "")

    def _set(self, pairs: Iterable[tuple[str, object]]) -> None:
        new = [(name.lower(), str(value)) for name, value in pairs]
        replaced = {name for name, _ in new} - {"set-cookie"}
        kept = [pair for pair in self._headers if pair[0] not in replaced and pair not in new]
        self._headers = kept + new


def _pick(headers: Any, *names: str) -> list[tuple[str, object]]:
    return [(name, headers[name]) for name in names if name in headers]


def _is_response_tuple(items: tuple[Any, ...]) -> bool:
    """Flask's forms: (body, status), (body, headers) and (body, status, headers)."""
    if len(items) not in (2, 3) or isinstance(items[0], (int, float)):
        return False
    if len(items) == 3:
        return _is_status(items[1]) and _is_headers(items[2])
    # `(results, errors)` must keep its form when there are no errors.
    return _is_status(items[1]) or (_is_headers(items[1]) and items[1] != [])


def _is_status(value: object) -> bool:
    if isinstance(value, str):
        return re.fullmatch(r"[2-5][0-9][0-9]( .*)?", value) is not None
    return isinstance(value, int) and 200 <= value <= 599


def _is_headers(value: Any) -> bool:
    if not isinstance(value, (Mapping, list)):
        return False
    pairs = value.items() if isinstance(value, Mapping) else value
    return all(type(pair) is tuple and len(pair) == 2 and type(pair[0]) is str for pair in pairs)


def _pairs(headers: Any) -> list[tuple[str, object]]:
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    return [
        (name, each)
        for name, value in pairs
        for each in (value if isinstance(value, (list, tuple)) else [value])
    ]


def _as_json(value: Any) -> Any:
    """Stands in for values that `json` refuses, and whose meaning is plain."""
    if isinstance(value, _BYTES):
        return str(value, "utf-8")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset, range, KeysView, ValuesView, ItemsView)):
        return list(value)
    if is_instance(value, "collections", "deque") or _is_generator(value):
        return list(value)
    if is_instance(value, "datetime", "date") or is_instance(value, "datetime", "time"):
        return value.isoformat()
    if is_instance(value, "decimal", "Decimal") or is_instance(value, "uuid", "UUID"):
        return str(value)
    if is_instance(value, "enum", "Enum"):
        return value.value
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "numpy", "generic"):
        # A time in nanoseconds would become a bare number.
        return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if hasattr(type(value), "__dataclass_fields__"):
        return sys.modules["dataclasses"].asdict(value)
    raise TypeError(
        f"the handler's result has a {type(value).__name__}, which cannot be sent as JSON; "
        "convert it to text, a number, a list or a dict"
    )


dumps = fast_json.encoder(_as_json)
