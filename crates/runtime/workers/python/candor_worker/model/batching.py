"""Joins the rows of several calls into one `predict`, and gives each call its own rows back."""

from __future__ import annotations

import sys
from typing import Any, Iterator, NamedTuple

from ..channel import Call
from . import contract
from .calls import Calls, failed, reply
from .component import LaterShare
from .protocol import Protocol


class _Member(NamedTuple):
    call: Call
    request: Any
    features: Any
    names: Any
    meta: Any


class Batcher:
    def __init__(self, calls: Calls, size: int) -> None:
        self._calls = calls
        self._size = size
        self._has_warned = False

    def has_room(self, waiting: list[Call]) -> bool:
        """Only predictions wait for others."""
        return 0 < len(waiting) < self._size and waiting[-1][1] in self._calls.plain

    def answer(self, waiting: list[Call]) -> Iterator[bytes]:
        groups: dict[tuple[Any, ...], list[_Member]] = {}
        for call in waiting:
            placed = self._place(call)
            if placed:
                groups.setdefault(placed[0], []).append(placed[1])
            else:
                yield self._calls.answer(*call)
        for (protocol, *_), members in groups.items():
            for start in range(0, len(members), self._size):
                yield from self._answer_together(protocol, members[start : start + self._size])

    def _place(self, call: Call) -> tuple[tuple[Any, ...], _Member] | None:
        """Calls share a key only if the model could not tell them apart but by their rows."""
        _, flags, head, body = call
        protocol = self._calls.plain.get(flags)
        if protocol is None:
            return None
        try:
            request = protocol.decode(head, body)
            features, names, meta = protocol.read(request)
            array = protocol.arrays.view(features)
        except Exception:  # Answering it alone words the mistake.
            return None
        if array is None or len(array.shape) < 2 or "jsonData" in request:
            return None
        seen = (names, meta) if "predict" in protocol.component.takes_meta else names
        key = (protocol, array.shape[1:], array.dtype.kind, array.dtype.itemsize, repr(seen))
        return key, _Member(call, request, features, names, meta)

    def _answer_together(self, protocol: Protocol, members: list[_Member]) -> Iterator[bytes]:
        first = members[0]
        try:
            joined = protocol.arrays.join([member.features for member in members])
            result = protocol.predict(joined, first.names, first.meta)
            counts = [len(member.features) for member in members]
            shares = _split(protocol, result, counts) if len(members) > 1 else [result]
        except BaseException as error:
            if len(members) == 1:
                yield failed(first.call[0], protocol, error)
                return
            if isinstance(error, _Indivisible) and not self._has_warned:
                self._has_warned = True
                sys.stderr.write(f"{error}, so calls are repeated singly; remove max_batch_size\n")
            # Only the calls at fault fail.
            yield from (self._calls.answer(*member.call) for member in members)
            return
        # Metrics describe one run, so they are counted once.
        for index, later in enumerate(map(contract.SeldonResponse.create, shares[1:]), 1):
            shares[index] = LaterShare(later.data, later.tags, [])
        for (call, request, _, _, meta), share in zip(members, shares):
            try:
                answer = reply(call[0], 200, protocol.write("predict", request, meta, share))
            except BaseException as error:
                answer = failed(call[0], protocol, error)
            yield answer


class _Indivisible(Exception):
    pass


def _split(protocol: Protocol, result: Any, counts: list[int]) -> list[Any]:
    if isinstance(result, contract.SeldonResponse):
        return [
            contract.SeldonResponse(data, result.tags, result.metrics)
            for data in _split(protocol, result.data, counts)
        ]
    if isinstance(result, dict) and result and protocol.has_named_outputs:
        columns = [_split(protocol, output, counts) for output in result.values()]
        return [dict(zip(result, share)) for share in zip(*columns)]
    array = protocol.arrays.view(result)
    if array is None or array.shape[:1] != (sum(counts),):
        raise _Indivisible("predict did not return one row for each row of its batch")
    shares, start = [], 0
    for count in counts:
        shares.append(result[start : start + count])
        start += count
    return shares
