"""Saves model.joblib, and prints the model's own prediction for the rows in the argument."""

import importlib
import json
import sys

joblib, datasets, linear_model = map(
    importlib.import_module, ["joblib", "sklearn.datasets", "sklearn.linear_model"]
)
model = linear_model.LogisticRegression(max_iter=1000).fit(*datasets.load_iris(return_X_y=True))
joblib.dump(model, "model.joblib")
print(model.predict(json.loads(sys.argv[1])).tolist())
