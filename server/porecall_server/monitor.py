"""Serves /metrics and /healthz over HTTP."""

import logging
import socket
import ssl
import threading
from http import HTTPStatus
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import MetricsHandler

from porecall.address import Address
from porecall.errors import PorecallError
from porecall_server import metrics
from porecall_server.auth import Tokens

log = logging.getLogger(__name__)


def serve_metrics(
    address: Address, tls: ssl.SSLContext | None = None, tokens: Tokens | None = None
) -> ThreadingTCPServer:
    """With `tokens`, all but /healthz needs one."""

    class Page(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == "/healthz":
                up = metrics.SERVING.is_set()
                self._answer(HTTPStatus.OK if up else HTTPStatus.SERVICE_UNAVAILABLE)
            elif tokens and not self._bears_one_of(tokens):
                metrics.ERRORS.labels("token").inc()
                self._answer(HTTPStatus.UNAUTHORIZED)
            else:
                super().do_GET()

        def _bears_one_of(self, tokens: Tokens) -> bool:
            tokens.refresh()
            return bool(tokens.name(self.headers.get("Authorization", "")))

        def _answer(self, status: HTTPStatus) -> None:
            self.send_response(status)
            if status == HTTPStatus.UNAUTHORIZED:
                self.send_header("WWW-Authenticate", "Bearer")
            self.send_header("Content-Length", "0")
            self.end_headers()

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: Any) -> None:
            log.debug("a request for metrics failed", exc_info=True)

    try:
        server = Server((address.host, address.port), Page)
    except OSError as error:
        raise PorecallError(f"cannot serve metrics on {address}: {error.strerror}") from None
    if tls:  # Each handshake is left to its own thread, so a silent peer holds up nobody.
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    bound = Address(address.host, server.server_address[1])
    log.info("metrics on %s://%s/metrics", "https" if tls else "http", bound)
    return server
