"""What a model says of itself, in `init_metadata` and `MODEL_METADATA`."""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any

from ..loader import describe
from . import contract
from .component import Component, optional
from .contract import Json

# The type of each field, and of what it holds.
_FIELDS: dict[str, tuple[type, type]] = {
    "name": (str, str),
    "platform": (str, str),
    "versions": (list, str),
    "inputs": (list, dict),
    "outputs": (list, dict),
    "custom": (dict, str),
}


def parse_yaml(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return importlib.import_module("yaml").safe_load(text)


class Metadata:
    """Faulty metadata does not keep a model from predicting."""

    def __init__(self, component: Component) -> None:
        self._declared: Json | None = None
        try:
            own = optional(component.method("init_metadata"), None) or {}
            declared = {**own, **(parse_yaml(os.getenv("MODEL_METADATA") or "{}") or {})}
            _check(declared)
            self._declared = declared
        except Exception as error:
            sys.stderr.write(f"the model's metadata cannot be served:\n{describe(error)}")

    def render(self, name: str, versions: list[str]) -> Json:
        """The arguments are the defaults."""
        if self._declared is None:
            raise contract.SeldonMicroserviceException(
                "Model metadata unavailable", status_code=500, reason="MICROSERVICE_BAD_METADATA"
            )
        empty = {field: kind() for field, (kind, _) in _FIELDS.items()}
        return {**empty, "name": name, "versions": versions, **self._declared}


def _check(declared: Json) -> None:
    for field, value in declared.items():
        if field not in _FIELDS:
            raise ValueError(f"{field!r} is not one of {', '.join(_FIELDS)}")
        outer, inner = _FIELDS[field]
        items = value.values() if isinstance(value, dict) else value
        if not isinstance(value, outer) or not all(isinstance(item, inner) for item in items):
            holding = "" if outer is str else f" of {inner.__name__}"
            raise ValueError(f"{field} is {value!r}, and must be a {outer.__name__}{holding}")
