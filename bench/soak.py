#!/usr/bin/env python3
"""Runs every part of Candor together under calls, edits and kills, and prints a Markdown table.

Pods are killed during the first half. The processes that live through the second half warm up for
a third of it, and their memory in the other two thirds is compared. Calls and edits never pause.

Run it as `lab/lab exec bench/soak.py`, on a lab that nothing else is using.
Exits with 1 if a target is missed, and with 2 if a measurement could not be taken.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import random
import statistics
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

import harness
import kube
import soak_scene
from cluster import is_ready
from harness import BenchError, Row
from kube import SYSTEM, Json, Lab
from soak_scene import Scene

MIRROR = "candor-mirror"
# The starts of the names of Candor's own pods.
VICTIMS = ["candor-operator", "candor-store", "candor-activator", MIRROR, "nats-", "model-split"]
EDITS = ["app", "sleeper", "app", "model", "app", "cron"]
EDIT_SECONDS = 20
SETTLE_SECONDS = 180
FAILURES = (BenchError, OSError, http.client.HTTPException)


@dataclass
class Soak:
    lab: Lab
    scene: Scene
    seconds: float
    chance: random.Random
    began: float = field(default_factory=time.monotonic)
    stop: threading.Event = field(default_factory=threading.Event)
    calls: Counter[str] = field(default_factory=Counter)
    failed: list[tuple[float, float, str, str]] = field(default_factory=list)
    """When each began and ended, whom it called, and its error."""
    kills: list[tuple[float, str]] = field(default_factory=list)
    memory: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    samples: int = 0

    def now(self) -> float:
        return time.monotonic() - self.began

    def pods(self) -> list[Json]:
        ours = (SYSTEM, MIRROR, self.scene.namespace)
        lists = [self.lab.get(f"/api/v1/namespaces/{name}/pods")["items"] for name in ours]
        return [pod for pods in lists for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def keep_calling(self, name: str, rest: float = 0) -> None:
        """Ten calls a second. With `rest`, it pauses for up to that long after every 30."""
        while not self.stop.wait(0.1):
            self.calls[name] += 1
            began = self.now()
            try:
                self.scene.call(name)
            except FAILURES as error:
                self.failed.append((began, self.now(), name, repr(error)))
                harness.progress(f"{began:.1f} s: {name} failed: {error!r}")
            if self.calls[name] % 30 == 0:
                self.stop.wait(rest * (self.calls[name] // 30 % 4) / 3)

    def keep_publishing(self) -> None:
        while not self.stop.wait(0.2):
            self.scene.publish()

    def keep_editing(self) -> None:
        edits = itertools.cycle(EDITS)
        while not self.stop.wait(EDIT_SECONDS):
            self.scene.edit(name := next(edits))
            harness.progress(f"{self.now():.1f} s: edited {name}")

    def keep_killing(self) -> None:
        """Each part as often as another, and half of the time with no grace period."""
        while True:
            for victim in self.chance.sample(VICTIMS, len(VICTIMS)):
                pause, pick, is_forced = (self.chance.random() for _ in range(3))
                if self.stop.wait(5 + 20 * pause) or self.now() > self.seconds / 2:
                    return
                named = [pod["metadata"] for pod in self.pods()]
                if not (named := [pod for pod in named if pod["name"].startswith(victim)]):
                    raise BenchError(f"no pod of {victim} has come back")
                pod = named[int(pick * len(named))]
                how = ["--grace-period=0", "--force"] if is_forced < 0.5 else ["--wait=false"]
                self.kills.append((self.now(), f"{pod['name']} {how[0]}"))
                harness.progress(f"{self.now():.1f} s: deleting {self.kills[-1][1]}")
                where = ["-n", pod["namespace"], "--ignore-not-found"]
                kube.kubectl("delete", "pod", pod["name"], *where, *how)

    def keep_sampling(self) -> None:
        """Anonymous memory, since the binary's own pages come and go with the page cache."""
        self.stop.wait(self.seconds * 2 / 3)
        while not self.stop.wait(self.seconds / 180):
            names = {
                status["containerID"].rpartition("/")[2]: f"{pod['metadata']['name']}/{name}"
                for pod in self.pods()
                for status in pod["status"].get("containerStatuses", [])
                if "running" in status["state"] and (name := status["name"])
            }
            self.samples += 1
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    status = (process / "status").read_text()
                    if status.startswith("Name:\tcandor\n") and "RssAnon:" in status:
                        group = (process / "cgroup").read_text()
                        size = int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6
                        for name in (name for key, name in names.items() if key in group):
                            self.memory[f"{name} ({process.name})"].append(size)

    def run(self) -> None:
        jobs: list[Callable[[], None]] = [
            lambda: self.keep_calling("steady"),
            lambda: self.keep_calling("model"),
            lambda: self.keep_calling("app"),
            lambda: self.keep_calling("sleeper", rest=30),
            self.keep_publishing,
            self.keep_editing,
            self.keep_killing,
            self.keep_sampling,
        ]
        with ThreadPoolExecutor(len(jobs)) as pool:
            try:
                started = [pool.submit(job) for job in jobs]
                wait(started, self.seconds, FIRST_EXCEPTION)
            finally:
                self.stop.set()
        for job in started:
            job.result()

    def check_converged(self) -> None:
        kinds = "functions,cronjobtriggers,natstriggers,seldondeployments,deploymentconfigs"
        listing = kube.kubectl("get", kinds, "-n", self.scene.namespace, "-ojson")
        for found in json.loads(listing)["items"]:
            if not is_ready(found):
                raise BenchError(f"{found['metadata']['name']} has {found.get('status')}")
        pods = [pod for pod in self.pods() if not pod["metadata"]["name"].startswith("trigger-")]
        for pod in pods:
            conditions = pod["status"].get("conditions", [])
            if not any(it["type"] == "Ready" and it["status"] == "True" for it in conditions):
                raise BenchError(f"pod/{pod['metadata']['name']} is not ready")
        self.scene.check_current()

    def convergence(self) -> Row:
        measure, began = "until all is ready and serves its last edit", self.now()
        while True:
            try:
                self.check_converged()
                return harness.under(measure, self.now() - began, SETTLE_SECONDS, "s")
            except FAILURES as error:
                if self.now() - began > SETTLE_SECONDS:
                    return Row(measure, str(error), f"under {SETTLE_SECONDS} s", met=False)
            time.sleep(1)

    def report(self) -> Iterator[Row]:
        yield self.convergence()
        yield Row("pods killed, and edits", f"{len(self.kills)}, {self.scene.versions.total()}")
        lost, sent = len(self.scene.undelivered()), self.scene.published
        yield harness.no_failures(f"messages of {sent:,} that never arrived", lost)
        yield Row("scheduled calls", str(self.scene.scheduled_calls()))
        lasting = {name: it for name, it in self.memory.items() if len(it) == self.samples > 1}
        for victim in VICTIMS[:-1]:
            if not any(name.startswith(victim) for name in lasting):
                yield Row(f"memory of {victim}", "it did not stay up", "flat", met=False)
        for name, sizes in sorted(lasting.items()):
            middle = len(sizes) // 2
            before, after = statistics.median(sizes[:middle]), statistics.median(sizes[middle:])
            result, measure = f"{before:.1f} MB, then {after:.1f} MB", f"memory of {name}"
            yield Row(measure, result, "under 0.5 MB more", after - before < 0.5)
        for name, count in self.calls.items():
            failed = sum(name == callee for _, _, callee, _ in self.failed)
            yield Row(f"failed calls of {name}", f"{failed} of {count:,}")
        late = sum(began > self.seconds / 2 + 30 for began, *_ in self.failed)
        yield harness.no_failures("failed calls from 30 s after the kills end", late)
        for began, ended, name, error in sorted(self.failed):
            near = [(at, kill) for at, kill in self.kills if began - 10 <= at <= ended]
            kills = [f"deleted {kill} at {at:.1f} s" for at, kill in near]
            yield Row(f"call of {name}, {began:.1f} to {ended:.1f} s", "; ".join([error, *kills]))


@contextlib.contextmanager
def installed(lab: Lab, binary: Path) -> Iterator[None]:
    """Installs with the mirror, and afterwards puts back what the lab had."""

    def find(*what: str, path: str = ".metadata.name") -> str:
        return kube.kubectl("get", *what, "--ignore-not-found", f"-ojsonpath={{{path}}}")

    path = ".spec.template.spec.containers[0].image"
    image = find("deployment/candor-operator", "-n", SYSTEM, path=path)
    had_mirror = find(f"daemonset/{MIRROR}", "-n", MIRROR)
    undo = ["uninstall", *([] if find("namespace", SYSTEM) else ["--purge"])]
    if image:
        undo = ["install", "--image", image, *([] if had_mirror else ["--no-mirror"])]
    upstream = f"--mirror-upstream=docker.io=http://{lab.registry.partition('/')[0]}"
    mirror = [] if had_mirror else ["--mirror", upstream]
    try:
        harness.output_of([binary, "install", "--registry", lab.registry, "--plain-http", *mirror])
        yield
    finally:
        harness.output_of([binary, *undo])


def measure(arguments: argparse.Namespace) -> Iterator[Row]:
    with kube.connect() as lab:
        binary = harness.require(arguments.candor) if arguments.candor else harness.build_candor()
        with installed(lab, binary.resolve()), soak_scene.deployed(lab, binary.resolve()) as scene:
            soak = Soak(lab, scene, arguments.minutes * 60, random.Random(arguments.seed))
            soak.run()
            for row in soak.report():
                # At once, so that a failure in cleaning up does not lose it.
                harness.progress(f"{row.measure}: {row.result}")
                yield row


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", metavar="PATH", help="the binary (default: a release build)")
    parser.add_argument("--minutes", type=harness.positive, default=15, help="(default: 15)")
    parser.add_argument("--seed", type=int, default=1, help="of the kills (default: 1)")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(harness.conclude(lambda: measure(parse_arguments())))
