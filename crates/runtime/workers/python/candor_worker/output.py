"""Gets what the user's code prints to the log, although a worker ends by being killed."""

from __future__ import annotations

import io
import os
import sys


def configure() -> None:
    """Buffers by line, since the pieces of unbuffered prints on several threads would mix."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    # The interpreters that the code starts are killed with it.
    os.environ.setdefault("PYTHONUNBUFFERED", "1")


def flush() -> None:
    """Writes out unfinished lines, and bytes that were written to a stream's `buffer`."""
    # Code may wrap a stream anew to choose its encoding, or put any object in its place.
    for stream in (sys.stdout, sys.stderr):
        if type(stream) is io.TextIOWrapper:
            try:
                stream.flush()
            except (OSError, ValueError):  # The code has closed it.
                continue
