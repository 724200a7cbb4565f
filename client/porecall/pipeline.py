"""The way of a read: choose its model, cut it, have its segments called, and stitch them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from msgspec import Struct

from porecall.connection import Offer
from porecall.reads import Outcome, Read, Record, Run, State
from porecall.segments import PreparedRead, Segment, SegmentCall, Uncallable, prepare, stitch
from porecall.stream import Stream
from porecall.wire import Fault, ItemT, Route

#: What a read costs in memory besides its signal, in samples' worth.
_READ_OVERHEAD_SAMPLES = 1000
_NOWHERE = Route("", "")

#: Gives a run's model, or why it has none.
Choose = Callable[[Run], Offer | str]


Answers = Sequence[SegmentCall | Fault]


@dataclass(frozen=True, eq=False)
class Work(Generic[ItemT]):
    """What one read asks of the server, and how the answers become its outcome."""

    read: Read
    #: Is given each item's answer or `Fault`, in the items' order.
    finish: Callable[[Sequence[Any]], Outcome]
    items: Sequence[ItemT] = ()
    route: Route = _NOWHERE


class _Pending(Struct):
    work: Work[Any]
    answers: list[Any]
    unanswered: int
    samples: int


class _Window(Generic[ItemT]):
    """The reads that are with the server, oldest first."""

    def __init__(self, stream: Stream[ItemT, Any], limit_samples: int) -> None:
        self._stream, self._limit_samples = stream, limit_samples
        self._reads: deque[_Pending] = deque()
        self._samples = 0
        self._places: dict[int, tuple[_Pending, int]] = {}

    def admit(self, work: Work[ItemT]) -> None:
        samples = work.read.signal.size + _READ_OVERHEAD_SAMPLES
        pending = _Pending(work, [None] * len(work.items), len(work.items), samples)
        for place, item in enumerate(work.items):
            self._places[self._stream.send(work.route, item)] = pending, place
        self._reads.append(pending)
        self._samples += pending.samples

    def release(self, everything: bool) -> Iterator[Outcome]:
        """Yield the outcomes that are ready, and wait for more until there is room for a read."""
        while self._reads:
            if not self._reads[0].unanswered:
                done = self._reads.popleft()
                self._samples -= done.samples
                yield done.work.finish(done.answers)
            elif not self._collect(wait=everything or self._is_full()):
                return

    def _is_full(self) -> bool:
        # What is answered of the oldest read is left out, so that the next one can start before
        # a read larger than the window has quite finished.
        oldest = self._reads[0]
        answered = oldest.samples - oldest.samples * oldest.unanswered // len(oldest.answers)
        return self._samples - answered >= self._stream.window(self._limit_samples)

    def _collect(self, wait: bool) -> bool:
        answers = self._stream.receive(wait)
        for number, answer in answers:
            pending, place = self._places.pop(number)
            pending.answers[place] = answer
            pending.unanswered -= 1
        return bool(answers)


def call_reads(
    reads: Iterable[Read], choose: Choose, stream: Stream[Segment, SegmentCall], window_samples: int
) -> Iterator[Outcome]:
    """Yield one outcome for each read, in input order."""
    return do_work((plan_read(read, choose(read.run)) for read in reads), stream, window_samples)


def do_work(
    works: Iterable[Work[ItemT]], stream: Stream[ItemT, Any], window_samples: int
) -> Iterator[Outcome]:
    window, source = _Window(stream, window_samples), iter(works)
    while True:
        try:
            window.admit(next(source))
        except StopIteration:
            break
        except Exception:  # The reads before a faulty source's error are still owed.
            yield from window.release(everything=True)
            raise
        yield from window.release(everything=False)
    yield from window.release(everything=True)


def plan_read(read: Read, model: Offer | str) -> Work[Segment]:
    try:
        if isinstance(model, str):
            raise Uncallable(State.FAILED, read.fault or model)
        prepared = prepare(read, model.card)
    except Uncallable as reason:
        outcome = Outcome(read, (Record(read.read_id, reason.state, reason=str(reason)),))
        return Work(read, lambda _: outcome)
    route = Route(model.card.name, model.fingerprint)
    return Work(read, partial(_outcome, prepared), prepared.segments(), route)


def _outcome(prepared: PreparedRead, answers: Answers) -> Outcome:
    read = prepared.read
    try:
        calls = []
        for answer in answers:
            if isinstance(answer, Fault):
                raise Uncallable(State.FAILED, answer.message)
            calls.append(answer)
        record = Record(read.read_id, State.WRITTEN, stitch(prepared, calls))
    except Uncallable as reason:
        record = Record(read.read_id, reason.state, reason=str(reason))
    return Outcome(read, (record,))
