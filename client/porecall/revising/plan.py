"""Cuts a called read into stretches, and stitches their answers. No call is ever lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from msgspec.structs import replace as changed

from porecall.card import MergeDecoding, ModelCard
from porecall.connection import Offer
from porecall.pipeline import Answers, Work
from porecall.readers.sequence_files import Entry
from porecall.reads import Call, Outcome, Read, Record, State
from porecall.revising.anchors import place_call, words_of
from porecall.revising.calls import stated_qualities
from porecall.revising.sites import Sites
from porecall.revising.stretches import Draft, Stretch, moves_near
from porecall.segments import PreparedRead, SegmentCall, Uncallable, cut, prepare, stitch
from porecall.wire import Cause, Fault, Route

NO_CALL = "the read has no call in --calls"
NO_READ = "the call has no read in the input"
MISFIT = "the call does not fit its signal"
TOO_GOOD = "the call is of higher quality than the reviser can reach"
#: In Phred, over our own call's mean. Albacore claims up to 3.7 more for calls that are no better.
_MOST_QUALITY_LEAD = 4.5
#: Of the words that a call has and ours lacks, the share that revising may keep.
_WORD_BASES, _MOST_UPHELD = 13, 0.4
#: A caller's moves are believed if they mostly agree with our own call's this closely.
_MOVES_AGREE_SAMPLES = 100
#: A call that leaves out no more than this at an end of the read has trimmed nothing there.
_UNTRIMMED_SAMPLES = 50
#: What a base is given where its file has no qualities.
_NO_QUALITY = 0


@dataclass(frozen=True, eq=False)
class Plan:
    """What one record asks of the server, and how the answers become that record's new self."""

    finish: Callable[[Answers], Record]
    stretches: Sequence[Stretch] = ()


def settled(record: Record) -> Plan:
    return Plan(lambda _: record)


def as_it_stands(read: Read, entry: Entry, card: ModelCard, reason: str) -> Record:
    """Another caller's call, unchanged."""
    qualities = np.frombuffer(entry.qualities or bytes([_NO_QUALITY] * len(entry.bases)), np.uint8)
    no_starts = np.empty(0, np.int64)
    call = Call(entry.bases, qualities, no_starts, 0, len(read.signal), card, 0.0, 1.0, False)
    return Record(read.read_id, State.WRITTEN, call, reason)


def as_work(read: Read, plans: Sequence[Plan], reviser: Offer) -> Work[Stretch]:
    def finish(answers: Answers) -> Outcome:
        left = iter(answers)
        records = (one.finish(list(islice(left, len(one.stretches)))) for one in plans)
        return Outcome(read, tuple(records))

    stretches = [stretch for one in plans for stretch in one.stretches]
    return Work(read, finish, stretches, Route(reviser.card.name, reviser.fingerprint))


def plan(
    read: Read, record: Record, entry: Entry | None, card: ModelCard, sites: Sites | None
) -> Plan:
    """Revise `entry`, with the record's call as a second opinion; or without one, that call."""
    called = record.call
    assert called

    def unchanged(reason: str) -> Record:
        if entry:
            return replace(record, call=as_it_stands(read, entry, card, reason).call, reason=reason)
        # Its moves keep their own stride.
        marked = replace(called, model=changed(called.model, name=card.name), revised=False)
        return replace(record, call=marked, reason=reason)

    own = Draft(called.bases.encode(), called.qualities.tobytes(), called.starts)
    draft, opinion = _drafts(entry, own)
    if draft is None:
        return settled(unchanged(MISFIT))
    claimed = replace(called, qualities=np.frombuffer(draft.qualities, np.uint8)).mean_quality
    if claimed > called.mean_quality + _MOST_QUALITY_LEAD and opinion:
        return settled(unchanged(TOO_GOOD))
    if sites:
        draft = replace(draft, sites=sites.flags(draft.bases.decode()))
    try:
        prepared = _cover(prepare(read, card), called, draft)
    except Uncallable as reason:
        return settled(unchanged(str(reason)))
    stretches = []
    for segment, (step, _) in zip(prepared.segments(), prepared.spans, strict=True):
        first = prepared.first_sample + step * card.stride
        span = first, first + len(segment.signal)
        stretches.append(Stretch(segment, draft.within(*span), opinion and opinion.within(*span)))
    if any(len(one.call.bases) > len(one.signal) for one in stretches):
        return settled(unchanged(MISFIT))

    def finish(answers: Answers) -> Record:
        try:
            call = _stitched(prepared, stretches, answers)
        except Uncallable as reason:
            return unchanged(str(reason))
        if isinstance(card.decoding, MergeDecoding):  # It never hears our call, and changes little.
            is_better = False
        elif opinion:
            is_better = _is_upheld(draft.bases, opinion.bases, call.bases.encode())
        else:
            is_known = card.revising and called.model.name in card.revising.callers
            is_better = not is_known and claimed > call.mean_quality
        return unchanged(TOO_GOOD) if is_better else replace(record, call=call)

    return Plan(finish, stretches)


def _drafts(entry: Entry | None, own: Draft) -> tuple[Draft | None, Draft | None]:
    """The call to revise, unless it does not fit the signal, and a second opinion on it."""
    if entry is None:
        return own, None
    # A part of our own call, as from an earlier run, must not be heard as two witnesses.
    if (at := own.bases.find(entry.bases.encode())) >= 0:
        return own.part(at, at + len(entry.bases)), None
    return _placed(entry, own), own


def _placed(entry: Entry, own: Draft) -> Draft | None:
    bases = entry.bases.encode()
    starts = place_call(bases, own.bases, own.starts)
    if starts is None:
        return None
    moved = entry.starts
    if moved is not None and (np.diff(moved) >= 0).all():
        starts = moved if np.median(np.abs(moved - starts)) < _MOVES_AGREE_SAMPLES else starts
    return Draft(bases, stated_qualities(entry), starts)


def _is_upheld(given: bytes, own: bytes, revised: bytes) -> bool:
    """Whether the reviser so often sides with a call against ours that it can only spoil it."""
    given_words, own_words, revised_words = (
        words_of(bases, _WORD_BASES) for bases in (given, own, revised)
    )
    disputed = given_words[~np.isin(given_words, own_words)]
    return bool(np.isin(disputed, revised_words).sum() > _MOST_UPHELD * len(disputed))


def _cover(prepared: PreparedRead, called: Call, draft: Draft) -> PreparedRead:
    """Cut only the signal that the call lies on, so that what was trimmed from it stays out."""
    card, first, end = prepared.card, called.first_sample, called.end_sample
    if draft.starts[0] - called.starts[0] > _UNTRIMMED_SAMPLES:
        first = int(draft.starts[0])
    if called.starts[-1] - draft.starts[-1] > _UNTRIMMED_SAMPLES:
        end = int(draft.starts[-1]) + card.stride
    if end - first < card.stride:
        raise Uncallable(State.FILTERED, "too short")
    lengths = end - first, card.segment_samples, card.overlap_samples
    spans = cut(*(samples // card.stride for samples in lengths))
    read = replace(prepared.read, signal=prepared.read.signal[:end])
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
