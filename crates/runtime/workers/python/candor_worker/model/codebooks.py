"""Turns the values of an XGBoost model's categorical columns into the codes that it was fitted on.

XGBoost can do so itself, but takes an unknown text for some other category, and mixes up the
categories of a column that has text outside ASCII.
"""

from __future__ import annotations

import codecs
import contextlib
import json
import math
from typing import Any

from . import tables
from .contract import bad_data


def read(booster: Any) -> dict[str, Codebook]:
    """Releases before 3.1 store no categories, nor does a model that was fitted on codes."""
    if not hasattr(booster, "get_categories"):
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    stored = trees.get("gbtree", trees).get("model", {}).get("cats", {}).get("enc", [])
    columns = zip(booster.feature_names or (), stored)
    return {name: Codebook(name, column) for name, column in columns if column["values"]}


class Codebook:
    def __init__(self, name: str, stored: dict[str, Any]) -> None:
        self._name = name
        # A value with several codes is ambiguous.
        self._codes: dict[object, set[int]] = {}
        # The code, the start and the length of a text whose end the model has lost.
        self._cut: tuple[int, str, int] | None = None
        if "offsets" in stored:
            self._read_texts(bytes(byte % 256 for byte in stored["values"]), stored["offsets"])
        else:
            for code, number in enumerate(stored["values"]):
                self._codes[number] = self._codes[str(number)] = {code}

    def _read_texts(self, joined: bytes, offsets: list[int]) -> None:
        """From pandas, XGBoost 3.1 and 3.2 count characters, and then keep that many bytes."""
        spans = list(enumerate(zip(offsets, offsets[1:])))
        with contextlib.suppress(UnicodeDecodeError):  # Then the offsets do not count bytes.
            self._codes = {joined[start:end].decode(): {code} for code, (start, end) in spans}
        text = codecs.getincrementaldecoder("utf-8")().decode(joined)
        for code, (start, end) in spans:
            if end <= len(text):
                self._codes.setdefault(text[start:end], set()).add(code)
            elif start < len(text):
                self._cut = code, text[start:], end - start
        # A number is a code, unless it could be meant as a category.
        if not any(str(known).isdigit() for known in self._codes):
            self._codes.update((code, {code}) for code, _ in spans)

    def encode(self, values: Any) -> list[float]:
        cells = values if isinstance(values, list) else values.tolist()
        return [math.nan if tables.is_missing(cell) else self._code(cell) for cell in cells]

    def _code(self, value: Any) -> float:
        codes = self._codes.get(value, set()) if isinstance(value, (str, int, float)) else set()
        if len(codes) == 1:
            return next(iter(codes))
        if self._cut and not codes and isinstance(value, str):
            code, start, length = self._cut
            if len(value) == length and value.startswith(start):
                return code
        raise bad_data(
            f"the model cannot tell which category of {self._name} {value!r:.80} is; send one that "
            "it was fitted on, or null. If the column has text outside ASCII, XGBoost may not "
            "have saved it whole: send the category's code"
        )
