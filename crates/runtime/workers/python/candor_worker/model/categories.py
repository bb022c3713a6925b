"""Restores the categories of a scikit-learn model that have become text on their way to it.

A unit gets rows of text and numbers as an array of text, as on Seldon, and passes that on. An
encoder would take "2" for a category that it has never seen, and may ignore it without a word.
"""

from __future__ import annotations

import math
from typing import Any, Dict

from .tables import Columns, is_missing

# For each column, the value that a text stands for.
Spellings = Dict[str, Dict[str, Any]]


def spellings(estimator: Any, names: list[str]) -> Spellings:
    """Follows the columns `names` to their encoders, through steps that keep their values."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    for _, step in getattr(estimator, "steps", ()):
        if step not in (None, "passthrough") and not _fills_gaps(step):
            return spellings(step, names)
    found: Spellings = {}
    for _, transformer, chosen in getattr(estimator, "transformers_", ()):
        found.update(spellings(transformer, _selected(names, chosen)))
    known = getattr(estimator, "categories_", ())
    if isinstance(known, list) and len(known) == len(names):
        found.update((name, _spelled(list(values))) for name, values in zip(names, known))
    return found


def restore(columns: Columns, known: Spellings) -> Columns:
    restored = dict(columns)
    for name in known.keys() & columns.keys():
        values, meanings = columns[name], known[name]
        if isinstance(values, list) or values.dtype.kind in "OU":
            restored[name] = [meanings.get(it, it) if isinstance(it, str) else it for it in values]
    return restored


def _fills_gaps(step: Any) -> bool:
    return type(step).__name__ == "SimpleImputer"


def _selected(names: list[str], chosen: Any) -> list[str]:
    """A ColumnTransformer chooses its columns by name, by position or by a mask."""
    if isinstance(chosen, (str, int, slice)):
        return []
    if all(isinstance(each, str) for each in chosen):
        return list(chosen)
    if all(str(each) in ("True", "False") for each in chosen):
        return [name for name, is_chosen in zip(names, chosen) if is_chosen]
    return [names[position] for position in chosen] if names else []


def _spelled(categories: list[Any]) -> dict[str, Any]:
    meanings: dict[str, Any] = {"nan": math.nan}
    for category in categories:
        value = category.item() if hasattr(category, "item") else category
        if isinstance(value, (int, float)) and not is_missing(value):
            meanings[str(value)] = value
            # gRPC makes floats of integers, as does a missing value among them.
            if not isinstance(value, bool) and float(value).is_integer():
                meanings[str(int(value))] = meanings[str(float(value))] = value
    texts = {category for category in categories if isinstance(category, str)}
    return {text: value for text, value in meanings.items() if text not in texts}
