#!/usr/bin/env python3
"""Measures how much later a pod with numpy answers than one with no dependencies.

Run it as `lab/lab exec bench/dependencies.py`, on a lab that nothing else is using. The package
index stops once the first pod is ready, and the two kinds of pod then take turns.
Exits with 1 if the target is missed, and with 2 if a measurement could not be taken.
"""

import argparse
import contextlib
import functools
import http.client
import http.server
import os
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import cluster
import harness
import kube
from harness import BenchError, Row
from kube import Lab

WITH_NUMPY = """
import numpy
def hello(event, context):
    return 'hello' if numpy.ones(2).sum() == 2 else 'wrong'
"""


@contextlib.contextmanager
def index(wheel: Path) -> Iterator[str]:
    """Serves the wheel's folder to pods, and gives the wheel's URL."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(wheel.parent))
    host = os.environ["LAB_CONTROL"]
    with http.server.ThreadingHTTPServer((host, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}/{wheel.name}"
        finally:
            server.shutdown()


def seconds_to_first_answer(lab: Lab, namespace: str, name: str) -> float:
    """From scaling up until the pod itself answers. Ends once the pod is gone again."""
    pods = f"/api/v1/namespaces/{namespace}/pods"

    def scale(replicas: int) -> None:
        kube.kubectl("scale", "-n", namespace, f"deployment/{name}", f"--replicas={replicas}")

    def call(host: str) -> None:
        with contextlib.closing(http.client.HTTPConnection(host, 8080, timeout=1)) as connection:
            connection.request("GET", "/")
            if (answer := connection.getresponse().read()) != b"hello":
                raise BenchError(f"answered {answer!r}")

    scale(1)
    started = time.perf_counter()
    pod = next(pod for pod in lab.watch(pods) if pod["status"].get("podIP"))
    kube.retry(f"an answer from {name}", lambda: call(pod["status"]["podIP"]))
    seconds = time.perf_counter() - started
    harness.progress(f"{name}: {seconds:.2f} s on {pod['spec']['nodeName']}")
    if name == "numpy":
        harness.progress(kube.kubectl("logs", "-n", namespace, "deployment/numpy", "-c", "install"))
    scale(0)
    lab.wait_until_empty(pods)
    return seconds


def find_wheel(folder: Path | None) -> Path:
    pattern = "numpy-*.whl" if folder else "wheels-*/numpy-*.whl"
    found = sorted((folder or Path(os.environ["LAB_CACHE"])).glob(pattern))
    if not found:
        raise BenchError("no numpy wheel: run lab/test once, which fetches one, or give --wheels")
    return found[-1]


def measure(arguments: argparse.Namespace) -> Iterator[Row]:
    times: dict[str, list[float]] = {"plain": [], "numpy": []}
    with kube.connect() as lab:
        wheel = find_wheel(arguments.wheels)
        binary = harness.require(arguments.candor) if arguments.candor else harness.build_candor()
        lab.start_fresh_operator(binary.resolve())
        with lab.namespace() as namespace:
            cluster.pull_images(lab, namespace)
            with index(wheel) as url:
                brief = {"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 1}}}}
                numpy = cluster.function("numpy", deployment=brief)
                numpy["spec"] |= {"function": WITH_NUMPY, "deps": f"numpy @ {url}"}
                file = lab.file([cluster.function("plain", deployment=brief), numpy])
                harness.output_of([binary, "deploy", file, "-n", namespace])
            kube.kubectl("scale", "-n", namespace, "deployment", "--all", "--replicas=0")
            lab.wait_until_empty(f"/api/v1/namespaces/{namespace}/pods")
            for _ in range(arguments.rounds):
                for name, seconds in times.items():
                    seconds.append(seconds_to_first_answer(lab, namespace, name))

    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, what in (("plain", "no dependencies"), ("numpy", "numpy from the store")):
        spread = f"{medians[name]:.2f} s ({min(times[name]):.2f} to {max(times[name]):.2f})"
        yield Row(f"first answer of a new pod with {what}", spread)
    yield harness.under("what numpy adds", medians["numpy"] - medians["plain"], 2, "s")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", metavar="PATH", help="the binary (default: a release build)")
    parser.add_argument("--rounds", type=harness.positive, default=9, help="(default: 9)")
    parser.add_argument(
        "--wheels", type=Path, metavar="DIR", help="holds numpy's wheel (default: the lab's)"
    )
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(harness.conclude(lambda: measure(parse_arguments())))
