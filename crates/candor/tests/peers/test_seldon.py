"""seldon-core as a unit behind Candor, as its client, and as the measure of its Python server."""

import base64
import json
import random
import shutil
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import requests
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict, ParseDict
from seldon_core.proto import prediction_pb2 as messages
from seldon_core.proto import prediction_pb2_grpc as services
from seldon_core.seldon_client import SeldonClient
from servers import HERE, HOST, Servers, deployment, post, python_server

TRANSPORTS = ["rest", "grpc"]
SHOW_ROUTES = {"name": "SELDON_ENABLE_ROUTING_INJECTION", "value": "true"}
# What a pod would tell either server.
IDENTITY = {"PREDICTIVE_UNIT_ID": "native", "PREDICTIVE_UNIT_IMAGE": "doubler:v1"}
MATRIX = [[1.5, -2.0], [0.1, 1e-300]]
PAYLOADS = {
    "ndarray": {"data": {"names": ["a", "b"], "ndarray": MATRIX}},
    "integers": {"data": {"ndarray": [[1, 2]]}},
    "vector": {"data": {"ndarray": [1.5, 2.5]}},
    "words": {"data": {"ndarray": [["a", "ü"]]}},
    "tensor": {"data": {"tensor": {"shape": [2, 2], "values": [1.5, -2, 0.1, 1e-300]}}},
    "string": {"strData": "grüß dich"},
    "binary": {"binData": "AP8QgA=="},
    "json": {"jsonData": {"a": [1, 2.5, None, True], "b": {"c": "d"}}},
    "meta": {"meta": {"puid": "p-1", "tags": {"user": "u"}}, "jsonData": {"a": 1}},
}
MISTAKES = {"refused": {"strData": "refuse"}, "crash": {"strData": "crash"}, "empty": {"meta": {}}}


def graph(hop):
    """Routes x to 2x, or else to -(2x + 2(x + 1))."""

    def unit(name, kind, *children):
        return {"name": f"{name}-{hop}", "type": kind, "children": list(children)}

    shifted = unit("shift", "TRANSFORMER", unit("c", "MODEL"))
    both = unit("sum", "COMBINER", unit("b", "MODEL"), shifted)
    return unit("router", "ROUTER", unit("a", "MODEL"), unit("negate", "OUTPUT_TRANSFORMER", both))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("seldon")) as servers:
        folder = shutil.copytree(HERE / "units", servers.folder / "units")
        rest, rpc, metrics = servers.ports(3)
        # It has no setting for the address that it binds, nor to turn its metrics off.
        ports = [f"--http-port={rest}", f"--grpc-port={rpc}", f"--metrics-port={metrics}"]
        command = ["seldon-core-microservice", "Model", "--grpc-threads=4", *ports]
        servers.start(command, [rest, rpc], "seldon-core", folder, TRACING="0", **IDENTITY)

        models, units = [deployment("native", python_server("native", "units"))], {}
        for hop, url in {"rest": f"http://{HOST}:{rest}", "grpc": f"grpc://{HOST}:{rpc}"}.items():
            models.append(deployment(f"lone-{hop}", {"name": f"lone-{hop}"}))
            models.append(deployment(f"graph-{hop}", graph(hop)))
            models[-1]["spec"]["predictors"][0]["svcOrchSpec"] = {"env": [SHOW_ROUTES]}
            names = ["lone", "router", "a", "b", "c", "sum", "shift", "negate"]
            units |= {f"{name}-{hop}": url for name in names}
        limits = {"seldon.io/grpc-timeout": "200", "seldon.io/grpc-max-message-size": "1000"}
        models.append(deployment("strict", {"name": "lone-grpc"}, annotations=limits))
        candor = servers.candor(models, units, "seldon-core", **IDENTITY)
        servers.wait()
        yield SimpleNamespace(candor=candor, rest=f"{HOST}:{rest}", grpc=f"{HOST}:{rpc}")


def client(site, name, transport):
    return SeldonClient(
        gateway="ambassador",
        gateway_endpoint=site.candor,
        namespace="default",
        deployment_name=name,
        transport=transport,
        payload_type="ndarray",
        client_return_type="proto",
    )


def call(address, name, method, request, timeout=60):
    with grpc.insecure_channel(address) as channel:
        target = [("seldon", name), ("namespace", "default")]
        return getattr(services.SeldonStub(channel), method)(request, timeout, target)


def predict(site, name, transport, payload):
    """The answer of a deployment or, without a name, that of seldon-core-microservice."""
    if transport == "grpc":
        request = ParseDict(payload, messages.SeldonMessage())
        address = site.candor if name else site.grpc
        return 200, MessageToDict(call(address, name, "Predict", request))
    base = f"{site.candor}/seldon/default/{name}" if name else site.rest
    return post(f"http://{base}/api/v1.0/predictions", payload)


def rows(answer):
    assert answer.success, answer.msg
    return MessageToDict(answer.response)["data"]["ndarray"]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("payload", PAYLOADS)
def test_our_server_answers_as_theirs(site, payload, transport):
    ours, theirs = (predict(site, name, transport, PAYLOADS[payload]) for name in ("native", ""))
    assert theirs[0] == 200
    assert ours == theirs


def seeded_payload(seed):
    chance = random.Random(seed)
    height, width = chance.randint(1, 4), chance.randint(1, 4)
    names = [f"c{column}" for column in range(width)]

    def table(cell):
        return [[cell() for _ in names] for _ in range(height)]

    def number():
        return chance.choice([chance.gauss(0, 1e6), chance.random(), float("nan")])

    def text():
        return "".join(chance.choices('aß😀 "\\\n7', k=chance.randint(1, 6)))

    values = [number() for _ in range(height * width)]
    return [
        {"data": {"names": names, "tensor": {"shape": [height, width], "values": values}}},
        {"data": {"names": names, "ndarray": table(chance.random)}},
        {"data": {"names": names, "ndarray": table(text)}},
        {"data": {"ndarray": table(lambda: chance.choice([text(), chance.random()]))}},
        {"jsonData": {text(): table(chance.random), "text": text()}},
        {"strData": text()},
        {"binData": base64.b64encode(chance.randbytes(chance.randint(1, 999))).decode()},
    ][seed % 7]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("seed", range(35))
def test_our_server_answers_seeded_calls_as_theirs(site, seed, transport):
    payload = seeded_payload(seed)
    if transport == "grpc":
        # Unlike the parser of JSON, the constructor takes NaN.
        data = payload.pop("data", None)
        request = ParseDict(payload, messages.SeldonMessage())
        if data:
            request.data.names.extend(data.get("names", []))
            if "tensor" in data:
                request.data.tensor.CopyFrom(messages.Tensor(**data["tensor"]))
            else:
                request.data.ndarray.extend(data["ndarray"])
        ours = call(site.candor, "native", "Predict", request)
        theirs = call(site.grpc, "", "Predict", request)
        # NaN equals nothing, but its text does.
        assert str(ours) == str(theirs)
    else:
        ours, theirs = (predict(site, name, "rest", payload) for name in ("native", ""))
        assert theirs[0] == 200
        assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)


def test_nan_in_an_ndarray_stays_a_number_by_grpc_where_theirs_makes_text(site):
    request = messages.SeldonMessage()
    request.data.ndarray.extend([[1.5, float("nan")]])
    assert list(call(site.grpc, "", "Predict", request).data.ndarray[0]) == ["1.5", "NaN"]
    ours = list(call(site.candor, "native", "Predict", request).data.ndarray[0])
    np.testing.assert_array_equal(ours, [3, np.nan])


def test_dates_are_written_as_theirs(site):
    ours, theirs = (predict(site, name, "rest", {"strData": "dates"}) for name in ("native", ""))
    assert ours == theirs
    assert ours[1]["jsonData"]["at"][0] == "Thu, 02 Jan 2020 03:04:05 GMT"


@pytest.mark.parametrize(
    "parts",
    [
        {"binData": ("f", random.Random(1).randbytes(300_000))},
        {"strData": ("f", "grüß\r\ndich".encode())},
        {"strData": (None, "grüß dich"), "meta": (None, '{"puid": "ü"}')},
    ],
    ids=["binary", "text file", "fields"],
)
def test_forms_are_read_as_theirs(site, parts):
    with requests.Session() as session:
        session.trust_env = False
        bases = (f"{site.candor}/seldon/default/native", site.rest)
        ours, theirs = (
            session.post(f"http://{base}/api/v1.0/predictions", files=parts) for base in bases
        )
    assert (ours.status_code, ours.json()) == (200, theirs.json())


@pytest.mark.parametrize("mistake", MISTAKES)
def test_our_server_fails_as_theirs(site, mistake):
    ours, theirs = (predict(site, name, "rest", MISTAKES[mistake]) for name in ("native", ""))
    assert theirs[0] >= 400
    # The executor adds the unit's name.
    theirs[1]["status"]["info"] = f"unit native: {theirs[1]['status']['info']}"
    assert ours == theirs


@pytest.mark.parametrize("caller", TRANSPORTS)
@pytest.mark.parametrize("hop", TRANSPORTS)
@pytest.mark.parametrize("payload", PAYLOADS)
def test_a_unit_answers_through_us_as_it_does_directly(site, payload, hop, caller):
    ours = predict(site, f"lone-{hop}", caller, PAYLOADS[payload])
    theirs = predict(site, "", hop, PAYLOADS[payload])
    as_messages = [ParseDict(answer, messages.SeldonMessage()) for _, answer in (ours, theirs)]
    assert ours[0] == 200
    assert as_messages[0] == as_messages[1]


@pytest.mark.parametrize("caller", TRANSPORTS)
@pytest.mark.parametrize("hop", TRANSPORTS)
def test_a_graph_routes_and_combines_and_feedback_follows_the_route(site, hop, caller):
    def rewards():
        return float(
            client(site, f"lone-{hop}", caller).predict(str_data="rewards").response.strData
        )

    seldon = client(site, f"graph-{hop}", caller)
    # The router learns, and so does each model on the route.
    for x, route, wanted, learners in [(-1, 0, [[-2, 6]], 2), (1, 1, [[-6, -14]], 3)]:
        answer = seldon.predict(data=np.array([[x, 3.0]]))
        assert rows(answer) == wanted
        assert answer.response.meta.routing[f"router-{hop}"] == route
        before = rewards()
        feedback = seldon.feedback(answer.request, answer.response, reward=0.5)
        assert feedback.success, feedback.msg
        assert rewards() - before == 0.5 * learners


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_their_client_calls_our_server(site, transport):
    seldon = client(site, "native", transport)
    assert rows(seldon.predict(data=np.array([[1.0, 2.0]]))) == [[2, 4]]
    tensor = seldon.predict(data=np.array([[1.0, 2.0]]), payload_type="tensor").response.data
    assert (list(tensor.names), list(tensor.tensor.values)) == (["left", "right"], [2, 4])
    assert seldon.predict(str_data="abc").response.strData == "cba"
    assert seldon.predict(bin_data=b"\x00\xff").response.binData == b"\xff\x00"
    assert MessageToDict(seldon.predict(json_data={"a": 1}).response.jsonData)["got"] == {"a": 1}
    assert not seldon.predict(str_data="crash").success


@pytest.mark.parametrize("name", ["native", "lone-rest", "lone-grpc"])
def test_metadata_by_grpc(site, name):
    theirs = call(site.grpc, "", "ModelMetadata", messages.SeldonModelMetadataRequest())
    request = messages.SeldonModelMetadataRequest(name=name)
    assert theirs.name == "doubler"
    assert call(site.candor, name, "ModelMetadata", request) == theirs
    whole = call(site.candor, name, "GraphMetadata", Empty())
    assert (whole.models[name], list(whole.inputs)) == (theirs, list(theirs.inputs))


@pytest.mark.parametrize(
    ("name", "text", "code", "words"),
    [
        ("native", "refuse", "INVALID_ARGUMENT", ["unit native", "no, thanks"]),
        ("lone-rest", "crash", "INTERNAL", ["unit lone-rest", "the model broke"]),
        ("lone-grpc", "crash", "UNKNOWN", ["unit lone-grpc", "the model broke"]),
        ("strict", "sleep", "DEADLINE_EXCEEDED", ["unit lone-grpc", "seldon.io/grpc-timeout"]),
        ("strict", "long" * 250, "RESOURCE_EXHAUSTED", ["seldon.io/grpc-max-message-size"]),
        ("absent", "", "NOT_FOUND", ["metadata `seldon`", "native in default"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_grpc_error_has_a_code_and_a_cause(site, name, text, code, words):
    with pytest.raises(grpc.RpcError) as failure:
        call(site.candor, name, "Predict", messages.SeldonMessage(strData=text))
    assert failure.value.code().name == code
    assert all(word in failure.value.details() for word in words), failure.value.details()
