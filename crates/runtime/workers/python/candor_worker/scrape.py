"""Gives the front what `prometheus_client` has registered. `scrape.rs` describes the exchange.

It has a socket and a thread of its own, so that it neither waits for a call nor displaces one.
"""

from __future__ import annotations

import json
import os
import select
import sys
import threading
from typing import Any, Iterator

from . import loader, output, stdlib

MODULES = ("prometheus_client", "prometheus_client.openmetrics.exposition", "copy")
# A call that never ends may have printed half a line, which is written out this often.
_FLUSH_SECONDS = 0.25


class Scrapes:
    def __init__(self) -> None:
        # Until then, the code may still be choosing its own `prometheus_client` or its settings.
        self.is_loaded = False
        self._last_failure = ""
        descriptor = os.environ.pop("CANDOR_METRICS_DESCRIPTOR", None)
        if descriptor:
            os.set_inheritable(int(descriptor), False)
            threading.Thread(target=self._serve, args=[int(descriptor)], daemon=True).start()

    def _serve(self, descriptor: int) -> None:
        # `select` cannot take a descriptor over 1023, and this one has its number from the front.
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        with open(descriptor, "rb") as asked, open(descriptor, "wb", closefd=False) as answers:
            while True:
                while not poller.poll(_FLUSH_SECONDS * 1000):
                    output.flush()
                line = asked.readline()
                if not line:
                    return
                text = self._collect(dict(json.loads(line))) if self.is_loaded else b""
                answers.write(len(text).to_bytes(4, "little") + text)
                answers.flush()

    def _collect(self, labels: dict[str, str]) -> bytes:
        try:
            client, exposition = map(stdlib.module, MODULES[:2])
            text: bytes = exposition.generate_latest(_Labelled(client.REGISTRY, labels))
        except Exception as error:
            failure = loader.describe(error)
            if failure != self._last_failure:
                sys.stderr.write(f"the function's own metrics cannot be collected:\n{failure}")
            self._last_failure = failure
            return b""
        return text


class _Labelled:
    """A registry whose samples have more labels."""

    def __init__(self, registry: Any, labels: dict[str, str]) -> None:
        self._registry = registry
        self._labels = labels

    def collect(self) -> Iterator[Any]:
        # A collector may give the same family each time, so that is left as it is.
        for family in map(stdlib.module("copy").copy, self._registry.collect()):
            family.samples = [
                sample._replace(labels=self._extend(sample.labels)) for sample in family.samples
            ]
            yield family

    def _extend(self, own: dict[str, str]) -> dict[str, str]:
        """Renames a label that clashes, as Prometheus does."""
        renamed = {f"exported_{k}" if k in self._labels else k: value for k, value in own.items()}
        return {**renamed, **self._labels}
