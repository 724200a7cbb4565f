"""Decides how to talk to a remote server: by TLS with a token, in the clear, or not at all.

A TLS handshake, in which nothing secret is sent, shows which access file vouches for the server.
It also tells apart failures that gRPC reports alike. gRPC then checks the certificate again.
"""

import logging
import os
import socket
import ssl
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from porecall.access_file import SUFFIX, Access, default_folder, default_server_folder
from porecall.address import Address
from porecall.errors import UsageError
from porecall.replica import (
    CLOSED,
    CONNECT_S,
    NOT_LISTENING,
    SILENT,
    UNKNOWN_NAME,
    Door,
    Endpoint,
    Mismatch,
    Tls,
    Unreachable,
)

log = logging.getLogger(__name__)

_TCP_CONNECT_S = 7
#: OpenSSL's codes for a certificate that is not yet valid, and one that has expired.
_OUT_OF_DATE = 9, 10


def remote_server(server: str, access: str | Path | None, insecure: bool) -> Endpoint:
    """`server` is one address, or several with commas between. `access` is a file or a folder of
    them. Only `insecure` allows plain text off loopback."""
    texts = [text for text in server.split(",") if text.strip()] or [server]
    addresses = [Address.parse(text) for text in texts]
    chosen = str(access or os.environ.get("PORECALL_ACCESS", ""))
    if '"token"' in chosen:
        raise UsageError("--access and PORECALL_ACCESS take an access file's path, not its text")
    files = AccessFiles(Path(os.path.expanduser(chosen)) if chosen else None)  # noqa: PTH111
    return RemoteServer(addresses, files, insecure, insists_on_tls=bool(access))


class AccessFiles:
    """Those at `place`, or else in the default folders, newest first."""

    def __init__(self, place: Path | None) -> None:
        self.place = place or default_folder()
        self.usable: dict[Path, Access] = {}
        #: One damaged file in a folder matters only if no other will do.
        self.faults: list[str] = []
        if place and not os.path.isdir(place):  # noqa: PTH112 (It never raises.)
            self.usable[place] = Access.read(place)
            return
        paths: list[Path] = []
        for folder in [place] if place else [default_folder(), default_server_folder()]:
            with suppress(OSError):
                named = (path for path in folder.iterdir() if SUFFIX in path.name.lower())
                paths += [path for path in named if path.is_file() and path.name[0] != "."]
        for path in sorted(paths, key=lambda path: (path.stat().st_mtime, path), reverse=True):
            try:
                self.usable[path] = Access.read(path)
            except UsageError as error:
                self.faults.append(str(error))


class RemoteServer:
    has_replicas = True

    def __init__(
        self, addresses: Sequence[Address], files: AccessFiles, insecure: bool, insists_on_tls: bool
    ) -> None:
        self.names: Sequence[str] = list(dict.fromkeys(map(str, addresses)))
        self._files, self._insecure, self._insists_on_tls = files, insecure, insists_on_tls
        #: For each name that has used TLS, the file that last vouched for it.
        self._vouched: dict[str, Path] = {}
        self._lock = threading.Lock()

    def resolve(self, name: str) -> list[str]:
        given = Address.parse(name)
        try:
            found = socket.getaddrinfo(given.host, given.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise Unreachable(UNKNOWN_NAME) from None
        numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV
        hosts = dict.fromkeys(socket.getnameinfo(entry[4], numeric)[0] for entry in found)
        return [str(Address(host, given.port)) for host in hosts]

    def meet(self, name: str, address: str) -> Door:
        """gRPC gets the very address that was checked, so its own resolver cannot pick another."""
        host, _, port = address.rpartition(":")
        peer = Address(host.strip("[]"), int(port))
        try:
            path = self._find_voucher(name, peer)
        except ConnectionRefusedError:
            raise Unreachable(NOT_LISTENING) from None
        except TimeoutError:
            raise Unreachable(SILENT) from None
        except OSError as error:
            raise Unreachable(str(error.strerror).lower()) from None
        target = f"ipv6:{peer}".replace("%", "%25") if ":" in peer.host else f"ipv4:{peer}"
        if path is None:
            return Door(target)
        with self._lock:
            if path not in self._vouched.values():
                _warn_if_exposed(path)
            self._vouched[name] = path
        access = self._files.usable[path]
        return Door(target, access.token, Tls(access.server, path))

    def restart(self) -> None:
        """That is up to whoever runs it."""

    def close(self) -> None:
        """It is not ours to stop."""

    def __str__(self) -> str:
        return f"the server at {', '.join(self.names)}"

    def _find_voucher(self, name: str, peer: Address) -> Path | None:
        """The access file that vouches for the server. None where plain text is allowed."""
        deadline_s = time.monotonic() + CONNECT_S
        out_of_date = False
        paths = sorted(self._files.usable, key=lambda path: path != self._vouched.get(name))
        # With no file, a handshake that trusts nobody still shows whether the server has TLS.
        for path in paths or [None]:  # type: ignore[list-item]
            access = self._files.usable.get(path)
            context = access.server.context() if access else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.set_alpn_protocols(["h2"])
            with _connect(peer) as link:
                link.settimeout(max(deadline_s - time.monotonic(), 1))
                expected = access.server.name if access else "porecall"
                try:
                    context.wrap_socket(link, server_hostname=expected).close()
                except ssl.SSLCertVerificationError as error:
                    out_of_date |= error.verify_code in _OUT_OF_DATE
                    continue
                except (ssl.SSLError, ConnectionError) as error:
                    self._allow_plain_text(peer, name in self._vouched, error)
                    return None
            return path
        raise Mismatch(self._why_not_vouched(out_of_date))

    def _allow_plain_text(self, peer: Address, has_used_tls: bool, error: OSError) -> None:
        if not has_used_tls and (self._insecure or (peer.is_loopback and not self._insists_on_tls)):
            return
        if isinstance(error, ssl.SSLEOFError | ConnectionError):
            raise Unreachable(CLOSED)
        if has_used_tls:
            raise Mismatch("it no longer uses TLS")
        raise Mismatch(
            "it does not use TLS, so no access file can vouch for it; add --insecure if you "
            "trust the network"
        )

    def _why_not_vouched(self, out_of_date: bool) -> str:
        place, faults = self._files.place, "".join(f" ({f})" for f in self._files.faults[:1])
        if out_of_date:
            return "its certificate is out of date, or this machine's clock is wrong"
        if self._files.usable:
            return (
                f"its certificate matches no access file at {place}; check the address, or get "
                f"a new access file from that server{faults}"
            )
        return (
            f"it needs an access file; copy one from that server into {place}, or name one with "
            f"--access{faults}"
        )


def _connect(peer: Address) -> socket.socket:
    try:
        return socket.create_connection((peer.host, peer.port), _TCP_CONNECT_S)
    except TimeoutError:
        raise Unreachable("it cannot be reached; is it off, or behind a firewall?") from None


def _warn_if_exposed(path: Path) -> None:
    with suppress(OSError):
        if sys.platform != "win32" and path.is_file() and path.stat().st_mode & 0o004:
            log.warning("other users may be able to read %s; run chmod 600 on it", path)
