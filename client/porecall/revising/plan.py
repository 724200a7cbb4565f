"""Cuts a called read into stretches, and stitches their answers. No call is ever lost."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from msgspec.structs import replace as changed

from porecall.card import ModelCard
from porecall.connection import Offer
from porecall.pipeline import Answers, Work
from porecall.readers.sequence_files import Entry
from porecall.reads import Call, Outcome, Read, Record, State
from porecall.revising.anchors import place_call
from porecall.revising.sites import Sites
from porecall.revising.stretches import Draft, Stretch, moves_near
from porecall.segments import PreparedRead, SegmentCall, Uncallable, cut, prepare, stitch
from porecall.wire import Cause, Fault, Route

NO_CALL = "the read has no call in --calls"
NO_READ = "the call has no read in the input"
MISFIT = "the call does not fit its signal"
TOO_GOOD = "the call is of higher quality than the reviser can reach"
#: In Phred, over our own call's mean. Albacore claims up to 3.7 more for calls that are no better.
_MOST_QUALITY_LEAD = 3.75
#: A caller's moves are believed if they mostly agree with our own call's this closely.
_MOVES_AGREE_SAMPLES = 100
#: A call that leaves out no more than this at an end of the read has trimmed nothing there.
_UNTRIMMED_SAMPLES = 50
#: What a base is given where its file has no qualities.
_NO_QUALITY = 0


@dataclass(frozen=True)
class Models:
    reviser: Offer
    #: The reviser's card, under a name that also says whose calls it revised. Output bears this.
    card: ModelCard


def as_it_stands(read: Read, entry: Entry, card: ModelCard, reason: str) -> Outcome:
    """Another caller's call, unchanged."""
    qualities = np.frombuffer(entry.qualities or bytes([_NO_QUALITY] * len(entry.bases)), np.uint8)
    no_starts = np.empty(0, np.int64)
    call = Call(entry.bases, qualities, no_starts, 0, len(read.signal), card, 0.0, 1.0, False)
    return Outcome(read, (Record(read.read_id, State.WRITTEN, call, reason),))


def finished(outcome: Outcome) -> Work[Stretch]:
    return Work(outcome.read, lambda _: outcome)


def plan(
    read: Read, called: Call, entry: Entry | None, models: Models, sites: Sites | None
) -> Work[Stretch]:
    """Revise `entry`, with our own call as a second opinion; or without one, our own call."""
    own = Draft(called.bases.encode(), called.qualities.tobytes(), called.starts)
    unchanged = partial(_unchanged, read, entry or called, models.card)
    draft = _placed(entry, own) if entry else own
    if draft is None:
        return finished(unchanged(MISFIT))
    claimed = replace(called, qualities=np.frombuffer(draft.qualities, np.uint8)).mean_quality
    if claimed > called.mean_quality + _MOST_QUALITY_LEAD:
        return finished(unchanged(TOO_GOOD))
    if sites:
        draft = replace(draft, sites=sites.flags(draft.bases.decode()))
    try:
        prepared = _cover(prepare(read, models.card), draft, own)
    except Uncallable as reason:
        return finished(unchanged(str(reason)))
    stretches = []
    for segment, (step, _) in zip(prepared.segments(), prepared.spans, strict=True):
        first = prepared.first_sample + step * models.card.stride
        span = first, first + len(segment.signal)
        stretches.append(
            Stretch(segment, draft.within(*span), own.within(*span) if entry else None)
        )
    if any(len(one.call.bases) > len(one.signal) for one in stretches):
        return finished(unchanged(MISFIT))

    def finish(answers: Answers) -> Outcome:
        try:
            call = _stitched(prepared, stretches, answers)
        except Uncallable as reason:
            return unchanged(str(reason))
        return Outcome(read, (Record(read.read_id, State.WRITTEN, call),))

    reviser = models.reviser
    return Work(read, finish, stretches, Route(reviser.card.name, reviser.fingerprint))


def _unchanged(read: Read, call: Entry | Call, card: ModelCard, reason: str) -> Outcome:
    if isinstance(call, Entry):
        return as_it_stands(read, call, card, reason)
    # Its moves keep their own stride.
    model = changed(call.model, name=card.name)
    marked = replace(call, model=model, revised=False)
    return Outcome(read, (Record(read.read_id, State.WRITTEN, marked, reason),))


def _placed(entry: Entry, own: Draft) -> Draft | None:
    bases = entry.bases.encode()
    starts = place_call(bases, own.bases, own.starts)
    if starts is None:
        return None
    moved = entry.starts
    if moved is not None and (np.diff(moved) >= 0).all():
        starts = moved if np.median(np.abs(moved - starts)) < _MOVES_AGREE_SAMPLES else starts
    # A file without qualities often holds one value throughout.
    qualities = entry.qualities if entry.qualities and len(set(entry.qualities)) > 1 else b""
    return Draft(bases, qualities, starts)


def _cover(prepared: PreparedRead, draft: Draft, own: Draft) -> PreparedRead:
    """Cut only the signal that the call lies on, so that what was trimmed from it stays out."""
    read, card, first = prepared.read, prepared.card, prepared.first_sample
    if draft.starts[0] - own.starts[0] > _UNTRIMMED_SAMPLES:
        first = int(draft.starts[0])
    if own.starts[-1] - draft.starts[-1] > _UNTRIMMED_SAMPLES:
        read = replace(read, signal=read.signal[: draft.starts[-1] + card.stride])
    lengths = len(read.signal) - first, card.segment_samples, card.overlap_samples
    if lengths[0] < card.stride:
        raise Uncallable(State.FILTERED, "too short")
    spans = cut(*(samples // card.stride for samples in lengths))
    return replace(prepared, read=read, first_sample=first, spans=spans)


def _stitched(prepared: PreparedRead, stretches: list[Stretch], answers: Answers) -> Call:
    """A stretch that does not fit, such as a stall, keeps its bases. Other faults stop the read."""
    faults = [answer for answer in answers if isinstance(answer, Fault)]
    for fault in faults:
        if fault.cause != Cause.MISFIT or len(faults) == len(answers):
            raise Uncallable(State.FAILED, fault.message)
    calls = [
        _kept(stretch, prepared.card.stride) if isinstance(answer, Fault) else answer
        for stretch, answer in zip(stretches, answers, strict=True)
    ]
    return replace(stitch(prepared, calls), revised=True)


def _kept(stretch: Stretch, stride: int) -> SegmentCall:
    call = stretch.call
    moves = moves_near(call.starts // stride, len(stretch.signal) // stride)
    if moves is None:
        raise Uncallable(State.FAILED, MISFIT)
    qualities = call.qualities or bytes([_NO_QUALITY] * len(call.bases))
    return SegmentCall(call.bases, qualities, moves.tobytes())
