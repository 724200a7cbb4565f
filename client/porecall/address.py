"""A HOST:PORT as people type it."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from porecall.errors import UsageError

DEFAULT_PORT = 50051


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        if text.strip().isdecimal():  # The system would take it for an IPv4 address.
            raise UsageError(f"{text!r} is only a port; write HOST:PORT, as in localhost:{text}")
        try:
            parts = urlsplit(f"//{text.strip()}")
            if parts.hostname and parts.netloc == text.strip() and "@" not in text:
                return cls(parts.hostname, DEFAULT_PORT if parts.port is None else parts.port)
        except ValueError:
            pass
        raise UsageError(f"{text!r} is not an address; write HOST:PORT, as in localhost:50051")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
