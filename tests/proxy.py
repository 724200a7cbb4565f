import itertools
import socket
import threading
from contextlib import suppress


class Proxy:
    """A load balancer: it takes each connection to the next of its `servers`, all on loopback."""

    def __init__(self, *servers):
        self.servers, self._sockets = servers, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            for turn in itertools.count():
                near, servers = self._listener.accept()[0], self.servers
                try:
                    host, port = servers[turn % len(servers)].address.split(":")
                    far = socket.create_connection((host, int(port)))
                except (OSError, ZeroDivisionError):
                    near.close()
                    continue
                self._sockets += near, far
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """Break every connection."""
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
