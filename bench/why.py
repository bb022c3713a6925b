#!/usr/bin/env python3
"""Times `candor why` beside kubectl, on the lab: lab/lab exec bench/why.py --candor PATH.

One object: a Deployment whose container crashes, against `kubectl describe` of it plus
`kubectl logs` of its pod. Many: `why -A` over pods that no node suits, against
`kubectl get pods -A -o json`, at a tenth of --pods and at all of them. Each time is the median
of --rounds runs, taken in turns, and every answer of Candor's is checked. Memory is the largest
resident set that the kernel reports for the process. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import BenchError, Command, Row, at_most, output_of, positive, progress, table, under

SETTLE_SECONDS = 900
CONTAINER = {"name": "main", "image": "busybox", "imagePullPolicy": "IfNotPresent"}


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    code: int
    output: str


def measure(command: Command) -> Run:
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        # A child's peak starts from this process's size, so kubectl's output must stay out of it.
        text = output.read(1 << 20).decode(errors="replace")
    return Run(seconds, usage.ru_maxrss * 1024 / 1e6, process.returncode, text)


def race(why: Command, answer: str, peers: Sequence[Command], rounds: int) -> tuple[Run, float]:
    """Candor's median time and peak memory, and the median time of the peers together."""
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(measure(why))
        if answer not in ours[-1].output:
            raise BenchError(f"candor did not say {answer!r}, but:\n{ours[-1].output}")
        runs = [measure(peer) for peer in peers]
        if any(run.code for run in runs):
            raise BenchError("kubectl failed")
        theirs.append(sum(run.seconds for run in runs))
    seconds = statistics.median(run.seconds for run in ours)
    return Run(seconds, max(run.megabytes for run in ours), 1, answer), statistics.median(theirs)


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + SETTLE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {SETTLE_SECONDS} s for {what}")
        time.sleep(1)


@contextlib.contextmanager
def namespace() -> Iterator[str]:
    name = f"bench-{secrets.token_hex(3)}"
    output_of(["kubectl", "create", "namespace", name])
    try:
        output_of(["kubectl", "-n", name, "wait", "--for=create", "serviceaccount/default"])
        yield name
    finally:
        output_of(["kubectl", "delete", "namespace", name, "--wait=false"])


def one_object(candor: Path, rounds: int) -> list[Row]:
    with namespace() as name:
        kubectl = ["kubectl", "-n", name]
        crash = ["sh", "-c", "echo 'fatal: no ledger'; exit 1"]
        output_of([*kubectl, "create", "deployment", "app", "--image=busybox", "--", *crash])
        why: Command = [candor, "why", "deployment/app", "-n", name]
        wait_until("a crash loop", lambda: "2 restarts" in measure(why).output)
        pod = output_of([*kubectl, "get", "pods", "-o", "name"])
        peers = [[*kubectl, "describe", "deployment/app"], [*kubectl, "logs", pod]]
        ours, theirs = race(why, "ApplicationCrashed", peers, rounds)
    return [
        Row("One object: candor why", f"{ours.seconds * 1000:.0f} ms"),
        Row("One object: kubectl describe and logs", f"{theirs * 1000:.0f} ms"),
        at_most("One object: time against kubectl", ours.seconds / theirs, 1.0),
    ]


def add_pods(name: str, numbers: range) -> None:
    spec = {"nodeSelector": {"pool": "none"}, "containers": [CONTAINER]}
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{number}"}, "spec": spec}
        for number in numbers
    ]
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"apiVersion": "v1", "kind": "List", "items": pods}, file)
        file.flush()
        output_of(["kubectl", "-n", name, "create", "-f", file.name])


def many_pods(candor: Path, pods: int, rounds: int) -> list[Row]:
    why: Command = [candor, "why", "-A"]
    listing = ["kubectl", "get", "pods", "-A", "-o", "json"]
    rows, results = [], []
    with namespace() as name:
        for numbers in (range(pods // 10), range(pods // 10, pods)):
            count = numbers.stop
            progress(f"growing to {count} pods")
            add_pods(name, numbers)
            answer = f"and {count - 2} more"
            wait_until(
                "the scheduler to refuse every pod",
                lambda answer=answer: answer in measure(why).output,  # type: ignore[misc]
            )
            ours, theirs = race(why, answer, [listing], rounds)
            rows.append(Row(f"{count} pods: candor why -A", f"{ours.seconds:.2f} s"))
            rows.append(Row(f"{count} pods: kubectl get pods", f"{theirs:.2f} s"))
            results.append(ours)
    return [
        *rows,
        at_most(f"{pods} pods: time against kubectl", ours.seconds / theirs, 1.0),
        under(f"{pods} pods: memory", ours.megabytes, 200, "MB"),
        at_most("Time for ten times the pods", ours.seconds / results[0].seconds, 12.0),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", type=Path, required=True, help="a release build")
    parser.add_argument("--pods", type=positive, default=5000)
    parser.add_argument("--rounds", type=positive, default=5)
    args = parser.parse_args()
    if args.pods < 30:
        parser.error("--pods must be 30 or more")
    try:
        if output_of(["kubectl", "config", "current-context"]) != "lab":
            raise BenchError("this makes thousands of pods; run it under `lab/lab exec`")
        rows = one_object(args.candor, args.rounds) + many_pods(args.candor, args.pods, args.rounds)
    except (BenchError, OSError) as error:
        progress(f"error: {error}")
        return 2
    print(table(rows))
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
