"""What the Seldon and V2 protocols have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Tuple

from . import contract
from .arrays import Arrays
from .component import Component
from .contract import Json
from .prepackaged import Prepackaged

Inputs = Tuple[Any, Any, Any]  # X, names, meta


class Protocol(ABC):
    """A prediction is `decode`, `read`, `predict` and `write`. Calls may share the third."""

    has_raw_predict = False
    has_named_outputs = False

    def __init__(self, component: Component, arrays: Arrays) -> None:
        self.component = component
        self.arrays = arrays
        instance = component.instance
        self.prepackaged = instance if isinstance(instance, Prepackaged) else None

    @abstractmethod
    def decode(self, head: bytes, body: bytes) -> Any:
        """Gives the request. `native/call.rs` describes the head."""

    @abstractmethod
    def read(self, request: Any) -> Inputs: ...

    def predict(self, features: Any, names: Any, meta: Any) -> Any:
        return self.component.run("predict", features, names, meta)

    @abstractmethod
    def write(self, step: str, request: Json, meta: Json | None, result: Any) -> Any: ...

    @abstractmethod
    def answer(self, step: str, request: Any) -> Any:
        """Takes any step from request to answer."""

    @abstractmethod
    def health(self) -> Any: ...

    @abstractmethod
    def identity(self) -> tuple[str, list[str]]:
        """The name and versions of a model that declares none."""

    def status_of(self, answer: Any) -> int:
        return 200

    @abstractmethod
    def complaint(self, error: contract.SeldonMicroserviceException) -> Json: ...
