"""Sets the qualities that a caller predicted beside the errors that it made."""

import math

import numpy as np
from numpy.typing import NDArray

from porecall_models.evaluation.mapping import DELETION, MATCH, UNKNOWN, MappedRead
from porecall_models.evaluation.results import Calibration, Quality, QualityBin

_ERROR_RATES = 10 ** (np.arange(256) / -10)
_WELL_FILLED_BASES, _WELL_FILLED_READS = 1000, 10
#: With this many errors, chance moves a bin by about 0.6 Phred.
_WELL_FILLED_ERRORS = 50


class QualityTally:
    """A substituted or inserted base is an error, and a deleted one is half to each neighbour.

    A read is as wrong as its usual identity says.
    """

    def __init__(self) -> None:
        #: [Phred, (bases, errors, substituted or inserted)]
        self._bases = np.zeros((len(_ERROR_RATES), 3))
        #: [Phred, (reads, bases, predicted errors, columns, errors, substituted or inserted)]
        self._reads = np.zeros((len(_ERROR_RATES), 6))

    def add(self, read: MappedRead) -> None:
        if not read.alignments or read.entry.qualities is None:
            return
        longest = read.alignments[0]
        qualities = np.frombuffer(read.entry.qualities, np.uint8)
        qualities = qualities[longest.query_start : longest.query_end]
        qualities = qualities[:: -1 if longest.reverse else 1]
        kinds = longest.columns[longest.in_query]
        known = kinds != UNKNOWN
        miscalled = known & (kinds != MATCH)
        after_gaps = longest.query_offsets[longest.columns == DELETION]
        counts = np.transpose(
            [
                np.bincount(qualities[chosen], minlength=len(_ERROR_RATES))
                for chosen in (known, np.append(after_gaps - 1, after_gaps), miscalled)
            ]
        ).astype(np.float64)
        counts[:, 1] = counts[:, 1] / 2 + counts[:, 2]
        self._bases += counts
        bases, _, miscalls = counts.sum(axis=0)
        predicted = counts[:, 0] @ _ERROR_RATES
        errors = longest.length - longest.matches
        phred = round(-10 * math.log10(predicted / bases))
        self._reads[phred] += (1, bases, predicted, longest.length, errors, miscalls)

    def quality(self) -> Quality | None:
        if not self._bases.any():
            return None
        by_base = [
            QualityBin(
                phred,
                int(bases),
                float(phred),
                _phred(errors, bases),
                _phred(miscalls, bases),
                _filled(bases >= _WELL_FILLED_BASES, bases * _ERROR_RATES[phred], errors),
            )
            for phred, (bases, errors, miscalls) in _used(self._bases)
        ]
        by_read = [
            QualityBin(
                phred,
                int(reads),
                round(10 * math.log10(bases / predicted), 2),
                _phred(errors, columns),
                _phred(miscalls, bases),
                _filled(reads >= _WELL_FILLED_READS, predicted, errors),
            )
            for phred, (reads, bases, predicted, columns, errors, miscalls) in _used(self._reads)
        ]
        return Quality(_calibration(by_base), _calibration(by_read))


def _used(table: NDArray[np.number]) -> list[tuple[int, list[float]]]:
    return [(phred, row) for phred, row in enumerate(table.tolist()) if row[0]]


def _phred(errors: float, bases: float) -> float:
    """A bin without errors is given half of one, so that its value is finite."""
    return round(max(10 * math.log10(bases / max(errors, 0.5)), 0.0), 2)


def _filled(enough: bool, predicted_errors: float, errors: float) -> bool:
    return bool(enough and max(predicted_errors, errors) >= _WELL_FILLED_ERRORS)


def _calibration(bins: list[QualityBin]) -> Calibration:
    gaps = [round(abs(one.predicted - one.observed), 2) for one in bins if one.well_filled]
    return Calibration(bins, max(gaps, default=None))
