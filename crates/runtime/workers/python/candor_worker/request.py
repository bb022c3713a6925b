"""The part of Bottle's request that handlers use. Nothing is parsed until it is asked for."""

from __future__ import annotations

import io
import json
import sys
from typing import Any, Callable, Generic, TypeVar

from . import stdlib
from .fields import Fields, Headers

T = TypeVar("T")


class _Lazy(Generic[T]):
    """`functools.cached_property`, which Python 3.7 lacks."""

    def __init__(self, compute: Callable[[Request], T]) -> None:
        self._compute = compute

    def __get__(self, request: Request, owner: type) -> T:
        value = request.__dict__[self._compute.__name__] = self._compute(request)
        return value


class Request:
    def __init__(self, head: bytes, body: bytes) -> None:
        self._head = head
        self._body = body

    def __repr__(self) -> str:
        return f"<Request: {self.method} {self.path}>"

    @_Lazy
    def _first_line(self) -> list[str]:
        return self._head.partition(b"\n")[0].decode(errors="replace").split(" ")

    @property
    def method(self) -> str:
        return self._first_line[0]

    @property
    def path(self) -> str:
        from urllib.parse import unquote

        return unquote(self._first_line[1].partition("?")[0])

    @property
    def script_name(self) -> str:
        return f"{self._first_line[3]}/"

    @property
    def fullpath(self) -> str:
        return self._first_line[3] + self.path

    @property
    def query_string(self) -> str:
        return self._first_line[1].partition("?")[2]

    @property
    def url(self) -> str:
        scheme = self.get_header("x-forwarded-proto", "http")
        host = self.get_header("x-forwarded-host") or self.get_header("host", "localhost")
        return f"{scheme}://{host}{self._first_line[3]}{self._first_line[1]}"

    @property
    def remote_route(self) -> list[str]:
        route = self.get_header("x-forwarded-for") or self._first_line[2]
        return [address.strip() for address in route.split(",")]

    @property
    def remote_addr(self) -> str:
        return self.remote_route[0]

    @_Lazy
    def headers(self) -> Headers:
        headers = Headers()
        for line in self._head.decode("latin-1").split("\n")[1:]:
            name, _, value = line.partition(":")
            separator = "; " if name == "cookie" else ", "
            headers[name] = separator.join([*headers.getall(name), value])
        return headers

    def get_header(self, name: str, default: object = None) -> Any:
        return self.headers.get(name, default)

    @property
    def content_type(self) -> str:
        return str(self.get_header("content-type", "")).lower()

    @property
    def content_length(self) -> int:
        return len(self._body)

    @property
    def is_xhr(self) -> bool:
        return str(self.get_header("x-requested-with")).lower() == "xmlhttprequest"

    @property
    def auth(self) -> tuple[str, str] | None:
        base64 = stdlib.module("base64")
        scheme, _, secret = self.get_header("authorization", "").partition(" ")
        try:
            user, password = base64.b64decode(secret).decode().split(":", 1)
        except ValueError:
            return None
        return (user, password) if scheme.lower() == "basic" else None

    @_Lazy
    def cookies(self) -> Fields:
        from http.cookies import SimpleCookie

        jar = SimpleCookie(self.get_header("cookie", ""))
        return Fields((name, cookie.value) for name, cookie in jar.items())

    def get_cookie(self, name: str, default: object = None) -> Any:
        return self.cookies.get(name, default)

    @property
    def body(self) -> io.BytesIO:
        return io.BytesIO(self._body)

    @_Lazy
    def json(self) -> Any:
        declared = self.content_type.partition(";")[0].strip() == "application/json"
        return json.loads(self._body) if declared and self._body else None

    @_Lazy
    def query(self) -> Fields:
        from .forms import parse_query

        return parse_query(self.query_string)

    GET = query

    @_Lazy
    def POST(self) -> Fields:
        from .forms import parse_form

        return parse_form(self.get_header("content-type", ""), self._body)

    @_Lazy
    def forms(self) -> Fields:
        return Fields(pair for pair in self.POST.allitems() if isinstance(pair[1], str))

    @_Lazy
    def files(self) -> Fields:
        return Fields(pair for pair in self.POST.allitems() if not isinstance(pair[1], str))

    @_Lazy
    def params(self) -> Fields:
        return Fields(self.query.allitems() + self.forms.allitems())

    @_Lazy
    def environ(self) -> dict[str, Any]:
        environ = {f"HTTP_{key.upper().replace('-', '_')}": v for key, v in self.headers.items()}
        environ.pop("HTTP_TRANSFER_ENCODING", None)  # The front has joined the chunks.
        environ.pop("HTTP_CONTENT_LENGTH", None)
        return {
            "CONTENT_TYPE": environ.pop("HTTP_CONTENT_TYPE", ""),
            **environ,
            "CONTENT_LENGTH": str(len(self._body)),
            "REQUEST_METHOD": self.method,
            "SCRIPT_NAME": self._first_line[3],
            "PATH_INFO": self.path.encode().decode("latin-1"),
            "QUERY_STRING": self.query_string,
            "REMOTE_ADDR": self._first_line[2],
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.url_scheme": "http",
            "wsgi.input": self.body,
            "wsgi.errors": sys.stderr,
        }
