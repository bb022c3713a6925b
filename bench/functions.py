#!/usr/bin/env python3
"""Measures Candor's function runtime beside its peers, and prints a Markdown table.

Exits with 1 if a target is missed, and with 2 if a measurement could not be taken.
Needs Linux, two idle cores, Python 3.11+, Node with npm, and wrk.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import harness
import latency
from harness import HOST, BenchError, Contender, Exchange, Row, Server, positive

APPS = harness.BENCH / "functions"
CONNECTIONS = 32
WARM_UP_SECONDS = 2

ITEMS = [{"sku": "tea", "cents": 450, "quantity": 2}, {"sku": "cup", "cents": 1200, "quantity": 1}]
ORDER = Exchange(json.dumps({"id": "a-17", "items": ITEMS}), {"id": "a-17", "cents": 2100})
FAST = Exchange('{"ms": 0}', {"slept": 0})
SLOW = Exchange('{"ms": 200}', {"slept": 200})


@dataclass(frozen=True)
class Language:
    name: str
    interpreter: Path
    runtime: str
    peers: Callable[["Language"], list[tuple[Contender, float]]]
    """Installs the peers. Each comes with the multiple of its rate that Candor must reach."""

    def environment(self) -> dict[str, str]:
        return {
            # Ahead of any version manager's shim, whose start is not the server's doing.
            "PATH": f"{self.interpreter.parent}{os.pathsep}{os.environ['PATH']}",
            "BENCH_RUNTIME": self.runtime,
            "NODE_ENV": "production",
        }


def python() -> Language:
    runtime = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return Language("python", Path(sys.executable).resolve(), runtime, python_peers)


def python_peers(language: Language) -> list[tuple[Contender, float]]:
    tools = harness.install_python("bench-functions-python", APPS / "requirements.txt")

    def peer(name: str, program: str, *arguments: str) -> Contender:
        command: harness.Command = [tools / program, f"--host={HOST}", "--port={port}", *arguments]
        return Contender(name, command, APPS / "python", language.environment())

    one_thread = ["--interface=wsgi", "--workers=1", "--blocking-threads=1", "--no-access-log"]
    framework = ["--source=framework_app.py", "--target=total"]
    return [
        (peer("Granian", "granian", *one_thread, "granian_app:app"), 1.0),
        (peer("Functions Framework", "functions-framework", *framework), 12.0),
    ]


def node() -> Language:
    program = harness.require("node")
    interpreter = Path(harness.output_of([program, "--print", "process.execPath"]))
    major = harness.output_of([program, "--print", "parseInt(process.versions.node) + ''"])
    return Language("node", interpreter, f"nodejs{major}", node_peers)


def node_peers(language: Language) -> list[tuple[Contender, float]]:
    modules = harness.install_node("bench-functions-node", APPS)
    environment = {**language.environment(), "NODE_PATH": str(modules)}

    def peer(name: str, *arguments: str | Path) -> Contender:
        return Contender(name, [language.interpreter, *arguments], APPS / "node", environment)

    framework = ["--source=framework_app.js", "--target=total", "--port={port}"]
    return [
        (peer("node:http", "http_app.js", "{port}"), 1.0),
        (peer("Functions Framework", modules / ".bin/functions-framework", *framework), 8.0),
    ]


@dataclass(frozen=True)
class Bench:
    """The measurements of one language. Only one server runs at a time."""

    binary: Path
    language: Language
    core: int
    seconds: int
    rounds: int

    def candor(self, function: str) -> Contender:
        folder = APPS / (self.language.name + ("-sleep" if function == "sleep" else ""))
        command: harness.Command = [self.binary, "run", folder, "--listen", f"{HOST}:{{port}}"]
        environment = self.language.environment()
        return Contender("Candor", command, folder, environment, f"/functions/{function}")

    @contextlib.contextmanager
    def serve(self, contender: Contender, exchange: Exchange) -> Iterator[Server]:
        with harness.serve(contender, self.core, exchange) as server:
            programs = {str((process / "exe").resolve()) for process in server.processes()}
            if str(self.language.interpreter) not in programs:
                raise BenchError(f"runs {sorted(programs)}, not {self.language.interpreter}")
            yield server

    def throughput(self) -> Iterator[Row]:
        peers = self.language.peers(self.language)
        contenders = [self.candor("total"), *(peer for peer, _ in peers)]
        rates: dict[str, list[float]] = {contender.name: [] for contender in contenders}
        failures = dict.fromkeys(rates, 0)
        for number in range(self.rounds):
            # Taking turns, each first in some round, spreads the machine's drift evenly.
            first = number % len(contenders)
            for contender in contenders[first:] + contenders[:first]:
                with self.serve(contender, ORDER) as server:
                    warm_up = harness.wrk(server, ORDER.body, CONNECTIONS, WARM_UP_SECONDS)
                    load = harness.wrk(server, ORDER.body, CONNECTIONS, self.seconds)
                harness.progress(f"  {contender.name}: {load.right_per_second:,.0f} calls/s")
                rates[contender.name].append(load.right_per_second)
                failures[contender.name] += warm_up.failures + load.failures

        medians = {name: statistics.median(values) for name, values in rates.items()}
        for name, values in rates.items():
            spread = f"{min(values):,.0f} to {max(values):,.0f}"
            yield Row(f"{name}, calls a second", f"{medians[name]:,.0f} ({spread})")
            if failures[name]:
                yield harness.no_failures(f"{name}, failed calls", failures[name])
        for peer, target in peers:
            ratio = medians["Candor"] / medians[peer.name]
            yield harness.at_least(f"Candor over {peer.name}", ratio, target)

    def start(self) -> Iterator[Row]:
        times = []
        for _ in range(1 + self.rounds):
            with self.serve(self.candor("total"), ORDER) as server:
                times.append(server.seconds_to_first_answer * 1000)
        # The first start only warms the cache.
        yield harness.under("start to first answer", statistics.median(times[1:]), 150, "ms")

    def memory(self) -> Iterator[Row]:
        if self.language.name != "python":
            return
        with self.serve(self.candor("total"), ORDER) as server:
            load = harness.wrk(server, ORDER.body, CONNECTIONS, self.seconds)
            pss, rss = server.megabytes("Pss"), server.megabytes("Rss")
        yield harness.under("PSS of all processes after load", pss, 30, "MB")
        # PSS splits the interpreter's pages with this script. RSS is the bound that shares none.
        yield Row("RSS of all processes after load", f"{rss:.1f} MB")
        if load.failures:
            yield harness.no_failures("failed calls during that load", load.failures)

    def sleep(self) -> Iterator[Row]:
        walls, p99s, failures = [], [], 0
        for _ in range(self.rounds):
            # New servers, so that neither measurement meets a pool that an earlier one grew.
            with self.serve(self.candor("sleep"), FAST) as server:
                started = time.perf_counter()
                burst = latency.burst(server, SLOW, 64)
                walls.append((time.perf_counter() - started) * 1000)
            with self.serve(self.candor("sleep"), FAST) as server:
                mixed = latency.cycle(server, [SLOW] + [FAST] * 99, CONNECTIONS, self.seconds)
            fast = [call.seconds * 1000 for call in mixed if call.exchange is FAST]
            p99s.append(statistics.quantiles(fast, n=100)[98])
            failures += sum(not call.right for call in burst + mixed)
        wall, p99 = statistics.median(walls), statistics.median(p99s)
        yield harness.under("64 calls at once that sleep 200 ms", wall, 1000, "ms")
        yield harness.under("p99 of fast calls when 1 in 100 sleeps 200 ms", p99, 20, "ms")
        if failures:
            yield harness.no_failures("failed calls beside sleeps", failures)


LANGUAGES = {"python": python, "node": node}
MEASUREMENTS = {
    "throughput": Bench.throughput,
    "start": Bench.start,
    "memory": Bench.memory,
    "sleep": Bench.sleep,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", metavar="PATH", help="the binary (default: a release build)")
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        choices=[*LANGUAGES, *MEASUREMENTS],
        help="languages, measurements or both, as in `--only python throughput`",
    )
    parser.add_argument("--seconds", type=positive, default=5, help="of each load (default: 5)")
    parser.add_argument("--rounds", type=positive, default=5, help="for each median (default: 5)")
    return parser.parse_args()


def measure(arguments: argparse.Namespace) -> Iterator[Row]:
    def chosen(names: list[str]) -> list[str]:
        return [name for name in names if name in arguments.only] or names

    binary = harness.require(arguments.candor) if arguments.candor else harness.build_candor()
    core = harness.reserve_server_core()
    for name in chosen([*LANGUAGES]):
        language = LANGUAGES[name]()
        bench = Bench(binary.resolve(), language, core, arguments.seconds, arguments.rounds)
        for measurement in chosen([*MEASUREMENTS]):
            harness.progress(f"{language.runtime}: {measurement}")
            for row in MEASUREMENTS[measurement](bench):
                yield Row(f"{language.runtime}: {row.measure}", row.result, row.target, row.met)


if __name__ == "__main__":
    sys.exit(harness.conclude(lambda: measure(parse_arguments())))
