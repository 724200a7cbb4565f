"""A channel to one server process, and what an address must offer for one to be opened."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import grpc

from porecall import wire
from porecall.access_file import Trust
from porecall.errors import ServerError
from porecall.v1 import basecaller_pb2 as pb

#: Long enough for a server that was started just before the client.
CONNECT_S = 15

NOT_LISTENING = "nothing is listening there; is basecall-server running?"
SILENT = f"it gave no answer in {CONNECT_S} s"
UNKNOWN_NAME = "its name is not known"
CLOSED = "it closed the connection"

_OPTIONS = (
    *wire.CHANNEL_OPTIONS,
    # Otherwise a site's proxy variables capture lab traffic.
    ("grpc.enable_http_proxy", 0),
    # Each channel gets a connection of its own, which a load balancer may take to another replica.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
)


class Unreachable(ServerError):
    """Says only why, for the caller to name the server."""

    def __init__(self, cause: str, may_pass: bool = False) -> None:
        super().__init__(cause)
        #: Whether a server that is starting or stopping would look like this.
        self.may_pass = may_pass or cause in (NOT_LISTENING, CLOSED)


class Mismatch(Unreachable):
    """Something is there, and the client has no way to trust it or to be trusted."""


class Refused(Mismatch):
    """The server will not have this client's token."""


@dataclass(frozen=True)
class Tls:
    trust: Trust
    access_file: Path


@dataclass(frozen=True)
class Door:
    """How to call one address. A token is kept with the trust that it may be sent under."""

    #: In gRPC's notation.
    target: str
    token: str = field(default="", repr=False)
    tls: Tls | None = None


class Endpoint(Protocol):
    """Where servers are. As text, it names them for the user. Any thread may call its methods."""

    #: As the user gave them.
    names: Sequence[str]
    #: Whether there can be more than one server.
    has_replicas: bool

    def resolve(self, name: str) -> Sequence[str]:
        """The addresses that a name has now."""

    def meet(self, name: str, address: str) -> Door:
        """Wait for the server at that address, and check that it may be called."""

    def restart(self) -> None: ...

    def close(self) -> None: ...


class Replica:
    """Making one connects, and asks the server what it offers. It raises `Unreachable`."""

    def __init__(self, address: str, door: Door) -> None:
        self.address = address
        self._channel = _channel(door)
        self._metadata = [("authorization", f"Bearer {door.token}")] if door.token else []
        method: Any = self._channel.unary_unary(f"/{wire.SERVICE}/ListModels")
        self.listed_s = time.monotonic()
        try:
            response, call = method.with_call(b"", timeout=CONNECT_S, metadata=self._metadata)
        except grpc.RpcError as error:
            self.close()
            raise _unreachable(error, door) from None
        self.listing = pb.ListModelsResponse.FromString(response)
        #: Empty for a server that says it only on its streams.
        self.instance: str = dict(call.initial_metadata()).get(wire.INSTANCE_KEY, "")
        #: The same for all connections to one process.
        self.key = self.instance or address

    @property
    def window_samples(self) -> int:
        return max(self.listing.limits.window_samples, 1)

    def open_stream(self, method: str, requests: Iterator[bytes]) -> Any:
        call: Any = self._channel.stream_stream(f"/{wire.SERVICE}/{method}")
        return call(requests, metadata=self._metadata)

    def close(self) -> None:
        self._channel.close()


def _channel(door: Door) -> grpc.Channel:
    if not door.tls:
        return grpc.insecure_channel(door.target, _OPTIONS)
    options = *_OPTIONS, ("grpc.ssl_target_name_override", door.tls.trust.name)
    credentials = grpc.ssl_channel_credentials(door.tls.trust.certificates.encode())
    return grpc.secure_channel(door.target, credentials, options)


def _unreachable(error: grpc.RpcError, door: Door) -> Unreachable:
    if error.code() == grpc.StatusCode.UNAUTHENTICATED:
        return Refused(
            explain(error) + (f" in place of {door.tls.access_file}" if door.tls else "")
        )
    may_pass = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
    return Unreachable(explain(error), may_pass)


def explain(error: grpc.RpcError) -> str:
    """Say in plain words what gRPC reports."""
    details = str(error.details())
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return "it is not a porecall server, or is too old for this request"
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return SILENT
    if error.code() == grpc.StatusCode.UNAUTHENTICATED:
        return "the token is wrong or has been revoked; get a new access file"
    for words, meaning in (
        (("refused", "no such file"), NOT_LISTENING),
        (("ping timeout", "keepalive"), "it stopped answering"),
        (("socket closed", "reset by peer", "broken pipe"), CLOSED),
    ):
        if any(word in details.lower() for word in words):
            return meaning
    return details
