"""What benchmarks share: installing peers, pinned servers, load, memory and the report.

Linux only, as it pins processes to cores and reads /proc.
"""

import argparse
import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

BENCH = Path(__file__).resolve().parent
TOOLS = BENCH.parent / ".tools"
HOST = "127.0.0.1"
PATIENCE_SECONDS = 30

Command = Sequence[str | Path]


class BenchError(Exception):
    """A measurement could not be taken."""


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def require(program: str) -> Path:
    found = shutil.which(program)
    if found is None:
        raise BenchError(f"{program} is not on PATH. Install it with your package manager")
    return Path(found)


def output_of(command: Command, cwd: Path | None = None) -> str:
    """Runs a command to its end. Its stderr stays visible."""
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        words = " ".join(map(str, command))
        raise BenchError(f"`{words}` exited with {done.returncode}\n{done.stdout}")
    return done.stdout.strip()


def build_candor() -> Path:
    build = ["build", "--release", "--locked", "--bin=candor"]
    messages = output_of(
        [require("cargo"), *build, "--message-format=json-render-diagnostics"], cwd=BENCH.parent
    )
    built = [json.loads(line).get("executable") for line in messages.splitlines()]
    return Path(next(filter(None, built)))


def install_python(name: str, requirements: Path) -> Path:
    """Returns the `bin` folder of a virtual environment of this interpreter."""

    def install(folder: Path) -> None:
        output_of([sys.executable, "-m", "venv", folder])
        output_of([folder / "bin/pip", "install", "--requirement", requirements])

    return _install_once(name, sys.version + requirements.read_text(), install) / "bin"


def install_node(name: str, package: Path) -> Path:
    """Returns the `node_modules` for the lockfile in the folder `package`."""

    def install(folder: Path) -> None:
        for file in ("package.json", "package-lock.json"):
            shutil.copy(package / file, folder)
        output_of([require("npm"), "ci", "--ignore-scripts", "--no-audit"], cwd=folder)

    pins = (package / "package-lock.json").read_text()
    return _install_once(name, pins, install) / "node_modules"


def _install_once(name: str, pins: str, install: Callable[[Path], None]) -> Path:
    folder = TOOLS / name
    # Written last, so an interrupted install is repeated.
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != pins:
        progress(f"installing into {folder}")
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        install(folder)
        stamp.write_text(pins)
    return folder


def reserve_server_core() -> int:
    """Returns a core for servers, and moves this process, and so all load, to another."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchError("two cores are needed: one for the server and one for the load")
    os.sched_setaffinity(0, {cores[-1]})
    return cores[0]


@dataclass(frozen=True)
class Contender:
    """A server to measure. `{port}` in its command is replaced."""

    name: str
    command: Command
    folder: Path
    environment: Mapping[str, str]
    path: str = "/"
    loading_statuses: Sequence[int] = ()
    """What it answers between starting to listen and being ready."""


@dataclass(frozen=True)
class Exchange:
    """A JSON request body and the value of the right answer."""

    body: str
    answer: object

    def is_answered_by(self, status: int, body: bytes) -> bool:
        try:
            return status == 200 and bool(json.loads(body) == self.answer)
        except ValueError:
            return False


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    path: str
    first_answer: bytes
    seconds_to_first_answer: float

    def processes(self) -> list[Path]:
        """The /proc folders of the server and all its descendants."""
        found = [Path(f"/proc/{self.pid}")]
        for process in found:
            for children in process.glob("task/*/children"):
                # A thread may end at any time.
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    found.extend(Path("/proc", pid) for pid in children.read_text().split())
        return found

    def megabytes(self, kind: Literal["Pss", "Rss"]) -> float:
        rollups = [(process / "smaps_rollup").read_text() for process in self.processes()]
        lines = [line.split() for rollup in rollups for line in rollup.splitlines()]
        return sum(int(line[1]) for line in lines if line[0] == f"{kind}:") * 1024 / 1e6


@contextlib.contextmanager
def serve(contender: Contender, core: int, exchange: Exchange) -> Iterator[Server]:
    """Starts a server with all its processes on one core, and waits for a right answer."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(word).replace("{port}", str(port)) for word in contender.command]
    with tempfile.NamedTemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            [require("taskset"), "--cpu-list", str(core), *command],
            cwd=contender.folder,
            env={**os.environ, **contender.environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            answer = _first_answer(process, port, contender, exchange)
            yield Server(process.pid, port, contender.path, answer, time.perf_counter() - started)
        except (BenchError, OSError, EOFError, http.client.HTTPException) as error:
            tail = Path(log.name).read_text(errors="replace")[-2000:]
            raise BenchError(f"{contender.name}: {error!s}\nIts log ends:\n{tail}") from error
        finally:
            _stop(process)


def _first_answer(
    process: subprocess.Popen[bytes], port: int, contender: Contender, exchange: Exchange
) -> bytes:
    path = contender.path
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None:
        connection = http.client.HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            try:
                connection.request(
                    "POST", path, exchange.body.encode(), {"Content-Type": "application/json"}
                )
            except ConnectionRefusedError as error:
                if time.monotonic() > deadline:
                    raise BenchError(f"not listening after {PATIENCE_SECONDS} s") from error
                time.sleep(0.001)
                continue
            response = connection.getresponse()
            body = response.read()
        if response.status in contender.loading_statuses and time.monotonic() < deadline:
            time.sleep(0.01)
            continue
        if not exchange.is_answered_by(response.status, body):
            raise BenchError(f"answered {response.status} {body!r}, not {exchange.answer}")
        return body
    raise BenchError(f"exited with {process.returncode} before it answered")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        progress(f"process {process.pid} ignored SIGTERM for {PATIENCE_SECONDS} s; killing it")
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass(frozen=True)
class Load:
    right_per_second: float
    failures: int
    """Socket errors, timeouts, and answers with a wrong status or body."""


def wrk(server: Server, body: str, connections: int, seconds: int) -> Load:
    """Posts `body` in a closed loop, and compares every answer with the verified first one."""
    options = [f"-c{connections}", f"-d{seconds}s", "-t1", f"-s{BENCH / 'verify.lua'}"]
    url = f"http://{HOST}:{server.port}{server.path}"
    report = output_of([require("wrk"), *options, url, "--", body, server.first_answer.decode()])
    counts = json.loads(report.splitlines()[-1])
    if counts["right"] == 0:
        raise BenchError(f"gave no right answer under load:\n{report}")
    return Load(counts["right"] / counts["seconds"], counts["failures"])


@dataclass(frozen=True)
class Row:
    """A line of the report. A figure without a target is there for context."""

    measure: str
    result: str
    target: str = ""
    met: bool = True


def at_least(measure: str, ratio: float, target: float) -> Row:
    return Row(measure, f"{ratio:.2f}x", f"at least {target:.1f}x", ratio >= target)


def at_most(measure: str, ratio: float, target: float) -> Row:
    return Row(measure, f"{ratio:.2f}x", f"at most {target:.1f}x", ratio <= target)


def under(measure: str, value: float, limit: float, unit: str) -> Row:
    return Row(measure, f"{value:.1f} {unit}", f"under {limit:g} {unit}", value < limit)


def no_failures(measure: str, count: int) -> Row:
    return Row(measure, str(count), "0", count == 0)


def conclude(measure: Callable[[], Iterable[Row]]) -> int:
    """Prints the rows. The exit code is 1 for a missed target, and 2 if nothing could be said."""
    try:
        rows = list(measure())
        if not rows:
            raise BenchError("--only leaves nothing to measure")
    except (BenchError, OSError, http.client.HTTPException) as error:
        progress(f"error: {error}")
        return 2
    print(table(rows))
    return 0 if all(row.met for row in rows) else 1


def table(rows: Sequence[Row]) -> str:
    lines = ["| Measure | Result | Target | Verdict |", "|---|---:|---|---|"]
    for row in rows:
        verdict = ("met" if row.met else "**missed**") if row.target else ""
        lines.append(f"| {row.measure} | {row.result} | {row.target} | {verdict} |")
    return "\n".join(lines)
