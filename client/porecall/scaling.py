"""Finds how to normalise a read for a model, and where its strand begins.

The rules are Dorado's, because its models were trained on signal prepared that way.
"""

import math

import numpy as np
from numpy.typing import NDArray

from porecall.card import PicoampScaling, QuantileScaling, Scaling
from porecall.chemistry import product_code
from porecall.reads import Read

#: Turns a median absolute deviation into the standard deviation of a normal distribution.
_MAD_TO_DEVIATION = 1.4826
#: The open-pore current that picoampere models expect, by the start of the flow cell's code.
_OPEN_PORE_PA = {
    "FLO-FLG114": 200.0,
    "FLO-MIN114": 197.61,
    "FLO-PRO114": 199.21,
    "FLO-MIN004": 195.50,
    "FLO-PRO004": 194.97,
}

_ALWAYS_TRIMMED = 10
_STALL_SEARCH_SAMPLES = 8000
_STALL_WINDOW = 40
_STALL_LEVEL = 2.4
_STALL_MIN_SAMPLES = 4


def find_scaling(read: Read, scaling: Scaling) -> tuple[float, float]:
    """Give (shift, scale) such that the network's input is (read.signal - shift) / scale.

    The scale is zero for a read that is too flat to normalise.
    """
    if isinstance(scaling, PicoampScaling):
        expected_pa = _OPEN_PORE_PA.get(product_code(read.run.flow_cell_code)[:10], math.nan)
        drift_pa = read.open_pore_pa - expected_pa
        mean_pa = scaling.mean_pa + (drift_pa if math.isfinite(drift_pa) else 0.0)
        return mean_pa / read.pa_scale - read.pa_offset, scaling.deviation_pa / read.pa_scale
    levels, counts = _histogram(read.signal)
    if isinstance(scaling, QuantileScaling):
        low, high = (_quantile(levels, counts, at) for at in (scaling.low, scaling.high))
        return max(10.0, scaling.shift_factor * (low + high)), scaling.scale_factor * (high - low)
    median = _quantile(levels, counts, 0.5)
    distances = np.bincount(np.abs(levels - median), counts)
    return median, _MAD_TO_DEVIATION * _quantile(np.arange(len(distances)), distances, 0.5)


def _histogram(signal: NDArray[np.int16]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    levels = np.arange(int(signal.min()), int(signal.max()) + 1)
    counts = np.zeros_like(levels)
    # In pieces, since counting needs 8 bytes a sample.
    for start in range(0, len(signal), 1 << 16):
        piece = np.subtract(signal[start : start + (1 << 16)], levels[0], dtype=np.intp)
        counts += np.bincount(piece, minlength=len(levels))
    return levels, counts


def _quantile(levels: NDArray[np.intp], counts: NDArray[np.intp], fraction: float) -> int:
    below = counts.cumsum()
    return int(levels[below.searchsorted(int(fraction * (below[-1] - 1)), side="right")])


def stall_samples(signal: NDArray[np.int16], shift: float, scale: float, scaling: Scaling) -> int:
    """How many samples to drop from the front: up to the end of an early peak, if there is one."""
    if isinstance(scaling, PicoampScaling):
        return _ALWAYS_TRIMMED
    searched = signal[_ALWAYS_TRIMMED : min(_STALL_SEARCH_SAMPLES, len(signal) // 2)]
    windows = searched[: len(searched) // _STALL_WINDOW * _STALL_WINDOW].reshape(-1, _STALL_WINDOW)
    high = windows > shift + _STALL_LEVEL * scale
    peak_seen = np.logical_or.accumulate(high.sum(axis=1) >= _STALL_MIN_SAMPLES)
    ended = np.flatnonzero(peak_seen & ~high[:, -1])
    end = _ALWAYS_TRIMMED + (int(ended[0]) + 1) * _STALL_WINDOW if len(ended) else len(searched)
    return end if end < len(searched) else _ALWAYS_TRIMMED
