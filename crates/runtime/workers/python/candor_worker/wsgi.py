"""Turns a call into the environment that a WSGI server would give Bottle."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

from . import stdlib


def headers(head: bytes) -> dict[str, str]:
    """By their names in lower case. As WSGI has it, each character of a value is a byte."""
    found: dict[str, list[str]] = {}
    for line in head.decode("latin-1").split("\n")[1:]:
        name, _, value = line.partition(":")
        found.setdefault(name, []).append(value)
    return {name: ("; " if name == "cookie" else ", ").join(each) for name, each in found.items()}


def environ(head: bytes, body: bytes) -> dict[str, Any]:
    method, target, address, base = head.partition(b"\n")[0].decode("latin-1").split(" ")
    quoted_path, _, query = target.partition("?")
    unquote = stdlib.module("urllib.parse").unquote_to_bytes
    path = unquote(quoted_path.encode("latin-1"))
    result: dict[str, Any] = {
        "REQUEST_METHOD": method,
        "REQUEST_URI": base + target,
        "SCRIPT_NAME": unquote(base).decode(errors="ignore"),
        # Bottle's application decodes the path in this way before it calls a route.
        "PATH_INFO": path.decode(errors="ignore"),
        "bottle.raw_path": path.decode("latin-1"),
        "QUERY_STRING": query,
        "REMOTE_ADDR": address,
        "SERVER_NAME": "localhost",
        "SERVER_PORT": os.environ.get("FUNC_PORT", "80"),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    for name, value in headers(head).items():
        key = "HTTP_" + name.upper().replace("-", "_")
        # A caller's `x_user` must not replace the `x-user` that a proxy vouches for.
        if "_" not in name or key not in result:
            result[key] = value
    result.pop("HTTP_TRANSFER_ENCODING", None)  # The front has joined the chunks.
    if result.pop("HTTP_CONTENT_LENGTH", None) or body:
        result["CONTENT_LENGTH"] = str(len(body))
    if "HTTP_CONTENT_TYPE" in result:
        result["CONTENT_TYPE"] = result.pop("HTTP_CONTENT_TYPE")
    return result
