"""A TCP relay on loopback, which stands for a slow link or for a proxy before a database."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    """Forwards connections to a port. `greeting` rewrites the first bytes that the server sends."""

    daemon_threads = True

    def __init__(self, port, greeting=bytes, delay=0):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._target, self._greeting = self.server_address[1], port, greeting
        self.delay = delay  # the seconds that it adds to each round trip
        self.bytes_per_second = None  # from the server to its clients
        self.trips = 0  # how often the server has begun to answer a client
        self.bytes = 0  # in both directions
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.bytes_per_second = None
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests, is_asked = queue.SimpleQueue(), threading.Event()
            _in_thread(self._receive, client, requests, is_asked)
            _in_thread(_send_when_due, requests, server)
            data = self._greeting(server.recv(65536))
            while data:
                self._count(data, trips=is_asked.is_set())
                is_asked.clear()
                while rate := data and self.bytes_per_second:
                    time.sleep(0.05)
                    client.sendall(data[: rate // 20])
                    data = data[rate // 20 :]
                client.sendall(data)
                data = server.recv(65536)

    def _receive(self, client, requests, is_asked):
        """The whole delay falls on the way to the server. It does not limit the bytes a second."""
        with suppress(OSError):
            while data := client.recv(65536):
                self._count(data)
                is_asked.set()
                requests.put((time.monotonic() + self.delay, data))
        requests.put(None)

    def _count(self, data, trips=0):
        with self._lock:
            self.bytes += len(data)
            self.trips += trips


def _send_when_due(requests, server):
    with suppress(OSError):
        for due, data in iter(requests.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            server.sendall(data)
        server.shutdown(socket.SHUT_RDWR)


def _in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
