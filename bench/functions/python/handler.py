from typing import Any

from orders import price


def total(event: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    return price(event["data"])
