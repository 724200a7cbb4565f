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
    """A base is wrong if it is substituted or inserted, or comes straight after a deletion.

    A read is as wrong as its usual identity says, so there every deleted base counts.
    """

    def __init__(self) -> None:
        #: [Phred, (bases, wrong, substituted or inserted)]
        self._bases = np.zeros((len(_ERROR_RATES), 3), np.int64)
        #: [Phred, (reads, bases, predicted errors, columns, errors, substituted or inserted)]
        self._reads = np.zeros((len(_ERROR_RATES), 6))

    def add(self, read: MappedRead) -> None:
        if not read.alignments or read.entry.qualities is None:
            return
        longest = read.alignments[0]
        direction = -1 if longest.reverse else 1
        columns, in_query = longest.columns[::direction], longest.in_query[::direction]
        kinds, after_deletion = columns[in_query], np.roll(columns == DELETION, 1)[in_query]
        qualities = np.frombuffer(read.entry.qualities, np.uint8)
        qualities = qualities[longest.query_start : longest.query_end]
        known = kinds != UNKNOWN
        miscalled = known & (kinds != MATCH)
        counts = np.transpose(
            [
                np.bincount(qualities[chosen], minlength=len(_ERROR_RATES))
                for chosen in (known, miscalled | (known & after_deletion), miscalled)
            ]
        )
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
                _phred(wrong, bases),
                _phred(miscalls, bases),
                _filled(bases >= _WELL_FILLED_BASES, bases * _ERROR_RATES[phred], wrong),
            )
            for phred, (bases, wrong, miscalls) in _used(self._bases)
        ]
        by_read = [
            QualityBin(
                phred,
                int(reads),
                round(abs(10 * math.log10(predicted / bases)), 2),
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
    return round(abs(10 * math.log10(max(errors, 0.5) / bases)), 2)


def _filled(enough: bool, predicted_errors: float, errors: float) -> bool:
    return bool(enough and max(predicted_errors, errors) >= _WELL_FILLED_ERRORS)


def _calibration(bins: list[QualityBin]) -> Calibration:
    gaps = [round(abs(one.predicted - one.observed), 2) for one in bins if one.well_filled]
    return Calibration(bins, max(gaps, default=None))
