"""Seeded tables, and models that are fitted on them."""

import json

import joblib
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

# MLServer's codec cannot write the type that pandas 3 gives to text.
pd.set_option("future.infer_string", False)

NUMBERS = ["age", "income"]
WORDS = ["good", "bad", "grüß", "fine", "poor"]
# MLServer's counterpart of echo/Model.py.
ECHO_RUNTIME = """
import pandas
from mlserver import MLModel

pandas.set_option("future.infer_string", False)

class Echo(MLModel):
    async def predict(self, request):
        return self.encode_response(self.decode_request(request))
"""


def people(seed, count):
    random = np.random.default_rng(seed)
    income = random.normal(50, 20, count)
    income[1::3] = np.nan
    return pd.DataFrame(
        {
            "age": random.integers(18, 90, count),
            "income": income,
            "city": random.choice(["Köln", "Oslo", "7"], count),
            "member": random.random(count) > 0.5,
        }
    )


def texts(seed, count):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS, random.integers(1, 5))) for _ in range(count)]


def with_categories(table):
    return table[["age", "city"]].astype({"city": "category"})


def offices():
    """XGBoost saves only the start of the last city, for the letters outside ASCII before it."""
    cities = ["Köln", "NYC", "Oslo", "São Paulo", "Zürich", None]
    return pd.DataFrame({"city": cities * 4, "floor": [3, 1, 2] * 8})


def fit():
    table, reviews = people(0, 120), texts(0, 60)
    numbers, is_old = table[NUMBERS], (table.age + 30 * (table.city == "Oslo") > 60).astype(int)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        (OneHotEncoder(), ["city", "member"]),
    )
    trees = {"n_estimators": 5, "n_jobs": 1}
    stopping = {**trees, "n_estimators": 30, "early_stopping_rounds": 3}
    held_out = {"eval_set": [(numbers[80:], table.member[80:])], "verbose": False}
    return {
        "pipeline": make_pipeline(columns, LogisticRegression()).fit(table, is_old),
        "text": make_pipeline(CountVectorizer(), LogisticRegression()).fit(
            reviews, ["pos" if "good" in review else "neg" for review in reviews]
        ),
        "scaler": StandardScaler().set_output(transform="pandas").fit(numbers),
        "binary": xgboost.XGBClassifier(**stopping).fit(numbers[:80], is_old[:80], **held_out),
        "softmax": xgboost.XGBClassifier(objective="multi:softmax", **trees).fit(
            numbers.to_numpy(), table.age % 3
        ),
        "offices": xgboost.XGBRegressor(enable_categorical=True, **trees).fit(
            offices().astype("category"), list(range(6)) * 4
        ),
        "encoder": make_pipeline(
            make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["member", "age"])),
            LogisticRegression(),
        ).fit(table, is_old),
        "categories": xgboost.XGBRegressor(enable_categorical=True, **trees).fit(
            with_categories(table), is_old
        ),
    }


def save(models, folder):
    """Returns each model's server."""
    servers = {}
    for name, model in models.items():
        (folder / name).mkdir()
        if isinstance(model, xgboost.XGBModel):
            file = "model.json" if name == "binary" else "model.ubj"
            model.save_model(folder / name / file)
            servers[name], runtime = "XGBOOST_SERVER", "mlserver_xgboost.XGBoostModel"
        else:
            file = "saved.pkl" if name == "scaler" else "model.joblib"
            joblib.dump(model, folder / name / file, compress=3 * (name == "pipeline"))
            servers[name], runtime = "SKLEARN_SERVER", "mlserver_sklearn.SKLearnModel"
        settings = {"name": name, "implementation": runtime, "parameters": {"uri": f"./{file}"}}
        if name == "scaler":
            settings["parameters"] |= {"content_type": "pd", "extra": {"predict_fn": "transform"}}
        if name == "text":
            described = {"name": "review", "datatype": "BYTES", "shape": [-1, 1]}
            settings["inputs"] = [described | {"parameters": {"content_type": "str"}}]
        (folder / name / "model-settings.json").write_text(json.dumps(settings))
    return servers
