"""Finds the replicas behind an endpoint's names, and goes on looking for new ones.

A name may have many addresses, and a load balancer may hide many replicas behind one. So each name
is resolved again and again, and each address gets new connections, which are kept if they reach a
process that is not yet known. Every search has a thread of its own, so a dead address holds up
nothing. Searches start only when replicas are asked for, so an idle client makes no traffic.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from porecall.errors import ServerError
from porecall.replica import Endpoint, Mismatch, Replica, Unreachable

log = logging.getLogger(__name__)

MAX_REPLICAS = 64
#: The pause between searches grows from the first of these to the second, or to the third while
#: something that was found is still there.
_FIRST_PAUSE_S, _MISSING_PAUSE_S, _FOUND_PAUSE_S = 0.05, 2.0, 10.0
#: A replica that is dropped sooner than this after it was found is not asked again at once.
_SHORT_LIFE_S = 1.0
#: The first search of an address ends after this many connections that bring nothing new.
_FIRST_MISSES = 4
#: Any search ends after this many connections that fail.
_FAILURES = 3


@dataclass(eq=False)
class _Search:
    """Something that is tried again and again: a name's look-up, or the calls to an address."""

    due_s: float = 0.0
    pause_s: float = _FIRST_PAUSE_S
    is_running: bool = False
    #: Why the last try failed.
    fault: Exception | None = None
    has_warned: bool = False


@dataclass(eq=False)
class _Place(_Search):
    #: The keys of the replicas that were last reached through this address.
    keys: set[str] = field(default_factory=set)
    misses: int = _FIRST_MISSES
    needs_restart: bool = False


@dataclass(eq=False)
class _Name(_Search):
    places: dict[str, _Place] = field(default_factory=dict)


class Discovery:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._names = {name: _Name() for name in endpoint.names}
        self._replicas: dict[str, Replica] = {}
        self._found_s: dict[str, float] = {}
        self._changed = threading.Condition()
        self._is_closed = False

    def replicas(self) -> list[Replica]:
        """Those that are known. Asking starts due searches, and warns of unusable servers."""
        with self._changed:
            if self._is_closed:
                raise ServerError(f"the connection to {self._endpoint} has been closed")
            self._start_due()
            for name in self._names.values() if self._replicas else ():
                for address, place in name.places.items():
                    if isinstance(place.fault, Mismatch):
                        _warn(place, address, place.fault)
            return list(self._replicas.values())

    def wait(self, timeout_s: float) -> bool:
        """Wait for news from a search, and say whether any is still going on."""
        with self._changed:
            self._start_due()
            self._changed.wait(timeout_s)
            names = self._names.values()
            return any(each.is_running for name in names for each in (name, *name.places.values()))

    def search_again(self) -> None:
        """Forget old faults, and make every search due."""
        now_s = time.monotonic()
        with self._changed:
            for name in self._names.values():
                name.due_s, name.fault = now_s, None
                for place in name.places.values():
                    place.due_s, place.fault, place.misses = now_s, None, _FIRST_MISSES

    def reasons(self) -> list[Unreachable | None]:
        """For each name, why none of its addresses answered. None if one did, or may yet."""
        with self._changed:
            return [_reason(name) for name in self._names.values()]

    @property
    def lacks_a_name(self) -> bool:
        with self._changed:
            return not all(map(_has_found, self._names.values()))

    def report_missing(self) -> None:
        """Warn, once each, of the names at which nothing has answered."""
        with self._changed:
            for text, name in self._names.items():
                if not (_has_found(name) or isinstance(reason := _reason(name), Mismatch)):
                    _warn(name, text, reason or "it has not answered")

    def rank(self, replica: Replica) -> int:
        """The place of a replica's name among those that the user gave."""
        with self._changed:
            reached = [
                any(replica.key in place.keys for place in name.places.values())
                for name in self._names.values()
            ]
        return [*reached, True].index(True)

    def drop(self, replica: Replica) -> bool:
        """It has failed; say whether that is news. Its channel closes when its last stream ends."""
        with self._changed:
            if self._replicas.get(replica.key) is not replica:
                return False
            del self._replicas[replica.key]
            now_s = time.monotonic()
            was_short = now_s - self._found_s.pop(replica.key) < _SHORT_LIFE_S
            for name in self._names.values():
                for place in name.places.values():
                    if replica.key in place.keys:
                        place.keys.remove(replica.key)
                        place.needs_restart = True
                        for search in name, place:
                            search.pause_s = _FIRST_PAUSE_S
                            search.due_s = now_s + (_SHORT_LIFE_S if was_short else _FIRST_PAUSE_S)
        return True

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            replicas, self._replicas = self._replicas, {}
        for replica in replicas.values():
            replica.close()

    def _start_due(self) -> None:
        for text, name in self._names.items():
            self._start(name, partial(self._resolve, text, name))
            for address, place in name.places.items():
                self._start(place, partial(self._call, text, address, place))

    def _start(self, search: _Name | _Place, action: Callable[[], None]) -> None:
        if not (search.is_running or self._is_closed or time.monotonic() < search.due_s):
            search.is_running, search.due_s = True, 0
            threading.Thread(target=self._run, args=(search, action), daemon=True).start()

    def _run(self, search: _Name | _Place, action: Callable[[], None]) -> None:
        fault = None
        try:
            action()
        except Exception as error:  # It is raised on the thread that needs a replica.
            fault = error
        with self._changed:
            search.is_running, search.fault = False, fault
            has_found = _has_found(search)
            longest_s = _FOUND_PAUSE_S if has_found else _MISSING_PAUSE_S
            shortest_s = _SHORT_LIFE_S if has_found else _FIRST_PAUSE_S
            search.pause_s = min(max(search.pause_s * 1.5, shortest_s), longest_s)
            if not search.due_s:  # Otherwise it was asked for meanwhile.
                search.due_s = time.monotonic() + search.pause_s
            self._changed.notify_all()

    def _resolve(self, text: str, name: _Name) -> None:
        addresses = self._endpoint.resolve(text)[: 4 * MAX_REPLICAS]
        with self._changed:
            name.places = {address: name.places.get(address) or _Place() for address in addresses}
            self._start_due()

    def _call(self, name: str, address: str, place: _Place) -> None:
        least, misses, failures = place.misses, 0, 0
        if not self._endpoint.has_replicas:
            place.misses = 0
            if least or not place.keys:
                self._call_only_server(name, address, place)
            return
        door, place.misses = self._endpoint.meet(name, address), 0
        # A balancer that takes n known replicas and a new one in turn needs n + 1 connections.
        while misses < max(least, len(place.keys) + 1) and not self._is_closed:
            try:
                misses = 0 if self._keep(Replica(address, door), place) else misses + 1
            except Unreachable as error:  # It may still lead to one that is stopping.
                if not error.may_pass or (failures := failures + 1) == _FAILURES:
                    raise

    def _call_only_server(self, name: str, address: str, place: _Place) -> None:
        if place.needs_restart:
            self._endpoint.restart()
        try:
            self._keep(Replica(address, self._endpoint.meet(name, address)), place)
        except Unreachable:
            for replica in list(self._replicas.values()):
                self.drop(replica)
            place.needs_restart = True
            raise

    def _keep(self, replica: Replica, place: _Place) -> bool:
        with self._changed:
            known = self._replicas.get(replica.key)
            is_new = not (known or self._is_closed or len(self._replicas) >= MAX_REPLICAS)
            if known:
                known.listing, known.listed_s = replica.listing, replica.listed_s
            elif is_new:
                self._replicas[replica.key], self._found_s[replica.key] = replica, time.monotonic()
            if known or is_new:
                place.keys.add(replica.key)
                place.needs_restart, place.fault = False, None
            self._changed.notify_all()
        if not is_new:
            replica.close()
        return is_new


def _has_found(search: _Name | _Place) -> bool:
    places = search.places.values() if isinstance(search, _Name) else [search]
    return any(place.keys for place in places)


def _reason(name: _Name) -> Unreachable | None:
    """Of a name's addresses, some may be unused, as with IPv6. Those say least."""
    faults = [place.fault for place in name.places.values()] or [name.fault]
    reasons = []
    for fault in filter(None, faults):
        if not isinstance(fault, Unreachable):
            raise fault
        reasons.append(fault)
    if len(reasons) < len(faults):
        return None
    return min(reasons, key=lambda reason: (not isinstance(reason, Mismatch), not reason.may_pass))


def _warn(search: _Search, where: str, reason: object) -> None:
    if not search.has_warned:
        search.has_warned = True
        log.warning("going on without %s: %s", where, reason)
