"""A webhook and a mail server on loopback, which keep what they are sent."""

import json
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from dq_assets_tests.support.servers import free_port


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.alerts, self.pings, self.is_down = [], 0, False
        self.longest = 10**6  # of the messages that it takes
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, path="hook", scheme="json"):
        return f"{scheme}://127.0.0.1:{self.server_port}/{path}"

    @property
    def titles(self):
        """Without their label, which is [production] or [production, rehearsal]."""
        return [alert["title"].partition("] ")[2] for alert in self.alerts]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.pings += 1
        self._answer(200)

    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_down = self.server.is_down in (True, self.path)
        is_down |= len(alert["message"]) > self.server.longest
        if not is_down:
            self.server.alerts.append({**alert, "path": self.path})
        self._answer(503 if is_down else 200)

    def _answer(self, status):
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def mail_server():
    class Handler:
        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            mails.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    mails = []
    controller = Controller(Handler(), hostname="127.0.0.1", port=free_port())
    controller.start()
    yield controller.port, mails
    controller.stop()
