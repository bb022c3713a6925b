"""The Open Inference Protocol (V2), with Triton's extension for binary inputs."""

from __future__ import annotations

import os
import struct
from typing import Any

from ..fast_json import loads
from . import contract
from .arrays import size_of
from .component import optional
from .contract import Json, bad_data
from .protocol import Inputs, Protocol
from .servers import Prepackaged

# Each datatype's code, which means the same to `struct` and to numpy.
_CODES = {
    **{"BOOL": "?", "FP16": "e", "FP32": "f", "FP64": "d", "BYTES": "O"},
    **{"INT8": "b", "INT16": "h", "INT32": "i", "INT64": "q"},
    **{"UINT8": "B", "UINT16": "H", "UINT32": "I", "UINT64": "Q"},
}
_FAMILIES = {"i": "INT", "u": "UINT", "f": "FP"}
_MALFORMED = (AttributeError, KeyError, OverflowError, TypeError, ValueError, struct.error)


class V2(Protocol):
    has_named_outputs = True
    _name = os.getenv("PREDICTIVE_UNIT_ID", "model")

    def decode(self, head: bytes, body: bytes) -> Any:
        json_size = head.rpartition(b"\n")[2]
        try:
            if not json_size:
                return loads(body)
            request = loads(body[: int(json_size)])
            _attach_binary(request["inputs"], memoryview(body)[int(json_size) :])
            return request
        except (*_MALFORMED, RecursionError) as error:
            raise bad_data(f"the body is not an inference request: {error}") from None

    def read(self, request: Any) -> Inputs:
        """One input is X, and several are a dict of arrays by name."""
        inputs = request.get("inputs") if isinstance(request, dict) else None
        if not inputs or not isinstance(inputs, list):
            raise bad_data('the request has no "inputs", a list of tensors')
        arrays = dict(map(self._input, inputs))
        features = arrays if len(arrays) > 1 else next(iter(arrays.values()))
        if isinstance(self.component.instance, Prepackaged):
            return features, _wanted(request), None
        return features, [], request.get("parameters")

    def _input(self, tensor: Any) -> tuple[str, Any]:
        fields = ("name", "datatype", "shape", "data")
        if not isinstance(tensor, dict) or not all(field in tensor for field in fields):
            raise bad_data("each input needs a name, a datatype, a shape and data")
        name, datatype = str(tensor["name"]), str(tensor["datatype"])
        if datatype not in _CODES:
            raise bad_data(f"input {name} has the datatype {datatype}, not one of {list(_CODES)}")
        build = self.arrays.integers if "INT" in datatype else self.arrays.shaped
        try:
            return name, build(tensor["data"], tensor["shape"], _CODES[datatype])
        except _MALFORMED as error:
            raise bad_data(f"input {name} does not fit its datatype and shape: {error}") from None

    def predict(self, features: Any, names: Any, meta: Any) -> Any:
        instance = self.component.instance
        if isinstance(instance, Prepackaged):
            return instance.outputs(features, names)
        return super().predict(features, names, meta)

    def write(self, step: str, request: Json, meta: Json | None, result: Any) -> Json:
        data, tags, _ = self.component.unwrap(step, result)
        outputs = data if isinstance(data, dict) else {"predict": data}
        wanted = _wanted(request) if step == "predict" else []
        if len(wanted) == 1 and not isinstance(data, dict):
            outputs = {wanted[0]: data}
        for name in wanted:
            if name not in outputs:
                raise bad_data(f"there is no output {name}; the model gives {list(outputs)}")
        tensors = [self._output(name, outputs[name]) for name in wanted or outputs]
        answer: Json = {"model_name": self._name, "outputs": tensors}
        if "id" in request:
            answer["id"] = request["id"]
        if tags:
            answer["parameters"] = tags
        return answer

    def _output(self, name: str, value: Any) -> Json:
        if isinstance(value, (str, bytes)):
            return {"name": name, "datatype": "BYTES", "shape": [1], "data": [_text(name, value)]}
        array = self.arrays.view(value)
        if array is None:
            array = self.arrays.view([value])
        dtype, data = array.dtype, array.ravel().tolist()
        if dtype.kind in _FAMILIES:
            datatype = f"{_FAMILIES[dtype.kind]}{dtype.itemsize * 8}"
        elif dtype.kind == "b":
            datatype = "BOOL"
        else:
            datatype, data = "BYTES", [_text(name, item) for item in data]
        return {"name": name, "datatype": datatype, "shape": array.shape, "data": data}

    def answer(self, step: str, request: Any) -> Any:
        component = self.component
        if step == "aggregate" and isinstance(request, list) and request:
            # The children's answers.
            parts = [{"inputs": part.get("outputs") or part.get("inputs")} for part in request]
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
    except _MALFORMED:
        raise bad_data('"outputs" must be a list of objects that each have a name') from None


def _text(output: str, item: object) -> str:
    if isinstance(item, str):
        return item
    if isinstance(item, bytes):
        return item.decode()
    raise TypeError(f"the output {output} holds a {type(item).__name__}, which no datatype fits")


def _attach_binary(inputs: list[Json], rest: memoryview) -> None:
    for tensor in inputs:
        size = tensor.get("parameters", {}).get("binary_data_size")
        if size is None:
            continue
        if not 0 <= size <= len(rest):
            raise ValueError(f"an input has {size} bytes, but {len(rest)} remain")
        raw, rest = rest[:size], rest[size:]
        code = _CODES[tensor["datatype"]]
        layout = f"<{size_of(tensor['shape'])}{code}"
        tensor["data"] = _strings(raw) if code == "O" else list(struct.unpack(layout, raw))


def _strings(raw: memoryview) -> list[str | bytes]:
    """Text is str, as it is when sent as JSON."""
    items: list[str | bytes] = []
    while raw:
        end = 4 + struct.unpack_from("<I", raw)[0]
        if end > len(raw):
            raise ValueError("a BYTES element runs past the end of its input")
        item, raw = bytes(raw[4:end]), raw[end:]
        try:
            items.append(item.decode())
        except UnicodeDecodeError:
            items.append(item)
    return items
