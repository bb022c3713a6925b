"""The workloads of soak.py, and what they need outside the cluster: a broker and a file server."""

import contextlib
import http.client
import io
import json
import socket
import subprocess
import threading
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import harness
import kube
from harness import BenchError
from kube import Json, Lab

WHEEL = "greeting-1.0-py3-none-any.whl"
# It fetches the address that a message or a schedule gives it, which shows that those arrived.
STEADY = """
import urllib.request

def main(event, context):
    if "tell" in event["data"]:
        urllib.request.urlopen(event["data"]["tell"], timeout=10).close()
    return "steady 0"
"""
MODEL = """
class Model:
    def __init__(self, answer):
        self.answer = answer

    def predict(self, rows, names):
        return self.answer
"""
# So that a stopping pod of the app exits at once.
APP = 'trap exit TERM; echo "app $VERSION" >/tmp/index.html; httpd -f -p 8080 -h /tmp & wait'


def wheel() -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("greeting.py", "NAME = 'sleeper'")
        for name, text in [
            ("METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("RECORD", ""),
        ]:
            archive.writestr(f"greeting-1.0.dist-info/{name}", text)
    return content.getvalue()


def manifest(api_version: str, kind: str, name: str, spec: Json, **metadata: Json) -> Json:
    named = {"name": name, **metadata}
    return {"apiVersion": api_version, "kind": kind, "metadata": named, "spec": spec}


def kubeless(kind: str, name: str, spec: Json, **metadata: Json) -> Json:
    return manifest("kubeless.io/v1beta1", kind, name, spec, **metadata)


@dataclass
class Scene:
    lab: Lab
    namespace: str
    files: str
    fetched: list[str]
    broker: socket.socket
    versions: Counter[str] = field(default_factory=Counter)
    addresses: dict[str, str] = field(default_factory=dict)
    published: int = 0

    def canary_share(self) -> int:
        return 10 + self.versions["model"] % 5 * 10

    def objects(self) -> dict[str, Json]:
        python = {"runtime": "python3.12", "handler": "app.main"}
        answer = f"greeting.NAME + ' {self.versions['sleeper']}'"
        sleeper = python | {
            "function": f"import greeting\ndef main(event, context):\n    return {answer}\n",
            "deps": f"{self.files}/{WHEEL}",
        }
        naps = {"candor.run/idle-timeout": "5s", "candor.run/max-replicas": "2"}
        payload = {"tell": f"{self.files}/cron/{self.versions['cron']}"}
        cron = {"function-name": "steady", "schedule": "* * * * *", "payload": payload}
        host, port = self.broker.getpeername()
        selector = {"matchLabels": {"function": "steady"}}
        nats = {"topic": "soak", "url": f"nats://{host}:{port}", "functionSelector": selector}
        shares = {"main": 100 - self.canary_share(), "canary": self.canary_share()}
        model = {"predictors": [self.predictor(*share) for share in shares.items()]}
        web = {
            "name": "web",
            "image": "busybox",
            # Each pod then asks its node's mirror.
            "imagePullPolicy": "Always",
            "command": ["sh", "-c", APP],
            "env": [{"name": "VERSION", "value": str(self.versions["app"])}],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        }
        labels = {"app": "app"}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [web]}}
        app = {"replicas": 2, "selector": labels, "template": template}
        service = {"selector": labels, "ports": [{"port": 8080}]}
        return {
            "steady": kubeless("Function", "steady", python | {"function": STEADY}),
            "sleeper": kubeless("Function", "sleeper", sleeper, annotations=naps),
            "cron": kubeless("CronJobTrigger", "cron", cron),
            "nats": kubeless("NATSTrigger", "nats", nats),
            "model": manifest("machinelearning.seldon.io/v1", "SeldonDeployment", "model", model),
            "app": manifest("apps.openshift.io/v1", "DeploymentConfig", "app", app),
            "service": manifest("v1", "Service", "app", service),
        }

    def predictor(self, name: str, traffic: int) -> Json:
        parameters = [
            {"name": "answer", "type": "STRING", "value": f"model {name}"},
            {"name": "numpy", "type": "BOOL", "value": "false"},
        ]
        unit = {"implementation": "PYTHON_SERVER", "modelUri": f"{self.files}/Model.py"}
        graph = {"name": "unit", "parameters": parameters, **unit}
        return {"name": name, "traffic": traffic, "graph": graph}

    def edit(self, name: str) -> None:
        self.versions[name] += 1
        file = self.lab.file([self.objects()[name]])
        kube.kubectl(
            "apply", "--server-side", "--force-conflicts", "-n", self.namespace, "-f", file
        )

    def call(self, name: str) -> str:
        """Returns the version, or the predictor, that answered."""
        port, path = (8000, "/api/v1.0/predictions") if name == "model" else (8080, "/")
        method, body = ("GET", None) if name == "app" else ("POST", '{"strData": "call"}')
        connection = http.client.HTTPConnection(self.addresses[name], port, timeout=60)
        with contextlib.closing(connection):
            try:
                connection.connect()
            except OSError as error:
                raise BenchError(f"cannot connect: {error}") from error
            connection.request(method, path, body, {"content-type": "application/json"})
            response = connection.getresponse()
            text = response.read().decode(errors="replace").strip()
        if response.status == 200 and name == "model":
            text = json.loads(text).get("strData", text)
        if response.status != 200 or not text.startswith(f"{name} "):
            raise BenchError(f"answered {response.status} {text}")
        return text.removeprefix(f"{name} ")

    def request(self, subject: str, message: Json) -> None:
        """Publishes, and waits for JetStream to confirm it."""
        body = json.dumps(message)
        self.broker.sendall(f"PUB {subject} reply {len(body)}\r\n{body}\r\n".encode())
        with self.broker.makefile("rb", buffering=0) as lines:
            for line in lines:
                if line.startswith(b"PING"):
                    self.broker.sendall(b"PONG\r\n")
                elif line.startswith(b"MSG") and b'"error"' not in (line := lines.readline()):
                    return
                elif not line.startswith(b"INFO"):
                    raise BenchError(f"the broker answered {line!r} for {subject}")
        raise BenchError("the broker hung up")

    def publish(self) -> None:
        self.request("soak", {"tell": f"{self.files}/message/{self.published}"})
        self.published += 1

    def undelivered(self) -> set[str]:
        return {f"/message/{number}" for number in range(self.published)} - set(self.fetched)

    def scheduled_calls(self) -> int:
        return sum(path.startswith("/cron/") for path in self.fetched)

    def check_current(self) -> None:
        if waiting := self.undelivered():
            raise BenchError(f"{len(waiting)} messages have not arrived")
        if f"/cron/{self.versions['cron']}" not in self.fetched:
            raise BenchError("the schedule has not sent its last payload")
        for name in ("steady", "sleeper", "app"):
            if (found := {self.call(name) for _ in range(10)}) != {str(self.versions[name])}:
                raise BenchError(f"{name} serves {found}, and not {self.versions[name]}")
        # Each of the two splitters is exact only over 100 calls of its own.
        share = [self.call("model") for _ in range(400)].count("canary") / 4
        if abs(share - self.canary_share()) >= 5:
            raise BenchError(f"the canary has {share}%, and not {self.canary_share()}%")


@contextlib.contextmanager
def file_server(host: str, fetched: list[str]) -> Iterator[str]:
    files = {f"/{WHEEL}": wheel(), "/Model.py": MODEL.encode()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            fetched.append(self.path)
            self.send_response_only(200)
            self.send_header("content-length", str(len(body := files.get(self.path, b""))))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def broker(host: str, folder: Path) -> Iterator[socket.socket]:
    with socket.create_server((host, 0)) as probe:
        port = probe.getsockname()[1]
    flags = [f"--addr={host}", f"--port={port}", f"--store_dir={folder}", f"--log={folder}/log"]
    with subprocess.Popen(["/usr/sbin/nats-server", "--jetstream", *flags]) as server:
        try:
            with kube.retry("the broker", lambda: socket.create_connection((host, port), 60)) as it:
                it.sendall(b'CONNECT {"verbose": false}\r\nSUB reply 1\r\n')
                yield it
        finally:
            server.terminate()


@contextlib.contextmanager
def deployed(lab: Lab, binary: Path) -> Iterator[Scene]:
    host = lab.registry.partition(":")[0]
    fetched: list[str] = []
    with (
        file_server(host, fetched) as files,
        broker(host, lab.folder) as connection,
        lab.namespace() as namespace,
    ):
        scene = Scene(lab, namespace, files, fetched, connection)
        scene.request("$JS.API.STREAM.CREATE.soak", {"name": "soak", "subjects": ["soak"]})
        harness.output_of(
            [binary, "deploy", "-n", namespace, lab.file([*scene.objects().values()])]
        )
        for service in lab.get(f"/api/v1/namespaces/{namespace}/services")["items"]:
            scene.addresses[service["metadata"]["name"]] = service["spec"]["clusterIP"]
        yield scene
