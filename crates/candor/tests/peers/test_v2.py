"""tritonclient against Candor's own server, and against MLServer as a unit behind Candor."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from servers import HERE, HOST, TOOLS, Servers, deployment, python_server
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TRANSPORTS = {"rest": tritonclient.http, "grpc": tritonclient.grpc}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ARRAYS = {
    "bool": np.array([[True, False]]),
    "text": np.array([[b"", "grüß".encode()]], object),
    "non-finite": np.array([[np.nan, np.inf, -np.inf]]),
    **{name: np.array([[np.iinfo(name).min, np.iinfo(name).max]], name) for name in INTEGERS},
    **{name: np.array([[0.1, np.finfo(name).max]], name) for name in ("float16", "float32")},
    "float64": np.random.default_rng(5).normal(size=(300, 100)),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("v2")) as servers:
        iris = servers.folder / "iris"
        iris.mkdir()
        subprocess.run([TOOLS / "mlserver/bin/python", HERE / "train.py"], cwd=iris, check=True)
        rest, rpc = servers.ports(2)
        settings = {"host": HOST, "http_port": rest, "grpc_port": rpc, "parallel_workers": 0}
        off = {"metrics_endpoint": None, "tracing_server": None, "debug": False}
        (iris / "settings.json").write_text(json.dumps(settings | off))
        servers.start(["mlserver", "start", "."], [rest, rpc], "mlserver", iris)

        shutil.copytree(HERE / "echo", servers.folder / "echo")
        echo = python_server("echo", "echo")
        addresses = {
            "native": servers.candor([deployment("echo", echo, protocol="v2")], {}, "mlserver")
        }
        for hop, url in {"rest": f"http://{HOST}:{rest}", "grpc": f"grpc://{HOST}:{rpc}"}.items():
            model = deployment("iris", {"name": "iris"}, protocol="v2")
            addresses[hop] = servers.candor([model], {"iris": url}, "mlserver")
        servers.wait()
        # MLServer listens before it has loaded its model.
        direct = tritonclient.grpc.InferenceServerClient(f"{HOST}:{rpc}")
        servers.wait_until("MLServer has loaded its model", lambda: is_ready(direct))
        rows, truth = map(np.array, json.loads((iris / "truth.json").read_text()))
        yield SimpleNamespace(addresses=addresses, rows=rows, truth=truth)


def is_ready(client):
    try:
        return client.is_model_ready("iris")
    except InferenceServerException:
        return False


def connect(site, name, transport):
    return TRANSPORTS[transport].InferenceServerClient(site.addresses[name])


def infer(client, transport, model, array, output, binary=False):
    library = TRANSPORTS[transport]
    tensor = library.InferInput("x", list(array.shape), np_to_triton_dtype(array.dtype))
    options = {"binary_data": binary} if transport == "rest" else {}
    tensor.set_data_from_numpy(array, **options)
    wanted = [library.InferRequestedOutput(output, **options)]
    return client.infer(model, [tensor], outputs=wanted, request_id="7").as_numpy(output)


@pytest.mark.parametrize(("transport", "binary"), [("rest", False), ("rest", True), ("grpc", True)])
@pytest.mark.parametrize("name", ARRAYS)
def test_every_datatype_comes_back_from_our_server(site, name, transport, binary):
    sent = ARRAYS[name]
    with connect(site, "native", transport) as client:
        got = infer(client, transport, "echo", sent, "y", binary)
    if name == "text" and transport == "rest":
        got = np.vectorize(str.encode, [object])(got)
    np.testing.assert_array_equal(got, sent, strict=True)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_binary_data_comes_back_as_it_is(site, transport):
    sent = np.array([[b"\x89PNG\xff\0", b"text"]], object)
    with connect(site, "native", transport) as client:
        got = infer(client, transport, "echo", sent, "y", binary=True)
    np.testing.assert_array_equal(got, sent, strict=True)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("name", "model"), [("native", "echo"), ("rest", "iris"), ("grpc", "iris")]
)
def test_health_and_metadata(site, name, model, transport):
    options = {"as_json": True} if transport == "grpc" else {}
    with connect(site, name, transport) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready(model)
        assert client.get_server_metadata(**options)["name"] == "candor"
        assert client.get_model_metadata(model, **options)["name"] == model


@pytest.mark.parametrize("caller", TRANSPORTS)
@pytest.mark.parametrize("hop", TRANSPORTS)
def test_mlserver_predicts_through_us(site, hop, caller):
    with connect(site, hop, caller) as client:
        got = infer(client, caller, "iris", site.rows, "predict_proba")
        np.testing.assert_allclose(got, site.truth, rtol=1e-12)
        with pytest.raises(InferenceServerException, match=r"unit iris.*nonsense"):
            infer(client, caller, "iris", site.rows, "nonsense")


@pytest.mark.parametrize("hop", TRANSPORTS)
def test_typed_contents_get_a_typed_answer(site, hop):
    tensor = {"name": "x", "datatype": "FP64", "shape": site.rows.shape}
    tensor["contents"] = {"fp64_contents": site.rows.ravel()}
    request = service_pb2.ModelInferRequest(model_name="iris", id="7", inputs=[tensor])
    with grpc.insecure_channel(site.addresses[hop]) as channel:
        answer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request, 60)
    assert answer.id == "7"
    assert list(answer.outputs[0].contents.int64_contents) == site.truth.argmax(1).tolist()


def test_a_method_of_triton_alone_is_unimplemented(site):
    refusal = pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*ModelConfig")
    with connect(site, "native", "grpc") as client, refusal:
        client.get_model_config("echo")
