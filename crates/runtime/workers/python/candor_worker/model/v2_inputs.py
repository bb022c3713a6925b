"""Reads V2's tensors by their datatypes and content types."""

from __future__ import annotations

import base64
import functools
import json
import struct
import sys
from typing import Any, Callable

from .. import stdlib
from . import tables
from .arrays import Arrays, flatten, size_of
from .contract import Json, bad_data

MALFORMED = (AttributeError, KeyError, OverflowError, TypeError, ValueError, struct.error)
# A key that marks a request as having come by gRPC. No JSON can hold it.
IS_GRPC: Any = object()

# Each datatype's code, which means the same to `struct` and to numpy.
_CODES = {
    **{"BOOL": "?", "FP16": "e", "FP32": "f", "FP64": "d", "BYTES": "O"},
    **{"INT8": "b", "INT16": "h", "INT32": "i", "INT64": "q"},
    **{"UINT8": "B", "UINT16": "H", "UINT32": "I", "UINT64": "Q"},
}
_FIELDS = {"name", "datatype", "shape", "data"}


def _text(item: Any) -> str:
    return item if isinstance(item, str) else str(item.decode())


def _datetime(item: Any) -> Any:
    # Before 3.11, Python does not know the Z.
    return stdlib.module("datetime").datetime.fromisoformat(_text(item).replace("Z", "+00:00"))


def _base64(item: Any) -> bytes:
    """Line breaks are allowed, as the `base64` command writes them."""
    return base64.b64decode("".join(_text(item).split()), validate=True)


# The content types that make a list of a BYTES tensor, with how each reads one element.
_ELEMENTS: dict[str | None, Callable[[Any], Any]] = {
    "str": _text,
    "base64": _base64,
    "datetime": _datetime,
    "pd_json": json.loads,
}


def content_type(holder: Json) -> str | None:
    """Of a request, a tensor, or the model's settings."""
    parameters = holder.get("parameters")
    found = parameters.get("content_type") if isinstance(parameters, dict) else None
    if not found:
        return None
    if isinstance(found, str) and (found in _ELEMENTS or found in ("np", "pd")):
        return found
    _warn_of_unknown_type()
    return None


def content_types(tensors: Any) -> dict[str, str]:
    found = ((str(tensor["name"]), content_type(tensor)) for tensor in tensors or ())
    return {name: declared for name, declared in found if declared}


@functools.lru_cache(maxsize=None)
def _warn_of_unknown_type() -> None:
    sys.stderr.write(
        "warning: a content_type is ignored, as it is none of np, pd, str, base64 and datetime\n"
    )


class Reader:
    def __init__(self, arrays: Arrays, model_settings: Json) -> None:
        self._arrays = arrays
        self.default_type = content_type(model_settings)
        self._input_types = content_types(model_settings.get("inputs"))

    def read(self, tensor: Any, request_type: str | None) -> Any:
        if not isinstance(tensor, dict) or not tensor.keys() >= _FIELDS:
            raise bad_data("each input needs a name, a datatype, a shape and data")
        name, datatype = str(tensor["name"]), str(tensor["datatype"])
        data, shape, code = tensor["data"], tensor["shape"], _CODES.get(datatype)
        if code is None:
            raise bad_data(f"input {name} has the datatype {datatype}, not one of {list(_CODES)}")
        try:
            if code == "O":
                declared = content_type(tensor) or self._input_types.get(name) or request_type
                if declared in _ELEMENTS:
                    return _elements(name, data, declared)
            if request_type == "pd":
                data = flatten(data)
                shape = _column_shape(shape, len(data))
                if code == "O":
                    return data
            if code == "?" and not set(flatten(data)) <= {False, True}:
                raise ValueError("a BOOL is true or false")
            build = self._arrays.integers if "INT" in datatype else self._arrays.shaped
            return build(data, shape, code)
        except MALFORMED as error:
            raise bad_data(f"input {name} does not fit its datatype and shape: {error}") from None

    def columns(self, inputs: list[Any]) -> tables.Columns:
        values = [self.read(tensor, "pd") for tensor in inputs]
        columns = tables.named([str(tensor["name"]) for tensor in inputs], values)
        tables.check_lengths(columns)
        return columns


def _elements(name: str, data: Any, declared: str | None) -> list[Any]:
    """The shape is not checked: MLServer's clients have put the length of the text there."""
    decode = _ELEMENTS[declared]
    try:
        return [None if item is None else decode(item) for item in flatten(data)]
    except MALFORMED as error:
        raise bad_data(f"input {name} does not fit the content type {declared}: {error}") from None


def _column_shape(shape: Any, size: int) -> list[int]:
    if sum(length > 1 for length in shape) > 1:
        raise ValueError(f"a column has one value for each row, and not the shape {shape}")
    return [size]


def attach_binary(inputs: list[Json], rest: memoryview) -> None:
    for tensor in inputs:
        size = (tensor.get("parameters") or {}).get("binary_data_size")
        if size is None:
            continue
        if not 0 <= size <= len(rest):
            raise ValueError(f"an input has {size} bytes, but {len(rest)} remain")
        raw, rest = rest[:size], rest[size:]
        code = _CODES[tensor["datatype"]]
        layout = f"<{size_of(tensor['shape'])}{code}"
        tensor["data"] = _strings(raw) if code == "O" else list(struct.unpack(layout, raw))


def _strings(raw: memoryview) -> list[str | bytes]:
    """Text is str, as it is when sent as JSON."""
    items: list[str | bytes] = []
    while raw:
        end = 4 + struct.unpack_from("<I", raw)[0]
        if end > len(raw):
            raise ValueError("a BYTES element runs past the end of its input")
        item, raw = bytes(raw[4:end]), raw[end:]
        try:
            items.append(item.decode())
        except UnicodeDecodeError:
            items.append(item)
    return items
