"""One gRPC stream to one replica: the work that it holds, and how fast it answers."""

import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc

from porecall import wire
from porecall.errors import PorecallError
from porecall.replica import Replica, explain
from porecall.wire import Route

_FINAL = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
}
#: A replica's speed is that of about this much of its latest busy time, if it has had the second.
_SPEED_MEMORY_S, _SPEED_LEAST_S = 5.0, 0.05
#: A replica that lacked a model may have been given it by then.
_REFUSAL_S = 60.0
#: The pause of a replica that holds the others up doubles from the first of these to the second.
_FIRST_REST_S, _LONGEST_REST_S = 1.0, 60.0
#: Live work is not held back for room, but is for a replica that is this far behind.
_LIVE_BEHIND_S = 2.0


@dataclass(frozen=True)
class End:
    cause: str
    #: Whether another stream to that replica would end likewise.
    is_final: bool = False


#: A lane, when something came on it, and what: the server's instance, a response, or the end.
Arrival = tuple["Lane", float, str | bytes | End]


class Lane:
    """A thread moves what comes on the stream to `arrivals`. All else is for its owner's thread."""

    def __init__(
        self, replica: Replica, method: str, arrivals: "queue.SimpleQueue[Arrival]"
    ) -> None:
        self.replica, self.window_samples = replica, replica.window_samples
        #: Empty until the server has accepted the stream.
        self.instance = ""
        #: By number, oldest first: each item's samples, and when it was sent.
        self.held: dict[int, tuple[int, float]] = {}
        self.held_samples = 0
        #: When it last showed life, and since when an answer has been awaited.
        self.heard_s = self.waiting_since_s = time.monotonic()
        self.is_closed = False
        #: By route, with None for all: why the replica refused it, and until when that holds.
        self._refusals: dict[Route | None, tuple[PorecallError, float]] = {}
        self._timed_samples = self._timed_s = 0.0
        self._has_answered = self._is_overtaken = False
        self._rest_s, self._rests_until_s = _FIRST_REST_S, -math.inf
        #: Each is packed only when gRPC is ready for it, so that waiting signal is not copied.
        self._requests: queue.SimpleQueue[Callable[[], bytes] | None] = queue.SimpleQueue()
        call = replica.open_stream(method, (pack() for pack in iter(self._requests.get, None)))
        self._cancel = call.cancel
        threading.Thread(target=self._listen, args=(call, arrivals), daemon=True).start()

    def _listen(self, call: Any, arrivals: "queue.SimpleQueue[Arrival]") -> None:
        try:
            if instance := dict(call.initial_metadata() or ()).get(wire.INSTANCE_KEY):
                arrivals.put((self, time.monotonic(), instance))
            for response in call:
                arrivals.put((self, time.monotonic(), response))
            end = End("it ended the stream")
        except grpc.RpcError as error:
            end = End(explain(error), error.code() in _FINAL)
        arrivals.put((self, time.monotonic(), end))

    def send(self, samples: dict[int, int], pack: Callable[[], bytes], now_s: float) -> None:
        """`samples` has those of each item in the request, by number."""
        if not self.held:
            self.waiting_since_s = now_s
        for number, count in samples.items():
            if number not in self.held:
                self.held[number] = count, now_s
                self.held_samples += count
        self._requests.put(pack)

    def settle(self, numbers: list[int], at_s: float, is_work: bool) -> None:
        """These are answered. Refusals are not `is_work`, and say nothing of its speed."""
        samples = sum(self.held.pop(number, (0,))[0] for number in numbers)
        self.held_samples -= samples
        # The first answer may have waited for a model to load.
        if is_work and self._has_answered:
            took_s = max(at_s - self.waiting_since_s, 0)
            kept = math.exp(-took_s / _SPEED_MEMORY_S)
            self._timed_samples = kept * self._timed_samples + samples
            self._timed_s = kept * self._timed_s + took_s
        self._has_answered |= is_work
        self.heard_s, self.waiting_since_s = at_s, max(at_s, self.waiting_since_s)
        if self._is_overtaken and not self.held:
            self._is_overtaken, self._rests_until_s = False, at_s + self._rest_s

    @property
    def speed(self) -> float:
        """Samples a second while it has work, or zero if that is not yet known."""
        return self._timed_samples / self._timed_s if self._timed_s > _SPEED_LEAST_S else 0.0

    def behind_s(self, now_s: float) -> float:
        """How long it has held its oldest item."""
        return now_s - next(iter(self.held.values()))[1] if self.held else 0.0

    def has_room(self, route: Route, now_s: float) -> bool:
        if route.live:
            return self.behind_s(now_s) < _LIVE_BEHIND_S
        return self.held_samples < self.window_samples

    def overtake(self, now_s: float) -> None:
        """Others will do its work. It rests until it has done that too, and for a while after."""
        again = now_s - self._rests_until_s < _LONGEST_REST_S
        self._rest_s = min(2 * self._rest_s, _LONGEST_REST_S) if again else _FIRST_REST_S
        self._is_overtaken = True

    def is_resting(self, now_s: float) -> bool:
        return self._is_overtaken or now_s < self._rests_until_s

    def refuse(self, route: Route | None, error: PorecallError, now_s: float) -> None:
        self._refusals[route] = error, now_s + _REFUSAL_S

    def refusal(self, route: Route | None, now_s: float) -> PorecallError | None:
        if self._refusals:
            for key in None, route:
                if key in self._refusals and now_s < self._refusals[key][1]:
                    return self._refusals[key][0]
        return None

    def close(self) -> None:
        self.is_closed = True
        self._cancel()
        self._requests.put(None)
