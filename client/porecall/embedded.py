"""Runs a private server as a child process, which never outlives this one."""

import importlib.util
import json
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from porecall.errors import ServerError, UsageError
from porecall.folder_models import model_file
from porecall.replica import CLOSED, Door, Unreachable

#: The kernel's limit on a Unix socket's path is 104 bytes on macOS.
_MAX_SOCKET_PATH = 100


class PrivateServer:
    """It starts at once, and loads while the client looks at its input."""

    names: Sequence[str] = ("the private server",)
    has_replicas = False

    def __init__(self, arguments: Sequence[str], model_path: Path | None = None) -> None:
        if importlib.util.find_spec("porecall_server") is None:
            raise UsageError("only the client is installed here; name a server with --server")
        self._token = secrets.token_urlsafe(32)
        self._lock, self._is_closed = threading.Lock(), False
        self._arguments = arguments
        self._child: subprocess.Popen[str] | None = None
        self._greeting = ""
        self._folder = tempfile.TemporaryDirectory(prefix="porecall-", ignore_cleanup_errors=True)
        self._model_files = [self._model_file(model_path)] if model_path else []
        self.restart()

    def resolve(self, name: str) -> list[str]:
        return [name]

    def meet(self, name: str, address: str) -> Door:
        child = self._child
        assert child is not None
        assert child.stdout is not None
        self._greeting = self._greeting or child.stdout.readline()
        if not self._greeting:
            if not 0 < (status := child.wait()) < 128:  # It was killed, and another may not be.
                raise Unreachable(CLOSED)
            raise ServerError(f"{self} did not start (exit status {status})")
        greeting: dict[str, str] = json.loads(self._greeting)
        if "mistake" in greeting:
            raise UsageError(greeting["mistake"])
        return Door(greeting["address"], self._token)

    def restart(self) -> None:
        with self._lock:
            if not self._is_closed:
                self._stop()
                self._start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._stop()
        self._folder.cleanup()

    def _start(self) -> None:
        socket = Path(self._folder.name, "server")
        on_unix_socket = sys.platform != "win32" and len(bytes(socket)) <= _MAX_SOCKET_PATH
        # gRPC reads an address as a URI, so other characters might not survive.
        on_unix_socket &= socket.as_uri() == f"file://{socket}"
        listen = f"unix:{socket}" if on_unix_socket else "127.0.0.1:0"
        self._greeting = ""
        self._child = subprocess.Popen(
            [*_module("porecall_server.private"), "--listen", listen, *self._arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is the client's to handle.
        )
        given = {
            "token": self._token,
            "folder": self._folder.name,
            "model_files": self._model_files,
        }
        print(json.dumps(given), file=self._child.stdin, flush=True)

    def _stop(self) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()
        self._child = None

    def _model_file(self, path: Path) -> str:
        """A model file as it is, and a Dorado model's folder by way of an import."""
        if not path.is_dir():
            return str(path.resolve())
        return str(model_file(path, Path(self._folder.name), _module("porecall_export")))

    def __str__(self) -> str:
        return self.names[0]


def _module(name: str) -> list[str]:
    return [sys.executable, "-P", "-m", name]  # -P: never import from the working folder.
