"""Lays bases on their signal, by the levels that a reviser expects of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porecall.segments import Segment
from porecall_server.arrays import Codes, Floats
from porecall_server.base_codes import kmer_codes
from porecall_server.signal_align import Alignment, align_signal

#: A part of a reviser's graph: [rows, features] in, and [rows, any] out.
Part = Callable[[Floats], Floats]

#: A base's level depends on this many bases on each side of it.
FLANK_BASES = 4
KMER_BASES = 2 * FLANK_BASES + 1
#: A level, the variance of events about it, and the logarithm of the noise within them.
PORE_VALUES = 3
LEAST_BASES = 30
#: A fitted scale this many times off the read's own says that the bases are not this signal's.
_MOST_GAIN = 2.0


def one_hot(kmers: NDArray[np.int64], length: int = KMER_BASES) -> Floats:
    """[k-mers, 4 · length], with the first base first."""
    letters = kmers[:, None] >> np.arange(2 * length - 2, -1, -2) & 3
    return np.eye(4, dtype=np.float32).take(letters, axis=0).reshape(len(kmers), -1)


def tabulate(pore: Part) -> Floats:
    """Run the pore network on every k-mer, in pieces that stay in cache."""
    tail = 6
    rows = one_hot(np.arange(4**tail))
    pieces = []
    for head in one_hot(np.arange(4 ** (KMER_BASES - tail)), KMER_BASES - tail):
        rows[:, : len(head)] = head
        pieces.append(pore(rows))
    table = np.concatenate(pieces)
    if table.shape != (4**KMER_BASES, PORE_VALUES):
        raise ValueError(f"its pore network gives {table.shape[1:]} values for each k-mer")
    table[:, 1] = np.exp(table[:, 1])
    return table


@dataclass(frozen=True, eq=False)
class Placed:
    bases: Codes
    alignment: Alignment
    #: On the levels' scale.
    signal: Floats


def place(segment: Segment, bases: Codes, starts: NDArray[Any], pore: Floats) -> Placed | None:
    """None if the bases are too few, or do not fit."""
    if len(bases) < LEAST_BASES:
        return None
    levels = pore[kmer_codes(bases % 4, KMER_BASES, FLANK_BASES), 0]
    found = align_signal(segment.signal, levels, starts, quick=True)
    if found is None or not 1 / _MOST_GAIN < found.scale / segment.scale < _MOST_GAIN:
        return None
    signal = (segment.signal - np.float32(found.shift)) / np.float32(found.scale)
    return Placed(bases, found, signal)
