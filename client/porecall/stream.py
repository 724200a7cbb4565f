"""Carries any RPC's items to the server, keeps what is unanswered, and sends it again."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Generic

import grpc

from porecall import wire
from porecall.connection import CONNECT_S, Connection, explain
from porecall.errors import ModelError, ServerError
from porecall.wire import AnswerT, Cause, Fault, ItemT, Route, Rpc

log = logging.getLogger(__name__)

#: How long a server may stay away before the client gives up.
RETRY_S = 300
#: A server that answers pings but no segment for this long is taken to be stuck.
STUCK_S = 300
#: An item in flight at this many crashes is sent alone from then on, and fails after more.
_CRASHES_TO_SUSPECT = 2
_CRASHES_ALONE = 3
_REQUEST_SAMPLES = 250_000
_REQUEST_ITEMS = 1000
_FINAL = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
}


class _Broken(Exception):
    """The stream has ended, and another may do better."""


class _Attempt:
    """One gRPC stream. A thread moves what arrives on it to a queue."""

    def __init__(self, connection: Connection, method: str) -> None:
        #: Each is packed only when gRPC is ready for it, so that waiting signal is not copied.
        self.requests: queue.SimpleQueue[Callable[[], bytes] | None] = queue.SimpleQueue()
        self._arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._endpoint = connection.endpoint
        self._call = connection.open_stream(
            method, (pack() for pack in iter(self.requests.get, None))
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            if instance := dict(self._call.initial_metadata() or ()).get(wire.INSTANCE_KEY):
                self._arrivals.put(instance)
            for response in self._call:
                self._arrivals.put(response)
            self._arrivals.put(_Broken("it ended the stream"))
        except grpc.RpcError as error:
            final = ServerError(f"{self._endpoint} refused the work: {explain(error)}")
            self._arrivals.put(final if error.code() in _FINAL else _Broken(explain(error)))

    def has_news(self) -> bool:
        return not self._arrivals.empty()

    def next(self, timeout_s: float) -> Any:
        """First the server's instance, then each response."""
        try:
            arrival = self._arrivals.get(timeout=timeout_s)
        except queue.Empty:
            raise _Broken(f"it gave no answer in {timeout_s} s") from None
        if isinstance(arrival, Exception):
            raise arrival
        return arrival

    def close(self) -> None:
        self._call.cancel()
        self.requests.put(None)


@dataclass(slots=True)
class _Entry(Generic[ItemT]):
    route: Route
    item: ItemT
    crashes: int = 0


class Stream(Generic[ItemT, AnswerT]):
    """Every item sent is received exactly once, as an answer or a `Fault`. For one thread."""

    def __init__(
        self, connection: Connection, rpc: Rpc[ItemT, AnswerT], retry_s: float = RETRY_S
    ) -> None:
        self._connection, self._rpc, self._retry_s = connection, rpc, retry_s
        self._numbers = count()
        self._unsent: dict[int, _Entry[ItemT]] = {}
        self._unsent_samples = 0
        self._in_flight: dict[int, _Entry[ItemT]] = {}
        self._suspects: list[int] = []
        self._answers: list[tuple[int, AnswerT | Fault]] = []
        self._attempt: _Attempt | None = None
        self._instance = ""
        self._generation = connection.generation
        #: When the server was lost, if nothing has been answered since.
        self._lost_at_s: float | None = None

    def send(self, route: Route, item: ItemT) -> int:
        """Give the number that the item's answer will bear."""
        number = next(self._numbers)
        self._unsent[number] = _Entry(route, item)
        self._unsent_samples += len(item.signal)
        return number

    def receive(self, wait: bool) -> list[tuple[int, AnswerT | Fault]]:
        """The answers that have come. With `wait`, at least one, unless none is owed."""
        while self._unsent or self._in_flight:
            must_wait = wait and not self._answers
            try:
                if not self._attempt:
                    self._connect()
                    continue
                if must_wait or self._unsent_samples >= _REQUEST_SAMPLES:
                    self._transmit(self._attempt)
                if not (must_wait or self._attempt.has_news()):
                    break
                self._take(self._attempt.next(STUCK_S))
            except _Broken as broken:
                self._recover(str(broken))
        answers, self._answers = self._answers, []
        return answers

    def close(self) -> None:
        if self._attempt:
            self._attempt.close()
        self._attempt = None

    def _connect(self) -> None:
        self._generation = self._connection.generation
        try:
            self._attempt = _Attempt(self._connection, self._rpc.method)
        except ServerError as error:
            raise _Broken(str(error)) from None
        instance = self._attempt.next(CONNECT_S)
        for number, entry in list(self._in_flight.items()):
            entry.crashes += instance != self._instance
            if entry.crashes == _CRASHES_TO_SUSPECT + _CRASHES_ALONE:
                del self._in_flight[number]
                fault = Fault(Cause.OTHER, "the server crashed each time it was sent this signal")
                self._answers.append((number, fault))
        self._instance = instance
        self._unsent, self._in_flight = self._in_flight | self._unsent, {}
        self._unsent_samples = sum(len(entry.item.signal) for entry in self._unsent.values())
        suspects = (n for n, entry in self._unsent.items() if entry.crashes >= _CRASHES_TO_SUSPECT)
        self._suspects = sorted(suspects, reverse=True)

    def _transmit(self, attempt: _Attempt) -> None:
        while self._suspects and not self._in_flight and self._suspects[-1] not in self._unsent:
            self._suspects.pop()
        numbers = list(self._unsent)
        if self._suspects:
            numbers = [] if self._in_flight else self._suspects[-1:]
        items: list[tuple[int, ItemT]] = []
        samples = 0
        for number, following in zip(numbers, [*numbers[1:], None], strict=False):
            entry = self._in_flight[number] = self._unsent.pop(number)
            items.append((number, entry.item))
            samples += len(entry.item.signal)
            full = samples >= _REQUEST_SAMPLES or len(items) == _REQUEST_ITEMS
            if full or following is None or self._unsent[following].route != entry.route:
                attempt.requests.put(partial(self._rpc.pack_request, entry.route, items))
                self._unsent_samples -= samples
                items, samples = [], 0

    def _take(self, response: bytes) -> None:
        for number, answer in self._rpc.unpack_response(response):
            if (entry := self._in_flight.get(number)) is None:
                continue
            if isinstance(answer, Fault) and answer.cause == Cause.MODEL:
                raise ModelError(answer.message)
            if isinstance(answer, Fault) and answer.retryable and not entry.route.live:
                raise _Broken(answer.message)
            del self._in_flight[number]
            self._answers.append((number, answer))
            if self._lost_at_s is not None:
                log.info("%s is back", self._connection.endpoint)
                self._lost_at_s = None

    def _recover(self, cause: str) -> None:
        self.close()
        server, now_s = self._connection.endpoint, time.monotonic()
        if cause == wire.STOPPING:  # An orderly stop casts no suspicion on what was in flight.
            self._unsent, self._in_flight = self._in_flight | self._unsent, {}
        if self._lost_at_s is None:
            self._lost_at_s = now_s
            log.warning("lost %s (%s); trying again for up to %g s", server, cause, self._retry_s)
        away_s = now_s - self._lost_at_s
        if away_s >= self._retry_s:
            raise ServerError(f"gave up on {server} after {self._retry_s:g} s: {cause}")
        time.sleep(min(0.05 + away_s / 4, 5))
        self._connection.reset(self._generation)
