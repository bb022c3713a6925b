"""The errors and results that a model and its server exchange.

A model that uses `seldon_core` raises and returns that package's classes, which `adopt` puts in
the place of these. So always reach them through this module.
"""

from __future__ import annotations

import importlib
from typing import Any, Dict

Json = Dict[str, Any]


class SeldonMicroserviceException(Exception):
    def __init__(
        self, message: str, status_code: int = 400, reason: str = "MICROSERVICE_BAD_DATA"
    ) -> None:
        super().__init__(message)
        self.message, self.status_code, self.reason = message, status_code, reason

    def to_dict(self) -> Json:
        return {"status": {"code": -1, "info": self.message, "reason": self.reason, "status": 1}}


class SeldonNotImplementedError(SeldonMicroserviceException):
    """Says that the default for a method should be used."""


class SeldonResponse:
    """A result with tags and metrics of its own."""

    def __init__(
        self, data: Any, tags: Json | None = None, metrics: list[Json] | None = None
    ) -> None:
        self.data, self.tags, self.metrics = data, tags or {}, metrics or []

    @classmethod
    def create(cls, data: Any) -> SeldonResponse:
        return data if isinstance(data, cls) else cls(data)


def adopt() -> None:
    """Early releases of seldon-core lack some of the classes."""
    real = importlib.import_module("seldon_core.user_model")
    names = ("SeldonMicroserviceException", "SeldonNotImplementedError", "SeldonResponse")
    globals().update({name: getattr(real, name) for name in names if hasattr(real, name)})


def is_placeholder(method: object) -> bool:
    """Seldon's base class has every method, and implements none."""
    return str(getattr(method, "__qualname__", "")).startswith("SeldonComponent.")


def bad_data(message: str) -> Exception:
    return SeldonMicroserviceException(message)


def internal(message: str) -> SeldonMicroserviceException:
    return SeldonMicroserviceException(
        message, status_code=500, reason="MICROSERVICE_INTERNAL_ERROR"
    )
