"""Attention over a sliding window, with rotary positions, in float32.

Its cost grows with the window and not with the sequence. Each sum runs in the order of the keys,
so results do not depend on the height of a tile.
"""

from typing import NamedTuple

import numpy as np

from porecall_server.arrays import Floats
from porecall_server.kernels.tile import (
    PANEL_COLUMNS,
    TILE_ROWS,
    aligned_empty,
    multiply_float_tile,
)
from porecall_server.kernels.vector import (
    LANES,
    exp,
    fill,
    inlined,
    kernel,
    largest_lane,
    load,
    maximum,
    multiply_add,
    store,
    sum_of_lanes,
)

#: A head's values are one panel wide. Every published model has heads of this size.
HEAD_SIZE = PANEL_COLUMNS
_HALF = HEAD_SIZE // 2
#: No key weighs less than e to this power of the best one. So little is lost in rounding.
_LEAST_LOGIT = -60.0


class Heads(NamedTuple):
    """One sequence's inputs to attention. What lies beyond its last token may be anything."""

    #: Both [heads, tokens, 64].
    queries: Floats
    values: Floats
    #: [heads, tokens / 64, 64, 64]: each panel has 64 tokens as its columns.
    keys: Floats
    #: Room for the weights that a tile of queries gives to its keys.
    weights: Floats


def room_for_heads(heads: int, tokens: int, window: int) -> Heads:
    panels = (tokens + TILE_ROWS) // PANEL_COLUMNS + 1
    queries, values = aligned_empty(2, heads, panels * PANEL_COLUMNS, HEAD_SIZE)
    keys = aligned_empty(heads, panels, HEAD_SIZE, PANEL_COLUMNS)
    # Arithmetic on stray subnormal numbers would be slow.
    queries[:, tokens:], keys[:, tokens // PANEL_COLUMNS :] = 0, 0
    reach = (min(window, tokens) + TILE_ROWS) // PANEL_COLUMNS + 2
    return Heads(queries, values, keys, aligned_empty(TILE_ROWS, reach * PANEL_COLUMNS))


@inlined
def _rotate(
    source: Floats, at: int, cosines: Floats, sines: Floats, token: int, target: Floats, to: int
) -> None:
    """Turn each pair of a head's values, one from each half, by its angle for this token."""
    for lane in range(0, _HALF, LANES):
        cosine, sine = load(cosines, token * _HALF + lane), load(sines, token * _HALF + lane)
        a, b = load(source, at + lane), load(source, at + _HALF + lane)
        store(target, to + lane, a * cosine - b * sine)
        store(target, to + _HALF + lane, multiply_add(a, sine, b * cosine))


@kernel
def deal_to_heads(block: Floats, first: int, cosines: Floats, sines: Floats, heads: Heads) -> None:
    """Take the queries, keys and values, side by side, of tokens from `first` on."""
    queries, values, keys, _ = heads
    count, room, _ = queries.shape
    width = count * HEAD_SIZE
    flat_block, flat_keys = block.reshape(-1), keys.reshape(-1)
    for head in range(count):
        for row in range(len(block)):
            token = first + row
            at, to = 3 * width * row + head * HEAD_SIZE, (head * room + token) * HEAD_SIZE
            _rotate(block, at, cosines, sines, token, queries, to)
            _rotate(block, at + width, cosines, sines, token, block, at + width)
            for lane in range(0, HEAD_SIZE, LANES):
                store(values, to + lane, load(block, at + 2 * width + lane))
            column = to - token % PANEL_COLUMNS * (HEAD_SIZE - 1)
            for line in range(HEAD_SIZE):
                key = flat_block[np.uint64(at + width + line)]
                flat_keys[np.uint64(column + line * PANEL_COLUMNS)] = key


@inlined
def _exponentiate(weights: Floats, start: int, end: int) -> np.float32:
    """Turn logits into a softmax, but for its division. Give the divisor."""
    largest, total = fill(-np.inf), fill(0.0)
    for at in range(start, end, LANES):
        largest = maximum(load(weights, at), largest)
    top = largest_lane(largest)
    for at in range(start, end, LANES):
        weight = exp(maximum(load(weights, at) - top, _LEAST_LOGIT))
        store(weights, at, weight)
        total = total + weight
    return np.float32(sum_of_lanes(total))


@kernel
def attend(
    heads: Heads, tokens: int, before: int, after: int, first: int, count: int, out: Floats
) -> None:
    """Fill `out`, which has room for whole tiles, for `count` tokens from `first` on.

    A token attends to itself, to `before` earlier tokens and to `after` later ones.
    """
    queries, values, keys, weights = heads
    room, reach, width = queries.shape[1], weights.shape[1], out.shape[1]
    totals = np.empty(TILE_ROWS, np.float32)
    for head in range(len(queries)):
        origin = head * room * HEAD_SIZE
        for token in range(first, first + count, TILE_ROWS):
            low, high = max(token - before, 0), min(token + TILE_ROWS + after, tokens)
            # Column 0 of the weights is for the first key of a panel.
            base = low - low % PANEL_COLUMNS
            for key in range(base, high, PANEL_COLUMNS):
                query, panel = origin + token * HEAD_SIZE, origin + key * HEAD_SIZE
                multiply_float_tile(queries, query, keys, panel, HEAD_SIZE, weights, key - base)
            start, end = low - low % LANES - base, high + -high % LANES - base
            for row in range(TILE_ROWS):
                centre = min(token + row, tokens - 1) - base
                for key in range(start, centre - before):
                    weights[row, np.uint64(key)] = -np.inf
                for key in range(min(centre + after + 1, tokens - base), end):
                    weights[row, np.uint64(key)] = -np.inf
            for row in range(TILE_ROWS):
                totals[row] = _exponentiate(weights, row * reach + start, row * reach + end)
            panel, to = origin + low * HEAD_SIZE, (token - first) * width + head * HEAD_SIZE
            multiply_float_tile(weights, low - base, values, panel, high - low, out, to)
            for row in range(TILE_ROWS):
                share = np.float32(1) / totals[row]
                for at in range(to + row * width, to + row * width + HEAD_SIZE, LANES):
                    store(out, at, load(out, at) * share)
