"""Decides how to talk to a remote server: by TLS with a token, in the clear, or not at all.

A TLS handshake, in which nothing secret is sent, shows which access file vouches for the server.
It also tells apart failures that gRPC reports alike. gRPC then checks the certificate again.
"""

import logging
import os
import socket
import ssl
import sys
import time
from contextlib import suppress
from pathlib import Path

from porecall.access_file import SUFFIX, Access, default_folder, default_server_folder
from porecall.address import Address
from porecall.connection import (
    CLOSED,
    CONNECT_S,
    NOT_LISTENING,
    SILENT,
    UNKNOWN_NAME,
    Endpoint,
    Tls,
    Unreachable,
)
from porecall.errors import UsageError

log = logging.getLogger(__name__)

#: For each of a name's addresses, so that a dead one leaves time for the others.
_TCP_CONNECT_S = 7
#: OpenSSL's codes for a certificate that is not yet valid, and one that has expired.
_OUT_OF_DATE = 9, 10


def remote_server(server: str, access: str | Path | None, insecure: bool) -> Endpoint:
    """`access` is a file or a folder of them. Only `insecure` allows plain text off loopback."""
    address = Address.parse(server)
    chosen = str(access or os.environ.get("PORECALL_ACCESS", ""))
    if '"token"' in chosen:
        raise UsageError("--access and PORECALL_ACCESS take an access file's path, not its text")
    files = AccessFiles(Path(os.path.expanduser(chosen)) if chosen else None)  # noqa: PTH111
    return RemoteServer(address, files, insecure, insists_on_tls=bool(access))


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
    def __init__(
        self, address: Address, files: AccessFiles, insecure: bool, insists_on_tls: bool
    ) -> None:
        self.token = ""
        self.tls: Tls | None = None
        self._address, self._files = address, files
        self._insecure, self._insists_on_tls = insecure, insists_on_tls

    def target(self) -> str:
        """The very address that was checked, so gRPC's own resolver cannot pick another."""
        try:
            peer = self._meet()
        except socket.gaierror:
            raise Unreachable(UNKNOWN_NAME) from None
        except ConnectionRefusedError:
            raise Unreachable(NOT_LISTENING) from None
        except TimeoutError:
            raise Unreachable(SILENT) from None
        except OSError as error:
            raise Unreachable(str(error.strerror).lower()) from None
        return f"ipv6:{peer}".replace("%", "%25") if ":" in peer.host else f"ipv4:{peer}"

    def restart(self) -> None:
        """That is up to whoever runs it."""

    def close(self) -> None:
        """It is not ours to stop."""

    def __str__(self) -> str:
        return f"the server at {self._address}"

    def _meet(self) -> Address:
        deadline_s = time.monotonic() + CONNECT_S
        out_of_date = False
        # With no file, a handshake that trusts nobody still shows whether the server has TLS.
        for path in list(self._files.usable) or [None]:  # type: ignore[list-item]
            access = self._files.usable.get(path)
            context = access.server.context() if access else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.set_alpn_protocols(["h2"])
            with self._connect() as link:
                host, port = socket.getnameinfo(
                    link.getpeername(), socket.NI_NUMERICHOST | socket.NI_NUMERICSERV
                )
                peer = Address(host, int(port))
                link.settimeout(max(deadline_s - time.monotonic(), 1))
                name = access.server.name if access else "porecall"
                try:
                    context.wrap_socket(link, server_hostname=name).close()
                except ssl.SSLCertVerificationError as error:
                    out_of_date |= error.verify_code in _OUT_OF_DATE
                    continue
                except (ssl.SSLError, ConnectionError) as error:
                    self._allow_plain_text(peer, error)
                    return peer
            assert access is not None
            if not self.tls:
                _warn_if_exposed(path)
            self.tls, self.token = Tls(access.server, path), access.token
            return peer
        raise Unreachable(self._why_not_vouched(out_of_date))

    def _connect(self) -> socket.socket:
        try:
            address = self._address.host, self._address.port
            return socket.create_connection(address, _TCP_CONNECT_S)
        except UnicodeError:
            raise Unreachable(UNKNOWN_NAME) from None
        except TimeoutError:
            raise Unreachable("it cannot be reached; is it off, or behind a firewall?") from None

    def _allow_plain_text(self, peer: Address, error: OSError) -> None:
        if not self.tls and (self._insecure or (peer.is_loopback and not self._insists_on_tls)):
            return
        if isinstance(error, ssl.SSLEOFError | ConnectionError):
            raise Unreachable(CLOSED)
        if self.tls:
            raise Unreachable("it no longer uses TLS")
        raise Unreachable(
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


def _warn_if_exposed(path: Path) -> None:
    with suppress(OSError):
        if sys.platform != "win32" and path.is_file() and path.stat().st_mode & 0o004:
            log.warning("other users may be able to read %s; run chmod 600 on it", path)
