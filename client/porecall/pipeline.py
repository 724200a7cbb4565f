"""The way of a read: choose its model, cut it, have its segments called, and stitch them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from porecall.connection import Offer
from porecall.reads import Outcome, Read, Record, Run, State
from porecall.segments import PreparedRead, Segment, SegmentCall, Uncallable, prepare, stitch
from porecall.stream import Stream
from porecall.wire import Fault, Route

#: What a read costs in memory besides its signal, in samples' worth.
_READ_OVERHEAD_SAMPLES = 1000

#: Gives a run's model, or why it has none.
Choose = Callable[[Run], Offer | str]


@dataclass(eq=False)
class _Pending:
    read: Read
    prepared: PreparedRead | Uncallable
    answers: list[SegmentCall | Fault | None] = field(default_factory=list)
    unanswered: int = 0

    @property
    def samples(self) -> int:
        return self.read.signal.size + _READ_OVERHEAD_SAMPLES


class _Window:
    """The reads that are being called, oldest first."""

    def __init__(self, stream: Stream[Segment, SegmentCall], limit_samples: int) -> None:
        self._stream, self._limit_samples = stream, limit_samples
        self._reads: deque[_Pending] = deque()
        self._samples = 0
        self._places: dict[int, tuple[_Pending, int]] = {}

    def admit(self, read: Read, model: Offer | str) -> None:
        try:
            if isinstance(model, str):
                raise Uncallable(State.FAILED, read.fault or model)
            pending = _Pending(read, prepared := prepare(read, model.card))
            route = Route(model.card.name, model.fingerprint)
            for place, segment in enumerate(prepared.segments()):
                self._places[self._stream.send(route, segment)] = pending, place
            pending.unanswered = len(prepared.spans)
            pending.answers = [None] * pending.unanswered
        except Uncallable as reason:
            pending = _Pending(read, reason.with_traceback(None))
        self._reads.append(pending)
        self._samples += pending.samples

    def release(self, everything: bool) -> Iterator[Outcome]:
        """Yield the outcomes that are ready, and wait for more until there is room for a read."""
        while self._reads:
            if not self._reads[0].unanswered:
                self._samples -= self._reads[0].samples
                yield _outcome(self._reads.popleft())
            elif not self._collect(wait=everything or self._is_full()):
                return

    def _is_full(self) -> bool:
        # What is answered of the oldest read is left out, so that the next one can start before
        # a read larger than the window has quite finished.
        oldest = self._reads[0]
        answered = oldest.samples - oldest.samples * oldest.unanswered // len(oldest.answers)
        return self._samples - answered >= self._limit_samples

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
    window, source = _Window(stream, window_samples), iter(reads)
    while True:
        try:
            read = next(source)
            window.admit(read, choose(read.run))
        except StopIteration:
            break
        except Exception:  # The reads before a faulty source's error are still owed.
            yield from window.release(everything=True)
            raise
        yield from window.release(everything=False)
    yield from window.release(everything=True)


def _outcome(pending: _Pending) -> Outcome:
    read = pending.read
    try:
        if isinstance(pending.prepared, Uncallable):
            raise pending.prepared
        if fault := next((answer for answer in pending.answers if isinstance(answer, Fault)), None):
            raise Uncallable(State.FAILED, fault.message)
        calls = [answer for answer in pending.answers if isinstance(answer, SegmentCall)]
        record = Record(read.read_id, State.WRITTEN, stitch(pending.prepared, calls))
    except Uncallable as reason:
        record = Record(read.read_id, reason.state, reason=str(reason))
        reason.__traceback__ = None  # It would hold the read's signal in a cycle.
    return Outcome(read, (record,))
