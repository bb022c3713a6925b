from __future__ import annotations

from typing import Any


def hello(event: dict[str, Any], context: dict[str, Any]) -> dict[str, str]:
    """Greets the `name` in a JSON body, or the world. A returned dict is sent as JSON."""
    data = event["data"]
    name = data.get("name", "world") if isinstance(data, dict) else "world"
    return {"message": f"Hello, {name}!"}
