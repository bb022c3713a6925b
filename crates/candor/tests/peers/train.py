"""Writes a model for MLServer into the working folder, with its own predictions beside it."""

import json
from pathlib import Path

import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

features, labels = load_iris(return_X_y=True)
model = LogisticRegression(max_iter=500).fit(features, labels)
joblib.dump(model, "model.joblib")
settings = {"name": "iris", "implementation": "mlserver_sklearn.SKLearnModel"}
Path("model-settings.json").write_text(json.dumps(settings))
rows = features[::30]
Path("truth.json").write_text(json.dumps([rows.tolist(), model.predict_proba(rows).tolist()]))
