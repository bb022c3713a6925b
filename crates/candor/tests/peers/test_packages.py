"""What Candor installs for a model, on an interpreter that has other versions of its own."""

import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import HERE, HOST, Servers, deployment, post, python_server

# scikit-learn 1.3.2 saved this tree. Later releases read its leaves as [3, 1].
OLD_TREE = HERE / "old-tree/model.joblib"
CHANCES = [[0.75, 0.25]]
LOADS_TREE = """
    import joblib, warnings
    warnings.simplefilter("ignore")
    class Model:
        def load(self): self.tree = joblib.load({})
        def predict(self, X, names): return self.tree.predict_proba(X)
"""
TAGS_ROWS = """
    from seldon_core.metrics import create_timer
    from seldon_core.user_model import SeldonComponent, SeldonResponse
    class Model(SeldonComponent):
        def predict(self, X, names, meta=None):
            return SeldonResponse(X, {"rows": X.tolist()}, [create_timer("took", 20)])
"""


def write_model(folder, code=None, requirements=None):
    folder.mkdir()
    shutil.copy(OLD_TREE, folder)
    if code:
        (folder / "Model.py").write_text(textwrap.dedent(code))
    if requirements:
        (folder / "requirements.txt").write_text(requirements)
    server = "PYTHON_SERVER" if code else "SKLEARN_SERVER"
    unit = python_server("unit", folder.name) | {"implementation": server}
    return deployment(folder.name, unit)


def predict(address, name, rows):
    url = f"http://{address}/seldon/default/{name}/api/v1.0/predictions"
    status, answer = post(url, {"data": {"ndarray": rows}})
    assert status == 200, answer
    return answer


def test_a_model_gets_the_version_that_saved_it(tmp_path):
    with Servers(tmp_path) as servers:
        address = servers.candor([write_model(tmp_path / "tree")], {}, "mlserver")
        servers.wait()
        assert predict(address, "tree", [[0]])["data"]["ndarray"] == CHANCES


@pytest.mark.parametrize(
    ("code", "requirements"),
    [(None, "scikit-learn==1.9.1"), (LOADS_TREE.format("'model' + '.joblib'"), None)],
    ids=["the requirements have another", "the class computes the file's name"],
)
def test_another_version_is_refused(tmp_path, code, requirements):
    with Servers(tmp_path) as servers:
        servers.candor([write_model(tmp_path / "tree", code, requirements)], {}, "mlserver")
        assert "scikit-learn 1.3.2 saved" in servers.failure()


def test_a_class_gets_the_real_seldon_core_and_its_tags_stay_with_their_call(tmp_path):
    model = write_model(tmp_path / "tags", TAGS_ROWS)
    size = {"name": "max_batch_size", "type": "INT", "value": "4"}
    time = {"name": "max_batch_time", "type": "FLOAT", "value": "60"}
    model["spec"]["predictors"][0]["graph"]["parameters"] = [size, time]
    with Servers(tmp_path) as servers, ThreadPoolExecutor(4) as callers:
        address = servers.candor([model], {}, "mlserver")
        servers.wait()
        metas = callers.map(lambda n: predict(address, "tags", [[n]])["meta"], range(4))
        for number, meta in enumerate(metas):
            assert meta["tags"] == {"rows": [[number]]}
            assert meta["metrics"] == [{"key": "took", "type": "TIMER", "value": 20}]


def test_a_model_at_a_web_address_gets_the_requirements_beside_it(tmp_path):
    code = "import six\nclass Scorer:\n    def predict(self, X, names): return [six.__version__]"
    (tmp_path / "scorer.py").write_text(code)
    (tmp_path / "requirements.txt").write_text("six==1.15.0")
    with Servers(tmp_path) as servers:
        (port,) = servers.ports(1)
        servers.start([sys.executable, "-m", "http.server", "-b", HOST, port], [port], "mlserver")
        servers.wait()
        model = deployment("web", python_server("unit", f"http://{HOST}:{port}/scorer.py"))
        address = servers.candor([model], {}, "mlserver")
        servers.wait()
        assert predict(address, "web", [[0]])["data"]["ndarray"] == ["1.15.0"]
