"""The Open Inference Protocol (V2), with MLServer's content types and Triton's binary inputs."""

from __future__ import annotations

import os
from typing import Any

from ..fast_json import loads
from . import contract, tables
from .arrays import Arrays
from .component import Component, optional
from .contract import Json, bad_data
from .protocol import Inputs, Protocol
from .v2_inputs import IS_GRPC, MALFORMED, Reader, attach_binary, content_type, content_types
from .v2_outputs import Writer, detach_binary


class V2(Protocol):
    has_named_outputs = True
    _name = os.getenv("PREDICTIVE_UNIT_ID", "model")

    def __init__(self, component: Component, arrays: Arrays, model_settings: Json) -> None:
        super().__init__(component, arrays)
        self._reader = Reader(arrays, model_settings)
        self._writer = Writer(arrays, "np" if self.prepackaged else None)
        self._output_types = content_types(model_settings.get("outputs"))

    def decode(self, head: bytes, body: bytes) -> Any:
        json_size = head.rpartition(b"\n")[2]
        try:
            request = loads(body[: int(json_size)] if json_size else body)
            if json_size:
                attach_binary(request["inputs"], memoryview(body)[int(json_size) :])
            if head.startswith(b"application/grpc") and isinstance(request, dict):
                request[IS_GRPC] = True
            return request
        except (*MALFORMED, RecursionError) as error:
            raise bad_data(f"the body is not an inference request: {error}") from None

    def read(self, request: Any) -> Inputs:
        """One input is X, and several are a dict by name, or a DataFrame if they are columns."""
        inputs = request.get("inputs") if isinstance(request, dict) else None
        if not inputs or not isinstance(inputs, list):
            raise bad_data('the request has no "inputs", a list of tensors')
        reader, prepackaged = self._reader, self.prepackaged
        declared = content_type(request) or reader.default_type
        if prepackaged:
            if declared == "pd" or len(inputs) > 1:
                return prepackaged.from_columns(reader.columns(inputs)), _wanted(request), None
            values = reader.read(inputs[0], declared)
            arrange = prepackaged.from_items if isinstance(values, list) else prepackaged.arrange
            return arrange(values), _wanted(request), None
        if declared == "pd":
            columns = reader.columns(inputs)
            features = tables.frame(columns) if self.arrays.has_numpy else columns
        elif len(inputs) == 1:
            features = reader.read(inputs[0], declared)
        else:
            values = [reader.read(tensor, declared) for tensor in inputs]
            features = tables.named([str(tensor["name"]) for tensor in inputs], values)
        return features, [], request.get("parameters")

    def predict(self, features: Any, names: Any, meta: Any) -> Any:
        if self.prepackaged:
            return self.prepackaged.outputs(features, names)
        return self.component.run("predict", features, names, meta)

    def write(self, step: str, request: Json, meta: Json | None, result: Any) -> Any:
        data, tags, _ = self.component.unwrap(step, result)
        wanted = _wanted(request) if step == "predict" else []
        if self.prepackaged and isinstance(data, dict):
            outputs = _saved_model_outputs(data)
        else:
            outputs = _class_outputs(data, wanted)
            if tables.is_frame(data):
                tags = {**tags, "content_type": "pd"}
        types = self._output_types
        if wanted:
            types = {**types, **content_types(request["outputs"])}
        tensors = [
            self._writer.write(name, value, types.get(name), request)
            for name, value in outputs.items()
        ]
        answer: Json = {"model_name": self._name, "outputs": tensors}
        if "id" in request:
            answer["id"] = request["id"]
        if tags:
            answer["parameters"] = tags
        return detach_binary(answer)

    def answer(self, step: str, request: Any) -> Any:
        component = self.component
        if step == "aggregate" and isinstance(request, list) and request:
            # The children's answers.
            parts = [
                {
                    "inputs": part.get("outputs") or part.get("inputs"),
                    "parameters": part.get("parameters"),
                }
                for part in request
            ]
            features, names, _ = map(list, zip(*map(self.read, parts)))
            return self.write(step, request[0], None, component.aggregate(features, names))
        if step in ("aggregate", "send_feedback"):
            raise bad_data(f"this is not a V2 request for {step}")
        inputs = self.read(request)
        result = component.route(*inputs) if step == "route" else component.run(step, *inputs)
        return self.write(step, request, None, result)

    def health(self) -> Any:
        optional(self.component.method("health_status"), None)
        return {"name": self._name, "ready": True}

    def identity(self) -> tuple[str, list[str]]:
        return self._name, []

    def complaint(self, error: contract.SeldonMicroserviceException) -> Json:
        return {"error": str(error.message)}


def _wanted(request: Json) -> list[str]:
    try:
        return [str(output["name"]) for output in request.get("outputs") or ()]
    except MALFORMED:
        raise bad_data('"outputs" must be a list of objects that each have a name') from None


def _class_outputs(data: Any, wanted: list[str]) -> Json:
    if tables.is_frame(data):
        outputs = _frame_outputs(data)
    elif isinstance(data, dict):
        outputs = data
    else:
        outputs = {wanted[0] if len(wanted) == 1 else "predict": data}
    for name in wanted:
        if name not in outputs:
            raise bad_data(f"there is no output {name}; the model gives {list(outputs)}")
    return {name: outputs[name] for name in wanted} if wanted else outputs


def _saved_model_outputs(by_method: Json) -> Json:
    for method, result in by_method.items():
        if tables.is_frame(result):
            if len(by_method) > 1:
                raise bad_data(f"{method} gives an output for each column, so ask for it alone")
            return _frame_outputs(result)
    return by_method


def _frame_outputs(frame: Any) -> Json:
    outputs = {str(name): column for name, column in frame.items()}
    if len(outputs) < frame.shape[1]:
        names = tables.listed(frame.columns)
        raise contract.internal(f"the model returned columns that share a name: {names}")
    return outputs
