"""Aligns a sequence to its signal: finds where each base starts, from the levels expected of it.

A sample scores the log of how much better its base's level explains it than any level would. The
signal before the first base and after the last scores nothing: stalls and adapters may lie there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Bytes, Doubles, Floats, Ints
from porecall_server.kernels.vector import borrowing, kernel

#: In units of the levels' own spread: the noise of a sample, with the error of a level table.
_NOISE = 0.22
#: What a sample gains at exactly its level, and the most that it can lose: spikes do happen.
_BEST, _WORST = 1.8, -3.0
#: The cost of a base of one, two or three samples. Without it, noise is fitted with brief bases.
_BRIEF = (6.0, 3.5, 1.2)
_LONG = len(_BRIEF) + 1
_NEVER = -1e30
_GUIDED_REACH, _UNGUIDED_REACH, _QUICK_REACH_BASES = 150, 1500, 6
_SETTLING_BASES = 80


@dataclass(frozen=True, eq=False)
class Alignment:
    #: Base i lies on signal[bounds[i] : bounds[i + 1]], which is never empty.
    bounds: Ints
    #: (signal - shift) / scale is on the levels' scale.
    shift: float
    scale: float
    #: Each base's mean signal on that scale, less its level.
    residuals: Floats


def align_signal(
    signal: NDArray[np.int16], levels: Floats, guide: Ints | None = None, quick: bool = False
) -> Alignment | None:
    """Align one level for each base, standardised over their table, and fit the signal's scale.

    `guide` holds a rough start for each base, such as a caller's moves. Without it the search
    follows its own best path, ten times as slowly, and the first base must lie within 2,000
    samples of the start. Gives None where the bases cannot be fitted into the signal.

    `quick` trusts the guide more, and does not align again after fitting.
    """
    if not 2 <= len(levels) <= len(signal):
        return None
    covered = signal if guide is None else signal[guide[0] : guide[-1] + 1]
    low, high = _bulk(covered) if len(covered) else (0.0, 0.0)
    low_level, high_level = _bulk(levels)
    if low == high or low_level == high_level:
        return None
    scale = (high - low) / (high_level - low_level)
    shift = low - low_level * scale
    sums = np.concatenate([[0], np.cumsum(signal, dtype=np.int64)])
    reach = _UNGUIDED_REACH if guide is None else _GUIDED_REACH
    if quick:
        reach = min(_QUICK_REACH_BASES * len(signal) // len(levels), reach)
    ends = np.empty(0, np.int64) if guide is None else np.append(guide[1:], guide[-1] + 1)
    for _ in range(2 - quick):
        bounds = _best_path(((signal - shift) / scale).astype(np.float32), levels, ends, reach)
        if not len(bounds):
            return None
        dwells = np.diff(bounds)
        means = np.diff(sums[bounds]) / dwells
        scale, shift = _line(levels, means, np.minimum(dwells, 8))
        if scale <= 0:
            return None
        ends, reach = bounds[1:], _GUIDED_REACH
    residuals = ((means - shift) / scale - levels).astype(np.float32)
    return Alignment(bounds, shift, scale, residuals)


def _bulk(values: NDArray[Any]) -> tuple[float, float]:
    """The quantiles at 15% and 85%, in a fifth of the time that `np.quantile` takes."""
    ordered, tail = np.sort(values), int(0.15 * len(values))
    return float(ordered[tail]), float(ordered[-1 - tail])


def _line(x: Floats, y: NDArray[np.float64], weights: Ints) -> tuple[float, float]:
    """The slope and intercept by weighted least squares."""
    shares = weights / weights.sum()
    middle = shares @ x
    leverage = shares * (x - middle)
    slope = float(leverage @ y / (leverage @ x))
    return slope, float(shares @ y - slope * middle)


@kernel
def _best_path(signal: Floats, levels: Floats, ends: Ints, reach: int) -> Ints:
    """Viterbi, base by base, over a window of samples about where each base should end.

    total[b][t] is the best score with base b ending at t: the greatest, over dwells d, of
    total[b - 1][t - d] + the scores of samples t - d to t - the cost of a brief dwell.
    With no `ends`, the window follows the best end of the base before.
    """
    count, width = len(levels), min(2 * reach, len(signal))
    firsts, total = np.zeros(count + 1, np.int64), np.zeros(width)
    dwells, records = np.empty((2, count, width), np.uint8)
    sums, starts, best_starts = np.full((3, _LONG + len(signal) + 1), _NEVER)
    centre, best_end = reach, 0
    for base in range(count):
        # At first the best end may be chance, so the window waits, and then follows gently.
        follows = centre + min(max(best_end - centre, 0) // 4, 100) * (base > _SETTLING_BASES)
        centre, previous = ends[base] if len(ends) else follows, firsts[base]
        first = firsts[base + 1] = max(previous, 1, min(centre - reach, len(signal) + 1 - width))
        samples, shift = signal[previous : first + width - 1], first - previous
        outside = _NEVER if base else 0.0
        _weigh_starts(samples, levels[base], total, outside, sums, starts, best_starts)
        _mark_records(starts[_LONG:], best_starts[_LONG:], records[base])
        _weigh_ends(sums[shift:], starts[shift:], best_starts[shift:], total, dwells[base])
        if base == 0:
            lead = starts[_LONG : _LONG + shift + width].copy()
        if not len(ends) or base == count - 1:
            best_end = first + int(total.argmax())
    if not total.max() > _NEVER / 2:
        return np.empty(0, np.int64)
    bounds = np.empty(count + 1, np.int64)
    bounds[count] = best_end
    for base in range(count - 1, -1, -1):
        dwell = dwells[base, bounds[base + 1] - firsts[base + 1]]
        at = bounds[base + 1] - dwell - firsts[base]
        if dwell == _LONG and base == 0:
            at = lead[: at + 1].argmax()
        elif dwell == _LONG:
            at = min(at, width - 1)
            while not records[base, at]:
                at -= 1
        bounds[base] = firsts[base] + at
    return bounds


@borrowing
def _weigh_starts(
    samples: Floats,
    level: float,
    before: Doubles,
    outside: float,
    sums: Doubles,
    starts: Doubles,
    best_starts: Doubles,
) -> None:
    """From index `_LONG` on, for each place among the samples: the sum of the scores up to it,
    `before` less that sum, and the greatest such difference so far."""
    scores = sums[_LONG + 1 :]
    for at in range(len(samples)):
        miss = (samples[at] - level) * (1 / _NOISE)
        scores[at] = max(_BEST - 0.5 * miss * miss, _WORST)
    sums, starts, best_starts = sums[_LONG:], starts[_LONG:], best_starts[_LONG:]
    sums[0] = total = 0.0
    best = _NEVER
    for at in range(len(samples) + 1):
        sums[at] = total = total + sums[at]
        starts[at] = start = (before[at] if at < len(before) else outside) - total
        best_starts[at] = best = start if start > best else best


@borrowing
def _mark_records(starts: Doubles, best_starts: Doubles, records: Bytes) -> None:
    for at in range(len(records)):
        records[at] = starts[at] >= best_starts[at]


@borrowing
def _weigh_ends(
    sums: Doubles, starts: Doubles, best_starts: Doubles, total: Doubles, dwells: Bytes
) -> None:
    """A long dwell began at the latest record among the starts, which is looked up later."""
    for at in range(len(total)):
        best, chosen = best_starts[at], _LONG
        for dwell in range(1, _LONG):
            value = starts[at + _LONG - dwell] - _BRIEF[dwell - 1]
            chosen = dwell if value > best else chosen
            best = value if value > best else best
        total[at], dwells[at] = sums[at + _LONG] + best, chosen
