"""Load that times calls one by one. wrk cannot tell a slow call's latency from a fast one's."""

import asyncio
import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from harness import HOST, PATIENCE_SECONDS, BenchError, Exchange, Server


@dataclass(frozen=True)
class Call:
    exchange: Exchange
    seconds: float
    right: bool


def burst(server: Server, exchange: Exchange, count: int) -> list[Call]:
    """Makes `count` calls at once, each on a new connection."""
    return asyncio.run(_gather(server, [iter([exchange]) for _ in range(count)]))


def cycle(server: Server, mix: list[Exchange], connections: int, seconds: int) -> list[Call]:
    """Repeats `mix` in a closed loop. Whichever connection is free takes the next call."""
    end = time.monotonic() + seconds
    shared = itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(mix))
    return asyncio.run(_gather(server, [shared] * connections))


async def _gather(server: Server, plans: list[Iterator[Exchange]]) -> list[Call]:
    calls = await asyncio.gather(*(_converse(server, plan) for plan in plans))
    return list(itertools.chain.from_iterable(calls))


async def _converse(server: Server, plan: Iterator[Exchange]) -> list[Call]:
    reader, writer = await asyncio.open_connection(HOST, server.port)
    calls = []
    try:
        for exchange in plan:
            started = time.perf_counter()
            writer.write(_request(server, exchange.body.encode()))
            async with asyncio.timeout(PATIENCE_SECONDS):
                status, body = await _response(reader)
            seconds = time.perf_counter() - started
            calls.append(Call(exchange, seconds, exchange.is_answered_by(status, body)))
    except TimeoutError as error:
        raise BenchError(f"a call got no answer in {PATIENCE_SECONDS} s") from error
    finally:
        writer.close()
    return calls


def _request(server: Server, body: bytes) -> bytes:
    head = (
        f"POST {server.path} HTTP/1.1\r\nHost: {HOST}:{server.port}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


async def _response(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"\r\ncontent-length: *(\d+)", head.lower())
    if length is None:
        raise BenchError(f"an answer has no Content-Length: {head!r}")
    return int(head.split()[1]), await reader.readexactly(int(length[1]))
