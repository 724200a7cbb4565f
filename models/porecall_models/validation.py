"""Measures a network on pieces of labelled signal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from porecall.card import ModelCard
from porecall.segments import Segment, SegmentCall
from porecall_models.calling import Runner, call_segments
from porecall_models.columns import align
from porecall_models.dataset import Stretch
from porecall_server.base_codes import spell

_PIECE_SAMPLES = 3000
#: A piece's label has this many spare bases at each end, which the call need not use.
_SPARE_BASES = 8


@dataclass(frozen=True, eq=False)
class Piece:
    segment: Segment
    label: bytes


@dataclass(frozen=True, eq=False)
class Comparison:
    #: Matches over alignment columns, all pieces together.
    identity: float
    #: For each called base: its quality, and the errors laid to it. A deletion is laid half to
    #: each of its neighbours.
    qualities: NDArray[np.uint8]
    errors: NDArray[np.float64]


def pieces_of(stretches: Sequence[Stretch], most_samples: int) -> list[Piece]:
    """Pieces of equal length where the stretches allow, spread evenly over all of them."""
    pieces = []
    for stretch in stretches:
        starts, source = np.cumsum(stretch.dwells) - stretch.dwells, stretch.source
        for first in range(0, max(len(stretch.signal) - _PIECE_SAMPLES, 0) + 1, _PIECE_SAMPLES):
            signal = stretch.signal[first : first + _PIECE_SAMPLES]
            low, high = starts.searchsorted([first, first + len(signal)])
            label = spell(stretch.bases[max(low - _SPARE_BASES, 0) : high + _SPARE_BASES])
            pieces.append(Piece(Segment(signal, source.shift, source.scale), label))
    count = min(len(pieces), most_samples // _PIECE_SAMPLES)
    return [pieces[index * len(pieces) // count] for index in range(count)]


def compare(run: Runner, card: ModelCard, pieces: Sequence[Piece]) -> Comparison:
    return compare_calls(pieces, call_segments(run, card, [piece.segment for piece in pieces]))


def compare_calls(pieces: Sequence[Piece], calls: Sequence[SegmentCall]) -> Comparison:
    matches = columns = 0
    errors = []
    for piece, call in zip(pieces, calls, strict=True):
        aligned = align(call.bases, piece.label, "truth")
        right, called = aligned.right, aligned.in_call
        matches += int(right.sum())
        # A call that is far too short is not excused the bases that it leaves out.
        columns += max(len(right), len(piece.label) - 3 * _SPARE_BASES)
        gaps = np.bincount(aligned.call_at[~called], minlength=len(call.bases) + 1)
        errors.append(~right[called] + (gaps[:-1] + gaps[1:]) / 2)
    qualities = np.frombuffer(b"".join(call.qualities for call in calls), np.uint8)
    return Comparison(matches / max(columns, 1), qualities, np.concatenate(errors))
