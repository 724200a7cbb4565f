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

_PIECE_SAMPLES = 1 << 15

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
    lowest, counts = _histogram(read.signal)
    if isinstance(scaling, QuantileScaling):
        low, high = _quantiles(lowest, counts, scaling.low, scaling.high)
        return max(10.0, scaling.shift_factor * (low + high)), scaling.scale_factor * (high - low)
    (median,) = _quantiles(lowest, counts, 0.5)
    distances = np.abs(np.arange(lowest - median, lowest - median + len(counts)))
    (deviation,) = _quantiles(0, np.bincount(distances, counts), 0.5)
    return median, _MAD_TO_DEVIATION * deviation


def _histogram(signal: NDArray[np.int16]) -> tuple[int, NDArray[np.intp]]:
    """The lowest level, and how many samples there are at each from there on."""
    lowest, highest = int(signal[signal.argmin()]), int(signal[signal.argmax()])
    counts = np.zeros(highest - lowest + 1, np.intp)
    # In pieces, since counting needs 8 bytes a sample, and is quickest in the cache.
    for start in range(0, len(signal), _PIECE_SAMPLES):
        piece = (signal[start : start + _PIECE_SAMPLES] - lowest).view(np.uint16)
        counts += np.bincount(piece, minlength=len(counts))
    return lowest, counts


def _quantiles(lowest: int, counts: NDArray[np.intp], *fractions: float) -> list[int]:
    below = counts.cumsum()
    last = int(below[-1]) - 1
    return [lowest + int(below.searchsorted(int(at * last), "right")) for at in fractions]


def stall_samples(signal: NDArray[np.int16], shift: float, scale: float, scaling: Scaling) -> int:
    """How many samples to drop from the front: up to the end of an early peak, if there is one."""
    if isinstance(scaling, PicoampScaling):
        return _ALWAYS_TRIMMED
    searched = signal[_ALWAYS_TRIMMED : min(_STALL_SEARCH_SAMPLES, len(signal) // 2)]
    whole = searched[: len(searched) // _STALL_WINDOW * _STALL_WINDOW]
    high = (whole > math.floor(shift + _STALL_LEVEL * scale)).reshape(-1, _STALL_WINDOW)
    if np.count_nonzero(high) < _STALL_MIN_SAMPLES:
        return _ALWAYS_TRIMMED
    peak = (high.sum(axis=1) >= _STALL_MIN_SAMPLES).tobytes().find(1)
    ended = high[:, -1].tobytes().find(0, peak) if peak >= 0 else -1
    end = _ALWAYS_TRIMMED + (ended + 1) * _STALL_WINDOW
    return end if end < len(searched) else _ALWAYS_TRIMMED
