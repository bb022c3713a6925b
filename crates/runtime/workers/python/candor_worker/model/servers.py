"""Makes the object that answers: the user's class, or a wrapper around a saved model."""

from __future__ import annotations

import functools
import json
import os
from typing import Any

from .. import loader, stdlib
from ..loader import LoadError
from ..on_import import on_import
from .contract import Json
from .coroutines import resolve
from .metadata import parse_yaml
from .sklearn_server import Sklearn
from .xgboost_server import Xgboost


def read_model_settings(settings: Json) -> Json:
    """MLServer's file, which the front has found to be an object."""
    if not settings["modelSettings"]:
        return {}
    with open(settings["modelSettings"], "rb") as file:
        return dict(json.loads(file.read()))


def _refuse_other_versions(base: Any) -> None:
    """scikit-learn only warns, which a model's own code often silences."""
    restore = base.BaseEstimator.__setstate__

    def restore_same_version(estimator: object, state: Any) -> None:
        saved = state.get("_sklearn_version") if isinstance(state, dict) else None
        if saved and saved != base.__version__:
            raise LoadError(
                f"scikit-learn {saved} saved its {type(estimator).__name__}, and "
                f"{base.__version__} may answer wrongly with it; write scikit-learn=={saved} in "
                "requirements.txt, or save the model again"
            )
        restore(estimator, state)

    base.BaseEstimator.__setstate__ = restore_same_version


def build(settings: Json, model_settings: Json) -> Any:
    if settings["checkVersion"]:
        on_import("sklearn.base", _refuse_other_versions)
    parameters = settings["parameters"]
    metadata = functools.partial(_metadata, model_settings)
    if settings["server"] == "SKLEARN_SERVER":
        extra = (model_settings.get("parameters") or {}).get("extra") or {}
        method = extra.get("predict_fn") or parameters.get("method")
        return Sklearn(settings["file"], method, metadata)
    if settings["server"] == "XGBOOST_SERVER":
        return Xgboost(settings["file"], metadata)
    made = _find_class(settings["module"], settings["class"])
    if "model_uri" in _parameter_names(made):
        parameters.setdefault("model_uri", os.getenv("CANDOR_MODEL_FOLDER") or os.getcwd())
    instance = made(**parameters)
    if hasattr(instance, "load"):
        resolve(instance.load())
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


def _metadata(model_settings: Json) -> Json:
    declared: Json = {
        field: model_settings[field]
        for field in ("platform", "versions", "inputs", "outputs")
        if field in model_settings
    }
    if not os.path.exists("metadata.yaml"):
        return declared
    with open("metadata.yaml", encoding="utf-8-sig") as file:
        return {**declared, **(parse_yaml(file.read()) or {})}
