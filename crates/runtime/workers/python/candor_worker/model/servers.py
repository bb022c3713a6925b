"""Makes the object that answers: the user's class, or a wrapper around a saved model."""

from __future__ import annotations

import importlib
import os
from abc import ABC, abstractmethod
from typing import Any

from .. import loader, stdlib
from ..loader import LoadError
from .contract import Json, bad_data
from .metadata import parse_yaml


def build(settings: Json) -> Any:
    parameters = settings["parameters"]
    if settings["server"] == "SKLEARN_SERVER":
        return Sklearn(parameters.get("method"))
    if settings["server"] == "XGBOOST_SERVER":
        return Xgboost()
    made = _find_class(settings["module"], settings["class"])
    if "model_uri" in _parameter_names(made):
        parameters.setdefault("model_uri", os.getcwd())
    instance = made(**parameters)
    if hasattr(instance, "load"):
        instance.load()
    return instance


def _parameter_names(made: Any) -> list[str]:
    try:
        return list(stdlib.module("inspect").signature(made).parameters)
    except ValueError:  # Its constructor is written in C.
        return []


def _find_class(path: str, name: str | None) -> Any:
    """Without a name, it is the file's own, `Model`, or that of the only class."""
    module = loader.import_file(path, "model")
    defined = [
        key
        for key, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    candidates = [name] if name else [path, "Model", *(defined if len(defined) == 1 else [])]
    for candidate in candidates:
        if callable(getattr(module, candidate, None)):
            return getattr(module, candidate)
    raise LoadError(
        f"{path}.py has no class named {candidates[0]}; it defines: "
        f"{', '.join(defined) or 'none'}. The parameter `class` names one, as module.Class"
    )


class Prepackaged(ABC):
    @abstractmethod
    def output(self, features: Any, name: str) -> Any: ...

    default_output = "predict"

    def outputs(self, features: Any, names: list[str]) -> Json:
        """For V2, where a request names the methods, and a column has two dimensions."""
        found = {name: self.output(features, name) for name in names or [self.default_output]}
        return {name: a.reshape(-1, 1) if a.ndim == 1 else a for name, a in found.items()}

    def init_metadata(self) -> Any:
        if not os.path.exists("metadata.yaml"):
            return {}
        with open("metadata.yaml", encoding="utf-8-sig") as file:
            return parse_yaml(file.read())


class Sklearn(Prepackaged):
    _METHODS = ("predict", "predict_proba", "decision_function", "transform")

    def __init__(self, method: str | None) -> None:
        self._model = importlib.import_module("joblib").load(_saved("model.joblib"))
        self._methods = [name for name in self._METHODS if hasattr(self._model, name)]
        if not self._methods or (method and method not in self._methods):
            raise LoadError(
                f"model.joblib holds a {type(self._model).__name__}, which has no method "
                f"{method or 'predict'}; the parameter `method` may be: "
                f"{', '.join(self._methods) or 'nothing, so save the estimator itself'}"
            )
        self._method = method or "predict_proba"
        self.default_output = method or "predict"

    def predict(self, features: Any, _names: Any) -> Any:
        return self.output(features, self._method)

    def output(self, features: Any, name: str) -> Any:
        if name not in self._methods:
            raise bad_data(
                f"the model has no method {name}; "
                f"set the parameter `method` to one of: {', '.join(self._methods)}"
            )
        return getattr(self._model, name)(features)


class Xgboost(Prepackaged):
    def __init__(self) -> None:
        self._xgboost = importlib.import_module("xgboost")
        self._booster = self._xgboost.Booster(model_file=_saved("model.bst", "model.json"))

    def predict(self, features: Any, _names: Any) -> Any:
        return self._booster.predict(self._xgboost.DMatrix(features))

    def output(self, features: Any, name: str) -> Any:
        return self.predict(features, [])


def _saved(*names: str) -> str:
    for name in names:
        if os.path.exists(name):
            return name
    present = ", ".join(sorted(os.listdir())[:20]) or "none"
    raise LoadError(f"there is no {' or '.join(names)}; the model's files are: {present}")
