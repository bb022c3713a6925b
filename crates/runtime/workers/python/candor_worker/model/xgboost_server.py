"""`XGBOOST_SERVER`.

Under the Seldon protocol it answers as a Booster, and under V2 as the estimator that was saved.
The estimator classes are not used, since each release of them works with only some releases of
scikit-learn, and the file does not say which.
"""

from __future__ import annotations

import json
from typing import Any

from .. import stdlib
from . import codebooks, tables
from .contract import bad_data
from .prepackaged import Prepackaged
from .tables import Columns


class Xgboost(Prepackaged):
    def __init__(self, file: str, metadata: Any) -> None:
        super().__init__(metadata)
        self._numpy, self._xgboost = stdlib.module("numpy"), stdlib.module("xgboost")
        self._booster = booster = self._xgboost.Booster(model_file=file)
        learner = json.loads(booster.save_config())["learner"]
        self._width = int(learner["learner_model_param"]["num_feature"])
        self._class_count = max(int(learner["learner_model_param"]["num_class"]), 2)
        self._gives_classes = learner["objective"]["name"] == "multi:softmax"
        self.feature_names = booster.feature_names or None

        types = booster.feature_types or []
        self._options = {"feature_names": self.feature_names}
        if "c" in types:
            self._options.update(feature_types=types, enable_categorical=True)
        self._codebooks = codebooks.read(booster) if "c" in types else {}

        estimator = json.loads(booster.attr("scikit_learn") or "{}")
        kind = estimator.get("_estimator_type") or estimator.get("type", "")
        self._is_classifier = "classifier" in kind.lower()
        self._labels = estimator.get("_le", {}).get("classes_")
        best = booster.attr("best_iteration")
        has_trees = learner["gradient_booster"]["name"] != "gblinear"
        self._best = {"iteration_range": (0, int(best) + 1)} if best and has_trees else {}

    def from_columns(self, columns: Columns) -> Any:
        self.check_complete(columns)
        columns = self.in_order(columns)
        for name, codebook in self._codebooks.items():
            columns[name] = codebook.encode(columns[name])
        return self.from_array(tables.matrix(columns.values()))

    def from_array(self, array: Any) -> Any:
        if array.ndim == 1 and self._width == 1:
            array = array.reshape(-1, 1)
        # XGBoost would take absent columns for missing values.
        if array.shape[1:] != (self._width,):
            raise bad_data(
                f"the model takes rows of {self._width} columns, and not the shape {array.shape}"
            )
        try:
            return array.astype("f", copy=False)
        except (TypeError, ValueError) as error:
            raise bad_data(f"the model takes numbers, and categories as codes: {error}") from None

    def predict(self, features: Any, _names: Any) -> Any:
        return self._booster.predict(self._matrix(features))

    def output(self, features: Any, name: str) -> Any:
        offered = ["predict", "predict_proba"] if self._is_classifier else ["predict"]
        if name not in offered:
            raise bad_data(f"there is no output {name}; the model gives {offered}")
        needs_margins = name == "predict_proba" and self._gives_classes
        scores = self._booster.predict(
            self._matrix(features), output_margin=needs_margins, **self._best
        )
        if needs_margins:
            powers = self._numpy.exp(scores - scores.max(axis=1, keepdims=True))
            return powers / powers.sum(axis=1, keepdims=True)
        if name == "predict_proba":
            return scores if scores.ndim == 2 else self._numpy.column_stack([1 - scores, scores])
        return self._classes(scores) if self._is_classifier else scores

    def _classes(self, scores: Any) -> Any:
        if scores.ndim == 2 and self._class_count == 2:  # Each row may have several labels.
            return (scores > 0.5).astype(float)
        if scores.ndim == 2:
            chosen = scores.argmax(axis=1)
        else:
            chosen = scores.astype("int32") if self._gives_classes else (scores > 0.5).astype(int)
        return self._numpy.array(self._labels)[chosen] if self._labels else chosen

    def _matrix(self, features: Any) -> Any:
        return self._xgboost.DMatrix(features, **self._options)
