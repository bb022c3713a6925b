"""Reads form bodies. Imported on first use, since its parsers are slow to load."""

from __future__ import annotations

import io
import os
import re
import unicodedata
from email.message import Message
from email.parser import HeaderParser
from typing import IO, Iterator
from urllib.parse import parse_qsl

from .fields import Fields, Headers


class Upload:
    """One uploaded file, like Bottle's FileUpload."""

    def __init__(self, name: str, raw_filename: str, headers: Headers, content: bytes) -> None:
        self.name = name
        self.raw_filename = raw_filename
        self.headers = headers
        self.content_type = headers.get("content-type", "")
        self.content_length = len(content)
        self.file = io.BytesIO(content)

    @property
    def filename(self) -> str:
        """The sender's file name, made safe to use in a path."""
        plain = unicodedata.normalize("NFKD", self.raw_filename).encode("ascii", "ignore").decode()
        last = re.split(r"[/\\]", plain)[-1]
        return re.sub(r"[-\s]+", "-", re.sub(r"[^\w.\s-]", "", last)).strip(".-")[:255] or "empty"

    def save(
        self, destination: str | os.PathLike[str] | IO[bytes], overwrite: bool = False
    ) -> None:
        if not isinstance(destination, (str, os.PathLike)):
            destination.write(self.file.getvalue())
            return
        if os.path.isdir(destination):
            destination = os.path.join(destination, self.filename)
        with open(destination, "wb" if overwrite else "xb") as file:
            file.write(self.file.getvalue())


def parse_query(text: str) -> Fields:
    return Fields(parse_qsl(text, keep_blank_values=True))


def parse_form(content_type: str, body: bytes) -> Fields:
    declared = Message()
    declared["content-type"] = content_type
    boundary = declared.get_boundary()
    if boundary is None:
        return parse_query(body.decode(errors="replace"))
    return Fields(_parts(body, boundary.encode("latin-1")))


def _parts(body: bytes, boundary: bytes) -> Iterator[tuple[str, object]]:
    for part in (b"\r\n" + body).split(b"\r\n--" + boundary)[1:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        headers = HeaderParser().parsestr(head.decode(errors="replace").lstrip())
        name = str(headers.get_param("name", "", "content-disposition"))
        filename = headers.get_filename()
        if filename:
            yield name, Upload(name, filename, Headers(headers.items()), content)
        else:
            yield name, content.decode(errors="replace")
