"""Fits a read's signal to the levels that a model expects of its k-mers, as Dorado does."""

import numpy as np
from numpy.typing import NDArray

from porecall.card import Modifying
from porecall_server.arrays import Floats
from porecall_server.base_codes import kmer_codes

_QUANTILES = np.arange(1, 20) / 20
#: So many bases at either end are left out, where others remain.
_CLIPPED_BASES = 10


def expected_levels(bases: NDArray[np.uint8], table: Floats, modifying: Modifying) -> Floats:
    """Each base's level, or 0 where its k-mer reaches past the first base or to the last."""
    length, before = modifying.kmer_bases, modifying.level_base or 0
    known = slice(before, before + max(len(bases) - length, 0))
    levels = np.zeros(len(bases), np.float32)
    levels[known] = table[kmer_codes(bases % 4, length, before)[known]]
    return levels


def fit_levels(seen: Floats, expected: Floats) -> tuple[float, float]:
    """The slope and offset of the least-squares line from one's quantiles to the other's."""
    both = np.stack([seen, expected])
    if len(seen) > 2 * _CLIPPED_BASES:
        both = both[:, _CLIPPED_BASES:-_CLIPPED_BASES]
    ranks = np.arange(both.shape[1])
    x, y = (np.interp(_QUANTILES * ranks[-1], ranks, row) for row in np.sort(both))
    if x[0] == x[-1]:
        return 1.0, 0.0
    spread = x - x.mean()
    slope = float(spread @ y / (spread @ spread))
    return slope, float(y.mean() - slope * x.mean())
