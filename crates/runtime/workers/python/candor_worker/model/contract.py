"""What a model may import from `seldon_core`, so that the package need not be installed."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any, Callable, Dict, NoReturn

Json = Dict[str, Any]


class SeldonMicroserviceException(Exception):
    status_code = 400

    def __init__(
        self,
        message: str,
        status_code: int | None = None,
        payload: object = None,
        reason: str = "MICROSERVICE_BAD_DATA",
    ) -> None:
        super().__init__(message)
        self.message, self.payload, self.reason = message, payload, reason
        self.status_code = status_code or self.status_code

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


class SeldonComponent:
    """An optional base class. Each method of the contract is there, and is not implemented."""

    def __init__(self, **_parameters: object) -> None:
        pass

    def load(self) -> None:
        pass


def _placeholder(name: str) -> Callable[..., NoReturn]:
    def method(*_arguments: object, **_keywords: object) -> NoReturn:
        raise SeldonNotImplementedError(f"{name} is not implemented")

    method.__qualname__ = f"SeldonComponent.{name}"
    return method


def is_placeholder(method: object) -> bool:
    return str(getattr(method, "__qualname__", "")).startswith("SeldonComponent.")


_STEPS = ("predict", "transform_input", "transform_output", "route", "aggregate", "send_feedback")
_EXTRAS = ("tags", "metrics", "class_names", "feature_names", "metadata", "init_metadata")
for _name in (*_EXTRAS, *(s + end for s in (*_STEPS, "health_status") for end in ("", "_raw"))):
    setattr(SeldonComponent, _name, _placeholder(_name))


def _metric_maker(kind: str) -> Callable[[str, float], Json]:
    return lambda key, value: {"key": key, "type": kind, "value": value}


def provide() -> None:
    """Makes `seldon_core` importable. Where the model brings it, its classes replace ours."""
    errors = ["SeldonMicroserviceException"]
    classes = [*errors, "SeldonComponent", "SeldonNotImplementedError", "SeldonResponse"]
    if importlib.util.find_spec("seldon_core"):
        real = importlib.import_module("seldon_core.user_model")
        globals().update({name: getattr(real, name) for name in classes if hasattr(real, name)})
        return
    kinds = ("COUNTER", "GAUGE", "TIMER")
    contents: dict[str, Json] = {
        "user_model": {name: globals()[name] for name in classes},
        "flask_utils": {name: globals()[name] for name in errors},
        "metrics": {
            **{kind: kind for kind in kinds},
            **{f"create_{kind.lower()}": _metric_maker(kind) for kind in kinds},
        },
    }
    package = sys.modules["seldon_core"] = ModuleType("seldon_core")
    package.__path__ = []
    for name, members in contents.items():
        module = sys.modules[f"seldon_core.{name}"] = ModuleType(f"seldon_core.{name}")
        vars(module).update(members)
        setattr(package, name, module)


def bad_data(message: str) -> Exception:
    return SeldonMicroserviceException(message)
