"""A channel to a server, and what that server offers."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import grpc

from porecall import wire
from porecall.access_file import Trust
from porecall.card import ModelCard
from porecall.errors import ModelError, ServerError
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
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
)


class Unreachable(ServerError):
    """Says only why, for the caller to name the server."""


@dataclass(frozen=True)
class Tls:
    trust: Trust
    access_file: Path


class Endpoint(Protocol):
    """Where a server is. As text, it names that server for the user."""

    #: Both hold for the address that `target` last gave.
    token: str
    tls: Tls | None

    def target(self) -> str:
        """The address in gRPC's notation, once the server is there to be called."""

    def restart(self) -> None: ...

    def close(self) -> None: ...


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
            timeout_s = max(deadline_s - time.monotonic(), CONNECT_S / 2)
            try:
                channel, metadata = self._open()
                method: Any = channel.unary_unary(f"/{wire.SERVICE}/ListModels")
                response = method(b"", timeout=timeout_s, metadata=metadata)
                return _catalogue(pb.ListModelsResponse.FromString(response))
            except Unreachable as error:
                cause = str(error)
                may_pass = cause in (NOT_LISTENING, CLOSED)
            except grpc.RpcError as error:
                cause = explain(error)
                may_pass = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
                if error.code() == grpc.StatusCode.UNAUTHENTICATED and self.endpoint.tls:
                    cause += f" in place of {self.endpoint.tls.access_file}"
            if not may_pass or time.monotonic() > deadline_s:
                raise ServerError(f"cannot use {self.endpoint}: {cause}")
            time.sleep(0.1)
            self.reset(self.generation)

    def open_stream(self, method: str, requests: Iterator[bytes]) -> Any:
        channel, metadata = self._open()
        call: Any = channel.stream_stream(f"/{wire.SERVICE}/{method}")
        return call(requests, metadata=metadata)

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

    def _open(self) -> tuple[grpc.Channel, list[tuple[str, str]]]:
        """Both under one lock, so that a token never goes down a channel made for another."""
        with self._lock:
            self._channel = self._channel or _channel(self.endpoint)
            token = self.endpoint.token
            return self._channel, [("authorization", f"Bearer {token}")] if token else []


def _channel(endpoint: Endpoint) -> grpc.Channel:
    target = endpoint.target()
    if not endpoint.tls:
        return grpc.insecure_channel(target, _OPTIONS)
    trust = endpoint.tls.trust
    options = *_OPTIONS, ("grpc.ssl_target_name_override", trust.name)
    credentials = grpc.ssl_channel_credentials(trust.certificates.encode())
    return grpc.secure_channel(target, credentials, options)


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
