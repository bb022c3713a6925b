#!/usr/bin/env python3
"""Measures Candor's model servers and executor beside their peers, and prints a Markdown table.

Exits with 1 if a target is missed, and with 2 if a measurement could not be taken.
Needs Linux, two idle cores, Python 3.11, nginx and wrk.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import harness
import latency
from harness import HOST, BenchError, Contender, Exchange, Row, Server, positive

CONNECTIONS = 32
WARM_UP_SECONDS = 2
ROW = [1.0, 2.0, 3.0, 4.0]
PRODUCT = [60.0, 70.0, 80.0]
"""Of that row and the weights of the linear model."""
SELDON_PATH = "/api/v1.0/predictions"
V2_PATH = "/v2/models/model/infer"
PREFIX = "/seldon/default/bench"


class Prediction(Exchange):
    """Its answer is the predicted numbers, since each server wraps them in its own way."""

    def is_answered_by(self, status: int, body: bytes) -> bool:
        try:
            message = json.loads(body)
            is_v2 = "outputs" in message
            numbers = message["outputs"][0]["data"] if is_v2 else message["data"]["ndarray"][0]
        except (ValueError, LookupError, TypeError):
            return False
        return status == 200 and bool(numbers == self.answer)


def by_seldon(answer: object) -> Prediction:
    return Prediction(json.dumps({"data": {"ndarray": [ROW]}}), answer)


def by_v2(answer: object) -> Prediction:
    tensor = {"name": "x", "shape": [1, len(ROW)], "datatype": "FP64", "data": ROW}
    # Without an id, MLServer makes one up, and no two answers are equal.
    return Prediction(json.dumps({"id": "1", "inputs": [tensor]}), answer)


def peer_programs(name: str) -> Path:
    harness.output_of([harness.BENCH / "peers/install", name])
    return harness.TOOLS / name / "bin"


@dataclass(frozen=True)
class Bench:
    binary: Path
    folder: Path
    """A copy of bench/models."""
    core: int
    seconds: int
    rounds: int

    def candor(self, name: str, protocol: str, unit: dict[str, object], *flags: str) -> Contender:
        predictor: dict[str, object] = {"name": "main", "graph": {"name": "model", **unit}}
        if "implementation" not in unit:
            containers = [{"name": "model", "image": "unit.example/model:1"}]
            predictor["componentSpecs"] = [{"spec": {"containers": containers}}]
        manifest = self.folder / f"{protocol}.json"
        resource = {
            "apiVersion": "machinelearning.seldon.io/v1",
            "kind": "SeldonDeployment",
            "metadata": {"name": "bench"},
            "spec": {"protocol": protocol, "predictors": [predictor]},
        }
        manifest.write_text(json.dumps(resource))
        command: harness.Command = [
            self.binary,
            "run",
            manifest,
            f"--listen={HOST}:{{port}}",
            *flags,
        ]
        # MLServer's interpreter, so that both run the same numpy and scikit-learn.
        environment = {"PATH": f"{harness.TOOLS / 'mlserver/bin'}{os.pathsep}{os.environ['PATH']}"}
        path = PREFIX + (V2_PATH if protocol == "v2" else SELDON_PATH)
        return Contender(name, command, self.folder, environment, path)

    def executor(self, unit_port: int) -> Contender:
        """The executor alone, as a predictor's pod runs it."""
        address = {"host": HOST, "httpPort": unit_port, "grpcPort": unit_port}
        root = {"name": "model", "steps": ["predict"], "address": address}
        graph = {"namespace": "default", "deployment": "bench", "predictor": "main", "root": root}
        flags = ["--port={port}", "--grpc-port=0", "--linger=0"]
        command: harness.Command = [self.binary, "pod", "execute", *flags]
        environment = {"CANDOR_GRAPH": json.dumps(graph)}
        return Contender("The executor", command, self.folder, environment, PREFIX + SELDON_PATH)

    def mlserver(self, model: str) -> Contender:
        command: harness.Command = [
            *("env", "MLSERVER_HTTP_PORT={port}"),
            *(peer_programs("mlserver") / "mlserver", "start", "."),
        ]
        # In one process, and without access log, metrics or compression.
        settings = {
            "host": HOST,
            "grpc_port": 0,
            "parallel_workers": 0,
            "debug": False,
            "metrics_endpoint": None,
            "gzip_enabled": False,
        }
        (self.folder / model / "settings.json").write_text(json.dumps(settings))
        return Contender("MLServer", command, self.folder / model, {}, V2_PATH, (400, 404))

    def microservice(self) -> Contender:
        command: harness.Command = [
            *(peer_programs("seldon-core") / "seldon-core-microservice", "Linear"),
            *("--http-port={port}", "--metrics-port=0", "--grpc-workers=0", "--log-level=WARNING"),
            # With one thread, it closes each connection after one call.
            *("--workers=1", "--threads=2", "--keepalive=60"),
        ]
        folder = self.folder / "linear"
        return Contender("seldon-core-microservice", command, folder, {}, SELDON_PATH)

    def nginx(self, name: str, path: str, unit_port: int | str = "{port}") -> Contender:
        fill = f"sed 's/PORT/{{port}}/; s/UNIT/{unit_port}/' nginx.conf > {{port}}.conf"
        start = 'exec "$0" -e stderr -p . -c {port}.conf'
        command: harness.Command = ["sh", "-c", f"{fill} && {start}", harness.require("nginx")]
        return Contender(name, command, self.folder / "proxy", {}, path)

    def load(self, server: Server, exchange: Exchange) -> harness.Load:
        seconds = min(WARM_UP_SECONDS, self.seconds)
        warm_up = harness.wrk(server, exchange.body, CONNECTIONS, seconds)
        load = harness.wrk(server, exchange.body, CONNECTIONS, self.seconds)
        return harness.Load(load.right_per_second, load.failures + warm_up.failures)

    def race(self, *entries: tuple[Contender, Exchange]) -> Generator[Row, None, list[float]]:
        """Reports each entry's rate, and returns the medians. One server runs at a time."""
        loads: dict[str, list[harness.Load]] = {contender.name: [] for contender, _ in entries}
        for number in range(self.rounds):
            # Taking turns, each first in some round, spreads the machine's drift evenly.
            first = number % len(entries)
            for contender, exchange in entries[first:] + entries[:first]:
                with harness.serve(contender, self.core, exchange) as server:
                    load = self.load(server, exchange)
                harness.progress(f"  {contender.name}: {load.right_per_second:,.0f} calls/s")
                loads[contender.name].append(load)
        medians = []
        for name, taken in loads.items():
            rates = [load.right_per_second for load in taken]
            medians.append(statistics.median(rates))
            spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
            yield Row(f"{name}, calls a second", f"{medians[-1]:,.0f} ({spread})")
            if failures := sum(load.failures for load in taken):
                yield harness.no_failures(f"{name}, failed calls", failures)
        return medians

    def numpy(self) -> Iterator[Row]:
        unit: dict[str, object] = {
            "implementation": "PYTHON_SERVER",
            "modelUri": "linear",
            "parameters": [{"name": "class", "type": "STRING", "value": "Linear"}],
        }
        ours, microservice, ours_v2, mlserver = yield from self.race(
            (self.candor("Candor, Seldon protocol", "seldon", unit), by_seldon(PRODUCT)),
            (self.microservice(), by_seldon(PRODUCT)),
            (self.candor("Candor, V2", "v2", unit), by_v2(PRODUCT)),
            (self.mlserver("linear"), by_v2(PRODUCT)),
        )
        yield harness.at_least("Candor over seldon-core-microservice", ours / microservice, 10)
        yield harness.at_least("Candor over MLServer", ours_v2 / mlserver, 10)

    def batching(self) -> Iterator[Row]:
        train: harness.Command = [peer_programs("mlserver") / "python", "train.py", str([ROW])]
        exchange = by_v2(json.loads(harness.output_of(train, cwd=self.folder / "logistic")))
        unit: dict[str, object] = {
            "implementation": "SKLEARN_SERVER",
            "modelUri": "logistic",
            "parameters": [{"name": "max_batch_size", "type": "INT", "value": str(CONNECTIONS)}],
        }
        ours, theirs = yield from self.race(
            (self.candor("Candor with batching", "v2", unit), exchange),
            (self.mlserver("logistic"), exchange),
        )
        yield harness.at_least("Candor over MLServer", ours / theirs, 10)

    def proxy(self) -> Iterator[Row]:
        exchange = by_seldon(PRODUCT)
        (load_core,) = os.sched_getaffinity(0)
        with harness.serve(self.nginx("the unit", "/predict"), load_core, exchange) as unit:
            executor = self.executor(unit.port)
            flag = f"--unit=model=http://{HOST}:{unit.port}"
            local = self.candor("`candor run`", "seldon", {"type": "MODEL"}, flag)
            nginx = self.nginx("nginx", PREFIX + SELDON_PATH, unit.port)
            ours, locally, theirs = yield from self.race(
                (executor, exchange), (local, exchange), (nginx, exchange)
            )
            failures = 0
            for candor, rate in ((executor, ours), (local, locally)):
                yield harness.at_least(f"{candor.name} over nginx", rate / theirs, 0.8)
                with harness.serve(candor, self.core, exchange) as server:
                    added = statistics.median(
                        self.milliseconds(server, exchange) - self.milliseconds(unit, exchange)
                        for _ in range(self.rounds)
                    )
                    failures += self.load(server, exchange).failures
                    megabytes = server.megabytes("Rss")
                yield harness.under(f"{candor.name} adds at the median", added * 1000, 300, "µs")
                yield harness.under(f"{candor.name}, RSS after load", megabytes, 20, "MB")
        if failures:
            yield harness.no_failures("failed calls during that load", failures)

    def milliseconds(self, server: Server, exchange: Exchange) -> float:
        """The median call on one connection."""
        calls = latency.cycle(server, [exchange], 1, self.seconds)
        if not all(call.right for call in calls):
            raise BenchError("gave a wrong answer on a single connection")
        return statistics.median(call.seconds for call in calls) * 1000


MEASUREMENTS = {"numpy": Bench.numpy, "batching": Bench.batching, "proxy": Bench.proxy}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", metavar="PATH", help="the binary (default: a release build)")
    parser.add_argument("--only", nargs="+", action="extend", choices=[*MEASUREMENTS])
    parser.add_argument("--seconds", type=positive, default=5, help="of each load (default: 5)")
    parser.add_argument("--rounds", type=positive, default=5, help="for each median (default: 5)")
    return parser.parse_args()


@contextlib.contextmanager
def copy_of_models() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield shutil.copytree(harness.BENCH / "models", Path(scratch, "models"))


def measure(arguments: argparse.Namespace) -> Iterator[Row]:
    binary = harness.require(arguments.candor) if arguments.candor else harness.build_candor()
    # These override the kernels that numpy picks for the processor. No server inherits them.
    for variable in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[variable]
    core = harness.reserve_server_core()
    with copy_of_models() as folder:
        bench = Bench(binary.resolve(), folder, core, arguments.seconds, arguments.rounds)
        for name in arguments.only or MEASUREMENTS:
            harness.progress(name)
            for row in MEASUREMENTS[name](bench):
                yield Row(f"{name}: {row.measure}", row.result, row.target, row.met)


if __name__ == "__main__":
    sys.exit(harness.conclude(lambda: measure(parse_arguments())))
