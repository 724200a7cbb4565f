"""A channel to a server, and what that server offers."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import grpc

from porecall import wire
from porecall.address import Address
from porecall.card import ModelCard
from porecall.errors import ModelError, ServerError
from porecall.v1 import basecaller_pb2 as pb

#: Long enough for a server that was started just before the client.
CONNECT_S = 15

_OPTIONS = (
    *wire.CHANNEL_OPTIONS,
    # Otherwise a site's proxy variables capture lab traffic.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
)


class Endpoint(Protocol):
    """Where a server is. As text, it names that server for the user."""

    token: str

    def target(self) -> str:
        """The address in gRPC's notation, once the server is there to be called."""

    def restart(self) -> None: ...

    def close(self) -> None: ...


@dataclass
class RemoteServer:
    address: Address
    token: str = ""

    def target(self) -> str:
        return f"dns:///{self.address}"

    def restart(self) -> None:
        """That is up to whoever runs it."""

    def close(self) -> None:
        """It is not ours to stop."""

    def __str__(self) -> str:
        return f"the server at {self.address}"


@dataclass(frozen=True)
class Offer:
    """A model that the server has."""

    card: ModelCard
    fingerprint: str
    is_default: bool = False


@dataclass(frozen=True)
class Catalogue:
    offers: tuple[Offer, ...]
    #: Why each of the other models cannot be used, by name.
    faults: dict[str, str]
    device: str
    window_samples: int


class Connection:
    """Several streams, on any threads, may share one."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        #: Counts resets, so that streams which break together reset it only once.
        self.generation = 0
        self._channel: grpc.Channel | None = None
        self._lock = threading.Lock()

    def catalogue(self) -> Catalogue:
        deadline_s = time.monotonic() + CONNECT_S
        while True:
            method: Any = self._open().unary_unary(f"/{wire.SERVICE}/ListModels")
            try:
                response = method(b"", timeout=CONNECT_S, metadata=self._metadata())
                return _catalogue(pb.ListModelsResponse.FromString(response))
            except grpc.RpcError as error:
                if "refused" not in str(error.details()).lower() or time.monotonic() > deadline_s:
                    raise ServerError(f"cannot use {self.endpoint}: {explain(error)}") from None
            time.sleep(0.1)

    def open_stream(self, method: str, requests: Iterator[bytes]) -> Any:
        call: Any = self._open().stream_stream(f"/{wire.SERVICE}/{method}")
        return call(requests, metadata=self._metadata())

    def reset(self, generation: int) -> None:
        """Start afresh, unless that has been done since `generation` was current."""
        with self._lock:
            if generation == self.generation:
                self.generation += 1
                self._channel = None  # It closes when its last stream ends.
                self.endpoint.restart()

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self.endpoint.close()

    def _open(self) -> grpc.Channel:
        with self._lock:
            self._channel = self._channel or grpc.insecure_channel(self.endpoint.target(), _OPTIONS)
            return self._channel

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.endpoint.token}"),) if self.endpoint.token else ()


def _catalogue(response: pb.ListModelsResponse) -> Catalogue:
    offers, faults = [], {}
    for model in response.models:
        try:
            if model.fault:
                raise ModelError(model.fault)
            offers.append(
                Offer(ModelCard.from_json(model.card_json), model.fingerprint, model.is_default)
            )
        except ModelError as error:
            faults[model.name] = str(error)
    return Catalogue(tuple(offers), faults, response.device, response.limits.window_samples)


def explain(error: grpc.RpcError) -> str:
    """Say in plain words what gRPC reports."""
    details = str(error.details())
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return "it is not a porecall server, or is too old for this request"
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return f"it gave no answer in {CONNECT_S} s"
    for words, meaning in (
        (("refused", "no such file"), "nothing is listening there; is basecall-server running?"),
        (("resolv", "dns", "address lookup"), "its name is not known"),
        (("ping timeout", "keepalive"), "it stopped answering"),
        (("socket closed", "reset by peer", "broken pipe"), "it closed the connection"),
    ):
        if any(word in details.lower() for word in words):
            return meaning
    return details
