import json
from wsgiref.types import StartResponse, WSGIEnvironment

from orders import price


def app(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    body = json.dumps(price(json.loads(environ["wsgi.input"].read()))).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    start_response("200 OK", headers)
    return [body]
