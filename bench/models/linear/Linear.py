"""The class that all three servers run."""

import importlib
from typing import Any

numpy: Any = importlib.import_module("numpy")


class Linear:
    def __init__(self) -> None:
        self.weights = numpy.arange(12.0).reshape(4, 3)

    def predict(self, features: Any, names: object = None) -> Any:
        return features @ self.weights
