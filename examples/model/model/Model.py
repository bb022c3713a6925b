from __future__ import annotations


class Model:
    """Gets the unit's `parameters` as keywords. Any `load` method runs before the first call."""

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale

    def predict(self, rows: list[list[float]], names: list[str]) -> list[list[float]]:
        """Scores each row of the request."""
        return [[self.scale * sum(row)] for row in rows]

    def class_names(self) -> list[str]:
        return ["score"]
