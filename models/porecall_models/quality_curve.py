"""Fits the curve that turns a decoder's raw qualities into the error rates really seen."""

import math

import numpy as np
from numpy.typing import NDArray

from porecall.card import Quality

#: Chance then moves a point by about 0.35 Phred.
_ERRORS_A_POINT = 150
_TOP_RAW = 60.0


def fit_quality_curve(raw: NDArray[np.uint8], errors: NDArray[np.float64]) -> Quality | None:
    """Pool neighbouring raw values until each pool has enough errors and the rates fall steadily.

    Beyond the outermost pools the curve is flat. Gives None where there are too few errors to tell.
    """
    counts, wrong = np.bincount(raw), np.bincount(raw, errors)
    pools: list[NDArray[np.float64]] = []  # Bases, their errors, and the sum of their raw values.
    for value in np.flatnonzero(counts)[::-1]:
        pool = np.array([counts[value], wrong[value], counts[value] * value])
        while pools and (
            pools[-1][1] < _ERRORS_A_POINT or pools[-1][1] / pools[-1][0] >= pool[1] / pool[0]
        ):
            pool += pools.pop()
        pools.append(pool)
    if len(pools) > 1 and pools[-1][1] < _ERRORS_A_POINT:
        pools.append(pools.pop() + pools.pop())
    if not pools or pools[-1][1] < _ERRORS_A_POINT:
        return None
    raws = [round(float(total / bases), 2) for bases, _, total in reversed(pools)]
    seen = [round(max(10 * math.log10(bases / wrong), 0), 2) for bases, wrong, _ in reversed(pools)]
    return Quality((0.0, *raws, _TOP_RAW), (seen[0], *seen, seen[-1]))
