"""Cuts signal into small pieces, and describes each run of them as the event of one base.

The constants were chosen on held-out reads, for how well the witness then judges edits.
"""

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Doubles, Floats, Ints
from porecall_server.kernels.vector import kernel
from porecall_server.revising.placing import FLANK_BASES, Placed
from porecall_server.revising.witness import BAND, EVENTS, Witness

#: The variance of an event's mean is its k-mer's, times 1 + this / samples.
BRIEF = 4.0
#: What each base adds to the witness's log likelihood, whether it is there or not.
BASE_BONUS = 1.9
#: A step in the current is cut if that saves this sum of squares. Flat signal is cut evenly.
_CUT_COST, _PIECE_SAMPLES, _LONGEST_FLAT = 0.1, 4, 16
#: A base spans fewer pieces than this.
_SPANS = 10
#: Added to a variance before its logarithm is taken.
_QUIET = 0.003
#: An event's first and last samples lie partly on a step, and count this much less.
_EDGE_DISCOUNT = 0.4
_DRIFT_BASES, _DRIFT_DOUBT, _MOST_MISS = 41, 30, 0.3
#: Times the variance of a level, in the heavy-tailed law of its misses.
_TAIL = 2.5
_FLATNESS_WEIGHT, _FLATNESS_PRIOR = 0.06, 4.0
_DWELL_OFFSET, _DWELL_VARIANCE = 0.2, 0.8


def noise_of(squares: Floats, samples: Floats | Ints) -> Floats:
    """The logarithm of an event's deviation, from its sum of squares about its mean."""
    return np.asarray(0.5 * np.log(squares / np.maximum(samples - 1, 1) + _QUIET), np.float32)


def usual_noise(squares: Floats, samples: Ints) -> float:
    return float(np.average(noise_of(squares, samples), weights=(samples > 4) + 1e-6))


def describe_events(signal: Floats, bounds: Ints) -> tuple[Floats, Floats, Ints]:
    """Each event's mean, its sum of squares about that, and its length."""
    samples, covered = np.diff(bounds), signal[: bounds[-1]]
    means = (np.add.reduceat(covered, bounds[:-1]) / samples).astype(np.float32)
    squares = np.add.reduceat(covered * covered, bounds[:-1]) - samples * means * means
    return means, np.maximum(squares, 0).astype(np.float32), samples


def drift_of(residuals: NDArray[np.floating]) -> Floats:
    """How far the current has wandered from its levels, about each base."""
    misses = residuals.astype(np.float32).clip(-_MOST_MISS, _MOST_MISS)
    sums = np.convolve(misses, np.ones(_DRIFT_BASES, np.float32))[_DRIFT_BASES // 2 :]
    return np.asarray(sums[: len(misses)] / (_DRIFT_BASES + _DRIFT_DOUBT), np.float32)


def steadied(placed: Placed) -> Floats:
    """The signal on the levels' scale, less its drift."""
    fit, samples = placed.alignment, np.arange(len(placed.signal))
    drift = np.interp(samples, fit.bounds[:-1], drift_of(fit.residuals))
    return placed.signal - drift.astype(np.float32)


@kernel
def _cuts(sums: Doubles, bounds: Ints) -> Ints:
    """Where a base may start. best[t] is the most that cutting the first t samples can save."""
    samples = len(sums) - 1
    best, lengths = np.zeros(samples + 1), np.ones(samples + 1, np.int64)
    best[1], inverse = -1e9, 1 / np.arange(1, _LONGEST_FLAT + 1)
    for end in range(2, samples + 1):
        top, chosen = -1e18, 2
        for length in range(min(end, _LONGEST_FLAT), 1, -1):
            total = sums[end] - sums[end - length]
            value = best[end - length] + total * total * inverse[length - 1]
            chosen = length if value > top else chosen
            top = max(top, value)
        best[end], lengths[end] = top - _CUT_COST, chosen
    is_cut, end = np.zeros(samples + 1, np.bool_), samples
    while end > 0:
        pieces = -(-lengths[end] // _PIECE_SAMPLES)
        for index in range(pieces + 1):
            is_cut[end - lengths[end] * index // pieces] = True
        end -= lengths[end]
    # A stall must stay within one base's reach.
    most = _SPANS - 4
    for base in range(len(bounds) - 1):
        if bounds[base + 1] - bounds[base] > 2 * most:
            inside = bounds[base] + 1 + np.flatnonzero(is_cut[bounds[base] + 1 : bounds[base + 1]])
            if len(inside) > most:
                is_cut[inside] = False
                for index in range(most):
                    is_cut[inside[index * (len(inside) - 1) // (most - 1)]] = True
    return np.flatnonzero(is_cut)


@kernel
def _spans(signal: Floats, sums: Doubles, cuts: Ints) -> Floats:
    """[3, spans, cuts + a band]: each span's level, its sum of squares, and its length."""
    square_sums = np.zeros(len(sums))
    square_sums[1:] = np.cumsum(signal.astype(np.float64) ** 2)
    planes = np.ones((3, _SPANS, len(cuts) + BAND), np.float32)
    for span in range(1, _SPANS):
        for cut in range(span, len(cuts)):
            first, end = cuts[cut - span], cuts[cut]
            total, samples = sums[end] - sums[first], end - first
            inner = total - _EDGE_DISCOUNT * (signal[first] + signal[end - 1])
            planes[0, span, cut] = inner / (samples - 2 * _EDGE_DISCOUNT)
            planes[1, span, cut] = max(
                square_sums[end] - square_sums[first] - total**2 / samples, 0
            )
            planes[2, span, cut] = samples
    return planes


def event_witness(placed: Placed, pore: Floats) -> Witness:
    """Its table's planes: a span's level and its precision, its noise and its precision, and how
    like one event it is, by its flatness and its length."""
    signal, bounds = steadied(placed), placed.alignment.bounds
    _, squares, dwells = describe_events(signal, bounds)
    noise, dwell = usual_noise(squares, dwells), float(np.log(dwells).mean())
    sums = np.append(0, signal.cumsum(dtype=np.float64))
    cuts = _cuts(sums, bounds)
    levels, squares, samples = _spans(signal, sums, cuts)
    spread, log_samples = 1 + BRIEF / samples, np.log(samples)
    loudness = (squares * np.float32(np.exp(-2 * noise)) + _FLATNESS_PRIOR) / (
        samples + (_FLATNESS_PRIOR - 1)
    )
    flatness = (1 - samples) * np.log(loudness) - log_samples
    slowness = log_samples - dwell
    timing = slowness + (slowness + _DWELL_OFFSET) ** 2 / (2 * _DWELL_VARIANCE)
    likeness = np.exp((_FLATNESS_WEIGHT * flatness - timing).clip(-20, 20)) / np.sqrt(spread)
    likeness[:, len(cuts) :] = 0
    # The variance of a logarithm of a deviation falls with the samples, to a floor.
    noise_precision = 1 / (0.06 + 0.6 / np.maximum(samples - 2, 0.1))
    noises = noise_of(squares, samples) - noise
    table = np.array([levels, 1 / (_TAIL * spread), noises, noise_precision, likeness], np.float32)
    firsts = np.maximum(cuts.searchsorted(bounds) - BAND // 2, 0)
    return Witness(EVENTS, table, pore, FLANK_BASES, FLANK_BASES, firsts)
