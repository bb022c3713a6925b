"""The same seeded calls, written by MLServer's codecs, go to it and to our own servers."""

import datetime
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pandas as pd
import pytest
import tabular
from mlserver import codecs, types
from mlserver.codecs.string import StringRequestCodec
from mlserver.grpc import converters, dataplane_pb2, dataplane_pb2_grpc
from servers import HERE, HOST, Servers, deployment, post, python_server
from tabular import NUMBERS, people, texts

TRANSPORTS = ["rest", "grpc"]
SEEDS = [1, 2, 3]
FRAMES = """
import pandas
class Model:
    def predict(self, X, names):
        table = pandas.DataFrame({"n": [1, 2], "p": [0.25, 0.75], "word": ["a", "b"]})
        table["at"] = pandas.to_datetime(["2020-01-02", None])
        return {"all": table, "numbers": table[["n", "p"]], "column": table.word}[names[0]]
"""
RELAY = "class Model:\n    def transform_input(self, X, names): return X"
BATCHING = [{"name": "max_batch_size", "type": "INT", "value": "8"}]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("mlserver")) as servers:
        folder, models = servers.folder, tabular.fit()
        graphs = {
            name: {"name": name, "implementation": server, "modelUri": name, "parameters": BATCHING}
            for name, server in tabular.save(models, folder).items()
        }
        echo = shutil.copytree(HERE / "echo", folder / "echo")
        (echo / "runtime.py").write_text(tabular.ECHO_RUNTIME)
        (echo / "model-settings.json").write_text('{"name":"echo","implementation":"runtime.Echo"}')
        graphs["echo"] = python_server("echo", "echo")

        (folder / "frames").mkdir()
        (folder / "frames/Model.py").write_text(FRAMES)

        rest, rpc = servers.ports(2)
        settings = {"host": HOST, "http_port": rest, "grpc_port": rpc, "parallel_workers": 0}
        off = {"metrics_endpoint": None, "tracing_server": None, "debug": False}
        (folder / "settings.json").write_text(json.dumps(settings | off))
        servers.start(["mlserver", "start", "."], [rest, rpc], "mlserver", OMP_NUM_THREADS="1")

        in_v2 = [name for name in graphs if name not in ("offices", "encoder")]
        deployments = [deployment(name, graphs[name], protocol="v2") for name in in_v2]
        seldon = ("pipeline", "binary", "offices")
        deployments += [deployment(f"{it}-seldon", graphs[it]) for it in seldon]
        (folder / "relay").mkdir()
        (folder / "relay/Model.py").write_text(RELAY)
        relay = python_server("relay", "relay") | {"type": "TRANSFORMER"}
        deployments.append(deployment("relayed", relay | {"children": [graphs["encoder"]]}))
        deployments.append(deployment("frames", python_server("frames", "frames")))
        candor = servers.candor(deployments, {}, "mlserver", OMP_NUM_THREADS="1")
        servers.wait()
        theirs = {"rest": f"{HOST}:{rest}", "grpc": f"{HOST}:{rpc}"}
        servers.wait_until("MLServer has loaded", lambda: is_ready(theirs["grpc"], graphs))
        yield SimpleNamespace(candor=candor, theirs=theirs, models=models)


def is_ready(address, names):
    with grpc.insecure_channel(address) as channel:
        ready = dataplane_pb2_grpc.GRPCInferenceServiceStub(channel).ModelReady
        try:
            return all(ready(dataplane_pb2.ModelReadyRequest(name=name)).ready for name in names)
        except grpc.RpcError:
            return False


def infer(site, transport, model, request, ours=True):
    """Gives the response, or the text of a refusal that blames the caller."""
    if transport == "rest":
        base = f"{site.candor}/seldon/default/{model}" if ours else site.theirs["rest"]
        message = json.loads(request.model_dump_json(exclude_none=True))
        status, body = post(f"http://{base}/v2/models/{model}/infer", message)
        assert status in (200, 400), body
        return types.InferenceResponse(**body) if status == 200 else body["error"]
    # MLServer's client cannot put a null in protobuf.
    request = request.model_copy(deep=True)
    for tensor in request.inputs:
        tensor.data.root = [np.nan if value is None else value for value in tensor.data.root]
    message = converters.ModelInferRequestConverter.from_types(request, model)
    with grpc.insecure_channel(site.candor if ours else site.theirs["grpc"]) as channel:
        target = [("seldon", model), ("namespace", "default")]
        try:
            answer = dataplane_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(
                message, 60, target
            )
        except grpc.RpcError as error:
            assert error.code().name == "INVALID_ARGUMENT", error.details()
            return error.details()
    return converters.ModelInferResponseConverter.to_types(answer)


def frame(table, *outputs):
    return wanting(codecs.PandasCodec.encode_request(table), *outputs)


def array(values, *outputs):
    return wanting(codecs.NumpyRequestCodec.encode_request(np.asarray(values)), *outputs)


def wanting(request, *outputs):
    request.outputs = [types.RequestOutput(name=name) for name in outputs] or None
    return request


def unlabelled(request):
    for part in (request, *request.inputs):
        part.parameters = None
    return request


def review(words):
    return types.InferenceRequest(inputs=[codecs.StringCodec.encode_input("review", words)])


def described(output):
    content_type = output.parameters and output.parameters.content_type
    return output.name, output.datatype, output.shape, content_type


def as_text(value):
    return value.decode() if isinstance(value, bytes) else value


def assert_same(ours, theirs):
    assert not isinstance(theirs, str) and not isinstance(ours, str), (ours, theirs)
    assert list(map(described, ours.outputs)) == list(map(described, theirs.outputs))
    for mine, other in zip(ours.outputs, theirs.outputs):
        if mine.datatype in ("FP32", "FP64"):
            values = [np.array(output.data.root, float) for output in (mine, other)]
            np.testing.assert_allclose(*values, rtol=1e-6)
        else:
            assert list(map(as_text, mine.data.root)) == list(map(as_text, other.data.root))


BOTH = ("predict", "predict_proba")
CALLS = {
    "columns of each type": lambda seed: ("pipeline", frame(people(seed, 5), *BOTH)),
    "columns in another order": lambda seed: ("pipeline", frame(people(seed, 4).iloc[:, ::-1])),
    "one row": lambda seed: ("pipeline", frame(people(seed, 1))),
    "texts": lambda seed: ("text", StringRequestCodec.encode_request(texts(seed, 3))),
    "texts by the input's type": lambda seed: ("text", wanting(review(texts(seed, 3)), *BOTH)),
    "texts by the settings": lambda seed: ("text", unlabelled(review(texts(seed, 3)))),
    "a frame by the settings": lambda seed: ("scaler", unlabelled(frame(people(seed, 4)[NUMBERS]))),
    "trees on columns": lambda seed: ("binary", frame(people(seed, 9)[NUMBERS], *BOTH)),
    "trees on an array": lambda seed: ("binary", array(people(seed, 9)[NUMBERS], *BOTH)),
    "three classes": lambda seed: ("softmax", array(people(seed, 9)[NUMBERS], *BOTH)),
    "nameless trees on columns": lambda seed: ("softmax", frame(people(seed, 9)[NUMBERS])),
    "an echoed frame": lambda seed: ("echo", frame(people(seed, 5))),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("call", CALLS)
def test_our_servers_answer_as_mlserver(site, call, transport, seed):
    model, request = CALLS[call](seed)
    # MLServer cannot write NaN by gRPC, so its answer by REST is the measure for those.
    their_transport = "rest" if model in ("scaler", "echo") else transport
    theirs = infer(site, their_transport, model, request, ours=False)
    assert_same(infer(site, transport, model, request), theirs)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("model", "output"),
    [("binary", "nonsense"), ("categories", "predict_proba"), ("scaler", "nonsense")],
)
def test_an_output_that_the_model_lacks_is_refused_by_both(site, model, output, transport):
    request = frame(people(1, 1)[["age", "city"] if model == "categories" else NUMBERS], output)
    for ours in (True, False):
        assert output in infer(site, transport, model, request, ours)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_content_types_of_columns_come_back(site, transport):
    moments = [datetime.datetime(2020, 1, 2, 3, 4, 5, 6), datetime.datetime(1969, 7, 20)]
    files = [b"\x89PNG\xff\0", b"text"]
    request = types.InferenceRequest(
        parameters=types.Parameters(content_type="pd"),
        inputs=[
            codecs.DatetimeCodec.encode_input("at", moments),
            codecs.Base64Codec.encode_input("file", files),
            codecs.NumpyCodec.encode_input("small", np.array([1, -2], "int8")),
        ],
    )
    at, file, small = infer(site, transport, "echo", request).outputs
    assert [it.parameters.content_type for it in (at, file)] == ["datetime", "base64"]
    assert codecs.DatetimeCodec.decode_output(at) == moments
    assert codecs.Base64Codec.decode_output(file) == files
    assert (small.datatype, small.data.root) == ("INT8", [1, -2])


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_missing_text_stays_missing(site, transport):
    request = frame(pd.DataFrame({"word": ["a", "b"]}))
    request.inputs[0].data.root = [b'"a"', b"null"]
    request.inputs[0].parameters.content_type = "pd_json"
    words = codecs.PandasCodec.decode_response(infer(site, transport, "echo", request)).word
    assert (words[0], words.isna().tolist()) == ("a", [False, True])


def test_numbers_that_json_lacks_survive(site):
    sent = np.array([[np.nan, np.inf, -np.inf, 1.0]])
    request = array(sent)
    (output,) = infer(site, "grpc", "echo", request).outputs
    np.testing.assert_array_equal(codecs.NumpyCodec.decode_output(output), sent)
    request.inputs[0].data.root = [None, "Infinity", "-Infinity", 1.0]
    (output,) = infer(site, "rest", "echo", request).outputs
    assert output.data.root == [None, "Infinity", "-Infinity", 1.0]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_columns_are_matched_by_name_where_mlserver_refuses(site, transport):
    table = people(4, 9)
    for model, known in [
        ("binary", table[NUMBERS]),
        ("categories", tabular.with_categories(table)),
    ]:
        request = frame(table.iloc[:, ::-1])
        (output,) = infer(site, transport, model, request).outputs
        np.testing.assert_allclose(output.data.root, site.models[model].predict(known), rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "request_", "words"),
    [
        ("pipeline", frame(people(1, 1).drop(columns="city")), "no column named city"),
        ("binary", frame(people(1, 1).rename(columns=str.upper)), "no column named age, income"),
        ("softmax", array([[1.0]]), "rows of 2 columns"),
        ("text", frame(pd.DataFrame({"a": ["x"], "b": ["y"]})), "one column of text"),
    ],
)
def test_columns_that_do_not_fit_are_refused(site, model, request_, words):
    assert words in infer(site, "rest", model, request_)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_seldon_protocol_matches_names_and_keeps_types(site, seed):
    def predict(model, table, **names):
        rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
        url = f"http://{site.candor}/seldon/default/{model}-seldon/api/v1.0/predictions"
        status, answer = post(url, {"data": {"ndarray": rows, **names}})
        assert status == 200, answer
        return answer["data"]["ndarray"]

    table = people(seed, 5)
    shuffled = table.sample(frac=1, axis=1, random_state=seed)
    chances = site.models["pipeline"].predict_proba(table)
    np.testing.assert_allclose(predict("pipeline", shuffled, names=list(shuffled)), chances)
    np.testing.assert_allclose(predict("pipeline", table), chances)
    # Seldon's server asks the Booster, which uses every tree.
    booster = site.models["binary"].get_booster()
    scores = booster.inplace_predict(table[NUMBERS])
    np.testing.assert_allclose(predict("binary", shuffled, names=list(shuffled)), scores, rtol=1e-6)


@pytest.mark.parametrize(
    ("part", "form", "expected"),
    [
        (
            "all",
            {"ndarray": [[0]]},
            {
                "names": ["n", "p", "word", "at"],
                "ndarray": [[1, 0.25, "a", "2020-01-02T00:00:00"], [2, 0.75, "b", None]],
            },
        ),
        (
            "numbers",
            {"tensor": {"shape": [1, 1], "values": [0]}},
            {"names": ["n", "p"], "tensor": {"shape": [2, 2], "values": [1, 0.25, 2, 0.75]}},
        ),
        ("column", {"ndarray": [[0]]}, {"names": [], "ndarray": ["a", "b"]}),
    ],
)
def test_a_frames_columns_become_seldons_names(site, part, form, expected):
    url = f"http://{site.candor}/seldon/default/frames/api/v1.0/predictions"
    assert post(url, {"data": {"names": [part], **form}})[1]["data"] == expected


def test_each_category_gets_its_own_answer_when_it_comes_alone(site):
    def predict(row):
        url = f"http://{site.candor}/seldon/default/offices-seldon/api/v1.0/predictions"
        return post(url, {"data": {"names": ["city", "floor"], "ndarray": [row]}})

    table = tabular.offices()
    scores = site.models["offices"].predict(table.astype("category"))
    assert len(set(scores)) == 6
    for row, score in zip(table[:6].to_numpy().tolist(), scores):
        assert predict(row)[1]["data"]["ndarray"] == [pytest.approx(score)], row
    assert predict([2, 2.0])[1]["data"]["ndarray"] == [pytest.approx(scores[2])]
    assert predict(["Oslo", None])[0] == 200
    for row in (["Atlantis", 1], ["Oslo", 0], ["Oslo", 1.5], [5, 1]):
        status, answer = predict(row)
        assert (status, "which category" in answer["status"]["info"]) == (400, True), row


def test_categories_survive_a_transformer_that_makes_text_of_them(site):
    table = people(0, 120).dropna()[:9]
    url = f"http://{site.candor}/seldon/default/relayed/api/v1.0/predictions"
    _, answer = post(url, {"data": {"ndarray": table.to_numpy().tolist()}})
    chances = site.models["encoder"].predict_proba(table)
    np.testing.assert_allclose(answer["data"]["ndarray"], chances)


def test_batched_frames_get_their_own_rows_beside_a_bad_one(site):
    url = f"http://{site.candor}/seldon/default/pipeline/v2/models/pipeline/infer"
    tables = [people(seed, 1 + seed % 4) for seed in range(48)]
    tables[20]["city"] = "Atlantis"

    def call(table):
        return post(url, json.loads(frame(table, "predict_proba").model_dump_json()))

    with ThreadPoolExecutor(8) as callers:
        answers = list(callers.map(call, tables))
    assert answers.pop(20)[0] == 500
    del tables[20]
    for table, (_, answer) in zip(tables, answers):
        chances = site.models["pipeline"].predict_proba(table).ravel()
        np.testing.assert_allclose(answer["outputs"][0]["data"], chances)
