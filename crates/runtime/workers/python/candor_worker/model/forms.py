"""Reads a Seldon message from a form."""

from __future__ import annotations

import base64
import io
import json
from typing import Any

from .. import stdlib
from .contract import bad_data


def read_message(content_type: str, body: bytes) -> Any:
    """Gives nothing for a body that is no form, or a form without a message."""
    if "multipart/form-data" in content_type:
        return {name: _part(name, value) for name, value in _fields(content_type, body).items()}
    if not content_type.startswith("application/x-www-form-urlencoded"):
        return None
    fields = stdlib.module("urllib.parse").parse_qs(body.decode(errors="replace"))
    return _parsed("json", fields["json"][0]) if "json" in fields else None


def _fields(content_type: str, body: bytes) -> Any:
    bottle = stdlib.module("bottle")
    # The front has already applied the limit on bodies.
    unlimited = type("Request", (bottle.BaseRequest,), {"MEMFILE_MAX": len(body) + 1})
    environ = {
        "CONTENT_TYPE": content_type,
        "CONTENT_LENGTH": str(len(body)),
        "wsgi.input": io.BytesIO(body),
    }
    try:
        return unlimited(environ).POST
    except (bottle.HTTPError, ValueError) as error:
        cause = getattr(error, "body", error)
        raise bad_data(f"the form cannot be read: {cause}; send binary data as a file") from None


def _part(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return value if name == "strData" else _parsed(name, value)
    content = value.file.read() if value else b""
    if name == "binData":
        return base64.b64encode(content).decode()
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def _parsed(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise bad_data(f"the form's field {name} is not JSON: {error}") from None
