"""The work that every Python server does."""

from typing import Any


def price(order: dict[str, Any]) -> dict[str, Any]:
    cents = sum(item["cents"] * item["quantity"] for item in order["items"])
    return {"id": order["id"], "cents": cents}
