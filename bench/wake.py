#!/usr/bin/env python3
"""Times waking a function beside scaling it by hand, and a rise in calls. Prints a Markdown table.

Run it as `lab/lab exec bench/wake.py`, on a lab that nothing else is using.
Exits with 1 if a target is missed, and with 2 if a measurement could not be taken.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import harness
import kube
from harness import HOST, BenchError, Row
from kube import Json, Lab

NAME = "nap"
PORT = 8080
HANDLER = """
import time

def main(event, context):
    time.sleep(float(event["data"]))
    return "awake"
"""
FUNCTION = {
    "apiVersion": "kubeless.io/v1beta1",
    "kind": "Function",
    "metadata": {
        "name": NAME,
        "annotations": {"candor.run/idle-timeout": "1s", "candor.run/max-replicas": "2"},
    },
    "spec": {
        "runtime": "python3.12",
        "handler": "app.main",
        "function": HANDLER,
        # Only shortens the pause between rounds.
        "deployment": {"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 1}}}},
    },
}


def call(host: str, seconds: float = 0) -> None:
    with contextlib.closing(http.client.HTTPConnection(host, PORT, timeout=60)) as connection:
        connection.request("POST", "/", str(seconds))
        response = connection.getresponse()
        if (answer := (response.status, response.read())) != (200, b"awake"):
            raise BenchError(f"{host} answered {answer}")


@dataclass(frozen=True)
class Sleeper:
    lab: Lab
    namespace: str
    address: str

    @property
    def deployments(self) -> str:
        return f"/apis/apps/v1/namespaces/{self.namespace}/deployments"

    @property
    def pods(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods"

    def await_replicas(self, replicas: int) -> None:
        versions = self.lab.watch(self.deployments, from_cache=True)
        if not any(it["spec"]["replicas"] == replicas for it in versions):
            raise BenchError(f"the Deployment did not go to {replicas} replicas")

    def await_sleep(self) -> None:
        self.await_replicas(0)
        self.lab.wait_until_empty(self.pods)

    def seconds_by_call(self) -> float:
        began = time.perf_counter()
        call(self.address)
        return time.perf_counter() - began

    def seconds_by_hand(self) -> float:
        """Scales, learns the pod's address from a watch, and calls it without awaiting Ready."""
        began = time.perf_counter()
        self.scale({"spec": {"replicas": 1}})
        pods = self.lab.watch(self.pods, from_cache=True)
        pod = next(it for it in pods if "podIP" in it["status"])
        kube.retry("the pod to answer", lambda: call(pod["status"]["podIP"]), pause=0.01)
        return time.perf_counter() - began

    def scale(self, patch: Json) -> None:
        headers = {"content-type": "application/merge-patch+json"}
        with contextlib.closing(http.client.HTTPConnection(HOST, self.lab.proxy_port)) as server:
            server.request("PATCH", f"{self.deployments}/{NAME}/scale", json.dumps(patch), headers)
            if (response := server.getresponse()).status != 200:
                raise BenchError(f"scaling answered {response.status} {response.read()!r}")

    def seconds_to_ask_for_more(self) -> float:
        """From 1 caller to 100, once the calls go straight to the pod."""
        stop = threading.Event()

        def keep_calling() -> None:
            while not stop.is_set():
                call(self.address, 1)

        def check_direct() -> None:
            slices = f"/apis/discovery.k8s.io/v1/namespaces/{self.namespace}/endpointslices"
            if self.lab.get(f"{slices}/{NAME}.activator").get("endpoints"):
                raise BenchError("the Service leads to the activator")

        with ThreadPoolExecutor(100) as pool:
            try:
                call(self.address)
                callers = [pool.submit(keep_calling)]
                kube.retry("calls to go straight to the pod", check_direct, pause=0.25)
                # kube-proxy applies a change within a second.
                time.sleep(2)
                if self.lab.get(f"{self.deployments}/{NAME}")["spec"]["replicas"] != 1:
                    raise BenchError("one caller did not give one replica")
                began = time.perf_counter()
                callers += [pool.submit(keep_calling) for _ in range(99)]
                self.await_replicas(2)
                seconds = time.perf_counter() - began
            finally:
                stop.set()
        for caller in callers:
            caller.result()
        return seconds


def measure(arguments: argparse.Namespace) -> Iterator[Row]:
    with kube.connect() as lab:
        binary = harness.require(arguments.candor) if arguments.candor else harness.build_candor()
        binary = binary.resolve()
        lab.start_fresh_operator(binary)
        with lab.namespace() as namespace:
            harness.output_of([binary, "deploy", "-n", namespace, lab.file([FUNCTION])])
            service = lab.get(f"/api/v1/namespaces/{namespace}/services/{NAME}")
            sleeper = Sleeper(lab, namespace, service["spec"]["clusterIP"])
            sides = [("a call", sleeper.seconds_by_call), ("hand", sleeper.seconds_by_hand)]
            times: dict[str, list[float]] = {way: [] for way, _ in sides}
            for number in range(arguments.rounds):
                # Each goes first as often as the other.
                for way, wake in sides if number % 2 else reversed(sides):
                    sleeper.await_sleep()
                    times[way].append(wake() * 1000)
                    harness.progress(f"by {way}: {times[way][-1]:.0f} ms")
            rise = sleeper.seconds_to_ask_for_more()

    for way, each in times.items():
        spread = f"{statistics.median(each):.0f} ms ({min(each):.0f} to {max(each):.0f})"
        yield Row(f"first answer of a function woken by {way}", spread)
    extra = statistics.median(times["a call"]) - statistics.median(times["hand"])
    yield harness.under("waking, beyond scaling by hand", extra, 300, "ms")
    yield harness.under("asking for more replicas, from 1 to 100 slow calls", rise, 3, "s")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", metavar="PATH", help="the binary (default: a release build)")
    parser.add_argument("--rounds", type=harness.positive, default=4, help="(default: 4)")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(harness.conclude(lambda: measure(parse_arguments())))
