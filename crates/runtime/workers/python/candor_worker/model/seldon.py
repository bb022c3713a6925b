"""The Seldon protocol, with the answers that seldon-core-microservice gives over REST."""

from __future__ import annotations

import base64
import os
import struct
from typing import Any

from .. import stdlib
from ..fast_json import loads
from . import contract, forms, tables
from .arrays import Arrays
from .component import Component, optional
from .contract import Json, bad_data
from .coroutines import resolve
from .protocol import Inputs, Protocol

_DECLINED = object()


class Seldon(Protocol):
    def __init__(self, component: Component, arrays: Arrays) -> None:
        super().__init__(component, arrays)
        self._unit = os.environ["PREDICTIVE_UNIT_ID"]
        self._image = os.getenv("PREDICTIVE_UNIT_IMAGE", "")
        self._path = {self._unit: self._image} if self._image else {}
        self._plain_meta = {"requestPath": self._path} if self._path else {}
        self.has_raw_predict = any(map(component.method, ["predict_raw", "predict_rest"]))

    def decode(self, head: bytes, body: bytes) -> Any:
        if head:
            content_type = head.decode("latin-1").partition("\n")[0]
            message = forms.read_message(content_type, body)
            if message is not None:
                return message
            essence = content_type.partition(";")[0].strip().lower()
            if essence and not essence.endswith(("/json", "+json")):
                body = b""
        try:
            message = loads(body)
        except (ValueError, RecursionError):
            message = None
        if message is None:
            raise bad_data("Can't find JSON in data")
        return message

    def read(self, request: Any) -> Inputs:
        if isinstance(request, dict):
            meta = request.get("meta")
            if "data" in request:
                data = request["data"]
                try:
                    build = self._arranged if self.prepackaged else self._array
                    return build(data), data.get("names", []), meta
                except (AttributeError, KeyError, TypeError, ValueError) as error:
                    raise bad_data(f"data holds no valid tensor or ndarray: {error!r}") from None
            files = [name for name, value in request.items() if isinstance(value, bytes)]
            if files:
                raise bad_data(f"a binary file goes in the field binData, and not in {files[0]}")
            for field in ("jsonData", "strData"):
                if field in request:
                    return request[field], [], meta
            if "binData" in request:
                return base64.b64decode(request["binData"]), [], meta
        raise bad_data(f"Invalid request data type: {request}")

    def _arranged(self, data: Json) -> Any:
        # The rows are left as they came, so that each column keeps its own type.
        is_rows = isinstance(data.get("ndarray"), list)
        values = data["ndarray"] if is_rows else self._array(data)
        return self.component.instance.arrange(values, data.get("names"))

    def _array(self, data: Json) -> Any:
        if "tensor" in data:
            return self.arrays.shaped(data["tensor"]["values"], data["tensor"]["shape"])
        if "ndarray" in data:
            return self.arrays.nested(data["ndarray"])
        if "tftensor" in data:
            raise bad_data("tftensor is not served here; send the array as tensor or ndarray")
        return self.arrays.nested([])

    def write(self, step: str, request: Json, meta: Json | None, result: Any) -> Json:
        data, tags, metrics = self.component.unwrap(step, result)
        answer = self._payload(request, data)
        if not (meta or tags or metrics or "meta" in request):
            answer["meta"] = self._plain_meta
            return answer
        meta = meta or {}
        fields = {
            "metrics": [*meta.get("metrics", []), *metrics],
            "puid": (request.get("meta") or {}).get("puid"),
            "requestPath": {**self._path, **meta.get("requestPath", {})},
            "tags": {**meta.get("tags", {}), **tags},
        }
        answer["meta"] = _without_empty(fields)
        return answer

    def _payload(self, request: Json, result: Any) -> Json:
        array = self.arrays.view(result)
        if array is not None:
            shape = array.shape
            names = self.component.column_names(shape)
            kind = array.dtype.kind
            if kind in "iufc" and _wants_tensor(request):
                tensor = {"shape": shape, "values": array.ravel().tolist()}
                return {"data": {"names": names, "tensor": tensor}}
            if kind == "M":
                array = array.astype(str)
            rows = result if isinstance(result, list) else array.tolist()
            return {"data": {"names": names, "ndarray": rows}}
        if isinstance(result, dict):
            return {"jsonData": result}
        if isinstance(result, str):
            return {"strData": result}
        if isinstance(result, (bytes, bytearray)):
            return {"binData": base64.b64encode(result).decode()}
        if tables.is_frame(result):
            return {"data": _from_frame(result, _wants_tensor(request))}
        if tables.is_series(result):
            return self._payload(request, _column(result))
        if isinstance(result, tuple):
            return self._payload(request, list(result))
        if isinstance(result, (int, float)):
            return self._payload(request, [result])
        if hasattr(result, "__array__"):
            return self._payload(request, stdlib.module("numpy").atleast_1d(result.__array__()))
        raise contract.internal(
            f"the model returned a {type(result).__name__}; "
            "return an array, a list, a DataFrame, a dict, a str or bytes"
        )

    def answer(self, step: str, request: Any) -> Any:
        if step == "send_feedback":
            self.component.metrics.record_reward(_reward(request))
        answer = self._answer_raw(step, request)
        if answer is not _DECLINED:
            return answer
        if step == "send_feedback":
            return self._feedback(request)
        if step == "aggregate":
            return self._aggregate(request)
        features, names, meta = self.read(request)
        if step == "route":
            return self.write(step, request, None, self.component.route(features, names, meta))
        return self.write(step, request, meta, self.component.run(step, features, names, meta))

    def _answer_raw(self, step: str, request: Any) -> Any:
        component = self.component
        older = component.method(f"{step}_rest")
        if older:
            return resolve(older(request))
        answer = optional(component.method(f"{step}_raw"), _DECLINED, request)
        metrics = answer.get("meta", {}).get("metrics") if isinstance(answer, dict) else None
        if metrics:
            component.metrics.record(metrics, step)
            if not component.shows_metrics:
                del answer["meta"]["metrics"]
        return answer

    def _aggregate(self, request: Any) -> Json:
        messages = request.get("seldonMessages") if isinstance(request, dict) else request
        if not isinstance(messages, list) or not messages:
            raise bad_data(f"Invalid request data type: {request}")
        features, names, metas = map(list, zip(*map(self.read, messages)))
        merged: Json = {"metrics": [], "requestPath": {}, "tags": {}}
        for meta in filter(None, metas):
            merged["metrics"] += meta.get("metrics", [])
            for field in ("requestPath", "tags"):
                merged[field].update(meta.get(field, {}))
        result = self.component.aggregate(features, names)
        return self.write("aggregate", messages[0], merged, result)

    def _feedback(self, feedback: Json) -> Json:
        """Seldon reads and writes feedback as protobuf: numbers are floats, defaults left out."""
        request, response, truth = (feedback.get(f) or {} for f in ("request", "response", "truth"))
        data = request.get("data", {})
        result = optional(
            self.component.method("send_feedback"),
            None,
            self._array(_with_floats(data)),
            data.get("names", []),
            _reward(feedback),
            self._array(_with_floats(truth.get("data", {}))),
            routing=response.get("meta", {}).get("routing", {}).get(self._unit),
        )
        result = contract.SeldonResponse.create(result)
        if result.data is None:
            result.data = []
        answer = self.write("send_feedback", request, None, result)
        if "data" in answer:
            data = answer["data"]
            if not len(data["names"]):
                del data["names"]
            if "tensor" in data:
                data["tensor"] = _without_empty(data["tensor"])
        if "metrics" in answer["meta"]:
            answer["meta"]["metrics"] = list(map(_as_protobuf, answer["meta"]["metrics"]))
        return answer

    def health(self) -> Any:
        answer = optional(self.component.method("health_status_raw"), _DECLINED)
        if answer is not _DECLINED:
            return answer
        check = getattr(self.component.instance, "health_status", None)
        status = optional(check, "not implemented - assuming healthy") if check else "healthy"
        return self.write("health", {}, None, status)

    def identity(self) -> tuple[str, list[str]]:
        name, _, version = self._image.rpartition(":")
        return name, [version]

    def status_of(self, answer: Any) -> int:
        """A raw answer chooses its own."""
        status = answer.get("status") if isinstance(answer, dict) else None
        code = status.get("code") if isinstance(status, dict) else None
        return code if isinstance(code, int) and 200 <= code < 600 else 200

    def complaint(self, error: contract.SeldonMicroserviceException) -> Json:
        return error.to_dict()


def _wants_tensor(request: Json) -> bool:
    return "data" not in request or "tensor" in request["data"]


def _from_frame(frame: Any, wants_tensor: bool) -> Json:
    columns = [_column(column) for _, column in frame.items()]
    names, rows = list(map(str, frame.columns)), list(zip(*columns))
    if wants_tensor and all(type(cell) in (int, float) for row in rows for cell in row):
        values = [cell for row in rows for cell in row]
        return {"names": names, "tensor": {"shape": frame.shape, "values": values}}
    return {"names": names, "ndarray": rows}


def _column(series: Any) -> list[Any]:
    """Among floats a missing value stays NaN, as in an array. Elsewhere it is null."""
    cells = tables.cells(series)
    is_floats = all(isinstance(cell, float) for cell in cells)
    return cells if is_floats else list(map(_cell, cells))


def _cell(value: Any) -> Any:
    if tables.is_missing(value):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else value


def _reward(feedback: Any) -> float:
    fields = {"request", "response", "reward", "truth"}
    try:
        if isinstance(feedback, dict) and feedback.keys() <= fields:
            single = struct.pack("f", float(feedback.get("reward") or 0))
            return float(struct.unpack("f", single)[0])
    except (TypeError, ValueError, OverflowError):
        pass
    raise bad_data("Invalid JSON: feedback holds request, response, truth and a numeric reward")


def _with_floats(data: Json) -> Json:
    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(convert, value))
        return float(value) if type(value) is int else value

    if "tensor" in data:
        return {"tensor": {**data["tensor"], "values": convert(data["tensor"].get("values", []))}}
    return {field: convert(value) for field, value in data.items()}


def _as_protobuf(metric: Json) -> Json:
    return _without_empty({**metric, "type": metric["type"] != "COUNTER" and metric["type"]})


def _without_empty(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
