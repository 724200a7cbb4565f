"""What is particular to direct RNA, which enters the pore 3′ first, behind an adapter of DNA.

The rules are Dorado's (`ScalerNode.cpp`, `sequence_utils.cpp`); RNA002's are from its v0.9.6.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

#: Where the search for the adapter's end starts, and the raw level that only RNA passes.
_RNA002_SEARCH, _RNA004_SEARCH = (3500, 550), (1000, 700)
_WINDOW_SAMPLES, _STEP_SAMPLES, _WINDOWS_COMPARED = 250, 50, 5
#: The rise in raw level that ends the adapter: if it reaches RNA's level, and in any case.
_RISE_TO_RNA, _RISE = 125, 150
_WINDOWS_AT_ONCE = 128

_TAIL_SEARCH_BASES = 200
_SHORTEST_TAIL = "AAAAA"


def adapter_samples(signal: NDArray[np.int16], chemistry: str) -> int:
    """Where the current first steps up from the adapter's level to the poly(A) tail's, or 0."""
    first, rna_level = _RNA002_SEARCH if chemistry.startswith("rna002") else _RNA004_SEARCH
    if len(signal) < first + _WINDOW_SAMPLES:
        return 0
    windows = sliding_window_view(signal, _WINDOW_SAMPLES)
    windows = windows[first + _STEP_SAMPLES : 3 * len(signal) // 4 : _STEP_SAMPLES]
    middle, before = (_WINDOW_SAMPLES - 1) // 2, _WINDOWS_COMPARED - 1
    # A piece at a time, since the adapter is a small part of a long read.
    for start in range(0, len(windows) - before, _WINDOWS_AT_ONCE):
        piece = windows[start : start + _WINDOWS_AT_ONCE + before].astype(np.int32)
        medians = sliding_window_view(np.sort(piece)[:, middle], _WINDOWS_COMPARED)
        highest = medians.max(axis=1)
        needed = np.where(highest > rna_level, _RISE_TO_RNA, _RISE)
        is_rising = medians.argmax(axis=1) > medians.argmin(axis=1)
        steps = np.flatnonzero(is_rising & (highest - medians.min(axis=1) > needed))
        if len(steps):
            return first + (start + int(steps[0]) + _WINDOWS_COMPARED) * _STEP_SAMPLES
    return 0


def bases_before_tail(bases: str) -> int:
    """How many bases count towards the mean quality: those before the last run of A near the 3′
    end, or all if that leaves none."""
    first = max(len(bases) - _TAIL_SEARCH_BASES, 0)
    found = bases.rfind(_SHORTEST_TAIL, first)
    if found < 0:
        return len(bases)
    return first + len(bases[first:found].rstrip("A")) or len(bases)
