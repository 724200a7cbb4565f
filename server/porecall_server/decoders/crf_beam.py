"""A beam search for a CRF's likeliest sequence, which adds up all the ways of timing its bases."""

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Floats
from porecall_server.decoders.spelling import extend
from porecall_server.kernels.vector import LANES, inlined, kernel

#: A prefix leaves the beam when its prospects fall below this share of the best one's.
LEAST_SHARE = 0.01
STAY = 4


@inlined
def move_weight(weights: Floats, t: int, p: int, q: int, base: int) -> np.float32:
    """The move from (p, q) to (q, base), where the backward pass has left it."""
    return np.float32(weights[t, q // LANES * 256 + base * 64 + p * LANES + q % LANES])


@kernel
def beam_path(
    weights: Floats, stay: float, behind: Floats, width: int
) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Give the state after each step, and whether the step moved into it.

    A prefix's prospects are its weight so far times `behind`, the weight of all ways to go on.
    Candidate 5i + b is prefix i with base b added, and 5i + 4 is that prefix staying.
    """
    steps, quarter = len(weights), behind.shape[1] // 4
    states, origins = np.empty((steps + 1, width), np.int32), np.empty((steps, width), np.int32)
    weight, spelling = np.ones(width), np.empty(width, np.uint64)
    new_state, new_weight = np.empty(5 * width, np.int32), np.empty(5 * width)
    new_spelling, prospects = np.empty(5 * width, np.uint64), np.empty(5 * width)
    size = width
    prospects_at_start = behind[0].copy()
    for i in range(size):
        states[0, i] = take_greatest(prospects_at_start)
        spelling[i] = extend(np.uint64(1), states[0, i])
    for t in range(steps):
        for i in range(size):
            p, q = divmod(states[t, i], quarter)
            for base in range(4):
                new_state[5 * i + base] = 4 * q + base
                new_weight[5 * i + base] = weight[i] * move_weight(weights, t, p, q, base)
                new_spelling[5 * i + base] = extend(spelling[i], base)
            stayed = 5 * i + STAY
            new_state[stayed], new_spelling[stayed] = states[t, i], spelling[i]
            new_weight[stayed] = weight[i] * stay
        for stayed in range(STAY, 5 * size, 5):
            merge(stayed, 5 * size, new_state, new_spelling, new_weight)
        best = 0.0
        for candidate in range(5 * size):
            prospects[candidate] = new_weight[candidate] * behind[t + 1, new_state[candidate]]
            best = max(best, prospects[candidate])
        size = choose(prospects, 5 * size, best * LEAST_SHARE, origins[t])
        for i in range(size):
            states[t + 1, i], spelling[i] = new_state[origins[t, i]], new_spelling[origins[t, i]]
            weight[i] = new_weight[origins[t, i]] / best
    path, moves = np.empty(steps, np.int64), np.empty(steps, np.uint8)
    i = 0
    for t in range(steps - 1, -1, -1):
        path[t], moves[t] = states[t + 1, i], origins[t, i] % 5 != STAY
        i = origins[t, i] // 5
    return path, moves


@inlined
def take_greatest(values: Floats) -> int:
    """Give the place of the greatest value, and strike that value out."""
    top = 0
    for place in range(len(values)):
        if values[place] > values[top]:
            top = place
    values[top] = -1
    return top


@inlined
def merge(
    stayed: int,
    count: int,
    states: NDArray[np.int32],
    spellings: NDArray[np.uint64],
    weights: NDArray[np.float64],
) -> None:
    """One prefix's move may spell what another spells by staying. The heavier takes both."""
    for moved in range(states[stayed] % 4, count, 5):
        if spellings[moved] == spellings[stayed]:
            kept = stayed if weights[stayed] > weights[moved] else moved
            weights[kept] += weights[stayed + moved - kept]
            weights[stayed + moved - kept] = 0


@inlined
def choose(values: NDArray[np.float64], count: int, least: float, chosen: NDArray[np.int32]) -> int:
    """Fill `chosen` with the places of the greatest values from `least` up, greatest first."""
    size = 0
    for place in range(count):
        if values[place] < least:
            continue
        size = min(size + 1, len(chosen))
        at = size - 1
        while at and values[chosen[at - 1]] < values[place]:
            chosen[at] = chosen[at - 1]
            at -= 1
        chosen[at] = place
        if size == len(chosen):
            least = values[chosen[size - 1]]
    return size
