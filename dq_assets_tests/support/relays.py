"""A TCP relay on loopback, which stands for a slow link or for a proxy before a database."""

import socket
import socketserver
import threading
import time
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    """Forwards connections to a port. `greeting` rewrites the first bytes that the server sends."""

    daemon_threads = True

    def __init__(self, port, greeting=bytes):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._target, self._greeting = self.server_address[1], port, greeting
        self.bytes_per_second = None  # from the server to its clients
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.bytes_per_second = None
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as server:
            threading.Thread(target=_forward, args=(client, server), daemon=True).start()
            client.sendall(self._greeting(server.recv(65536)))
            while data := server.recv(65536):
                while rate := data and self.bytes_per_second:
                    time.sleep(0.05)
                    client.sendall(data[: rate // 20])
                    data = data[rate // 20 :]
                client.sendall(data)


def _forward(client, server):
    with suppress(OSError):
        while data := client.recv(65536):
            server.sendall(data)
        server.shutdown(socket.SHUT_RDWR)
