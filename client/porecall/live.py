"""Calls the starts of reads that are still in their pores, soon or not at all."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from porecall.connection import Connection, Offer
from porecall.pipeline import plan_read
from porecall.reads import Outcome, Read
from porecall.segments import Segment, SegmentCall
from porecall.stream import Stream
from porecall.wire import BasecallRpc, Cause, Fault, Route

log = logging.getLogger(__name__)

TIMEOUT_S = 1.0
#: After the first, warnings of missed reads come no more often than this.
_WARNING_S = 10
_WARM_UP_SEGMENTS, _WARM_UP_SAMPLES, _WARM_UP_S = 16, 3000, 120


class LiveCaller:
    """For one thread. While it is open, the server keeps other clients' batches short."""

    def __init__(self, connection: Connection, model: Offer, timeout_s: float = TIMEOUT_S) -> None:
        self._model, self._timeout_s = model, timeout_s
        self._route = Route(model.card.name, model.fingerprint, live=True)
        # A run goes on whether or not its reads are called, so the server is never given up.
        self._stream = Stream[Segment, SegmentCall](connection, BasecallRpc(), math.inf)
        self._missed: Counter[str] = Counter()
        self._warned_s = -math.inf
        self._warm_up()

    def call(self, reads: Sequence[Read]) -> Iterator[list[Outcome]]:
        """Yield outcomes as they come. Within the time limit each read has one. It fails if the
        server is too busy or too late, and is then never sent again."""
        until_s = time.monotonic() + self._timeout_s
        works = [plan_read(read, self._model) for read in reads]
        numbers = [[self._stream.send(self._route, item) for item in one.items] for one in works]
        places = {number: place for place, its in enumerate(numbers) for number in its}
        late = Fault(Cause.OTHER, f"the server gave no answer in {self._timeout_s:g} s")
        answers: dict[int, SegmentCall | Fault] = {}
        try:
            yield [one.finish(()) for one in works if not one.items]
            while len(answers) < len(places):
                arrived = self._stream.receive(True, until_s)
                arrived = arrived or [(number, late) for number in places if number not in answers]
                self._report([answer for _, answer in arrived if isinstance(answer, Fault)])
                answers.update(arrived)
                yield [
                    works[place].finish([answers[number] for number in numbers[place]])
                    for place in dict.fromkeys(places[number] for number, _ in arrived)
                    if all(number in answers for number in numbers[place])
                ]
        finally:
            self._stream.abandon()

    def close(self) -> None:
        self._stream.close()

    def _warm_up(self) -> None:
        """The server loads the model and learns its speed before any read has to wait."""
        signal = np.random.default_rng(0).normal(0, 100, _WARM_UP_SAMPLES).astype(np.int16)
        for _ in range(_WARM_UP_SEGMENTS):
            self._stream.send(self._route, Segment(signal, 0, 100))
        until_s = time.monotonic() + _WARM_UP_S
        while self._stream.receive(True, until_s):
            pass
        self._stream.abandon()

    def _report(self, faults: list[Fault]) -> None:
        self._missed.update(fault.message for fault in faults)
        if self._missed and time.monotonic() - self._warned_s >= _WARNING_S:
            for cause, count in self._missed.items():
                log.warning("%d live segments were not called: %s", count, cause)
            self._missed.clear()
            self._warned_s = time.monotonic()
