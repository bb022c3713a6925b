import time
from typing import Any


def sleep(event: dict[str, Any], context: dict[str, Any]) -> dict[str, int]:
    ms = event["data"]["ms"]
    if ms:
        time.sleep(ms / 1000)
    return {"slept": ms}
