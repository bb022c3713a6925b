"""Wraps the class for MLServer."""

import importlib
from typing import Any

from Linear import Linear

mlserver: Any = importlib.import_module("mlserver")
codec: Any = importlib.import_module("mlserver.codecs").NumpyCodec


class Runtime(mlserver.MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._model = Linear()
        return True

    async def predict(self, request: Any) -> Any:
        rows = self._model.predict(codec.decode_input(request.inputs[0]))
        outputs = [codec.encode_output("predict", rows)]
        return mlserver.types.InferenceResponse(model_name=self.name, outputs=outputs)
