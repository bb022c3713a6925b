"""Starts Candor and its peers, and ends them with all their children."""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[3] / ".tools"
HOST = "127.0.0.1"
PATIENCE_SECONDS = 300
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Servers(contextlib.ExitStack):
    """Starts them side by side. `wait` returns once all of them listen."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._started, self._ports = [], []

    def ports(self, count):
        """Bound but not listening, so they stay reserved for a server that reuses addresses."""
        holders = [self.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            holder.bind((HOST, 0))
        return [holder.getsockname()[1] for holder in holders]

    def start(self, command, ports, peer, cwd=None, **variables):
        """The interpreter of `peer` comes first on its PATH."""
        log = self.folder / f"{ports[0]}.log"
        path = f"{TOOLS / peer / 'bin'}{os.pathsep}{os.environ['PATH']}"
        with log.open("w") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=cwd or self.folder,
                env={**os.environ, "PATH": path, "TMPDIR": str(self.folder), **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.callback(_stop, process)
        self._started.append((process, log))
        self._ports += ports

    def candor(self, models, units, peer, **variables):
        """Runs `candor run`, and returns its address."""
        (port,) = self.ports(1)
        manifest = self.folder / f"{port}.yaml"
        manifest.write_text("\n---\n".join(map(json.dumps, models)))
        command = [os.environ["CANDOR"], "run", manifest, f"--listen={HOST}:{port}"]
        command += [f"--unit={name}={url}" for name, url in units.items()]
        self.start(command, [port], peer, CANDOR_CACHE_DIR=str(self.folder / "cache"), **variables)
        return f"{HOST}:{port}"

    def wait(self):
        for port in self._ports:
            self.wait_until(f"port {port} accepts", functools.partial(_accepts, port))

    def failure(self):
        """Waits for the last one to fail, and returns its log."""
        process, log = self._started[-1]
        assert process.wait(PATIENCE_SECONDS) != 0
        return log.read_text()

    def wait_until(self, what, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            for process, log in self._started:
                assert process.poll() is None, f"{process.args} ended:\n{log.read_text()}"
            assert time.monotonic() < deadline, f"waited until {what}; see {self.folder}/*.log"
            time.sleep(0.05)


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _stop(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def deployment(name, graph, **spec):
    """A unit without an implementation gets a container, which `--unit` stands in for."""

    def containers(unit):
        own = [] if "implementation" in unit else [{"name": unit["name"], "image": "unit:1"}]
        return own + [found for child in unit.get("children", []) for found in containers(child)]

    predictor = {"name": "main", "graph": graph}
    if containers(graph):
        predictor["componentSpecs"] = [{"spec": {"containers": containers(graph)}}]
    return {
        "apiVersion": "machinelearning.seldon.io/v1",
        "kind": "SeldonDeployment",
        "metadata": {"name": name},
        "spec": {"predictors": [predictor], **spec},
    }


def python_server(name, folder):
    return {"name": name, "implementation": "PYTHON_SERVER", "modelUri": folder}


def post(url, message):
    """Returns the status and the JSON of the answer."""
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(message).encode(), headers)
    try:
        response = DIRECT.open(request, timeout=PATIENCE_SECONDS)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, json.load(response)
