"""Finds how far adapters and primers reach into the ends of reads."""

from collections.abc import Sequence

import numpy as np

from porecall.steps.kits import SEQUENCES, Primer
from porecall.steps.matching import END_BASES, Codes, Numbers, Rows, allowed_edits

#: The adapter's last so many bases, and how far into a read they are looked for. Its outer part is
#: often miscalled, and at the rear the strand slips from the pore after about ten bases of it.
_EITHER_END_PIECES = ((24, 100), (24, 45), (16, 28))
_REAR_PIECES = ((10, 16), (8, 13))
_RNA_SEARCH_BASES = 75
#: A primer may lie deep in a read, so a false one must be this many times rarer than an adapter.
_PRIMER_CAUTION = 10


def dna_reach(ends: Codes) -> Numbers:
    """For ends as `encode_ends` gives them, the adapter's bases at each: shape (2, reads)."""
    front, rear = _adapter_reach(ends.reshape(-1, END_BASES), _EITHER_END_PIECES).reshape(2, -1)
    return np.stack([front, np.maximum(rear, _adapter_reach(ends[1], _REAR_PIECES))])


def rna_reach(ends: Codes) -> Numbers:
    """What is left at the 3′ end after most of the adapter has been cut from the signal."""
    rear = _reach(Rows(ends[1, :, :_RNA_SEARCH_BASES]), SEQUENCES.rna_adapter)
    return np.stack([np.zeros_like(rear), rear])


def _reach(rows: Rows, pattern: str, caution: int = 1) -> Numbers:
    edits, ends = rows.search(pattern)
    places = caution * (rows.columns - len(pattern) + 1)
    return np.where(edits <= max(allowed_edits(len(pattern), places), 0), ends, 0)


def _adapter_reach(rows: Codes, pieces: Sequence[tuple[int, int]]) -> Numbers:
    found = [_reach(Rows(rows[:, :depth]), SEQUENCES.adapter[-size:]) for size, depth in pieces]
    reach: Numbers = np.max(found, axis=0)
    return reach


def primer_reach(ends: Codes, primers: Sequence[Primer]) -> Numbers:
    """As `dna_reach`, up to the end of the innermost primer."""
    codes = ends.reshape(-1, END_BASES)
    reach, rows = np.zeros(len(codes), np.intp), Rows(codes)
    for primer in primers:
        stem_ends = _reach(rows, primer.stem, _PRIMER_CAUTION)
        reach = np.maximum(reach, stem_ends)
        found = np.flatnonzero(stem_ends)
        # A tail must match by itself, or a good stem would pay for cutting the molecule's bases.
        for tail in primer.tails if len(found) else ():
            columns = stem_ends[found, None] + np.arange(len(tail) + len(tail) // 4)
            after = np.where(columns < END_BASES, codes[found[:, None], columns % END_BASES], 4)
            reach[found] = np.maximum(reach[found], stem_ends[found] + _reach(Rows(after), tail))
    return reach.reshape(2, -1)
