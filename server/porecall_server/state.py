"""The folder that holds a server's own key and the hashes of its clients' tokens.

Files are replaced whole, under a lock, and state.json last. So a reader needs no lock, and a
first start that was cut short is simply done again.
"""

import hashlib
import logging
import os
import re
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from porecall.access_file import SUFFIX, Access, Trust, default_server_folder
from porecall.errors import UsageError
from porecall.whole_files import write_whole

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from porecall_server.certificates import Identity

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_FIRST = "first"


class Token(msgspec.Struct, frozen=True):
    sha256: str
    added: str


class _Versioned(msgspec.Struct):
    format_version: int


class _Record(_Versioned):
    #: What new access files say of the server.
    server: Trust
    tokens: dict[str, Token]


def digest(token: str) -> str:
    """Tokens are 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def access_file_name(client: str) -> str:
    """Files from several servers can share a client's folder."""
    host = re.sub(r"[^A-Za-z0-9-]", "_", socket.gethostname().partition(".")[0])
    return f"{host}-{client}{SUFFIX}"


class State:
    def __init__(self, folder: Path | None = None) -> None:
        chosen = folder or os.environ.get("PORECALL_STATE")
        self.folder = Path(chosen).expanduser() if chosen else default_server_folder()
        self._file, self._own_key = self.folder / "state.json", self.folder / "server.pem"

    def prepare(
        self, chain: Path | None = None, key: Path | None = None, ca: Path | None = None
    ) -> "Identity":
        """Make what is missing. It writes nothing otherwise, so the folder may be read-only."""
        from porecall_server import certificates

        if not self._file.exists():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with self._lock():
                if not self._file.exists():
                    if not self._own_key.exists():
                        self._replace(self._own_key, certificates.make_own())
                    self._begin(certificates.load(chain or self._own_key, key, ca).trust)
        if not (chain or self._own_key.exists()):
            raise UsageError(f"{self._own_key} is missing; {self._remedy}")
        known = self._read().server
        try:
            identity = certificates.load(chain or self._own_key, key, ca, known.name)
        except UsageError as error:
            raise UsageError(str(error) if chain else f"{error}; {self._remedy}") from None
        if identity.trust != known:
            with self._lock():
                self._write(_Record(FORMAT_VERSION, identity.trust, self.tokens()))
            log.warning(
                "the certificate's name or authority has changed, so clients may need new access "
                "files: see basecall-server token --help"
            )
        return identity

    def tokens(self) -> dict[str, Token]:
        return self._read().tokens

    def add(self, name: str, deliver: Callable[[bytes], None]) -> None:
        """The token counts only once `deliver` has taken its access file, the only copy of it."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
            raise UsageError(
                f"{name!r} cannot name a token; use up to 64 letters, digits, '.', '_' and '-'"
            )
        self._read()
        with self._lock():
            record = self._read()
            if name in record.tokens:
                raise UsageError(f"there is already a token named {name}; revoke it first")
            self._issue(record, name, deliver)

    def revoke(self, name: str) -> None:
        self._read()
        with self._lock():
            record = self._read()
            if not record.tokens.pop(name, None):
                raise UsageError("there is no token of that name; see basecall-server token list")
            self._write(record)

    @property
    def _remedy(self) -> str:
        return f"restore it, or delete {self.folder} and give all clients new access files"

    def _begin(self, trust: Trust) -> None:
        path = self.folder / access_file_name(_FIRST)
        record = _Record(FORMAT_VERSION, trust, {})
        self._issue(record, _FIRST, lambda data: self._replace(path, data))
        log.info("wrote the first access file, %s", path)
        log.info("copy it to a client's ~/.config/porecall/, or name it there with --access")

    def _issue(self, record: _Record, name: str, deliver: Callable[[bytes], None]) -> None:
        token = secrets.token_urlsafe(32)
        deliver(Access(record.server, token, name).to_bytes())
        record.tokens[name] = Token(digest(token), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
        self._write(record)

    def _read(self) -> _Record:
        try:
            data = self._file.read_bytes()
            if msgspec.json.decode(data, type=_Versioned).format_version > FORMAT_VERSION:
                raise UsageError(f"{self._file} is in a newer format; upgrade porecall")
            return msgspec.json.decode(data, type=_Record)
        except FileNotFoundError:
            raise UsageError(
                f"no server keeps its state in {self.folder}; run this as the server's user, give "
                "its --state, or begin with basecall-server token init"
            ) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise UsageError(f"{self._file} is damaged; {self._remedy}") from None

    def _write(self, record: _Record) -> None:
        self._replace(self._file, msgspec.json.format(msgspec.json.encode(record)) + b"\n")

    def _lock(self) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(self.folder / "lock", timeout=30)

    def _replace(self, path: Path, data: bytes) -> None:
        def open_privately(name: str, flags: int) -> int:
            number = os.open(name, flags, 0o600)
            if sys.platform != "win32" and os.geteuid() == 0:
                # After `sudo basecall-server token ...`, the server must still read it.
                with suppress(OSError):
                    owner = (path if path.exists() else self.folder).stat()
                    os.fchown(number, owner.st_uid, owner.st_gid)
            return number

        write_whole(path, data, open_privately)
