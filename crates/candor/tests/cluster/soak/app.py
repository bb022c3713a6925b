"""An app that keeps its connections, and asks its callers to close them before it stops."""

import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = f"version {os.environ['VERSION']} from {os.environ['HOSTNAME']}".encode()
stopping = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(200)
        self.send_header("content-length", str(len(ANSWER)))
        if stopping.is_set():
            self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(ANSWER)


signal.signal(signal.SIGTERM, lambda *_: stopping.set())
server = ThreadingHTTPServer(("", 8080), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
stopping.wait()
time.sleep(2)
