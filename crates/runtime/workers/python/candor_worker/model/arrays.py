"""Arrays as the model sees them: numpy's or, for a model that does without, nested lists."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import operator
import struct
from typing import Any, Sequence

from . import tables


def size_of(shape: Sequence[int]) -> int:
    return functools.reduce(operator.mul, shape, 1)


class Arrays:
    """Works on nested lists."""

    has_numpy = False

    def nested(self, rows: Any) -> Any:
        return rows

    def shaped(self, values: Any, shape: Sequence[int], dtype: str | None = None) -> Any:
        flat = flatten(values)
        if dtype in ("e", "f", "d"):
            flat = [math.nan if value is None else float(value) for value in flat]
        if len(flat) != size_of(shape) or min(shape, default=0) < 0:
            raise ValueError(f"cannot reshape array of size {len(flat)} into shape {tuple(shape)}")
        if not flat or not shape:
            return flat[0] if flat else []
        for width in reversed(shape[1:]):
            flat = [flat[start : start + width] for start in range(0, len(flat), width)]
        return flat

    def integers(self, values: Any, shape: Sequence[int], dtype: str) -> Any:
        """Like `shaped`, but refuses a value that the type cannot hold."""
        numbers = struct.iter_unpack(f"={dtype}", _packed(values, dtype))
        return self.shaped([number for (number,) in numbers], shape)

    def view(self, value: Any) -> Any:
        """Something with an array's `shape`, `dtype`, `ravel` and `tolist`, or else None."""
        if isinstance(value, list):
            return _ListView(value)
        return value if type(value).__name__ == "ndarray" else None

    def row_type(self, value: Any) -> object:
        """Is equal for values whose rows can be joined, and None for one that has no rows."""
        array = self.view(value)
        if array is None or len(array.shape) < 2:
            return None
        kind = array.dtype.kind
        # The size of a text is its length, and no part of its type.
        return array.shape[1:], kind, kind in "SU" or array.dtype.itemsize

    def join(self, parts: list[Any]) -> Any:
        return [row for part in parts for row in part]


class NumpyArrays(Arrays):
    has_numpy = True

    def __init__(self) -> None:
        self._numpy: Any = importlib.import_module("numpy")
        self._array, self._ndarray = self._numpy.array, self._numpy.ndarray

    def nested(self, rows: Any) -> Any:
        return self._array(rows)

    def shaped(self, values: Any, shape: Sequence[int], dtype: str | None = None) -> Any:
        return self._array(values, dtype).reshape(shape)

    def integers(self, values: Any, shape: Sequence[int], dtype: str) -> Any:
        return self._numpy.frombuffer(_packed(values, dtype), dtype).reshape(shape)

    def view(self, value: Any) -> Any:
        if isinstance(value, self._ndarray):
            return value
        return self._array(value) if isinstance(value, list) else None

    def row_type(self, value: Any) -> object:
        if isinstance(value, self._ndarray):
            return super().row_type(value)
        if tables.is_frame(value):
            return tuple(value.columns), tuple(map(str, value.dtypes))
        # A content type, such as `str`, has made it a list with an item for each row.
        return type(value[0]) if isinstance(value, list) and value else None

    def join(self, parts: list[Any]) -> Any:
        if isinstance(parts[0], self._ndarray):
            return self._numpy.concatenate(parts)
        if tables.is_frame(parts[0]):
            return importlib.import_module("pandas").concat(parts, ignore_index=True)
        return super().join(parts)


class _ListView:
    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows
        self.shape: tuple[int, ...] = ()
        inner: Any = rows
        while isinstance(inner, list):
            self.shape += (len(inner),)
            inner = inner[0] if inner else None

    @property
    def dtype(self) -> _Dtype:
        types = set(map(type, flatten(self._rows)))
        if types == {bool} or types == {int}:
            return _Dtype("b" if bool in types else "i")
        return _Dtype("f" if types <= {bool, int, float} else "O")

    def ravel(self) -> _ListView:
        return _ListView(flatten(self._rows))

    def tolist(self) -> list[Any]:
        return self._rows


class _Dtype:
    itemsize = 8

    def __init__(self, kind: str) -> None:
        self.kind = kind


def flatten(value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    return [leaf for item in value for leaf in flatten(item)]


def _packed(values: Any, dtype: str) -> bytearray:
    """Unlike numpy, `struct` neither truncates nor wraps."""
    flat = values if isinstance(values, list) else [values]
    while flat and isinstance(flat[0], list) and set(map(type, flat)) == {list}:
        flat = list(itertools.chain.from_iterable(flat))
    layout = f"={len(flat)}{dtype}"
    try:
        return bytearray(struct.pack(layout, *flat))
    except struct.error:
        return bytearray(struct.pack(layout, *map(_whole, flat)))


def _whole(value: Any) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"{value} is not a whole number")
    return int(value)
