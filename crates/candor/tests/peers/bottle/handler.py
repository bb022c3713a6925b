"""Evaluates the expression in the header `X-Do`, or else reports all that it sees of a request."""

import io
import json
from urllib.parse import unquote

MEMBERS = """method path script_name fullpath url query_string content_type content_length is_xhr
    auth remote_addr remote_route json url_args""".split()  # noqa: SIM905
FIELDS = ("query", "forms", "params", "cookies")


def main(event, context):
    import bottle

    request, response = event["extensions"]["request"], event["extensions"]["response"]
    expression = request.get_header("X-Do")
    if expression:
        return eval(unquote(expression), {**vars(bottle), **globals(), "mine": response})
    seen = {name: repr(value) for name, value in event.items() if name != "extensions"}
    seen.update({name: repr(getattr(request, name)) for name in MEMBERS})
    for name in FIELDS:
        fields = getattr(request, name)
        seen[name] = [list(fields.allitems()), fields.q, fields.get("q"), fields.getall("q")]
    seen["files"] = [
        (name, upload.filename, upload.raw_filename, upload.content_type, upload.file.read().hex())
        for name, upload in request.files.allitems()
    ]
    seen["headers"] = dict(request.headers)
    seen["body"] = request.body.read().hex()
    seen["items"] = [request["REQUEST_METHOD"], request.get("PATH_INFO"), bottle.request.url]
    return seen


def then(*steps):
    return steps[-1]


def fail(error):
    raise error


def created():
    import bottle

    bottle.response.status = 201
    yield "cre"
    yield "ated"


def file(content):
    return io.BytesIO(json.dumps(content).encode())
