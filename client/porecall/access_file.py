"""An access file: how to recognise one server, and a token for it. docs/protocol.md has more."""

import json
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec
import platformdirs
from msgspec import Meta

from porecall.errors import UsageError

FORMAT_VERSION = 1
SUFFIX = ".access"
#: Room for a bundle of all public authorities.
MAX_BYTES = 1 << 20


def default_folder() -> Path:
    return platformdirs.user_config_path("porecall", appauthor=False)


def default_server_folder() -> Path:
    """A server's state. Clients look there too, so its own user has nothing to copy."""
    return default_folder() / "server"


@dataclass(frozen=True)
class Trust:
    """The server must prove that it is `name`, whatever address it was reached at."""

    name: Annotated[str, Meta(pattern=r"^[\w:-]{1,63}(\.[\w-]{1,63})*\Z", max_length=253)]
    #: As PEM: the server's own certificate, or the authority that signs for it.
    certificates: str = field(repr=False)

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["h2"])
        context.load_verify_locations(cadata=self.certificates)
        return context


@dataclass(frozen=True)
class Access:
    server: Trust
    token: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,1000}\Z")] = field(repr=False)
    #: The token's name, for people.
    client: str = ""

    def to_bytes(self) -> bytes:
        fields = {"format_version": FORMAT_VERSION} | msgspec.to_builtins(self)
        return json.dumps(fields, indent=2).encode() + b"\n"

    @classmethod
    def read(cls, path: Path) -> "Access":
        """No message quotes the file, since any part of it may be the token."""
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            return cls._parse(data)
        except OSError as error:
            raise UsageError(f"cannot read the access file {path}: {error.strerror}") from None
        except ValueError as error:
            raise UsageError(f"cannot use {path} as an access file: {error}") from None

    @classmethod
    def _parse(cls, data: bytes) -> "Access":
        if len(data) > MAX_BYTES:
            raise ValueError("it is larger than 1 MiB")
        try:
            fields = json.loads(data)  # This also takes what Windows writes: a BOM, or UTF-16.
            if fields["format_version"] > FORMAT_VERSION:
                raise NotImplementedError
            access = msgspec.convert(fields, cls)
            access.server.name.encode("ascii")
            access.server.context()
        except NotImplementedError:
            raise ValueError("it is in a newer format; upgrade porecall") from None
        except (ValueError, TypeError, KeyError, RecursionError, ssl.SSLError):
            raise ValueError("it is damaged, or is another kind of file; copy it again") from None
        return access
