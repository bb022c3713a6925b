from typing import Any

import flask
import functions_framework
from orders import price


@functions_framework.http
def total(request: flask.Request) -> dict[str, Any]:
    return price(request.get_json())
