"""A model's own metrics, kept and rendered under Seldon's names and labels."""

from __future__ import annotations

import bisect
import itertools
import json
import math
import os
import re
import threading
from typing import Any, Iterator, Sequence, Tuple

from . import contract
from .contract import Json

_Labels = Tuple[Tuple[str, str], ...]

_TYPES = {"COUNTER": "counter", "GAUGE": "gauge", "TIMER": "histogram"}
# Seldon's buckets: 50, evenly spaced on a log scale from 1 ms to 30 s.
_BOUNDS = [10 ** (-3 + step * (math.log10(30) + 3) / 49) for step in range(50)]
_METHOD_LABELS = {
    "transform_input": "inputtransform",
    "transform_output": "outputtransform",
    "route": "router",
    "send_feedback": "feedback",
}
_UNSET = "NOT_IMPLEMENTED"


class Metrics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Each series is its value or sum, followed by a timer's count for each bucket.
        self._families: dict[tuple[str, str], dict[_Labels, list[float]]] = {}

    def check_and_record(self, metrics: Any, step: str) -> None:
        if not isinstance(metrics, (list, tuple)) or not all(map(_is_valid, metrics)):
            raise contract.SeldonMicroserviceException(
                f"Bad metric created during request: {json.dumps(metrics, default=repr)}; "
                "metrics are a list of dicts, each with a key, a numeric value, "
                "and the type COUNTER, GAUGE or TIMER",
                status_code=500,
                reason="MICROSERVICE_BAD_METRIC",
            )
        self.record(metrics, step)

    def record(self, metrics: Sequence[Json], step: str) -> None:
        for metric in metrics:
            # As on Seldon, a metric that has tags shows this one in the answer too.
            tags = metric.get("tags", {})
            tags["method"] = _METHOD_LABELS.get(step, step)
            labels = tuple(sorted((str(name), str(value)) for name, value in tags.items()))
            kind, value = metric.get("type", "COUNTER"), float(metric.get("value", 0))
            with self._lock:
                family = self._families.setdefault((str(metric["key"]), _TYPES[kind]), {})
                if labels not in family:
                    family[labels] = [0.0] * (len(_BOUNDS) + 2 if kind == "TIMER" else 1)
                series = family[labels]
                if kind == "TIMER":
                    value /= 1000
                    series[1 + bisect.bisect_left(_BOUNDS, value)] += 1
                series[0] = value if kind == "GAUGE" else series[0] + value

    def record_reward(self, reward: float) -> None:
        if reward:
            key = "seldon_api_model_feedback"
            counts: list[Json] = [
                {"key": key, "value": 1},
                {"key": f"{key}_reward", "value": reward},
            ]
            self.record(counts, "send_feedback")

    def render(self) -> bytes:
        with self._lock:
            return "".join(f"{line}\n" for line in self._lines()).encode(errors="replace")

    def _lines(self) -> Iterator[str]:
        common = _common_labels()
        for (key, kind), family in self._families.items():
            name = _identifier(key)
            if kind == "counter" and not name.endswith("_total"):
                name += "_total"
            yield f"# TYPE {name} {kind}"
            for own, (value, *buckets) in family.items():
                labels = {**dict(own), **common}
                if not buckets:
                    yield _sample(name, labels, value)
                    continue
                for bound, count in zip([*_BOUNDS, "+Inf"], itertools.accumulate(buckets)):
                    yield _sample(f"{name}_bucket", {**labels, "le": str(bound)}, count)
                yield _sample(f"{name}_count", labels, sum(buckets))
                yield _sample(f"{name}_sum", labels, value)


def _is_valid(metric: Any) -> bool:
    return (
        isinstance(metric, dict)
        and "key" in metric
        and metric.get("type") in _TYPES
        and hasattr(metric.get("value"), "__float__")
    )


def _common_labels() -> dict[str, str]:
    image, _, version = os.getenv("PREDICTIVE_UNIT_IMAGE", f"{_UNSET}:{_UNSET}").rpartition(":")
    deployment = os.getenv("SELDON_DEPLOYMENT_ID", _UNSET)
    return {
        "deployment_name": deployment,
        "image_name": image,
        "image_version": version,
        "model_image": image,
        "model_name": os.getenv("PREDICTIVE_UNIT_ID", _UNSET),
        "model_version": version,
        "predictor_name": os.getenv("PREDICTOR_ID", _UNSET),
        "predictor_version": json.loads(os.getenv("PREDICTOR_LABELS", "{}")).get("version", _UNSET),
        "seldon_deployment_name": deployment,
        "worker_id": str(os.getpid()),
    }


def _identifier(text: str) -> str:
    return re.sub(r"^(?![a-zA-Z_])", "_", re.sub(r"[^a-zA-Z0-9_]", "_", text))


def _sample(name: str, labels: dict[str, str], value: float) -> str:
    def escaped(text: str) -> str:
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")

    pairs = ",".join(f'{_identifier(key)}="{escaped(labels[key])}"' for key in sorted(labels))
    return f"{name}{{{pairs}}} {value}"
