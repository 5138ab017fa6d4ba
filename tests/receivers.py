"""A webhook receiver on loopback, which checks signatures as the manual tells its readers to."""

import contextlib
import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "a-secret-for-tests"


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/a-token"
        self.status = 204
        self.paths, self.events = [], []

    def handle_error(self, request, client_address):
        """A sender may be killed in mid-request."""

    def hashes(self):
        return [event["report"]["sha256"] for event in self.events]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        timestamp = self.headers["Maljury-Timestamp"]
        digest = hmac.new(SECRET.encode(), f"{timestamp}.".encode() + body, hashlib.sha256).hexdigest()
        is_ours = (
            self.headers["Maljury-Signature"] == f"sha256={digest}" and time.time() - int(timestamp) < 300
        )
        status = self.server.status if is_ours else 401
        self.server.paths.append(self.path)
        if status == 204:
            self.server.events.append(json.loads(body))
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
