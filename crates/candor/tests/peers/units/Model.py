"""One class for every role in a graph, served by seldon-core-microservice and by Candor."""

import datetime
import time

import numpy as np
from seldon_core.flask_utils import SeldonMicroserviceException


class Model:
    def __init__(self):
        self.rewards = 0.0

    def predict(self, X, names, meta=None):
        if isinstance(X, np.ndarray):
            return X * 2 if X.dtype.kind in "if" else X
        if isinstance(X, dict):
            return {"got": X, "tags": dict((meta or {}).get("tags", {}))}
        if X == "refuse":
            raise SeldonMicroserviceException("no, thanks", status_code=422, reason="REFUSED")
        if X == "crash":
            raise ValueError("the model broke")
        if X == "dates":
            moment = datetime.datetime(2020, 1, 2, 3, 4, 5)
            zone = datetime.timezone(datetime.timedelta(hours=2))
            return {"at": [moment, moment.date(), moment.replace(tzinfo=zone)]}
        if X == "sleep":
            time.sleep(1)
        if X == "rewards":
            return str(self.rewards)
        return X[::-1]

    def route(self, X, names):
        return int(X[0][0] > 0)

    def aggregate(self, Xs, names):
        return sum(Xs)

    def transform_input(self, X, names):
        return X + 1

    def transform_output(self, X, names):
        return -X

    def send_feedback(self, X, names, reward, truth, routing=None):
        self.rewards += reward

    def class_names(self):
        return ["left", "right"]

    def tags(self):
        return {"version": "v1", "nested": {"depth": 2}}

    def metrics(self):
        return [
            {"type": "COUNTER", "key": "calls", "value": 1},
            {"type": "GAUGE", "key": "load", "value": 0.5, "tags": {"kind": "test"}},
        ]

    def init_metadata(self):
        tensor = {"name": "x", "datatype": "FP64", "shape": [1, 2]}
        return {"name": "doubler", "versions": ["v1"], "platform": "test", "inputs": [tensor]}
