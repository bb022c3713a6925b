"""The user's object, with the contract's default for each method that it lacks."""

from __future__ import annotations

import numbers
import os
import sys
from typing import Any, Callable, NamedTuple

from .. import stdlib
from . import contract
from .contract import Json
from .coroutines import resolve
from .metrics import Metrics

Method = Callable[..., Any]


class Share(NamedTuple):
    """One call's rows of a batch. The batch's metrics are recorded once, and shown to nobody."""

    data: Any
    tags: Json


class Component:
    """Methods are looked up once, which keeps the path of a call short."""

    def __init__(self, instance: Any) -> None:
        self.instance = instance
        self.metrics = Metrics()
        self._tags, self._metrics = self.method("tags"), self.method("metrics")
        self._class_names = self.method("class_names")
        self._numbered: list[str] = []
        self._has_warned = False
        self._steps = {
            step: self.method(step) for step in ("predict", "transform_input", "transform_output")
        }
        self._steps["route"] = getattr(instance, "route", None)
        self.takes_meta = {step for step, method in self._steps.items() if _takes_meta(method)}
        shown = os.environ.get("INCLUDE_METRICS_IN_CLIENT_RESPONSE", "true")
        self.shows_metrics = shown.lower() == "true"

    def method(self, name: str) -> Method | None:
        found = getattr(self.instance, name, None)
        return None if contract.is_placeholder(found) else found

    def run(self, step: str, features: Any, names: Any, meta: Any) -> Any:
        """Runs one of the steps that take `(X, names[, meta])`."""
        method = self._steps[step]
        try:
            if step in self.takes_meta and method:
                try:
                    return resolve(method(features, names, meta=meta))
                except TypeError as error:
                    # A decorator may take `meta` for a method that does not.
                    if "'meta'" not in str(error):
                        raise
            if method:
                return resolve(method(features, names))
        except contract.SeldonNotImplementedError:
            if step == "route":
                raise
        if step == "route":
            raise contract.bad_data("Route not defined")
        if step != "predict":
            return features
        # Seldon answers with no rows, which alone would leave a misspelt method unnoticed.
        if not self._has_warned:
            self._has_warned = True
            sys.stderr.write(
                f"warning: {type(self.instance).__name__} has no method predict(self, X, names), "
                "so every prediction is empty\n"
            )
        return []

    def route(self, features: Any, names: Any, meta: Any) -> Any:
        """The chosen child, as a result of one row and one column."""
        chosen = contract.SeldonResponse.create(self.run("route", features, names, meta))
        # `argmax` gives one of numpy's integers, which is no int.
        if not isinstance(chosen.data, numbers.Integral):
            raise contract.bad_data(f"Routing response must be int but got {chosen.data}")
        return contract.SeldonResponse([[int(chosen.data)]], chosen.tags, chosen.metrics)

    def aggregate(self, features: list[Any], names: list[Any]) -> Any:
        if not hasattr(self.instance, "aggregate"):
            raise contract.bad_data("Aggregate not defined")
        return resolve(self.instance.aggregate(features, names))

    def unwrap(self, step: str, result: Any) -> tuple[Any, Json, list[Json]]:
        """Gives a result's data, its tags and the metrics to show, and records all metrics."""
        if type(result) is Share:
            return result.data, result.tags, []
        tags: Json = {}
        metrics: list[Json] = []
        if isinstance(result, contract.SeldonResponse):
            result, tags, metrics = result.data, result.tags, result.metrics
            self.metrics.check_and_record(metrics, step)
        if self._metrics:
            standing = optional(self._metrics, [])
            self.metrics.check_and_record(standing, step)
            metrics = [*standing, *metrics]
        if self._tags:
            tags = {**self.standing_tags(), **tags}
        return result, tags, metrics if self.shows_metrics else []

    def standing_tags(self) -> Json:
        return optional(self._tags, None) or {}

    def column_names(self, shape: tuple[int, ...]) -> Any:
        if len(shape) < 2:
            return []
        numbered = self._numbered
        if len(numbered) != shape[1]:
            numbered = self._numbered = [f"t:{column}" for column in range(shape[1])]
        if callable(self._class_names):
            return optional(self._class_names, numbered)
        # An attribute may be set at any time.
        names = getattr(self.instance, "class_names", numbered)
        return numbered if callable(names) else names


def optional(method: Method | None, default: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return resolve(method(*arguments, **keywords)) if method else default
    except contract.SeldonNotImplementedError:
        return default


def _takes_meta(method: Method | None) -> bool:
    try:
        stdlib.module("inspect").signature(method).bind(None, None, meta=None)
    except (TypeError, ValueError):
        return False
    return True
