"""Labels one read: maps its call, aligns the reference to the signal, and keeps what fits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from porecall.card import MedianScaling
from porecall.reads import Read
from porecall.scaling import find_scaling, stall_samples
from porecall_models.dataset import Source, Stretch
from porecall_models.kmers import LevelTable
from porecall_server.base_codes import encode
from porecall_server.signal_align import align_signal

#: Fit is judged over windows of this many bases, and a stretch has at least two windows' worth.
_WINDOW = 60
#: Unrelated sequences align with about half their bases wrong.
_MOST_CALL_ERRORS = 0.4
#: The mean distance from the expected levels. Well-labelled R9 signal has about 0.12.
_MOST_RESIDUAL = 0.25
#: A longer gap between call and reference is a real difference, or signal that was lost.
_LONGEST_GAP = 20
#: Where most of a read does not map, a shorter hit is likely to be another copy of a repeat.
_SURE_HIT_BASES = 3000
_LONGEST_DWELL = 600
_INSERTION, _DELETION, _MISMATCH = 1, 2, 8

UNMAPPED = "read does not map"
_TOO_SHORT = "too short a stretch"


@dataclass(frozen=True, eq=False)
class Draft:
    """A read's existing call, with where each base starts if the caller says."""

    bases: str
    starts: NDArray[np.int64] | None = None


def run_of(read: Read) -> str:
    return read.run.run_id or read.run.acquisition_id or read.file_name


class Labeller:
    """`dropped` counts the samples that were left out, by reason."""

    def __init__(self, mapper: Any, table: LevelTable) -> None:
        self._mapper, self._table = mapper, table
        self.dropped = Counter[str]()

    def label(self, read: Read, draft: Draft) -> list[Stretch]:
        hits = [hit for hit in self._mapper.map(draft.bases) if hit.is_primary]
        if not hits:
            self.dropped[UNMAPPED] += len(read.signal)
            return []
        if sum(hit.q_en - hit.q_st for hit in hits) < len(draft.bases) / 2:
            hits = [hit for hit in hits if hit.q_en - hit.q_st >= _SURE_HIT_BASES]
        if not hits:
            self.dropped["only a small part of the read maps"] += len(read.signal)
            return []
        starts = self._place(read, draft.bases) if draft.starts is None else draft.starts
        if starts is None:
            self.dropped["call does not fit the signal"] += len(read.signal)
            return []
        stretches: list[Stretch] = []
        taken = np.zeros(len(starts), np.bool_)
        counted = self.dropped.total()
        for hit in sorted(hits, key=lambda hit: -hit.mlen):
            if taken[hit.q_st : hit.q_en].mean() < 0.1:
                taken[hit.q_st : hit.q_en] = True
                stretches += self._label_hit(read, starts, hit)
        counted = self.dropped.total() - counted + sum(len(part.signal) for part in stretches)
        self.dropped["outside the mapped parts"] += max(len(read.signal) - counted, 0)
        return stretches

    def _place(self, read: Read, bases: str) -> NDArray[np.int64] | None:
        shift, scale = find_scaling(read, MedianScaling())
        first = stall_samples(read.signal, shift, scale, MedianScaling())
        aligned = align_signal(read.signal[first:], self._table.levels_of(encode(bases) % 4))
        return None if aligned is None else aligned.bounds[:-1] + first

    def _label_hit(self, read: Read, starts: NDArray[np.int64], hit: Any) -> Iterator[Stretch]:
        """Label each part of the mapping that lies between long gaps or unknown bases."""
        codes = encode(self._mapper.seq(hit.ctg, hit.r_st, hit.r_en))
        unknown, bases = codes[:: hit.strand] > 3, codes % 4
        bases = bases if hit.strand > 0 else 3 - bases[::-1]
        lengths, operations = np.array(hit.cigar[:: hit.strand]).T
        columns = np.repeat(operations, lengths)
        in_reference = columns != _INSERTION
        guide = starts[(hit.q_st + np.cumsum(columns != _DELETION)[in_reference] - 1).clip(0)]
        position = (np.cumsum(in_reference) - 1).clip(0)
        wrong = np.isin(columns, (_INSERTION, _DELETION, _MISMATCH))
        errors = np.bincount(position, wrong)
        gaps = np.bincount(position, wrong & (np.repeat(lengths, lengths) > _LONGEST_GAP))
        shift, scale = map(float, find_scaling(read, MedianScaling()))
        origin = Source(read.read_id, run_of(read), read.file_name, hit.ctg, shift, scale, 0, 1)
        origin = replace(origin, contig_start=hit.r_st, contig_end=hit.r_en)
        for part in _runs(~unknown & (gaps == 0)):
            if part.stop - part.start < 2 * _WINDOW:
                self.dropped[_TOO_SHORT] += int(np.ptp(guide[part]))
            else:
                yield from self._label_part(read, origin, bases[part], guide[part], errors[part])

    def _label_part(
        self,
        read: Read,
        origin: Source,
        bases: NDArray[np.uint8],
        guide: NDArray[np.int64],
        errors: NDArray[Any],
    ) -> Iterator[Stretch]:
        aligned = align_signal(read.signal, self._table.levels_of(bases), guide)
        if aligned is None:
            self.dropped["reference does not fit the signal"] += int(np.ptp(guide))
            return
        dwells = np.diff(aligned.bounds)
        faults = {
            "call and reference disagree": _around(errors) > _MOST_CALL_ERRORS,
            "signal is far from the expected levels": _around(np.abs(aligned.residuals))
            > _MOST_RESIDUAL,
            "strand stalled": dwells > _LONGEST_DWELL,
        }
        good = np.ones(len(bases), np.bool_)
        for reason, faulty in faults.items():
            self.dropped[reason] += int(dwells[good & faulty].sum())
            good &= ~faulty
        # The levels of the outermost bases depend on neighbours that are not known.
        good[:5] = good[-5:] = False
        source = replace(origin, fitted_shift=aligned.shift, fitted_scale=aligned.scale)
        for part in _runs(good):
            first, end = part.start, part.stop
            signal = read.signal[aligned.bounds[first] : aligned.bounds[end]]
            if end - first < 2 * _WINDOW or not source.scale:
                self.dropped[_TOO_SHORT] += len(signal)
                continue
            residuals = aligned.residuals[first:end].astype(np.float16)
            kept_dwells = dwells[first:end].astype(np.int32)
            yield Stretch(source, signal.copy(), bases[first:end], kept_dwells, residuals)


def _runs(flags: NDArray[np.bool_]) -> list[slice]:
    """Each run of set flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(first, end) for first, end in edges.reshape(-1, 2)]


def _around(values: NDArray[Any]) -> NDArray[np.float64]:
    """The mean over a window about each position."""
    return np.convolve(values, np.full(_WINDOW, 1 / _WINDOW), "same")
