"""For a function that was written for Python 2, where a `str` was both text and bytes."""

from __future__ import annotations

from typing import Any

from . import stdlib


class Text(str):
    """A body as text, which code may still decode."""

    __slots__ = ()

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self.encode().decode(encoding, errors)

    def __bytes__(self) -> bytes:
        return self.encode()


def data(body: bytes) -> Text | bytes:
    try:
        return Text(body, "utf-8")
    except UnicodeDecodeError:
        return body


def adapt_bottle(bottle: Any) -> None:
    """On Python 3, Bottle reads `query["name"]` as Latin-1, which garbles what 2 passed through."""
    if hasattr(bottle, "FormsDict"):
        bottle.urlunquote = stdlib.module("urllib.parse").unquote
        bottle.FormsDict.recode_unicode = False
