"""The lab's cluster, as a benchmark sees it from inside `lab exec`."""

import contextlib
import http.client
import json
import os
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import harness
from harness import HOST, BenchError

Json = dict[str, Any]
T = TypeVar("T")

SYSTEM = "candor-system"
OPERATORS = "app.kubernetes.io/name=candor-operator"
PATIENCE_SECONDS = 900


def kubectl(*arguments: str | Path) -> str:
    return harness.output_of(["kubectl", *arguments])


def retry(what: str, attempt: Callable[[], T], pause: float = 0.02) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return attempt()
        except (BenchError, OSError, http.client.HTTPException) as error:
            if time.monotonic() > deadline:
                raise BenchError(f"waited {PATIENCE_SECONDS} s for {what}: {error}") from error
        time.sleep(pause)


@contextlib.contextmanager
def running(command: harness.Command) -> Iterator[None]:
    """Runs a command beside the block. It must succeed, and its stderr stays visible."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        except BaseException:
            process.kill()
            raise
    if process.returncode != 0:
        raise BenchError(f"`{' '.join(map(str, command))}` exited with {process.returncode}")


@dataclass(frozen=True)
class Lab:
    registry: str
    proxy_port: int
    """Of `kubectl proxy`: polling with a process for each request would slow what is measured."""
    folder: Path

    @contextlib.contextmanager
    def _request(self, path: str) -> Iterator[http.client.HTTPResponse]:
        connection = http.client.HTTPConnection(HOST, self.proxy_port, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            connection.request("GET", path)
            response = connection.getresponse()
            if response.status != 200:
                raise BenchError(f"GET {path} answered {response.status} {response.read()!r}")
            yield response

    def get(self, path: str) -> Json:
        with self._request(path) as response:
            return dict(json.load(response))

    def watch(self, path: str, *, from_cache: bool = False) -> Iterator[Json]:
        """Unless it starts `from_cache`, the server may refuse it for a kind that is at rest."""
        query = f"watch=1&timeoutSeconds={PATIENCE_SECONDS}" + "&resourceVersion=0" * from_cache
        with self._request(f"{path}?{query}") as response:
            for event in map(json.loads, response):
                if event["type"] == "ERROR":
                    raise BenchError(f"the watch of {path} failed: {event['object']}")
                yield event["object"]

    def wait_until_empty(self, path: str) -> None:
        def check() -> None:
            if left := self.get(path)["items"]:
                raise BenchError(f"{len(left)} are left")

        retry(f"{path} to be empty", check, pause=0.25)

    def file(self, objects: list[Json]) -> Path:
        path = self.folder / f"{uuid.uuid4()}.yaml"
        path.write_text("\n---\n".join(["", *map(json.dumps, objects)]).lstrip())
        return path

    @contextlib.contextmanager
    def namespace(self) -> Iterator[str]:
        """Ends once the namespace is gone, so that its deletion slows no later measurement."""
        name = f"bench-{uuid.uuid4().hex[:8]}"
        kubectl("create", "namespace", name)
        try:
            account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
            retry("the namespace's service account", lambda: self.get(account))
            yield name
        finally:
            kubectl("delete", "namespace", name, f"--timeout={PATIENCE_SECONDS}s")

    def start_fresh_operator(self, binary: Path) -> None:
        """Installs, and ends once a new process leads, whose memory owes nothing to the past."""
        harness.output_of([binary, "install", "--registry", self.registry, "--plain-http"])
        kubectl("delete", "pods", "-l", OPERATORS, "-n", SYSTEM)

        def check() -> None:
            leases = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases"
            holder = self.get(f"{leases}/candor-operator")["spec"].get("holderIdentity")
            if holder != self.operator_pod()["metadata"]["name"]:
                raise BenchError(f"its holder is {holder}")

        retry("the new operator to take the lease", check, pause=0.25)

    def operator_pod(self) -> Json:
        pods = self.get(f"/api/v1/namespaces/{SYSTEM}/pods?labelSelector={OPERATORS}")["items"]
        if len(pods) != 1:
            raise BenchError(f"{SYSTEM} has {len(pods)} operators, not one")
        return dict(pods[0])

    def operator_megabytes(self, field: Literal["VmRSS", "VmHWM"]) -> float:
        """Resident memory, now or at its peak. The nodes share this machine's /proc."""
        container = self.operator_pod()["status"]["containerStatuses"][0]
        if container["restartCount"]:
            raise BenchError(f"the operator has restarted: {container['lastState']}")
        identity = container["containerID"].rpartition("/")[2]
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if identity in (process / "cgroup").read_text():
                    status = (process / "status").read_text()
                    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6
        raise BenchError(f"no process is in the operator's container {identity}")


@contextlib.contextmanager
def connect() -> Iterator[Lab]:
    control, state = os.environ.get("LAB_CONTROL"), os.environ.get("LAB_DIR")
    if not control or os.environ.get("KUBECONFIG") != f"{state}/kubeconfig":
        raise BenchError("this replaces the cluster's operator, so run it through `lab/lab exec`")
    command = ["kubectl", "proxy", f"--address={HOST}", "--port=0"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy,
    ):
        try:
            port = proxy.stdout.readline().rpartition(":")[2] if proxy.stdout else ""
            if not port:
                raise BenchError("`kubectl proxy` did not start")
            yield Lab(f"{control}:5000/candor", int(port), Path(folder))
        finally:
            proxy.terminate()
