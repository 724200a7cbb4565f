"""`crf` and `crf_beam` for a GPU: one block of threads a segment, with the same arithmetic.

`scores` is float16 [steps, rows, 4S], and row r has bounds[r + 1] - bounds[r] steps of it.
A block holds the current step's states in shared memory. Kernels work with any number of threads,
and use only what Numba's simulator has, so that tests can hold them equal to the CPU's.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from porecall.card import CrfDecoding
from porecall_server.decoders import crf, crf_beam, spelling
from porecall_server.gpu.choice import MOST_STATES
from porecall_server.kernels.vector import EXP_CUBIC

#: An array on the GPU.
Array = Any

warnings.filterwarnings("ignore", "(?s).*Grid size .* under-utilization")  # A few segments are.
_kernel = cuda.jit(cache=True)
_inlined = cuda.jit(device=True)

# What does not depend on the layout of memory is the CPU's own code.
_extend = _inlined(spelling.extend.py_func)
_merge = _inlined(crf_beam.merge.py_func)
_choose = _inlined(crf_beam.choose.py_func)
_take_greatest = _inlined(crf_beam.take_greatest.py_func)

_STATE_THREADS, _BEAM_THREADS = 256, 32
_MOST_BEAM = 64
_MOST_CANDIDATES = 5 * _MOST_BEAM
_STAY, _LEAST_SHARE = crf_beam.STAY, crf_beam.LEAST_SHARE
# A bare number would make the arithmetic float64, which most GPUs are slow at.
_ZERO, _ONE, _FLOOR, _POWER = map(np.float32, (0, 1, crf.FLOOR, crf.POWER))
_LEAST, _MOST = map(np.float32, (crf.LEAST_SCORE, crf.MOST_SCORE))
_LOG2_E, _ROUNDER = map(np.float32, (1.44269504, 1.5 * 2**23))
_C3, _C2, _C1, _C0 = map(np.float32, EXP_CUBIC)
_ALPHABET = tuple(b"ACGT")


@_inlined
def _weight(score: np.float16) -> Any:
    """`vector.exp` of the clamped score. The true exponential would break near ties otherwise."""
    x = np.float32(score)
    x = min(x, _MOST) if x > _LEAST else _LEAST  # NaN too.
    whole = cuda.fma(x, _LOG2_E, _ROUNDER) - _ROUNDER
    fraction = cuda.fma(x, _LOG2_E, -whole)
    cubic = cuda.fma(cuda.fma(cuda.fma(fraction, _C3, _C2), fraction, _C1), fraction, _C0)
    return cubic * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@_inlined
def _four_weights(scores: Array, at: int, gap: int) -> Any:
    return (
        _weight(scores[at]),
        _weight(scores[at + gap]),
        _weight(scores[at + 2 * gap]),
        _weight(scores[at + 3 * gap]),
    )


@_inlined
def _sum_of_products(weights: Any, values: Array, at: int, gap: int) -> Any:
    low = cuda.fma(weights[0], values[at], weights[1] * values[at + gap])
    return low + cuda.fma(weights[2], values[at + 2 * gap], weights[3] * values[at + 3 * gap])


@_inlined
def _rescale(raw: Array, largest: Any, peaks: Array, t: int, states: int, scaled: Array) -> None:
    """Divide by the greatest of all threads' `largest`. Each thread writes the states it read.

    Positive floats are ordered as their bits are. Steps take the two `peaks` in turn, so that one
    can be cleared while the other is read.
    """
    cuda.atomic.max(peaks, t & 1, np.float32(largest).view(np.int32))
    cuda.syncthreads()
    factor = _ONE / np.int32(peaks[t & 1]).view(np.float32)
    for state in range(cuda.threadIdx.x, states, cuda.blockDim.x):
        scaled[state] = max(raw[state] * factor, _FLOOR)
    if cuda.threadIdx.x == 0:
        peaks[1 - (t & 1)] = 0
    cuda.syncthreads()


@_inlined
def _start(values: Array, states: int, peaks: Array) -> None:
    for state in range(cuda.threadIdx.x, states, cuda.blockDim.x):
        values[state] = _ONE
    if cuda.threadIdx.x == 0:
        peaks[0] = peaks[1] = 0
    cuda.syncthreads()


@_kernel
def backward(scores: Array, bounds: Array, stay: Any, behind: Array) -> None:
    """Fill behind[row, t, s], the weight of all paths from state s before step t to the end."""
    after = cuda.shared.array(MOST_STATES, np.float32)
    raw = cuda.shared.array(MOST_STATES, np.float32)
    peaks = cuda.shared.array(2, np.int32)
    row, states = cuda.blockIdx.x, behind.shape[2]
    steps = bounds[row + 1] - bounds[row]
    _start(after, states, peaks)
    for state in range(cuda.threadIdx.x, states, cuda.blockDim.x):
        behind[row, steps, state] = _ONE
    for t in range(steps - 1, -1, -1):
        largest = _ZERO
        for place in range(cuda.threadIdx.x, states, cuda.blockDim.x):
            q, p = place >> 2, place & 3  # Neighbouring threads then read neighbouring scores.
            state = p * (states >> 2) + q
            moved = _sum_of_products(_four_weights(scores[t, row], 16 * q + p, 4), after, 4 * q, 1)
            total = cuda.fma(after[state], stay, moved)
            raw[state], largest = total, max(largest, total)
        _rescale(raw, largest, peaks, t, states, after)
        for state in range(cuda.threadIdx.x, states, cuda.blockDim.x):
            behind[row, t, state] = after[state]


@_kernel
def beam(scores: Array, bounds: Array, stay: Any, behind: Array, trail: Array, path: Array) -> None:
    """Fill path[row, t] with twice the state after step t, plus one if the step moved into it.

    trail[row, t, i] holds the state of the beam's prefix i, and which candidate that prefix was.
    """
    state = cuda.shared.array(_MOST_BEAM, np.int32)
    weight = cuda.shared.array(_MOST_BEAM, np.float64)
    spelt = cuda.shared.array(_MOST_BEAM, np.uint64)
    chosen = cuda.shared.array(_MOST_BEAM, np.int32)
    new_state = cuda.shared.array(_MOST_CANDIDATES, np.int32)
    new_weight = cuda.shared.array(_MOST_CANDIDATES, np.float64)
    new_spelt = cuda.shared.array(_MOST_CANDIDATES, np.uint64)
    prospects = cuda.shared.array(_MOST_CANDIDATES, np.float64)
    size = cuda.shared.array(1, np.int32)
    row, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    steps, states, width = bounds[row + 1] - bounds[row], behind.shape[2], trail.shape[2]
    if thread == 0:
        size[0] = width
        for i in range(width):
            state[i] = _take_greatest(behind[row, 0])
            weight[i], spelt[i] = 1.0, _extend(np.uint64(1), state[i])
    cuda.syncthreads()
    for t in range(steps):
        count = 5 * size[0]
        for candidate in range(thread, count, threads):
            i, base = candidate // 5, candidate % 5
            if base == _STAY:
                new_state[candidate], new_spelt[candidate] = state[i], spelt[i]
                new_weight[candidate] = weight[i] * stay
            else:
                moved = (4 * state[i] + base) & (states - 1)
                score = scores[t, row, 4 * moved + 4 * state[i] // states]
                new_state[candidate], new_spelt[candidate] = moved, _extend(spelt[i], base)
                new_weight[candidate] = weight[i] * _weight(score)
            prospects[candidate] = behind[row, t + 1, new_state[candidate]]
        cuda.syncthreads()
        # No two prefixes spell the same, so no two threads merge the same candidate.
        for stayed in range(5 * thread + _STAY, count, 5 * threads):
            _merge(stayed, count, new_state, new_spelt, new_weight)
        cuda.syncthreads()
        if thread == 0:
            best = 0.0
            for candidate in range(count):
                prospects[candidate] *= new_weight[candidate]
                best = max(best, prospects[candidate])
            size[0] = _choose(prospects, count, best * _LEAST_SHARE, chosen[:width])
        cuda.syncthreads()
        for i in range(thread, size[0], threads):
            state[i], spelt[i] = new_state[chosen[i]], new_spelt[chosen[i]]
            weight[i] = new_weight[chosen[i]] / prospects[chosen[0]]
            trail[row, t, i] = chosen[i] * MOST_STATES + state[i]
        cuda.syncthreads()
    if thread == 0:
        i = 0
        for t in range(steps - 1, -1, -1):
            origin = trail[row, t, i] // MOST_STATES
            path[row, t] = 2 * (trail[row, t, i] % MOST_STATES) + (origin % 5 != _STAY)
            i = origin // 5


@_kernel
def forward(
    scores: Array, bounds: Array, stay: Any, behind: Array, trace: bool, sources: Array, path: Array
) -> None:
    """Turn `behind` into each state's posterior, not normalised.

    With `trace`, also fill `path`, as `beam` does, with the path of greatest joint posterior.
    sources[row, t, s] is the p from which the best path came to s, or 4 if it stayed.
    """
    ahead = cuda.shared.array(MOST_STATES, np.float32)
    best = cuda.shared.array(MOST_STATES, np.float32)
    raw = cuda.shared.array(MOST_STATES, np.float32)
    raw_best = cuda.shared.array(MOST_STATES, np.float32)
    peaks = cuda.shared.array(2, np.int32)
    best_peaks = cuda.shared.array(2, np.int32)
    row, states = cuda.blockIdx.x, behind.shape[2]
    steps, quarter = bounds[row + 1] - bounds[row], states >> 2
    _start(ahead, states, peaks)
    _start(best, states, best_peaks)
    for t in range(steps):
        largest = largest_best = _ZERO
        for state in range(cuda.threadIdx.x, states, cuda.blockDim.x):
            weights = _four_weights(scores[t, row], 4 * state, 1)
            moved = _sum_of_products(weights, ahead, state >> 2, quarter)
            total = cuda.fma(ahead[state], stay, moved)
            raw[state], largest = total, max(largest, total)
            if trace:
                top, source = best[state] * stay, _STAY
                for p in range(4):
                    product = best[p * quarter + (state >> 2)] * weights[p]
                    if product > top:
                        top, source = product, p
                top *= total * behind[row, t + 1, state]
                raw_best[state], largest_best = top, max(largest_best, top)
                sources[row, t, state] = source
        _rescale(raw, largest, peaks, t, states, ahead)
        if trace:
            _rescale(raw_best, largest_best, best_peaks, t, states, best)
        for state in range(cuda.threadIdx.x, states, cuda.blockDim.x):
            behind[row, t + 1, state] *= ahead[state]
    if trace and cuda.threadIdx.x == 0:
        for state in range(states):
            raw[state] = best[state] / ahead[state]
        state = _take_greatest(raw[:states])
        for t in range(steps - 1, -1, -1):
            source = sources[row, t, state]
            path[row, t] = 2 * state + (source != _STAY)
            if source != _STAY:
                state = np.int64(source) * quarter + (state >> 2)


@_inlined
def _confidence(posteriors: Array, state: int) -> Any:
    states, total, near = len(posteriors), _ZERO, posteriors[state]
    for other in range(states):
        total += posteriors[other]
    for base in range(4):
        earlier, later = base * (states >> 2) + (state >> 2), (4 * state + base) & (states - 1)
        if earlier != state:
            near += posteriors[earlier]
        if later != state and later & ((states >> 2) - 1) != state >> 2:
            near += posteriors[later]
    return min(near / total, _ONE) ** _POWER


@_kernel
def spell(bounds: Array, posteriors: Array, path: Array, letters: Array, errors: Array) -> None:
    """At bounds[row] + t, put the base that starts at step t, or 0, and its error rate."""
    row = cuda.blockIdx.x
    first, steps = bounds[row], bounds[row + 1] - bounds[row]
    for t in range(cuda.threadIdx.x, steps, cuda.blockDim.x):
        state = path[row, t] >> 1
        letters[first + t] = _ALPHABET[state & 3] if t == 0 or path[row, t] & 1 else 0
        errors[first + t] = _confidence(posteriors[row, t + 1], state)
    cuda.syncthreads()
    for t in range(cuda.threadIdx.x, steps, cuda.blockDim.x):
        if letters[first + t]:
            confidence, dwell = np.float64(errors[first + t]), 1
            while t + dwell < steps and not letters[first + t + dwell]:
                confidence += errors[first + t + dwell]
                dwell += 1
            errors[first + t] = 1 - confidence / dwell


def scratch_forms(
    decoding: CrfDecoding, rows: int, steps: int
) -> list[tuple[tuple[int, ...], type[np.generic]]]:
    """The shapes and types of the arrays that `decode` works in."""
    states, width = 4**decoding.state_len, decoding.beam_width
    return [
        ((rows, steps + 1, states), np.float32),
        ((rows, steps, states if width == 1 else 1), np.uint8),
        ((rows, steps, width), np.int32),
        ((rows, steps), np.int32),
    ]


def decode(
    decoding: CrfDecoding,
    scores: Array,
    bounds: Array,
    scratch: Sequence[Array],
    letters: Array,
    errors: Array,
    stream: Any,
) -> None:
    """Queue the kernels that fill `letters` and `errors`, as `spell` describes them."""
    behind, sources, trail, path = scratch
    rows, stay = scores.shape[1], np.float32(math.exp(decoding.stay_score))
    launch = rows, min(behind.shape[2], _STATE_THREADS), stream
    backward[launch](scores, bounds, stay, behind)
    if decoding.beam_width > 1:
        beam[rows, _BEAM_THREADS, stream](scores, bounds, stay, behind, trail, path)
    forward[launch](scores, bounds, stay, behind, decoding.beam_width == 1, sources, path)
    spell[launch](bounds, behind, path, letters, errors)
