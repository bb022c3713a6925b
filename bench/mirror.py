"""Measures the image mirror: a cold start on slow links, a warm store, and its memory.

Needs root, iproute2, and Debian's docker-registry and nginx.
"""

import argparse
import contextlib
import hashlib
import http.client
import json
import os
import random
import signal
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from harness import (
    HOST,
    PATIENCE_SECONDS,
    BenchError,
    Row,
    at_least,
    at_most,
    build_candor,
    conclude,
    no_failures,
    positive,
    progress,
    require,
    under,
)
from network import Host, network

PARTS = ["cold", "killed", "rivals", "warm", "memory"]
LAYER_SHARES = [0.08, 0.45, 0.02, 0.27, 0.01, 0.17]
LAYERS_AT_ONCE = 3
"""As in containerd."""
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
REGISTRY_PORT, MIRROR_PORT = 5000, 5050
STALL_SECONDS = 600
READERS = 32

T = TypeVar("T")
Endpoint = tuple[str, int]


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def on(host: Host, jobs: Sequence[Callable[[], T]], at_once: int) -> list[T]:
    with ThreadPoolExecutor(at_once, initializer=host.enter) as pool:
        return list(pool.map(lambda job: job(), jobs))


@contextlib.contextmanager
def request(
    server: Endpoint, method: str, path: str, body: bytes | None = None, kind: str = MANIFEST_TYPE
) -> Iterator[http.client.HTTPResponse]:
    connection = http.client.HTTPConnection(*server, timeout=STALL_SECONDS)
    with contextlib.closing(connection):
        connection.request(method, path, body, {"Accept": kind, "Content-Type": kind})
        response = connection.getresponse()
        if response.status >= 300:
            raise BenchError(f"{method} {path} at {server}: {response.status} {response.read()!r}")
        yield response


def fetch(server: Endpoint, digest: str) -> None:
    """One attempt: a broken answer is a failure here, though a runtime would resume."""
    found = hashlib.sha256()
    with request(server, "GET", f"/v2/app/blobs/{digest}") as response:
        while chunk := response.read(1 << 18):
            found.update(chunk)
    if f"sha256:{found.hexdigest()}" != digest:
        raise BenchError(f"{server} sent other bytes for {digest}")


def await_port(host: Host, port: int, log: Path) -> None:
    def is_open() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    deadline = time.monotonic() + PATIENCE_SECONDS
    while not on(host, [is_open], 1)[0]:
        if time.monotonic() > deadline:
            raise BenchError(f"nothing listens on port {port}. The log:\n{log.read_text()}")
        time.sleep(0.02)


def start_registry(host: Host, folder: Path, upstream: Host | None = None) -> Endpoint:
    """Debian's registry, as a pull-through cache if it has an upstream."""
    home = Path(tempfile.mkdtemp(dir=folder))
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(home)}},
        "http": {"addr": f":{REGISTRY_PORT}"},
    }
    if upstream:
        settings["proxy"] = {"remoteurl": f"http://{upstream.address}:{REGISTRY_PORT}"}
    (home / "config.yml").write_text(json.dumps(settings))
    host.start([require("docker-registry"), "serve", home / "config.yml"], home / "log")
    await_port(host, REGISTRY_PORT, home / "log")
    return host.address, REGISTRY_PORT


def start_mirror(candor: Path, host: Host, folder: Path, upstream: Host, peers: list[Host]) -> int:
    home = folder / host.namespace
    home.mkdir()
    flags = [f"--listen=0.0.0.0:{MIRROR_PORT}", f"--store={home / 'store'}"]
    flags.append(f"--upstream=bench=http://{upstream.address}:{REGISTRY_PORT}")
    flags += [f"--peer={peer.address}:{MIRROR_PORT}" for peer in peers]
    pid = host.start([candor, "mirror", *flags], home / "log")
    await_port(host, MIRROR_PORT, home / "log")
    return pid


def push(registry: Endpoint, layers: list[bytes]) -> None:
    def upload(blob: bytes, kind: str) -> dict[str, object]:
        with request(registry, "POST", "/v2/app/blobs/uploads/") as response:
            target = f"{response.headers['Location']}&digest={digest_of(blob)}"
        with request(registry, "PUT", target, blob, "application/octet-stream"):
            kind = f"application/vnd.oci.image.{kind}"
            return {"mediaType": kind, "digest": digest_of(blob), "size": len(blob)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": upload(b"{}", "config.v1+json"),
        "layers": [upload(layer, "layer.v1.tar") for layer in layers],
    }
    with request(registry, "PUT", "/v2/app/manifests/v1", json.dumps(manifest).encode()):
        pass


def pull(host: Host, server: Endpoint, start: threading.Barrier) -> float | Exception:
    """Returns the seconds that it took, or why it failed."""
    host.enter()
    start.wait()
    started = time.monotonic()
    try:
        with request(server, "GET", "/v2/app/manifests/v1") as response:
            manifest = json.load(response)
        blobs = [manifest["config"], *manifest["layers"]]
        on(host, [partial(fetch, server, blob["digest"]) for blob in blobs], LAYERS_AT_ONCE)
    except (BenchError, OSError, http.client.HTTPException) as error:
        return error
    return time.monotonic() - started


@dataclass(frozen=True)
class Outcome:
    """Of the hosts that were not killed. Uploads are in images."""

    slowest: float
    failures: int
    registry_sent: float
    most_uploaded: float


@dataclass(frozen=True)
class ColdStart:
    candor: Path
    folder: Path
    layers: list[bytes]
    megabits: int

    def run(self, way: str, count: int, kill_after: float | None = None) -> Outcome:
        """`way` is `cache` or `direct` or `lone`, or any other name for the mirror."""
        with network(way, count + 2, self.megabits) as (origin, cache, *hosts):
            server = start_registry(origin, self.folder)
            on(origin, [partial(push, server, self.layers)], 1)
            if way == "cache":
                server = start_registry(cache, self.folder, origin)
            elif way not in ("direct", "lone"):
                server = (HOST, MIRROR_PORT)
                for host in hosts:
                    start_mirror(self.candor, host, self.folder, origin, hosts)
            progress(f"{way}: {count} pulling")
            doomed = [] if kill_after is None else random.sample(hosts, count // 4)
            start = threading.Barrier(count + 1)
            with ThreadPoolExecutor(count) as pool:
                pulls = [pool.submit(pull, host, server, start) for host in hosts]
                start.wait()
                time.sleep(kill_after or 0)
                if doomed and any(one.done() for one in pulls):
                    raise BenchError("a pull ended before the hosts were killed")
                for host in doomed:
                    host.unplug()
            ends = [
                one.result() for host, one in zip(hosts, pulls, strict=True) if host not in doomed
            ]
            times = [end for end in ends if isinstance(end, float)]
            for error in (end for end in ends if isinstance(end, Exception)):
                progress(f"{way}: a pull failed: {error!r}")
            if not times:
                raise BenchError(f"{way}: every pull failed")
            size = sum(map(len, self.layers))
            most = max(host.uploaded() for host in hosts)
            return Outcome(
                max(times), len(ends) - len(times), origin.uploaded() / size, most / size
            )


def cold_rows(bench: ColdStart, count: int, parts: Sequence[str]) -> Iterator[Row]:
    lone = bench.run("lone", 1).slowest
    yield Row("One lone pull from the registry", f"{lone:.1f} s")
    if "cold" in parts or "rivals" in parts:
        ours = bench.run("mirror", count)
        yield Row(f"Slowest of {count} hosts, through the mirror", f"{ours.slowest:.1f} s")
        yield at_most("That, over the lone pull", ours.slowest / lone, 2.5)
        yield at_most("Sent by the registry, over the image", ours.registry_sent, 1.1)
        yield at_most("Most uploaded by a host, over the image", ours.most_uploaded, 4)
        yield no_failures("Failed pulls", ours.failures)
    if "killed" in parts:
        rest = bench.run("killed", count, kill_after=lone / 2)
        yield no_failures(
            f"Failed pulls of the rest, with {count // 4} hosts killed", rest.failures
        )
        yield Row("Slowest of the rest", f"{rest.slowest:.1f} s")
        yield Row("Sent by the registry then, over the image", f"{rest.registry_sent:.2f}x")
    if "rivals" in parts:
        # Each has a network of its own, and waits on one link with the processors nearly idle.
        with ThreadPoolExecutor() as pool:
            rivals = list(pool.map(partial(bench.run, count=count), ["direct", "cache"]))
        for name, rival in zip(["direct pulls", "a pull-through cache"], rivals, strict=True):
            detail = f"{rival.failures} failed, registry sent {rival.registry_sent:.1f}x"
            yield Row(f"Slowest with {name} ({detail})", f"{rival.slowest:.1f} s")
            yield at_least(f"Sooner than {name}", rival.slowest / ours.slowest, 8)


def start_nginx(host: Host, folder: Path, size: int) -> tuple[int, str]:
    """Serves one blob as a registry would. Returns its process and the blob's digest."""
    home, block, found = Path(tempfile.mkdtemp(dir=folder)), os.urandom(10**6), hashlib.sha256()
    with (home / "blob").open("wb") as blob:
        for _ in range(size // len(block)):
            blob.write(block)
            found.update(block)
    uses = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (home / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; events {} http { access_log off;"
        + "".join(f"{use}_temp_path {use};" for use in uses)
        + f"sendfile on; tcp_nopush on; server {{ listen {REGISTRY_PORT}; root {home};"
        + "location / { try_files /blob =404; } } }"
    )
    pid = host.start(
        [require("nginx"), "-e", "stderr", "-p", home, "-c", "nginx.conf"], home / "log"
    )
    await_port(host, REGISTRY_PORT, home / "log")
    return pid, f"sha256:{found.hexdigest()}"


def drain(server: Endpoint, digest: str, size: int, flags: int = 0) -> None:
    """Reads a blob without hashing it, which would be the bottleneck."""
    with socket.create_connection(server, STALL_SECONDS) as stream:
        stream.sendall(f"GET /v2/app/blobs/{digest} HTTP/1.0\r\n\r\n".encode())
        head, _, start = stream.recv(4096).partition(b"\r\n\r\n")
        buffer, length = bytearray(1 << 20), len(start)
        while received := stream.recv_into(buffer, 0, flags):
            length += received
    if b" 200 " not in head or length != size:
        raise BenchError(f"{server} sent {length} of {size} bytes after {head!r}")


def warm_rows(candor: Path, folder: Path) -> Iterator[Row]:
    size, downloads, cores = 64_000_000, 64, sorted(os.sched_getaffinity(0))
    with network("warm", 1, None) as (host,):
        nginx, digest = start_nginx(host, folder, size)
        mirror = start_mirror(candor, host, folder, host, [])
        for task in (
            task for pid in (nginx, mirror) for task in Path(f"/proc/{pid}/task").iterdir()
        ):
            os.sched_setaffinity(int(task.name), cores[:1])

        def download(port: int) -> None:
            os.sched_setaffinity(0, cores[-1:])
            drain((HOST, port), digest, size)

        rates: dict[int, list[float]] = {MIRROR_PORT: [], REGISTRY_PORT: []}
        for port in [*rates] * 5:
            on(host, [partial(fetch, (HOST, port), digest)], 1)
            started = time.monotonic()
            on(host, [partial(download, port)] * downloads, 8)
            rates[port].append(size * downloads / (time.monotonic() - started) / 1e9)
    ours, theirs = (statistics.median(found) for found in rates.values())
    yield Row("From a warm store, to 8 readers", f"{ours:.2f} GB/s")
    yield Row("nginx with sendfile", f"{theirs:.2f} GB/s")
    yield at_least("The mirror's rate over nginx's", ours / theirs, 0.7)


def memory_rows(candor: Path, folder: Path) -> Iterator[Row]:
    """Both mirrors have all the readers, since either may be the one that feeds the other."""
    size = 2_000_000_000
    with network("memory", 3, None) as (origin, *hosts):
        _, digest = start_nginx(origin, folder, size)
        mirrors = [start_mirror(candor, host, folder, origin, hosts) for host in hosts]
        readers: list[Callable[[], None]] = []
        for server in ((host.address, MIRROR_PORT) for host in hosts):
            readers += [partial(drain, server, digest, size, socket.MSG_TRUNC)] * (READERS - 1)
            readers.append(partial(fetch, server, digest))
        on(origin, readers, len(readers))
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in mirrors]

    def megabytes(field: str) -> float:
        return max(int(text.split(f"{field}:")[1].split()[0]) for text in statuses) * 1024 / 1e6

    measure = f"Peak memory, relaying a 2 GB blob to {READERS} readers"
    yield under(measure, megabytes("VmHWM"), 50, "MB")
    yield Row("Of that, pages of the binary", f"{megabytes('RssFile'):.1f} MB")


def measure(options: argparse.Namespace) -> Iterator[Row]:
    candor, parts = (options.candor or build_candor()).resolve(), options.only
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "warm" in parts:
            yield from warm_rows(candor, folder)
        if "memory" in parts:
            yield from memory_rows(candor, folder)
        if {"cold", "killed", "rivals"} & set(parts):
            layers = [os.urandom(round(share * options.megabytes * 1e6)) for share in LAYER_SHARES]
            bench = ColdStart(candor, folder, layers, options.megabits)
            yield from cold_rows(bench, options.hosts, parts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candor", type=Path, help="the binary (default: a release build)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--hosts", type=positive, default=32, help="up to 250")
    parser.add_argument("--megabytes", type=positive, default=64, help="the image's size")
    parser.add_argument("--megabits", type=positive, default=40, help="each link's rate")
    options = parser.parse_args()
    # So that the namespaces are deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return conclude(lambda: measure(options))


if __name__ == "__main__":
    sys.exit(main())
