"""Bottle's rules for return values, and the part of its response that handlers use."""

from __future__ import annotations

import sys
from typing import Any, Iterator

from . import stdlib
from .fast_json import dumps
from .fields import Headers

JSON_HEAD = b"content-type:application/json"
_JSON, _HTML = "application/json", "text/html; charset=UTF-8"


class Response:
    """Until a handler changes something, an instance holds nothing, which makes it cheap."""

    status: int | str = 200

    @property
    def status_code(self) -> int:
        return int(str(self.status).split()[0])

    @property
    def headers(self) -> Headers:
        headers: Headers = self.__dict__.setdefault("_headers", Headers())
        return headers

    @property
    def content_type(self) -> str:
        return str(self.headers.get("content-type", ""))

    @content_type.setter
    def content_type(self, value: str) -> None:
        self.set_header("content-type", value)

    def get_header(self, name: str, default: object = None) -> Any:
        return self.headers.get(name, default)

    def set_header(self, name: str, value: object) -> None:
        self.headers[name] = value

    def add_header(self, name: str, value: object) -> None:
        self.headers.append(name, value)

    def set_cookie(self, name: str, value: str, **options: Any) -> None:
        from http.cookies import SimpleCookie

        if options.get("expires") is not None:
            options["expires"] = _http_date(options["expires"])
        if hasattr(options.get("max_age"), "total_seconds"):
            options["max_age"] = int(options["max_age"].total_seconds())
        jar = SimpleCookie({name: value})
        jar[name].update({key.replace("_", "-"): v for key, v in options.items() if v is not None})
        self.add_header("set-cookie", jar[name].OutputString())

    def adopt(self, other: Any) -> None:
        """Takes over what was set on one of Bottle's own responses."""
        if other.status_code != 200:
            self.status = other.status_code
        for name in other.headers:
            self.headers.pop(name, None)
        for name, value in other.headerlist:
            # Bottle lists a default content type, which would hide that of a dict.
            if name in other.headers or name == "Set-Cookie":
                self.add_header(name, value.encode("latin-1").decode(errors="replace"))


def _http_date(moment: Any) -> str:
    """Takes text, a Unix time, a date or a datetime, which is in UTC unless it has a zone."""
    from email.utils import formatdate

    if isinstance(moment, str):
        return moment
    if hasattr(moment, "timetuple"):
        fields = getattr(moment, "utctimetuple", moment.timetuple)()
        moment = stdlib.module("calendar").timegm(fields)
    return formatdate(moment, usegmt=True)


def is_bottle_response(value: object, kind: str = "HTTPResponse") -> bool:
    return isinstance(value, getattr(sys.modules.get("bottle"), kind, ()))


def render(result: Any, response: Response) -> tuple[int, bytes, bytes]:
    """Gives the status, head and body for what a handler returned."""
    if is_bottle_response(result):
        response.adopt(result)
        if is_bottle_response(result, "HTTPError") and "content-type" not in result.headers:
            # Bottle escapes this text, so it may well quote the caller.
            is_json = isinstance(result.body, dict)
            response.content_type = _JSON if is_json else "text/plain; charset=UTF-8"
        response.status, result = result.status_code, result.body
    content_type, body = _encode(result)
    if not response.__dict__:
        return 200, f"content-type:{content_type}".encode(), body
    if not 200 <= response.status_code <= 999:
        raise ValueError(f"{response.status!r} is not a final HTTP status")
    response.headers.setdefault("content-type", content_type)
    lines = [f"{name}:{value}" for name, value in response.headers.allitems()]
    if any("\n" in line for line in lines):
        raise ValueError("a response header holds a line break")
    return response.status_code, "\n".join(lines).encode(), body


def _encode(result: object) -> tuple[str, bytes]:
    if result is None:
        return _HTML, b""
    if isinstance(result, str):
        return _HTML, result.encode()
    if isinstance(result, (bytes, bytearray, memoryview)):
        return _HTML, bytes(result)
    if isinstance(result, BaseException):
        raise result
    if hasattr(result, "read"):
        return _encode(result.read())
    if isinstance(result, Iterator):
        result = list(result)
    if isinstance(result, (list, tuple)) and all(isinstance(each, (str, bytes)) for each in result):
        return _HTML, b"".join(_encode(each)[1] for each in result)
    # Bottle fails on numbers and other lists. JSON is what their author meant.
    return _JSON, dumps(result)
