"""An int8 transformer layer, as `porecall_export.transformer_graph` defines it.

Only attention's inputs are held for the whole sequence. The rest is done a block of tokens at a
time, in cache.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Floats
from porecall_server.kernels.attention import (
    HEAD_SIZE,
    Heads,
    attend,
    deal_to_heads,
    room_for_heads,
)
from porecall_server.kernels.linear import (
    ADD,
    BLOCK_ROWS,
    GATE,
    SET,
    Matrix,
    NoKernel,
    Rows,
    gated_order,
    multiply,
    pack,
    quantise,
    room_for_rows,
)
from porecall_server.kernels.tile import PANEL_COLUMNS, aligned_empty
from porecall_server.kernels.vector import (
    LANES,
    fill,
    kernel,
    load,
    multiply_add,
    store,
    sum_of_lanes,
)

#: Added to the mean square in RMS normalisation.
NORM_EPSILON = 1e-5
#: Hidden channels go through the feed-forward part this many at a time, each lot with its own
#: scales. A panel of that depth fits the first-level cache.
_HIDDEN_LOT = 512


class _Weights(NamedTuple):
    to_heads: Matrix
    from_heads: Matrix
    bias: Floats
    first_gain: Floats
    to_hidden: Matrix
    #: The panels of each lot of hidden channels in turn.
    from_hidden: Matrix
    second_gain: Floats
    alpha: np.float32
    cosines: Floats
    sines: Floats
    before: int
    after: int


class TransformerLayer:
    def __init__(
        self,
        to_heads: Floats,
        from_heads: Floats,
        bias: Floats,
        first_gain: Floats,
        to_hidden: Floats,
        from_hidden: Floats,
        second_gain: Floats,
        alpha: Floats,
        cosines: Floats,
        sines: Floats,
        window: NDArray[np.int64],
    ) -> None:
        width, hidden = from_hidden.shape
        if 2 * cosines.shape[1] != HEAD_SIZE or width % HEAD_SIZE or hidden % PANEL_COLUMNS:
            raise NoKernel(f"a transformer needs heads of {HEAD_SIZE} and sizes in multiples of it")
        shapes = [each.shape for each in (to_heads, from_heads, to_hidden, sines)]
        shapes += [each.shape for each in (bias, first_gain, second_gain)]
        expected = (3 * width, width), (width, width), (2 * hidden, width), cosines.shape
        # The kernels check no bounds.
        if shapes != [*expected, *[(width,)] * 3] or window.min() < 0:
            raise ValueError("the weights of a transformer layer do not fit together")
        self._lot = math.gcd(hidden, _HIDDEN_LOT)
        by_lot = from_hidden.reshape(width, -1, self._lot).swapaxes(0, 1).reshape(-1, self._lot)
        packed_to_heads = pack(to_heads)
        packed_to_heads.scales[:width] /= math.sqrt(HEAD_SIZE)
        self._weights = _Weights(
            packed_to_heads,
            pack(from_heads),
            bias,
            # The first norm's output is held times alpha, ready to have the rest added to it.
            first_gain * alpha,
            pack(to_hidden[gated_order(2 * hidden)], 1 / alpha.item()),
            pack(by_lot),
            second_gain.copy(),
            np.float32(alpha.item()),
            cosines,
            sines,
            *window.tolist(),
        )

    def __call__(self, inputs: Floats) -> Floats:
        """Map one sequence's [tokens, width] to the same."""
        (tokens, width), weights = inputs.shape, self._weights
        if tokens > len(weights.cosines) or width != len(weights.bias):
            raise ValueError(f"a transformer layer cannot take {tokens} tokens of {width}")
        outputs = aligned_empty(tokens, width)
        _run(
            inputs,
            outputs,
            weights,
            room_for_heads(width // HEAD_SIZE, tokens, weights.before + weights.after),
            room_for_rows(BLOCK_ROWS, width),
            room_for_rows(BLOCK_ROWS, self._lot),
            aligned_empty(BLOCK_ROWS * max(3 * width, self._lot)),
        )
        return outputs


@kernel
def _normalise(block: Floats, gain: Floats) -> None:
    width = len(gain)
    for start in range(0, block.size, width):
        squares = fill(0.0)
        for at in range(start, start + width, LANES):
            squares = multiply_add(load(block, at), load(block, at), squares)
        factor = 1 / math.sqrt(sum_of_lanes(squares) / width + NORM_EPSILON)
        for at in range(0, width, LANES):
            store(block, start + at, load(block, start + at) * factor * load(gain, at))


@kernel
def _run(
    inputs: Floats,
    outputs: Floats,
    weights: _Weights,
    heads: Heads,
    rows: Rows,
    hidden_rows: Rows,
    spare: Floats,
) -> None:
    """y = norm(alpha·x + attention(x)), and the output is norm(alpha·y + feed-forward(y))."""
    (tokens, width), lot = inputs.shape, len(hidden_rows.mixed)
    # Numba would compile `multiply` anew for each constant that it is given.
    zero, to_set, to_add, to_gate = np.intp(0), np.intp(SET), np.intp(ADD), np.intp(GATE)
    for first in range(0, tokens, BLOCK_ROWS):
        count = min(BLOCK_ROWS, tokens - first)
        block = spare[: count * 3 * width].reshape(count, 3 * width)
        quantise(inputs[first : first + count], rows)
        multiply(rows, weights.to_heads, zero, block, zero, 3 * width, to_set)
        deal_to_heads(block, first, weights.cosines, weights.sines, heads)
    for first in range(0, tokens, BLOCK_ROWS):
        count = min(BLOCK_ROWS, tokens - first)
        block, attended = outputs[first : first + count], spare[: BLOCK_ROWS * width]
        attended_rows = attended.reshape(BLOCK_ROWS, width)
        attend(heads, tokens, weights.before, weights.after, first, count, attended_rows)
        quantise(attended_rows[:count], rows)
        for row in range(first, first + count):
            for at in range(0, width, LANES):
                kept, bias = load(inputs, row * width + at), load(weights.bias, at)
                store(outputs, row * width + at, multiply_add(kept, weights.alpha, bias))
        multiply(rows, weights.from_heads, zero, block, zero, width, to_add)
        _normalise(block, weights.first_gain)
        quantise(block, rows)
        hidden = spare[: count * lot].reshape(count, lot)
        for index in range(len(weights.from_hidden.scales) // width):
            panel = index * 2 * lot // PANEL_COLUMNS
            multiply(rows, weights.to_hidden, panel, hidden, zero, lot, to_gate)
            quantise(hidden, hidden_rows)
            panel = index * width // PANEL_COLUMNS
            multiply(hidden_rows, weights.from_hidden, panel, block, zero, width, to_add)
        _normalise(block, weights.second_gain)
