"""Carries any RPC's items to the replicas, keeps what is unanswered, and sends it again."""

import logging
import math
import queue
import time
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Generic

from msgspec import Struct

from porecall import wire
from porecall.connection import Connection
from porecall.errors import ModelError, PorecallError, ServerError
from porecall.lane import Arrival, End, Lane
from porecall.replica import CONNECT_S, Refused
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
#: Larger requests cost a fast server less. Only those of bare signal are sure to fit a message.
_LARGE_REQUEST_SAMPLES = {wire.BasecallRpc.method: 600_000}
_REQUEST_ITEMS = 1000
#: More replicas do not make a window larger than this.
_MAX_WINDOW_SAMPLES = 128_000_000
#: Several replicas answer out of order, and need this much more window than the sum of their own.
_WINDOW_SLACK = 1.5
#: How often the replicas and the clocks are looked at.
_TICK_S = 0.05
#: An idle replica takes over work that has waited twice as long as a window takes there, and at
#: least the first of these. The second holds while its speed is unknown.
_OVERTAKE_S, _OVERTAKE_BLIND_S = 0.5, 5.0
_ALL = "all replicas"


class _Entry(Struct, Generic[ItemT], gc=False):
    route: Route
    item: ItemT
    samples: int
    #: The lane that should answer it.
    lane: Lane | None = None
    #: The server processes that were lost while they held it, and have not been seen since.
    crashed: frozenset[str] = frozenset()


class Stream(Generic[ItemT, AnswerT]):
    """Every item sent is received exactly once, as an answer or a `Fault`. For one thread."""

    def __init__(
        self, connection: Connection, rpc: Rpc[ItemT, AnswerT], retry_s: float = RETRY_S
    ) -> None:
        self._connection, self._rpc, self._retry_s = connection, rpc, retry_s
        largest = min(_LARGE_REQUEST_SAMPLES.get(rpc.method, 0), connection.window_samples // 12)
        self._request_samples = max(_REQUEST_SAMPLES, largest)
        self._numbers = count()
        self._owed: dict[int, _Entry[ItemT]] = {}
        self._unsent: OrderedDict[int, _Entry[ItemT]] = OrderedDict()
        self._unsent_samples = 0
        self._suspects: set[int] = set()
        self._answers: list[tuple[int, AnswerT | Fault]] = []
        #: By their replicas' keys.
        self._lanes: dict[str, Lane] = {}
        self._arrivals: queue.SimpleQueue[Arrival] = queue.SimpleQueue()
        self._growth = 1.0
        self._ticked_s = self._broke_s = -math.inf
        #: The last fault, and the time since the first, if nothing has been answered since.
        self._trouble: PorecallError | None = None
        self._away_s = 0.0
        self._notices = connection.notices
        #: Whether it was this stream that told of the wait, and so is to tell of its end.
        self._told_of_wait = False

    def window(self, samples: int) -> int:
        """Scale a window that suits the catalogue's one replica to all that are at work."""
        return max(samples, min(int(samples * self._growth), _MAX_WINDOW_SAMPLES))

    def send(self, route: Route, item: ItemT) -> int:
        """Give the number that the item's answer will bear."""
        number = next(self._numbers)
        self._owed[number] = self._unsent[number] = entry = _Entry(route, item, len(item.signal))
        self._unsent_samples += entry.samples
        return number

    def receive(self, wait: bool, until_s: float = math.inf) -> list[tuple[int, AnswerT | Fault]]:
        """The answers that have come. With `wait`, at least one, unless none is owed or
        `time.monotonic()` reaches `until_s`."""
        while self._owed:
            while not self._arrivals.empty():
                self._take(*self._arrivals.get())
            now_s = time.monotonic()
            if now_s - self._ticked_s >= _TICK_S:
                self._tick(now_s)
            must_wait = wait and not self._answers and now_s < until_s
            self._transmit(now_s, everything=must_wait)
            if not must_wait or self._answers:
                break
            with suppress(queue.Empty):
                self._take(*self._arrivals.get(timeout=min(_TICK_S, until_s - now_s)))
        answers, self._answers = self._answers, []
        return answers

    def abandon(self) -> None:
        """Give up what is still owed. Its answers will never be received."""
        for each in self._owed, self._unsent, self._suspects, self._answers:
            each.clear()
        self._unsent_samples = 0

    def close(self) -> None:
        self._end_wait()
        while self._lanes:
            self._lanes.popitem()[1].close()

    # Sending

    def _transmit(self, now_s: float, everything: bool) -> None:
        if self._suspects:
            self._transmit_suspects(now_s)
            return
        while self._unsent and (everything or self._unsent_samples >= self._request_samples):
            route = next(iter(self._unsent.values())).route
            if not (lanes := self._candidates(route, now_s)):
                return
            lane = lanes[0] if len(lanes) == 1 else _soonest(lanes)
            if not lane.has_room(route, now_s):
                return
            most = self._request_samples
            if len(lanes) > 1:  # A window is three batches. Little work is shared out too.
                work = self._unsent_samples + sum(one.held_samples for one in lanes)
                most = min(most, lane.window_samples // 3, work // len(lanes))
            numbers, samples = [], 0
            for number, entry in self._unsent.items():
                if entry.route != route:
                    break
                numbers.append(number)
                if (samples := samples + entry.samples) >= most or len(numbers) == _REQUEST_ITEMS:
                    break
            self._send_on(lane, numbers, now_s)

    def _transmit_suspects(self, now_s: float) -> None:
        """Each goes alone, to a replica that has shown life since the last loss."""
        for number in sorted(self._suspects.intersection(self._unsent)):
            entry = self._unsent[number]
            lanes = self._candidates(entry.route, now_s)
            if not (lane := next((lane for lane in lanes if not lane.held), None)):
                return
            if lane.heard_s < self._broke_s:
                self._close(lane)  # The next tick opens another, which will show it.
            elif len(entry.crashed) < _CRASHES_TO_SUSPECT + _CRASHES_ALONE:
                self._send_on(lane, [number], now_s)
            else:
                fault = Fault(Cause.OTHER, "the server crashed each time it was sent this signal")
                self._answer(number, fault)

    def _candidates(self, route: Route, now_s: float) -> list[Lane]:
        able = [
            lane
            for lane in self._lanes.values()
            if lane.instance and not (lane.is_closed or lane.refusal(route, now_s))
        ]
        return [lane for lane in able if not lane.is_resting(now_s)] or able

    def _send_on(self, lane: Lane, numbers: list[int], now_s: float) -> None:
        samples, items = {}, []
        for number in numbers:
            entry = self._unsent.pop(number)
            entry.lane, samples[number] = lane, entry.samples
            items.append((number, entry.item))
        self._unsent_samples -= sum(samples.values())
        lane.send(samples, partial(self._rpc.pack_request, entry.route, items), now_s)

    def _take_back(self, lane: Lane, numbers: Iterable[int]) -> None:
        """Put those that the lane should answer at the front of the queue."""
        for number in sorted(numbers, reverse=True):
            if (entry := self._owed.get(number)) and entry.lane is lane:
                entry.lane, self._unsent[number] = None, entry
                self._unsent.move_to_end(number, last=False)
                self._unsent_samples += entry.samples

    # Receiving

    def _take(self, lane: Lane, at_s: float, arrival: str | bytes | End) -> None:
        if lane.is_closed:
            return
        if isinstance(arrival, bytes):
            self._take_response(lane, at_s, arrival)
        elif isinstance(arrival, str):
            self._begin(lane, at_s, arrival)
        elif arrival.is_final:
            server = "it" if len(self._lanes) > 1 else self._connection.endpoint
            refusal = f"{server} refused the work: {arrival.cause}"
            lane.close()
            lane.refuse(None, ServerError(refusal), at_s)
            self._take_back(lane, lane.held)
        else:
            self._lose(lane, arrival.cause)

    def _take_response(self, lane: Lane, at_s: float, response: bytes) -> None:
        replies = self._rpc.unpack_response(response)
        is_work, cause = False, ""
        for number, answer in replies:
            entry = self._owed.get(number)
            if not isinstance(answer, Fault):
                is_work = True
            elif entry and answer.cause == Cause.MODEL:
                lane.refuse(entry.route, ModelError(answer.message), at_s)
                self._take_back(lane, [number])
                continue
            elif entry and answer.retryable and not entry.route.live:
                cause = answer.message
                self._take_back(lane, [number])
                continue
            if entry and number in lane.held:
                self._answer(number, answer)
        lane.settle([number for number, _ in replies], at_s, is_work)
        if cause:
            self._lose(lane, cause)
        elif self._answers:
            self._trouble, self._away_s = None, 0.0
            self._notices.forget(lane.replica.address)
            if self._end_wait():
                log.info("%s is back", self._connection.endpoint)

    def _answer(self, number: int, answer: AnswerT | Fault) -> None:
        entry = self._owed.pop(number)
        if entry.lane is None:
            del self._unsent[number]
            self._unsent_samples -= entry.samples
        if entry.crashed:
            self._suspects.discard(number)
        self._answers.append((number, answer))

    # Replicas that come and go

    def _begin(self, lane: Lane, at_s: float, instance: str) -> None:
        if lane.replica.instance not in ("", instance):  # Its channel has reconnected to another.
            self._close(lane)
            self._connection.discovery.drop(lane.replica)
            return
        lane.instance, lane.heard_s = instance, at_s
        for number, entry in self._owed.items():
            if instance in entry.crashed:  # Only the connection was lost.
                entry.crashed -= {instance}
                if len(entry.crashed) < _CRASHES_TO_SUSPECT:
                    self._suspects.discard(number)
        self._connection.count_replicas(sum(bool(one.instance) for one in self._lanes.values()))
        self._measure_growth(at_s)

    def _close(self, lane: Lane) -> None:
        lane.close()
        del self._lanes[lane.replica.key]
        self._take_back(lane, lane.held)

    def _lose(self, lane: Lane, cause: str) -> None:
        self._close(lane)
        # Another stream may have met this loss long before, and seen the replica come back.
        is_fresh = self._connection.discovery.drop(lane.replica)
        is_orderly = cause == wire.STOPPING  # That casts no suspicion on what was in flight.
        if not is_orderly:
            self._broke_s = time.monotonic()
            for number in lane.held.keys() & self._owed.keys():
                (entry := self._owed[number]).crashed |= {lane.instance}
                if len(entry.crashed) >= _CRASHES_TO_SUSPECT:
                    self._suspects.add(number)
        self._trouble, address = ServerError(cause), lane.replica.address
        # Replicas that are all stuck may well be lost and found in turn.
        if all(one.is_closed for one in self._lanes.values()) or self._away_s > STUCK_S:
            self._wait_for(self._trouble, is_fresh)
        elif is_fresh and self._notices.is_news(address):
            level = logging.INFO if is_orderly else logging.WARNING
            log.log(level, "lost a replica at %s (%s); the others take its work", address, cause)

    def _wait_for(self, trouble: PorecallError, is_fresh: bool = True) -> None:
        server = self._connection.endpoint
        if is_fresh and self._notices.is_news(_ALL):
            self._told_of_wait = True
            limit = f" for up to {self._retry_s:g} s" if self._retry_s < math.inf else ""
            log.warning("lost %s (%s); trying again%s", server, trouble, limit)
        self._trouble = trouble
        if self._away_s >= self._retry_s:
            raise ServerError(f"gave up on {server} after {self._retry_s:g} s: {trouble}")

    def _end_wait(self) -> bool:
        if had_told := self._told_of_wait:
            self._told_of_wait = False
            self._notices.forget(_ALL)
        return had_told

    def _tick(self, now_s: float) -> None:
        # Time that the caller spent elsewhere does not count, as no replica was looked for in it.
        self._away_s += min(now_s - self._ticked_s, 1) if self._trouble else 0
        self._ticked_s = now_s
        for lane in list(self._lanes.values()):
            limit_s = STUCK_S if lane.instance else CONNECT_S
            if lane.is_closed:
                if not lane.refusal(None, now_s):
                    self._close(lane)
            elif (lane.held or not lane.instance) and now_s - lane.waiting_since_s > limit_s:
                self._lose(lane, f"it gave no answer in {limit_s} s")
        for replica in self._connection.discovery.replicas():
            if replica.key not in self._lanes:
                self._lanes[replica.key] = Lane(replica, self._rpc.method, self._arrivals)
        self._measure_growth(now_s)
        if self._owed:
            self._check_service(now_s)
            self._overtake(now_s)

    def _oldest_route(self) -> Route | None:
        return next((entry.route for entry in (self._unsent or self._owed).values()), None)

    def _measure_growth(self, now_s: float) -> None:
        if (route := self._oldest_route()) and self._connection.window_samples:
            lanes = self._candidates(route, now_s)
            windows = sum(lane.window_samples for lane in lanes) / self._connection.window_samples
            self._growth = windows * (_WINDOW_SLACK if len(lanes) > 1 else 1)

    def _check_service(self, now_s: float) -> None:
        """Raise if no replica can take the work, and there is no use in waiting for one."""
        discovery, server = self._connection.discovery, self._connection.endpoint
        route = self._oldest_route()
        refusals = {lane: lane.refusal(route, now_s) for lane in self._lanes.values()}
        if None in refusals.values():
            for lane, refusal in refusals.items():
                if refusal and self._notices.is_news(text := f"{lane.replica.address}: {refusal}"):
                    log.warning("going on without %s", text)
            return
        if refusal := next(iter(refusals.values()), None):
            if len(refusals) >= self._connection.most_replicas and not discovery.lacks_a_name:
                raise refusal
            self._wait_for(refusal)
            return
        reasons = discovery.reasons()
        if all(isinstance(reason, Refused) for reason in reasons):
            raise ServerError(f"{server} refused the work: {reasons[0]}")
        if trouble := next(filter(None, reasons), self._trouble):
            self._wait_for(trouble)

    def _overtake(self, now_s: float) -> None:
        """Sending an item twice is harmless, so no replica need idle while another lags."""
        if len(self._lanes) < 2 or self._suspects or not (route := self._oldest_route()):
            return
        lanes = [one for one in self._candidates(route, now_s) if not one.is_resting(now_s)]
        if not (idle := [lane for lane in lanes if not lane.held]):
            return
        windows_s = [lane.window_samples / lane.speed for lane in idle if lane.speed]
        patience_s = max(2 * min(windows_s), _OVERTAKE_S) if windows_s else _OVERTAKE_BLIND_S
        for lane in self._lanes.values():
            if lane.behind_s(now_s) > patience_s and not lane.is_closed:
                if not lane.is_resting(now_s):
                    lane.overtake(now_s)
                self._take_back(lane, lane.held)


def _soonest(lanes: list[Lane]) -> Lane:
    """The one that will be out of work first. One of unknown speed counts as the fastest."""
    fastest = max(lane.speed for lane in lanes) or 1.0
    return min(lanes, key=lambda lane: (lane.held_samples / (lane.speed or fastest), -lane.speed))
