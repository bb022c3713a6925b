#!/usr/bin/env python3
"""Measures Candor on Kubernetes beside plain kubectl, and prints a Markdown table.

Run it as `lab/lab exec bench/cluster.py`, on a lab that nothing else is using.
Exits with 1 if a target is missed, and with 2 if a measurement could not be taken.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import harness
import kube
from harness import BenchError, Row
from kube import Json, Lab

IMAGE = "python:3.12-slim"
FUNCTIONS = "/apis/kubeless.io/v1beta1"
IDLE_SECONDS = 10
# The least that serves HTTP, so that the plain Deployment starts as fast as the image allows.
PLAIN_SERVER = """
import contextlib, socket
server = socket.create_server(("", 8080))
while True:
    with contextlib.suppress(OSError), server.accept()[0] as client:
        client.recv(65536)
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nhello")
"""


@dataclass(frozen=True)
class Bench:
    lab: Lab
    binary: Path
    rounds: int
    functions: int


def function(name: str, **more: Json) -> Json:
    spec = {
        "runtime": "python3.12",
        "handler": "handler.hello",
        "function": "def hello(event, context):\n    return 'hello'\n",
    }
    kind = {"apiVersion": "kubeless.io/v1beta1", "kind": "Function"}
    return {**kind, "metadata": {"name": name}, "spec": spec | more}


def workload(kind: str, name: str, pod: Json) -> Json:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def plain(name: str, like: Json) -> list[Json]:
    """A Deployment and a Service, with the image, probe and resources of the container `like`."""
    container = {key: like[key] for key in ("image", "ports", "readinessProbe", "resources")}
    container |= {"name": name, "command": ["python", "-c", PLAIN_SERVER]}
    pod = {"containers": [container], "terminationGracePeriodSeconds": 1}
    spec = {"selector": {"app": name}, "ports": [{"port": 8080}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
    return [workload("Deployment", name, pod), service]


def pull_images(lab: Lab, namespace: str) -> None:
    candor = lab.operator_pod()["spec"]["containers"][0]["image"]
    pod = {
        "initContainers": [{"name": "candor", "image": candor, "args": ["--version"]}],
        "containers": [{"name": "python", "image": IMAGE, "command": ["sleep", "inf"]}],
        "terminationGracePeriodSeconds": 1,
    }
    file = lab.file([workload("DaemonSet", "pull", pod)])
    kube.kubectl("apply", "-n", namespace, "-f", file)
    kube.kubectl("rollout", "status", "-n", namespace, "daemonset/pull", "--timeout=2m")
    kube.kubectl("delete", "-n", namespace, "-f", file, "--cascade=foreground")


def seconds_to_first_answer(
    bench: Bench, namespace: str, name: str, command: harness.Command
) -> float:
    def address() -> str:
        service = bench.lab.get(f"/api/v1/namespaces/{namespace}/services/{name}")
        return str(service["spec"]["clusterIP"])

    def call(host: str) -> None:
        # Until the Service has an endpoint, a connection may hang and not fail.
        connection = http.client.HTTPConnection(host, 8080, timeout=0.05)
        with contextlib.closing(connection):
            connection.connect()
            connection.sock.settimeout(harness.PATIENCE_SECONDS)
            connection.request("GET", "/")
            response = connection.getresponse()
            if (answer := (response.status, response.read())) != (200, b"hello"):
                raise BenchError(f"answered {answer}")

    started = time.perf_counter()
    with kube.running(command):
        host = kube.retry(f"service/{name}", address)
        kube.retry(f"an answer from {name}", lambda: call(host))
        return time.perf_counter() - started


def deploy(bench: Bench) -> Iterator[Row]:
    ours: list[float] = []
    theirs: list[float] = []
    with bench.lab.namespace() as namespace:
        pull_images(bench.lab, namespace)

        def timed(name: str, program: harness.Command, objects: list[Json]) -> tuple[float, Json]:
            file = bench.lab.file(objects)
            seconds = seconds_to_first_answer(
                bench, namespace, name, [*program, file, "-n", namespace]
            )
            harness.progress(f"{name}: {seconds:.2f} s")
            made = bench.lab.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}")
            kube.kubectl("delete", "-n", namespace, "-f", file)
            bench.lab.wait_until_empty(f"/api/v1/namespaces/{namespace}/pods")
            return seconds, made["spec"]["template"]["spec"]["containers"][0]

        for index in range(bench.rounds):
            name = f"function-{index}"
            seconds, container = timed(name, [bench.binary, "deploy"], [function(name)])
            ours.append(seconds)
            name = f"plain-{index}"
            theirs.append(timed(name, ["kubectl", "apply", "-f"], plain(name, container))[0])

    for name, times in (("`candor deploy`", ours), ("a plain Deployment", theirs)):
        spread = f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
        yield Row(f"first answer of {name}", spread)
    ratio = statistics.median(ours) / statistics.median(theirs)
    yield harness.at_most("first answer, against a plain Deployment", ratio, 1.5)


def is_ready(found: Json) -> bool:
    status = found.get("status", {})
    conditions = {(each["type"], each["status"]) for each in status.get("conditions", [])}
    is_current = status.get("observedGeneration") == found["metadata"]["generation"]
    return is_current and ("Ready", "True") in conditions


def unowned(child: Json) -> Json:
    """A child as a user would write it, and such that the operator does not watch it."""
    metadata = {key: child["metadata"].get(key, {}) for key in ("name", "labels", "annotations")}
    del metadata["labels"]["candor.run/managed"]
    for assigned in ("clusterIP", "clusterIPs"):
        child.get("spec", {}).pop(assigned, None)
    return {key: value for key, value in child.items() if key != "status"} | {"metadata": metadata}


def scale(bench: Bench) -> Iterator[Row]:
    count = bench.functions
    at_zero = {"spec": {"replicas": 0}}
    file = bench.lab.file([function(f"f{index}", deployment=at_zero) for index in range(count)])
    with bench.lab.namespace() as namespace:
        ready: set[str] = set()
        started = time.perf_counter()
        with kube.running(["kubectl", "apply", "-n", namespace, "-f", file]):
            for found in bench.lab.watch(f"{FUNCTIONS}/namespaces/{namespace}/functions"):
                (ready.add if is_ready(found) else ready.discard)(found["metadata"]["name"])
                if len(ready) == count:
                    break
            else:
                raise BenchError(f"the watch ended with {len(ready)} of {count} Functions ready")
            ours = time.perf_counter() - started
        peak = bench.lab.operator_megabytes("VmHWM")
        kinds = "configmaps,controllerrevisions,deployments,services"
        listing = kube.kubectl("get", kinds, "-n", namespace, "-lcandor.run/managed", "-ojson")
        children = [unowned(child) for child in json.loads(listing)["items"]]
        if len(children) != 5 * count:
            raise BenchError(f"{count} ready Functions have {len(children)} children")

    file = bench.lab.file(children)
    with bench.lab.namespace() as namespace:
        started = time.perf_counter()
        kube.kubectl("apply", "-n", namespace, "-f", file)
        theirs = time.perf_counter() - started

    yield Row(f"{count:,} Functions, until all are ready", f"{ours:.1f} s")
    yield Row(f"`kubectl apply` of their {len(children):,} children", f"{theirs:.1f} s")
    yield harness.at_most(f"{count:,} Functions, against `kubectl apply`", ours / theirs, 2)
    yield harness.under(f"operator's peak RSS with {count:,} Functions", peak, 100, "MB")


def idle(bench: Bench) -> Iterator[Row]:
    if found := bench.lab.get(f"{FUNCTIONS}/functions")["items"]:
        raise BenchError(f"the cluster holds {len(found)} Functions, and must be empty")
    time.sleep(IDLE_SECONDS)
    megabytes = bench.lab.operator_megabytes("VmRSS")
    yield harness.under("operator's RSS, idle and empty", megabytes, 25, "MB")


MEASUREMENTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "idle": idle,
    "deploy": deploy,
    "scale": scale,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", metavar="PATH", help="the binary (default: a release build)")
    parser.add_argument("--only", nargs="+", action="extend", choices=[*MEASUREMENTS])
    positive = harness.positive
    parser.add_argument("--rounds", type=positive, default=9, help="of deploy (default: 9)")
    parser.add_argument("--functions", type=positive, default=1000, help="(default: 1000)")
    return parser.parse_args()


def measure(arguments: argparse.Namespace) -> Iterator[Row]:
    with kube.connect() as cluster:
        binary = harness.require(arguments.candor) if arguments.candor else harness.build_candor()
        bench = Bench(cluster, binary.resolve(), arguments.rounds, arguments.functions)
        for name in arguments.only or MEASUREMENTS:
            harness.progress(name)
            cluster.start_fresh_operator(bench.binary)
            for row in MEASUREMENTS[name](bench):
                # At once, so that a later failure does not lose it.
                harness.progress(f"{row.measure}: {row.result}")
                yield row


if __name__ == "__main__":
    sys.exit(harness.conclude(lambda: measure(parse_arguments())))
