"""Decodes CRF scores by their forward and backward probabilities.

There are S = 4^k states, each the last k bases. scores[t, 4s + p] scores the move into state s
from state p·S/4 + s // 4. Writing s as 4q + b, that is a move from (p, q) to (q, b), so all the
recurrences run over q in whole vectors. They multiply probabilities rather than add logarithms,
and are rescaled at each step.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Bytes, Floats
from porecall_server.base_codes import LETTERS
from porecall_server.decoders.crf_beam import beam_path, move_weight
from porecall_server.kernels.vector import (
    LANES,
    Vector,
    clamp,
    deinterleave,
    exp,
    fill,
    inlined,
    interleave,
    kernel,
    largest_lane,
    load,
    maximum,
    multiply_add,
    store,
    sum_of_lanes,
)

Four = tuple[Vector, Vector, Vector, Vector]

#: Far beyond what a trained network needs. They keep every product within float32.
LEAST_SCORE, MOST_SCORE = -12.0, 20.0
#: No state falls below this share of the best, which keeps slow subnormal numbers away.
FLOOR = 1e-12
POWER = 0.4


@inlined
def _split(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    """Deal 64 values out to four vectors in turn."""
    even_ab, odd_ab = deinterleave(a, b)
    even_cd, odd_cd = deinterleave(c, d)
    first, third = deinterleave(even_ab, even_cd)
    second, fourth = deinterleave(odd_ab, odd_cd)
    return first, second, third, fourth


@inlined
def _merge(first: Vector, second: Vector, third: Vector, fourth: Vector) -> Four:
    """The inverse of `_split`."""
    even_ab, even_cd = interleave(first, third)
    odd_ab, odd_cd = interleave(second, fourth)
    return interleave(even_ab, odd_ab) + interleave(even_cd, odd_cd)  # type: ignore[no-any-return]


@inlined
def _load4(array: Floats, at: int, gap: int) -> Four:
    return (
        load(array, at),
        load(array, at + gap),
        load(array, at + 2 * gap),
        load(array, at + 3 * gap),
    )


@inlined
def _sum_of_products(a: Four, b: Four) -> Vector:
    return multiply_add(a[0], b[0], a[1] * b[1]) + multiply_add(a[2], b[2], a[3] * b[3])


@inlined
def _best_product(a: Four, b: Four) -> Vector:
    return maximum(maximum(a[0] * b[0], a[1] * b[1]), maximum(a[2] * b[2], a[3] * b[3]))


@inlined
def _rescale(array: Floats, row: int, largest: Vector) -> None:
    states = array.shape[1]
    factor = np.float32(1) / largest_lane(largest)
    for at in range(row * states, (row + 1) * states, LANES):
        store(array, at, maximum(load(array, at) * factor, FLOOR))


@kernel
def _backward(scores: Floats, stay: float, behind: Floats) -> None:
    """Fill behind[t, s], the weight of all paths from state s before step t to the end.

    Each block of 256 scores, for 16 values of q, is replaced by its exponentials as [b, p, q].
    """
    steps, states = len(scores), behind.shape[1]
    behind[steps] = 1
    for t in range(steps - 1, -1, -1):
        largest = fill(0.0)
        for q in range(0, states // 4, LANES):
            block = t * 4 * states + 16 * q
            for part in range(block, block + 256, 64):
                a, b, c, d = _load4(scores, part, LANES)
                by_p = _split(a, b, c, d)
                for p in range(4):
                    store(scores, part + p * LANES, exp(clamp(by_p[p], LEAST_SCORE, MOST_SCORE)))
            a, b, c, d = _load4(behind, (t + 1) * states + 4 * q, LANES)
            after = _split(a, b, c, d)
            for p in range(4):
                a, b, c, d = _load4(scores, block + p * LANES, 64)
                weights = _split(a, b, c, d)
                for base in range(4):
                    store(scores, block + base * 64 + p * LANES, weights[base])
                at = t * states + p * (states // 4) + q
                total = multiply_add(
                    load(behind, at + states), stay, _sum_of_products(weights, after)
                )
                store(behind, at, total)
                largest = maximum(largest, total)
        _rescale(behind, t, largest)


@kernel
def _forward(weights: Floats, stay: float, behind: Floats, ahead: Floats, best: Floats) -> None:
    """Fill ahead[t, s], the weight of all paths from the start to state s before step t.

    A transition's posterior is ahead · weight · behind. best[t, s] is the greatest product of
    posteriors along a path to s, times ahead[t, s], the part of the next posterior known already.
    """
    steps, states = len(weights), behind.shape[1]
    ahead[0] = 1
    best[0] = 1
    for t in range(steps):
        largest, largest_best = fill(0.0), fill(0.0)
        for q in range(0, states // 4, LANES):
            block = t * 4 * states + 16 * q
            w0, w1 = _load4(weights, block, LANES), _load4(weights, block + 64, LANES)
            w2, w3 = _load4(weights, block + 128, LANES), _load4(weights, block + 192, LANES)
            source = _load4(ahead, t * states + q, states // 4)
            moved = _merge(
                _sum_of_products(w0, source),
                _sum_of_products(w1, source),
                _sum_of_products(w2, source),
                _sum_of_products(w3, source),
            )
            source = _load4(best, t * states + q, states // 4)
            moved_best = _merge(
                _best_product(w0, source),
                _best_product(w1, source),
                _best_product(w2, source),
                _best_product(w3, source),
            )
            for part in range(4):
                at = t * states + 4 * q + part * LANES
                total = multiply_add(load(ahead, at), stay, moved[part])
                path = maximum(load(best, at) * stay, moved_best[part])
                path = path * (total * load(behind, at + states))
                store(ahead, at + states, total)
                store(best, at + states, path)
                largest, largest_best = maximum(largest, total), maximum(largest_best, path)
        _rescale(ahead, t + 1, largest)
        _rescale(best, t + 1, largest_best)


@inlined
def _confidence(ahead: Floats, behind: Floats, t: int, state: int) -> float:
    """Dorado's measure: the posterior of this state or one a base along, to `POWER`."""
    states = ahead.shape[1]
    products = fill(0.0)
    for at in range(t * states, (t + 1) * states, LANES):
        products = multiply_add(load(ahead, at), load(behind, at), products)
    total = sum_of_lanes(products)
    near = ahead[t, state] * behind[t, state]
    for base in range(4):
        earlier, later = base * (states // 4) + state // 4, (4 * state + base) % states
        if earlier != state:
            near += ahead[t, earlier] * behind[t, earlier]
        if later != state and later % (states // 4) != state // 4:
            near += ahead[t, later] * behind[t, later]
    return float(min(near / total, np.float32(1)) ** np.float32(POWER))


@kernel
def posterior_path(
    weights: Floats, stay: float, ahead: Floats, best: Floats
) -> tuple[NDArray[np.int64], Bytes]:
    """Trace `best` back. Give the state after each step, and whether the step moved into it."""
    steps, states = len(weights), best.shape[1]
    path, moves = np.empty(steps, np.int64), np.zeros(steps, np.uint8)
    state = int(np.argmax(best[steps] / ahead[steps]))
    for t in range(steps - 1, -1, -1):
        path[t], top, q, base = state, best[t, state] * stay, state // 4, state % 4
        for p in range(4):
            source = p * (states // 4) + q
            product = best[t, source] * move_weight(weights, t, p, q, base)
            if product > top:
                top, state, moves[t] = product, source, 1
    return path, moves


@kernel
def _error_rates(ahead: Floats, behind: Floats, path: NDArray[np.int64], moves: Bytes) -> Floats:
    """One minus the mean confidence over each base's steps."""
    errors = np.empty(np.count_nonzero(moves), np.float32)
    base, confidence, dwell = len(errors), 0.0, 0
    for t in range(len(path) - 1, -1, -1):
        confidence += _confidence(ahead, behind, t + 1, path[t])
        dwell += 1
        if moves[t]:
            base -= 1
            errors[base], confidence, dwell = 1 - confidence / dwell, 0.0, 0
    return errors


def weigh_paths(scores: Floats, stay: Any) -> tuple[Floats, Floats, Floats]:
    """Turn scores into weights, for `move_weight`. Give `behind`, `ahead` and `best`."""
    behind, ahead, best = np.empty((3, len(scores) + 1, scores.shape[1] // 4), np.float32)
    _backward(scores, stay, behind)
    _forward(scores, stay, behind, ahead, best)
    return behind, ahead, best


def decode_crf(
    scores: Floats, stay_score: float, beam_width: int = 1
) -> tuple[Bytes, Floats, Bytes]:
    """Turn [steps, 4S] scores, which it overwrites, into ASCII bases, error rates and moves.

    With a beam of one, follow the path whose transitions have the greatest joint posterior. That
    suits small models. A wider beam looks for the likeliest sequence, which suits large ones.
    """
    stay: Any = np.float32(math.exp(stay_score))
    behind, ahead, best = weigh_paths(scores, stay)
    if beam_width == 1:
        path, moves = posterior_path(scores, stay, ahead, best)
    else:
        path, moves = beam_path(scores, stay, behind, beam_width)
    moves[0] = 1
    return (
        LETTERS[path[moves.view(np.bool_)] % 4],
        _error_rates(ahead, behind, path, moves),
        moves,
    )
