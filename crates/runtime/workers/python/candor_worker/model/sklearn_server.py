"""`SKLEARN_SERVER`."""

from __future__ import annotations

from typing import Any

from .. import stdlib
from ..loader import LoadError
from . import categories, tables
from .contract import bad_data
from .prepackaged import Prepackaged
from .tables import Columns

_METHODS = ("predict", "predict_proba", "decision_function", "transform")


class Sklearn(Prepackaged):
    def __init__(self, file: str, method: str | None, metadata: Any) -> None:
        super().__init__(metadata)
        self._model = model = stdlib.module("joblib").load(file)
        self._methods = [name for name in _METHODS if hasattr(model, name)]
        if not self._methods or (method and method not in self._methods):
            raise LoadError(
                f"{file} holds a {type(model).__name__}, which has no method "
                f"{method or 'predict'}; the parameter `method` may be: "
                f"{', '.join(self._methods) or 'nothing, so save the estimator itself'}"
            )
        self._method = method or "predict_proba"
        self.default_output = method or "predict"

        steps = _steps(model)
        self.feature_names = _feature_names(model) or _feature_names(steps[0])
        self._spellings = categories.spellings(model, self.feature_names or [])
        self._takes_texts = hasattr(steps[0], "build_analyzer")
        # A first step of the user's own records nothing, though a later step may.
        self._was_fitted_on_array = hasattr(steps[0], "n_features_in_") and not self.feature_names
        self._uses_names = bool(self.feature_names) or (
            not self._was_fitted_on_array and any(map(_feature_names, steps))
        )

    def uses_names(self) -> bool:
        return self._uses_names

    def from_columns(self, columns: Columns) -> Any:
        if self._takes_texts or self._was_fitted_on_array:
            return self.from_array(tables.matrix(columns.values()))
        return tables.frame(categories.restore(self.in_order(columns), self._spellings))

    def from_array(self, array: Any) -> Any:
        if not self._takes_texts:
            return array
        if array.shape[1:] not in ((), (1,)):
            raise bad_data(f"the model takes one column of text, and not the shape {array.shape}")
        return array.ravel().tolist()

    def from_items(self, items: list[Any]) -> Any:
        if self.feature_names and len(self.feature_names) == 1:
            return tables.frame({self.feature_names[0]: items})
        return items

    def predict(self, features: Any, _names: Any) -> Any:
        return self.output(features, self._method)

    def output(self, features: Any, name: str) -> Any:
        if name not in self._methods:
            raise bad_data(
                f"the model has no method {name}; ask for one of these outputs, "
                f"or set the parameter `method` to it: {', '.join(self._methods)}"
            )
        try:
            result = getattr(self._model, name)(features)
        except (KeyError, ValueError):
            # Only the model knows which of its columns it can do without.
            if tables.is_frame(features):
                self.check_complete(features.columns)
            raise
        return result.toarray() if hasattr(result, "toarray") else result


def _steps(model: Any) -> list[Any]:
    """The estimators that a row passes through, in order."""
    model = getattr(model, "best_estimator_", model)
    steps = [step for _, step in getattr(model, "steps", ()) if step not in (None, "passthrough")]
    return [inner for step in steps for inner in _steps(step)] or [model]


def _feature_names(estimator: Any) -> list[str] | None:
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else list(map(str, names))
