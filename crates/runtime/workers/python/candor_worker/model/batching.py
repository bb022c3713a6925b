"""Joins the rows of several calls into one `predict`, and gives each call its own rows back."""

from __future__ import annotations

import copy
import sys
from typing import Any, Iterator, NamedTuple, Sequence

from ..channel import Call
from . import contract, tables
from .calls import Calls, failed, reply
from .component import Share
from .contract import Json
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
        self._tags_at_start: Json | None = None
        try:
            self._tags_at_start = copy.deepcopy(calls.component.standing_tags())
        except Exception:  # It needs a prediction first, so it describes one.
            self._stop_joining()

    def has_room(self, waiting: list[Call]) -> bool:
        """Only predictions wait for others."""
        return 0 < len(waiting) < self._size and waiting[-1][1] in self._calls.plain

    def answer(self, waiting: list[Call]) -> Iterator[bytes]:
        groups: dict[tuple[Any, ...], list[_Member]] = {}
        for call in waiting:
            placed = self._place(call) if self._size > 1 else None
            if placed:
                groups.setdefault(placed[0], []).append(placed[1])
            else:
                yield self._calls.answer(*call)
        for (protocol, *_), members in groups.items():
            while members:
                batch, members = members[: self._size], members[self._size :]
                yield from self._answer_together(protocol, batch)

    def _place(self, call: Call) -> tuple[tuple[Any, ...], _Member] | None:
        """Calls share a key only if the model could not tell them apart but by their rows."""
        _, flags, head, body = call
        protocol = self._calls.plain.get(flags)
        if protocol is None:
            return None
        try:
            request = protocol.decode(head, body)
            features, names, meta = protocol.read(request)
            row_type = protocol.arrays.row_type(features)
        except Exception:  # Answering it alone words the mistake.
            return None
        if row_type is None or "jsonData" in request:
            return None
        seen = (names, meta) if "predict" in protocol.component.takes_meta else names
        return (protocol, row_type, repr(seen)), _Member(call, request, features, names, meta)

    def _answer_together(self, protocol: Protocol, members: list[_Member]) -> Iterator[bytes]:
        shares: Sequence[Share | None] | None
        shares = self._predict(protocol, members) if len(members) > 1 else [None]
        if shares is None:
            # Only the calls at fault fail.
            yield from (self._calls.answer(*member.call) for member in members)
            return
        for (call, request, features, names, meta), share in zip(members, shares):
            try:
                result = share or protocol.predict(features, names, meta)
                answer = reply(call[0], 200, protocol.write("predict", request, meta, result))
            except BaseException as error:
                answer = failed(call[0], protocol, error)
            yield answer

    def _predict(self, protocol: Protocol, members: list[_Member]) -> list[Share] | None:
        """Gives nothing if the calls have to be repeated singly."""
        first = members[0]
        try:
            joined = protocol.arrays.join([member.features for member in members])
            result = protocol.predict(joined, first.names, first.meta)
            # Tags that are as they were before any call can hold nothing of anybody's rows.
            tags = protocol.component.standing_tags()
            is_tagged = isinstance(result, contract.SeldonResponse) and result.tags
            if is_tagged or tags != self._tags_at_start:
                self._stop_joining()
                return None
            data = contract.SeldonResponse.create(result).data
            parts = _split(protocol, data, [len(member.features) for member in members])
            protocol.component.unwrap("predict", result)  # Records the batch's metrics.
        except _Indivisible as error:
            if not self._has_warned:
                self._has_warned = True
                sys.stderr.write(f"{error}, so calls are repeated singly; remove max_batch_size\n")
            return None
        except BaseException:  # The call that causes it reports it when it is repeated.
            return None
        return [Share(part, tags) for part in parts]

    def _stop_joining(self) -> None:
        self._size = 1
        sys.stderr.write(
            "warning: the model's tags describe its calls, so calls run singly from now on; "
            "remove those tags, or max_batch_size\n"
        )


class _Indivisible(Exception):
    pass


def _split(protocol: Protocol, result: Any, counts: list[int]) -> list[Any]:
    if isinstance(result, dict) and result and protocol.has_named_outputs:
        columns = [_split(protocol, output, counts) for output in result.values()]
        return [dict(zip(result, share)) for share in zip(*columns)]
    is_pandas = tables.is_frame(result) or tables.is_series(result)
    array = result if is_pandas else protocol.arrays.view(result)
    total = sum(counts)
    if array is None or array.shape[:1] != (total,):
        raise _Indivisible("predict did not return one row for each row of its batch")
    # Sorting and grouping move rows, and the index shows it.
    if is_pandas and list(result.index) != list(range(total)):
        raise _Indivisible("predict returned rows whose index is not that of its batch")
    rows, shares, start = result.iloc if is_pandas else result, [], 0
    for count in counts:
        shares.append(rows[start : start + count])
        start += count
    return shares
