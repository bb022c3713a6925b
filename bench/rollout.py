#!/usr/bin/env python3
"""Times a DeploymentConfig's rolling update beside a Deployment's, and prints a Markdown table.

Run it as `lab/lab exec bench/rollout.py`, on a lab that nothing else is using.
Exits with 1 if the target is missed, and with 2 if a measurement could not be taken.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import harness
import kube
from harness import BenchError, Row
from kube import Json, Lab

REPLICAS = 10
LABELS = {"app": "shop"}


@dataclass(frozen=True)
class Workload:
    kind: str
    api_version: str
    selector: Json

    def manifest(self, version: int) -> Json:
        container = {
            "name": "web",
            "image": "busybox",
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", "trap exit TERM; httpd -f -p 8080 & wait"],
            "env": [{"name": "VERSION", "value": str(version)}],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
            # Candor would add this, so both have it, and their pods do the same work.
            "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
        }
        template = {"metadata": {"labels": LABELS}, "spec": {"containers": [container]}}
        spec = {"replicas": REPLICAS, "selector": self.selector, "template": template}
        kind = {"apiVersion": self.api_version, "kind": self.kind}
        return {**kind, "metadata": {"name": "shop"}, "spec": spec}


# Both have a maxSurge and a maxUnavailable of 25% by default.
CONFIG = Workload("DeploymentConfig", "apps.openshift.io/v1", LABELS)
DEPLOYMENT = Workload("Deployment", "apps/v1", {"matchLabels": LABELS})


def is_rolled_out(found: Json, generation: int) -> bool:
    status = found.get("status", {})
    counts = {status.get(field) for field in ("replicas", "updatedReplicas", "availableReplicas")}
    reasons = {condition.get("reason") for condition in status.get("conditions", [])}
    is_complete = bool(reasons & {"NewReplicationControllerAvailable", "NewReplicaSetAvailable"})
    return status.get("observedGeneration") == generation and counts == {REPLICAS} and is_complete


def seconds_to_roll_out(lab: Lab, namespace: str, workload: Workload, version: int) -> float:
    """From the API server's announcement of the edit to the status that ends the rollout."""
    path = f"/apis/{workload.api_version}/namespaces/{namespace}/{workload.kind.lower()}s"
    manifest = lab.file([workload.manifest(version)])
    edited: float | None = None
    with kube.running(["kubectl", "apply", "--server-side", "-n", namespace, "-f", manifest]):
        for found in lab.watch(path):
            container = found["spec"]["template"]["spec"]["containers"][0]
            if container["env"][0]["value"] != str(version):
                continue
            edited = edited or time.perf_counter()
            if is_rolled_out(found, found["metadata"]["generation"]):
                break
        else:
            raise BenchError(f"the {workload.kind} did not roll out")
        seconds = time.perf_counter() - edited

    def check_pods() -> None:
        pods = lab.get(f"/api/v1/namespaces/{namespace}/pods")["items"]
        versions = [pod["spec"]["containers"][0]["env"][0]["value"] for pod in pods]
        if versions != [str(version)] * REPLICAS:
            raise BenchError(f"their versions are {json.dumps(versions)}")

    kube.retry("the old pods to go", check_pods, pause=0.5)
    return seconds


def measure(arguments: argparse.Namespace) -> Iterator[Row]:
    with kube.connect() as lab:
        binary = harness.require(arguments.candor) if arguments.candor else harness.build_candor()
        lab.start_fresh_operator(binary.resolve())
        with lab.namespace() as ours, lab.namespace() as theirs:
            sides = [(ours, CONFIG), (theirs, DEPLOYMENT)]
            times: dict[str, list[float]] = {ours: [], theirs: []}
            for namespace, workload in sides:
                seconds_to_roll_out(lab, namespace, workload, 0)
            for version in range(1, arguments.rounds + 1):
                # Each goes first as often as the other.
                for namespace, workload in sides if version % 2 else reversed(sides):
                    times[namespace].append(seconds_to_roll_out(lab, namespace, workload, version))
                    harness.progress(f"{workload.kind}: {times[namespace][-1]:.2f} s")

    for namespace, workload in sides:
        each = times[namespace]
        spread = f"{statistics.median(each):.2f} s ({min(each):.2f} to {max(each):.2f})"
        yield Row(f"rolling update of a {workload.kind}'s {REPLICAS} replicas", spread)
    ratio = statistics.median(times[ours]) / statistics.median(times[theirs])
    yield harness.at_most("rolling update, against a Deployment", ratio, 1.2)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", metavar="PATH", help="the binary (default: a release build)")
    parser.add_argument("--rounds", type=harness.positive, default=8, help="(default: 8)")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(harness.conclude(lambda: measure(parse_arguments())))
