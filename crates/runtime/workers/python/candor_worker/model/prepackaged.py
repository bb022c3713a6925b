"""What the servers of saved models share: they match a call's columns to the model's by name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from .. import stdlib
from . import tables
from .contract import Json, bad_data
from .tables import Columns


class Prepackaged(ABC):
    default_output = "predict"
    # The columns that the model was fitted on, if it knows them.
    feature_names: list[str] | None = None

    def __init__(self, metadata: Any) -> None:
        self._metadata = metadata

    def init_metadata(self) -> Any:
        return self._metadata()

    @abstractmethod
    def from_columns(self, columns: Columns) -> Any:
        """What the model takes for columns that have names."""

    @abstractmethod
    def from_array(self, array: Any) -> Any:
        """What the model takes for values that have only a position."""

    @abstractmethod
    def output(self, features: Any, name: str) -> Any: ...

    def from_items(self, items: list[Any]) -> Any:
        """What the model takes for a list with one item for each row, such as a text."""
        return self.arrange(items)

    def uses_names(self) -> bool:
        return self.feature_names is not None

    def arrange(self, values: Any, names: Any = None) -> Any:
        """Takes an array or nested lists, and the names of their columns, which may be absent."""
        if not self.uses_names():
            return self.from_array(_array(values))
        # These are what a unit calls the columns that it has no names for.
        if not names or names == [f"t:{column}" for column in range(len(names))]:
            names = self.feature_names
        columns = _columns(values)
        if names is None or columns is None:
            return self.from_array(_array(values))
        return self.from_columns(tables.named(list(map(str, names)), columns))

    def outputs(self, features: Any, names: list[str]) -> Json:
        """For V2, where a request names the methods, and a column has two dimensions."""
        found = {name: self.output(features, name) for name in names or [self.default_output]}
        return {name: _two_dimensional(output) for name, output in found.items()}

    def in_order(self, columns: Columns) -> Columns:
        """Leaves out the columns that the model does not know."""
        if self.feature_names is None:
            return columns
        known = {name: columns[name] for name in self.feature_names if name in columns}
        if not known:
            self.check_complete(columns)
        return known

    def check_complete(self, present: Any) -> None:
        missing = [name for name in self.feature_names or () if name not in present]
        if missing:
            raise bad_data(
                f"the call has no column named {tables.listed(missing)}; "
                f"the model was fitted on {tables.listed(self.feature_names or ())}"
            )


def _columns(values: Any) -> list[Any] | None:
    if not isinstance(values, list):
        return list(values.T) if getattr(values, "ndim", 0) == 2 else None
    if not values or not all(isinstance(row, list) for row in values):
        return None
    if len(set(map(len, values))) > 1:
        raise bad_data("the rows differ in their number of columns")
    return list(map(list, zip(*values)))


def _array(values: Any) -> Any:
    """numpy alone would turn the numbers of a row with text into text."""
    if isinstance(values, list):
        try:
            array = stdlib.module("numpy").array(values)
        except ValueError as error:
            raise bad_data(f"the rows differ in their number of columns: {error}") from None
    else:
        array = values
    if array.dtype.kind in "OU" and array.ndim == 2 and array.size:
        return tables.matrix(_columns(values) or ())
    return array


def _two_dimensional(output: Any) -> Any:
    if tables.is_frame(output):
        return output
    array = stdlib.module("numpy").asarray(output)
    return array.reshape(-1, 1) if array.ndim == 1 else array
