"""Named columns and DataFrames. pandas is imported only when a DataFrame has to be made."""

from __future__ import annotations

import math
import sys
from collections import Counter
from typing import Any, Dict, Iterable, Sequence

from .. import stdlib
from .contract import bad_data, internal

# Each is a list, or an array of one dimension.
Columns = Dict[str, Any]

_NONE = type(None)


def is_frame(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def is_series(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "Series", ()))


def is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def named(names: Sequence[str], values: Sequence[Any]) -> Columns:
    if len(names) != len(values):
        raise bad_data(f"there are {len(values)} columns, but {len(names)} names: {listed(names)}")
    columns = dict(zip(names, values))
    if len(columns) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise bad_data(f"these names are used more than once: {listed(repeated)}")
    return columns


def check_lengths(columns: Columns) -> None:
    by_length = {len(values): name for name, values in columns.items()}
    if len(by_length) > 1:
        found = (f"{name} has {length}" for length, name in by_length.items())
        raise bad_data(f"the columns differ in their number of rows: {listed(found)}")


def frame(columns: Columns) -> Any:
    try:
        pandas = stdlib.module("pandas")
    except ModuleNotFoundError as error:
        raise internal(
            f"this call needs a DataFrame, but {error}; list pandas in the model's requirements.txt"
        ) from None
    return pandas.DataFrame({name: typed(values) for name, values in columns.items()})


def typed(values: Any) -> Any:
    """A column of one type, in which a missing value is NaN, as `pandas.read_csv` has it."""
    numpy = stdlib.module("numpy")
    if not isinstance(values, list):
        if values.dtype.kind != "O":
            return values
        values = values.tolist()
    types = set(map(type, values))
    if types in ({int}, {bool}):
        return numpy.array(values)
    if types <= {int, float, _NONE} and types != {_NONE}:
        return numpy.array(values, float)
    column = numpy.empty(len(values), object)
    for row, value in enumerate(values):
        column[row] = math.nan if value is None else value
    # As a list, dates get a type of their own from pandas.
    return column.tolist() if any(hasattr(kind, "isoformat") for kind in types) else column


def matrix(columns: Iterable[Any]) -> Any:
    """Numbers stay numbers beside text."""
    numpy = stdlib.module("numpy")
    parts = [numpy.asarray(typed(values)) for values in columns]
    if any(part.dtype.kind not in "biuf" for part in parts):
        parts = [part.astype(object) for part in parts]
    return numpy.column_stack(parts)


def cells(values: Any) -> list[Any]:
    """The flat values of an array or a Series, with dates as dates and not as their numbers."""
    if is_series(values):
        return list(values.tolist())
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]")
    return list(values.ravel().tolist())


def listed(names: Iterable[object]) -> str:
    words = list(map(str, names))
    return ", ".join(words[:20]) + (f" and {len(words) - 20} more" if len(words) > 20 else "")
