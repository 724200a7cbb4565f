"""Tells which of a set of barcodes a read carries.

Shared k-mers pick a few candidates for each end, and only those are aligned, with their flanks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from porecall.reads import Call
from porecall.steps.kits import Design
from porecall.steps.matching import (
    END_BASES,
    Codes,
    Numbers,
    Rows,
    allowed_edits,
    encode,
    find_inside,
    kmers,
)

NONE = -1

_K = 5
#: Votes are counted within three neighbouring blocks, so that they come from one place.
_BLOCK_BASES = 16
#: The bases of each flank that vote with a barcode.
_VOTING_FLANK_BASES = 2
_MAX_CANDIDATES = 4
#: Farther out, the outer flank is cut with the adapter or, in rapid kits, is miscalled.
_OUTER_BASES = 8
#: The share of a barcode that may be wrong, and the same for the only copy in an accurate call.
_MAX_ERROR, _MAX_ERROR_ALONE = 0.25, 0.17
#: A call is accurate from this mean quality on.
_ACCURATE_QUALITY = 15
#: The same between its flanks, where it cannot slide to a better fit.
_MAX_ERROR_IN_PLACE = 0.3
#: Flanks count in the middle of a read if they are 95% right, as in Dorado.
_INSIDE_BASES_AN_EDIT = 20


class _Fit(NamedTuple):
    """How well a barcode and its flanks fit each of some ends."""

    edits: Numbers
    #: The edits beyond those of the flanks alone.
    own_edits: Numbers
    length: Numbers
    reach: Numbers


class Classifier:
    """`barcodes` are of one length. With `both_ends`, a read must show its barcode twice."""

    def __init__(self, design: Design, barcodes: Sequence[str], both_ends: bool) -> None:
        self._design, self._both_ends = design, both_ends
        self._outer = design.outer[-_OUTER_BASES:]
        self._barcodes = encode("".join(barcodes)).reshape(len(barcodes), -1)
        self._count, self._length = self._barcodes.shape
        #: The lead that the best barcode needs over the next, as in Dorado.
        self._margin = 3 if self._length >= 16 else 2
        self._voters = np.zeros((4**_K, self._count), np.uint8)
        before = self._outer[-_VOTING_FLANK_BASES:]
        for index, barcode in enumerate(barcodes):
            for inner in design.inners:
                numbers = kmers(encode(before + barcode + inner[:_VOTING_FLANK_BASES]), _K)
                self._voters[numbers, index] = 1
        self._min_votes = min(len(numbers), 3 * _BLOCK_BASES) // 4

    @property
    def is_specific(self) -> bool:
        """Whether the barcodes and flanks are long enough not to turn up by chance."""
        length = len(self._outer) + self._length + min(map(len, self._design.inners))
        return allowed_edits(length, END_BASES * self._count) >= 0

    def classify(self, calls: Sequence[Call], ends: Codes) -> tuple[Numbers, Numbers]:
        """Each read's barcode or NONE, and how far it reaches into each end: shape (2, reads)."""
        searched = 2 if self._design.both_ends else 1
        found, reach = np.full(ends.shape[:2], NONE), np.zeros(ends.shape[:2], np.intp)
        errors = np.ones(ends.shape[:2])
        for side in range(searched):
            found[side], reach[side], errors[side] = self._best(ends[side])
        chosen = found.max(axis=0)
        chosen[((found != chosen) & (found != NONE)).any(axis=0)] = NONE
        is_doubtful = (found == NONE).any(axis=0) & (errors.min(axis=0) > _MAX_ERROR_ALONE)
        for read in np.flatnonzero(is_doubtful & (chosen != NONE)).tolist():
            if calls[read].mean_quality >= _ACCURATE_QUALITY:
                chosen[read] = NONE
        chosen[self._with_flanks_inside([call.bases for call in calls])] = NONE
        # Once the barcode is known, a poorer copy at the other end is no longer a matter of chance.
        sides, reads = np.nonzero((found[:searched] == NONE) & (chosen != NONE))
        fit = self._fit(ends[sides, reads], np.arange(len(reads)), chosen[reads])
        is_found = _is_beyond_chance(fit, 1)
        reach[sides, reads] = np.where(is_found, fit.reach, 0)
        if self._both_ends:
            error = self._error(ends[sides, reads], chosen[reads], fit.own_edits)
            chosen[reads[~is_found | (error > _MAX_ERROR)]] = NONE
        return chosen, np.where(chosen != NONE, reach, 0)

    def _best(self, ends: Codes) -> tuple[Numbers, Numbers, NDArray[np.float64]]:
        """For each end, its barcode or NONE, that barcode's reach, and its share of errors."""
        rows, barcodes = self._candidates(ends)
        fit = self._fit(ends, rows, barcodes)
        order = np.lexsort((fit.edits, rows))
        is_first = np.diff(rows[order], prepend=-1) != 0
        is_last = np.diff(rows[order], append=-1) != 0
        # Custom barcodes may differ by less than the margin, and can then be told only when exact.
        margins = np.where(fit.edits[order] == 0, 1, self._margin)
        is_clear = is_last | (np.diff(fit.edits[order], append=0) >= margins)
        best = order[is_first & is_clear & _is_beyond_chance(fit, self._count)[order]]
        errors = np.ones(len(ends))
        errors[rows[best]] = self._error(ends[rows[best]], barcodes[best], fit.own_edits[best])
        best = best[errors[rows[best]] <= _MAX_ERROR]
        found, reach = np.full(len(ends), NONE), np.zeros(len(ends), np.intp)
        found[rows[best]], reach[rows[best]] = barcodes[best], fit.reach[best]
        return found, reach, errors

    def _candidates(self, ends: Codes) -> tuple[Numbers, Numbers]:
        """Pairs of an end and a barcode that has at least half the votes of that end's best."""
        numbers = kmers(ends, _K).T
        blocks = np.zeros((-(-len(numbers) // _BLOCK_BASES), len(ends), self._count), np.uint8)
        for offset in range(_BLOCK_BASES):
            some = numbers[offset::_BLOCK_BASES]
            blocks[: len(some)] += self._voters.take(some, axis=0)
        votes = (blocks[:-2] + blocks[1:-1] + blocks[2:]).max(axis=0)
        ranked = np.argsort(~votes, axis=1, kind="stable")[:, :_MAX_CANDIDATES]
        top = np.take_along_axis(votes, ranked, axis=1)
        rows, ranks = np.nonzero((2 * top >= top[:, :1]) & (top[:, :1] >= self._min_votes))
        return rows, ranked[rows, ranks]

    def _fit(self, ends: Codes, rows: Numbers, barcodes: Numbers) -> _Fit:
        """Align each barcode to its row of the ends, with the inner flank that suits that row."""
        inners, blank, all_ends = self._design.inners, "N" * self._length, Rows(ends)
        flank_edits = np.array([all_ends.search(self._outer, blank, each)[0] for each in inners])
        lengths = len(self._outer) + self._length + np.array([len(each) for each in inners])
        suited = (flank_edits / lengths[:, None]).argmin(axis=0)[rows]
        edits, reach = np.zeros((2, len(rows)), np.intp)
        for index, inner in enumerate(inners):
            own = suited == index
            pattern = self._outer, self._barcodes[barcodes[own]], inner
            edits[own], reach[own] = Rows(ends[rows[own]]).search(*pattern)
        return _Fit(edits, edits - flank_edits[suited, rows], lengths[suited], reach)

    def _error(self, ends: Codes, barcodes: Numbers, own_edits: Numbers) -> NDArray[np.float64]:
        """The share of each barcode that is wrong in its end, or 1 if it is not in its place."""
        edits, _ = Rows(ends).search(self._barcodes[barcodes])
        return np.where(own_edits <= _MAX_ERROR_IN_PLACE * self._length, edits / self._length, 1.0)

    def _with_flanks_inside(self, sequences: Sequence[str]) -> list[int]:
        """The reads that are several molecules, which may be of different samples."""
        insides, reads = [bases[END_BASES:] for bases in sequences], list[int]()
        for inner in self._design.inners:
            is_enough = len(inner) >= 2 * _INSIDE_BASES_AN_EDIT
            pattern = inner if is_enough else self._design.outer + "N" * self._length + inner
            if edits := len(pattern.replace("N", "")) // _INSIDE_BASES_AN_EDIT:
                reads += (match.sequence for match in find_inside(insides, pattern, edits))
        return reads


def _is_beyond_chance(fit: _Fit, barcodes: int) -> NDArray[np.bool_]:
    limits = [allowed_edits(length, END_BASES * barcodes) for length in fit.length.tolist()]
    return fit.edits <= np.array(limits, np.intp)
