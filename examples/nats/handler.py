from __future__ import annotations

from typing import Any


def ship(event: dict[str, Any], context: dict[str, Any]) -> None:
    """Raising asks for a retry, if a stream stores the topic. A retry has the same `event-id`."""
    print(f"shipping order {event['data']['id']} (event {event['event-id']})")
