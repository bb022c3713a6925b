"""Writes a model's values as V2's tensors."""

from __future__ import annotations

import base64
import json
import math
import numbers
import struct
from typing import Any, NamedTuple

from .. import stdlib
from . import tables
from .arrays import Arrays
from .contract import Json, internal
from .v2_inputs import IS_GRPC, content_types

_FAMILIES = {"i": "INT", "u": "UINT", "f": "FP"}


class BinaryAnswer(NamedTuple):
    """Triton's extension: the bytes of some outputs follow the JSON."""

    message: Json
    tail: bytes


class Writer:
    def __init__(self, arrays: Arrays, array_type: str | None) -> None:
        """`array_type` is the content type of a plain array."""
        self._arrays = arrays
        self._array_type = array_type

    def write(self, name: str, value: Any, wanted_type: str | None, request: Json) -> Json:
        """The data is left as bytes if it is binary and the caller can take that."""
        array = self._array(name, value)
        shape, dtype, label = array.shape, array.dtype, self._array_type
        if len(shape) == 1 and tables.is_series(array):
            shape, label = (len(array), 1), None
        kind = dtype.kind
        # The types that pandas adds to numpy's may hold a missing value of their own.
        if hasattr(dtype, "na_value") and array.hasnans:
            kind = "O"
        is_plain = kind in _FAMILIES and type(array).__name__ == "ndarray"
        data: Any = array.ravel().tolist() if is_plain else tables.cells(array)
        if kind in _FAMILIES:
            datatype = f"{_FAMILIES[kind]}{dtype.itemsize * 8}"
        elif kind == "b":
            datatype = "BOOL"
        else:
            datatype, data, found = _from_objects(name, data, wanted_type, request)
            is_plain_text = found == "str" and not tables.is_series(array)
            label = (wanted_type or label) if is_plain_text or not found else found
            # gRPC has no null, so such a column goes as MLServer sends mixed ones.
            if found and IS_GRPC in request and None in data:
                data, label = list(map(json.dumps, data)), "pd_json"
        if datatype[0] == "F" and not math.isfinite(sum(data)):
            data = list(map(_finite, data))
        tensor = {"name": name, "datatype": datatype, "shape": shape, "data": data}
        if label:
            tensor["parameters"] = {"content_type": label}
        return tensor

    def _array(self, name: str, value: Any) -> Any:
        if type(value).__name__ == "ndarray":
            return value
        if value is None or tables.is_frame(value):
            raise internal(
                f"the output {name} is a {type(value).__name__}; return an array, a list, "
                "a DataFrame, or a dict of arrays"
            )
        if isinstance(value, (str, bytes)):
            value = [value]
        elif isinstance(value, tuple):
            value = list(value)
        array = self._arrays.view(value)
        if array is not None:
            # numpy's own texts lose the zeros at their ends, and turn numbers into text.
            is_text = isinstance(value, list) and array.dtype.kind in "SU"
            return stdlib.module("numpy").array(value, object) if is_text else array
        if tables.is_series(value):
            return value
        if hasattr(value, "__array__"):
            return stdlib.module("numpy").atleast_1d(value.__array__())
        return self._arrays.view([value])


def detach_binary(answer: Json) -> Json | BinaryAnswer:
    binary = [tensor for tensor in answer["outputs"] if type(tensor["data"]) is bytes]
    if not binary:
        return answer
    for tensor in binary:
        tensor["parameters"] = {"binary_data_size": len(tensor["data"])}
    return BinaryAnswer(answer, b"".join(tensor.pop("data") for tensor in binary))


def _finite(number: float) -> float | str | None:
    """JSON has no such numbers. NaN is null, as on MLServer, and an infinity is as in protobuf."""
    if math.isfinite(number):
        return number
    return None if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _from_objects(
    name: str, items: list[Any], wanted_type: str | None, request: Json
) -> tuple[str, list[Any] | bytes, str | None]:
    """Gives the datatype, the data and the content type that fit the values."""
    items = [None if tables.is_missing(item) else item for item in items]
    present = [item for item in items if item is not None]

    def are(*types: type) -> bool:
        return all(isinstance(item, types) for item in present)

    def each(convert: Any) -> list[Any]:
        return [None if item is None else convert(item) for item in items]

    if are(str, bytes):
        has_bytes = not are(str)
        # A caller that sends base64 reads it.
        is_asked = wanted_type == "base64" or (
            has_bytes and not wanted_type and _sends_base64(request)
        )
        is_binary = has_bytes and not all(map(_is_text, present))
        if is_binary and not is_asked and _takes_binary(name, request):
            raw = [_bytes(item or b"") for item in items]
            return "BYTES", b"".join(struct.pack("<I", len(item)) + item for item in raw), None
        if is_binary or is_asked:
            return "BYTES", each(lambda item: base64.b64encode(_bytes(item)).decode()), "base64"
        return "BYTES", each(lambda item: item if isinstance(item, str) else item.decode()), "str"
    if all(hasattr(item, "isoformat") for item in present):
        are_dates = all(hasattr(item, "year") for item in present)
        return "BYTES", each(lambda item: item.isoformat()), "datetime" if are_dates else "str"
    if len(present) == len(items) and are(numbers.Integral):
        return ("BOOL", items, None) if are(bool) else ("INT64", each(int), None)
    if are(numbers.Number):
        return "FP64", [math.nan if item is None else float(item) for item in items], None
    try:
        return "BYTES", [json.dumps(item, default=_plain) for item in items], "pd_json"
    except TypeError as error:
        raise internal(f"the output {name} holds {error}, which no datatype fits") from None


def _sends_base64(request: Json) -> bool:
    return "base64" in content_types(request.get("inputs")).values()


def _is_text(item: str | bytes) -> bool:
    try:
        return isinstance(item, str) or item.decode() is not None
    except UnicodeDecodeError:
        return False


def _bytes(item: str | bytes) -> bytes:
    return item.encode() if isinstance(item, str) else item


def _takes_binary(name: str, request: Json) -> bool:
    wanted = [output for output in request.get("outputs") or () if output.get("name") == name]
    own = (wanted[0].get("parameters") or {}).get("binary_data") if wanted else None
    general = (request.get("parameters") or {}).get("binary_data_output")
    return bool(IS_GRPC in request or (general if own is None else own))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__}")
