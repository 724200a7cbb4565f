"""What makes a single read unusable, and how such a read is handed on."""

import math
from typing import Any, TypeVar

import numpy as np

from porecall.reads import Read, Run

#: Fifteen hours at 5 kHz, or some 20 million bases.
MAX_READ_SAMPLES = 1 << 28
_Number = TypeVar("_Number", int, float)


def check_length(samples: int) -> None:
    """Call this before making room for a signal: a damaged file can claim any length."""
    if samples > MAX_READ_SAMPLES:
        raise ValueError(f"the read claims {samples:,} samples; the limit is {MAX_READ_SAMPLES:,}")


def check_calibration(pa_offset: float, pa_scale: float) -> None:
    # Real scales lie between 0.1 and 0.4 pA, and offsets within the 16-bit range.
    if not (abs(pa_offset) < 1e6 and 1e-6 < pa_scale < 1e6):
        raise ValueError(f"impossible calibration (offset {pa_offset:g}, scale {pa_scale:g})")


def scale_of(range_pa: float, digitisation: float) -> float:
    return range_pa / digitisation if digitisation else math.nan


def number_or(value: Any, default: _Number) -> _Number:
    """A descriptive field that is missing or garbled is no reason to lose the read."""
    try:
        return type(default)(value)
    except (TypeError, ValueError, OverflowError):
        return default


def cause_of(error: Exception) -> str:
    """An error's message, as one short line."""
    text = getattr(error, "strerror", None) or str(error)
    if isinstance(error, KeyError) and error.args:
        text = str(error.args[0])
    return " ".join(text.split())[:300] or type(error).__name__


def failed_read(read_id: str, run: Run, file_name: str, error: Exception) -> Read:
    no_signal = np.empty(0, np.int16)
    return Read(read_id, no_signal, run, 0.0, 1.0, file_name=file_name, fault=cause_of(error))
