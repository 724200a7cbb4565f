"""Cuts a read into overlapping segments, and stitches their calls back together by moves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from porecall import rna
from porecall.card import ModelCard, PicoampScaling
from porecall.reads import Call, Read, State
from porecall.scaling import find_scaling, stall_samples

#: About five bases' worth, after the stall. Dorado also discards calls of fewer than five.
MIN_SAMPLES = 50
MIN_BASES = 5


class Uncallable(Exception):
    """A read gives no call, for a reason that concerns it alone."""

    def __init__(self, state: State, reason: str) -> None:
        super().__init__(reason)
        self.state = state


# There is one of these two for every few thousand samples, and a Struct is the quickest to make.
class Segment(Struct, frozen=True, eq=False, gc=False):
    """Raw samples. The network sees (signal - shift) / scale."""

    signal: NDArray[np.int16]
    shift: float
    scale: float


class SegmentCall(Struct, frozen=True, gc=False):
    bases: bytes
    #: One Phred value a base.
    qualities: bytes
    #: One byte a step: 1 where a base starts.
    moves: bytes


@dataclass(frozen=True, eq=False)
class PreparedRead:
    read: Read
    card: ModelCard
    shift: float
    scale: float
    first_sample: int
    #: Each segment's first and end step, counted from `first_sample`.
    spans: list[tuple[int, int]]

    def segments(self) -> list[Segment]:
        signal, stride = self.read.signal[self.first_sample :], self.card.stride
        return [
            Segment(signal[a * stride : b * stride], self.shift, self.scale) for a, b in self.spans
        ]


def prepare(read: Read, card: ModelCard) -> PreparedRead:
    """Find the read's scaling, trim its stall and cut the rest."""
    if read.fault:
        raise Uncallable(State.FAILED, read.fault)
    if read.signal.dtype != np.int16 or read.signal.ndim != 1:
        raise Uncallable(State.FAILED, "the signal is not a one-dimensional array of int16")
    if len(read.signal) < MIN_SAMPLES:
        raise Uncallable(State.FILTERED, "too short")
    if isinstance(card.scaling, PicoampScaling) and not read.is_calibrated:
        raise Uncallable(State.FAILED, "no valid calibration to picoamperes")
    adapter = rna.adapter_samples(read.signal, card.chemistry) if card.is_rna else 0
    strand = replace(read, signal=read.signal[adapter:]) if adapter else read
    shift, scale = find_scaling(strand, card.scaling)
    if not scale or (read.signal[0] == read.signal[-1] and not np.ptp(read.signal)):
        raise Uncallable(State.FILTERED, "flat signal")
    first_sample = (
        adapter if card.is_rna else stall_samples(read.signal, shift, scale, card.scaling)
    )
    steps = (len(read.signal) - first_sample) // card.stride
    if steps * card.stride < MIN_SAMPLES:
        raise Uncallable(State.FILTERED, "too short")
    spans = cut(steps, card.segment_samples // card.stride, card.overlap_samples // card.stride)
    return PreparedRead(read, card, shift, scale, first_sample, spans)


def cut(steps: int, longest: int, overlap: int) -> list[tuple[int, int]]:
    """Cover the steps with the fewest spans that overlap exactly, all of one length within 1."""
    count = max(1, -(-(steps - overlap) // (longest - overlap)))
    starts = [index * (steps - overlap) // count for index in range(count + 1)]
    return [(starts[index], starts[index + 1] + overlap) for index in range(count)]


def stitch(prepared: PreparedRead, calls: Sequence[SegmentCall]) -> Call:
    """Keep from each segment the bases that start on its side of the middle of each overlap."""
    spans, read, stride = prepared.spans, prepared.read, prepared.card.stride
    joins = [(before[1] + after[0]) // 2 for before, after in pairwise(spans)]
    bounds = pairwise([0, *joins, spans[-1][1]])
    bases, qualities, moves = [], [], []
    for call, (start, stop), (first, end) in zip(calls, spans, bounds, strict=True):
        count = np.count_nonzero(np.frombuffer(call.moves, np.bool_))
        if not len(call.bases) == len(call.qualities) == count or len(call.moves) != stop - start:
            raise Uncallable(State.FAILED, "the server's answer does not fit the signal")
        kept = slice(
            call.moves.count(1, 0, first - start), count - call.moves.count(1, end - start)
        )
        bases.append(call.bases[kept])
        qualities.append(call.qualities[kept])
        moves.append(call.moves[first - start : end - start])
    (steps,) = np.frombuffer(b"".join(moves), np.bool_).nonzero()
    if len(steps) < MIN_BASES:
        raise Uncallable(State.FILTERED, "too short")
    order = -1 if prepared.card.is_rna else 1  # RNA passes the pore 3′ first.
    return Call(
        bases=b"".join(bases)[::order].decode("ascii"),
        qualities=np.frombuffer(b"".join(qualities)[::order], np.uint8),
        starts=prepared.first_sample + stride * steps,
        first_sample=prepared.first_sample,
        end_sample=len(read.signal),
        model=prepared.card,
        shift_pa=(prepared.shift + read.pa_offset) * read.pa_scale,
        scale_pa=prepared.scale * read.pa_scale,
    )
