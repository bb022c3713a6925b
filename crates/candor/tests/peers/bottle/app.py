"""Calls the same handler from a plain Bottle route. The argument is the port."""

import io
import sys

import bottle
import handler

bottle.BaseRequest.MEMFILE_MAX = 100 << 20


@bottle.route("/<:re:.*>", method="ANY")
def call():
    request = bottle.request
    if request.environ.pop("HTTP_TRANSFER_ENCODING", None):
        # The server has joined the chunks, and Bottle would fail to do so again.
        body = request["wsgi.input"].read()
        request["wsgi.input"], request["CONTENT_LENGTH"] = io.BytesIO(body), str(len(body))
    is_json = request.content_type.partition(";")[0].strip() == "application/json"
    event = {"data": request.json if is_json else request.body.read()}
    for name in ("id", "type", "time", "namespace"):
        event[f"event-{name}"] = request.get_header(f"event-{name}")
    event["extensions"] = {"request": request, "response": bottle.response}
    return handler.main(event, {})


bottle.run(server="cheroot", host="127.0.0.1", port=int(sys.argv[1]), quiet=True)
