"""int8 matrix products in which each row of the input has a scale of its own.

Such scales need no calibration, and no row affects another. Transformers have a few channels, and
after a gate a few values, that are far larger than the rest and would leave those almost no
levels. So inputs and weights first go through the same Hadamard transform, which spreads each
value over 16 or more channels and leaves their product as it was.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Floats
from porecall_server.kernels.tile import (
    PANEL_COLUMNS,
    TILE_ROWS,
    aligned_copy,
    aligned_empty,
    multiply_tile,
    pack_panels,
)
from porecall_server.kernels.vector import (
    LANES,
    Vector,
    absolute,
    clamp,
    exp,
    fill,
    inlined,
    kernel,
    largest_lane,
    load,
    maximum,
    multiply_add,
    prefetch,
    store,
)

#: Rows that take each panel in turn. They fill whole tiles, and fit the second-level cache.
BLOCK_ROWS = 192
#: What `multiply` does with a product.
SET, ADD, GATE = range(3)

_ZERO, _LEVELS = 128, 127
#: Cache lines of the next panel to ask for with each row, so that a block fetches all of it.
_LINES_A_ROW = 3


class NoKernel(ValueError):
    """A layer is sound, but of a size that its int8 kernel cannot take."""


class Matrix(NamedTuple):
    """Weights from `pack_panels`, and the scale of each output."""

    panels: NDArray[np.int32]
    scales: Floats


class Rows(NamedTuple):
    """A block of inputs, where value = (level - 128) * scale, and room to work on them."""

    levels: NDArray[np.uint8]
    scales: Floats
    mixed: Floats
    sums: NDArray[np.int32]


def room_for_rows(count: int, width: int) -> Rows:
    """`width` must be a multiple of 64."""
    levels = aligned_empty(count, width, dtype=np.uint8)
    sums = aligned_empty(TILE_ROWS, PANEL_COLUMNS, dtype=np.int32)
    return Rows(levels, np.empty(count, np.float32), aligned_empty(width), sums)


def pack(weights: Floats, factor: float = 1.0) -> Matrix:
    """Take [outputs, inputs] weights, in multiples of 64, for inputs that `quantise` gives."""
    rows = room_for_rows(*weights.shape)
    quantise(np.require(weights, requirements=["C", "W"]), rows)
    levels = (rows.levels ^ np.uint8(_ZERO)).view(np.int8)
    panels = pack_panels(levels.reshape(-1, PANEL_COLUMNS, levels.shape[1]), _ZERO)
    return Matrix(aligned_copy(panels), aligned_copy(rows.scales * np.float32(factor)))


def gated_order(outputs: int) -> NDArray[np.intp]:
    """Of values followed by their gates, put 32 of each in every panel, as `GATE` needs."""
    return np.arange(outputs).reshape(2, -1, PANEL_COLUMNS // 2).swapaxes(0, 1).ravel()


@inlined
def _mix(source: Floats, start: int, target: Floats, gap: int) -> Vector:
    """Transform each four values that lie `gap` apart. Give the largest results, lane by lane."""
    largest = fill(1e-20)
    for block in range(len(target) // (4 * gap)):
        for vector in range(gap // LANES):
            to = 4 * gap * block + LANES * vector
            a, b = load(source, start + to), load(source, start + to + gap)
            c, d = load(source, start + to + 2 * gap), load(source, start + to + 3 * gap)
            a, b, c, d = a + b, a - b, c + d, c - d
            store(target, to, a + c)
            store(target, to + gap, b + d)
            store(target, to + 2 * gap, a - c)
            store(target, to + 3 * gap, b - d)
            largest = maximum(
                maximum(absolute(a) + absolute(c), absolute(b) + absolute(d)), largest
            )
    return largest


@kernel
def quantise(values: Floats, rows: Rows) -> None:
    """Fill `rows` from [count, width] values, by way of an orthogonal transform of each row."""
    width = values.shape[1]
    levels, scales, mixed, _ = rows
    passes = 1
    while width % (4**passes * 4 * LANES) == 0:
        passes += 1
    growth = np.float32(2**passes)
    for row in range(len(values)):
        largest = _mix(values, row * width, mixed, LANES)
        for done in range(1, passes):
            largest = _mix(mixed, 0, mixed, LANES << 2 * done)
        step = largest_lane(largest) / np.float32(_LEVELS)
        scales[row], inverse = step / growth, np.float32(1) / step
        for at in range(0, width, LANES):
            store(levels, row * width + at, multiply_add(load(mixed, at), inverse, _ZERO + 0.5))


@kernel
def multiply(
    rows: Rows, matrix: Matrix, first_panel: int, out: Floats, left: int, right: int, use: int
) -> None:
    """Multiply as many rows as `out` has by panels from `first_panel` on, for out[:, left:right].

    `SET` stores the product, `ADD` adds it, and `GATE` stores value · swish(gate).
    """
    levels, row_scales, _, sums = rows
    panels, scales = matrix
    (count, width), size = out.shape, panels.shape[1] * PANEL_COLUMNS
    columns = PANEL_COLUMNS // 2 if use == GATE else PANEL_COLUMNS
    for panel in range(first_panel, first_panel + (right - left) // columns):
        terms = panel * PANEL_COLUMNS
        for first in range(0, count, TILE_ROWS):
            height = min(TILE_ROWS, count - first)
            multiply_tile(levels, first, height, panels, panel, sums)
            for row in range(height):
                for line in range((first + row) * _LINES_A_ROW, (first + row + 1) * _LINES_A_ROW):
                    prefetch(panels, (panel + 1) * size + line * LANES)
                scale, at = row_scales[np.uint64(first + row)], row * PANEL_COLUMNS
                to = (first + row) * width + left + (panel - first_panel) * columns
                if use == GATE:
                    for lane in range(0, PANEL_COLUMNS // 2, LANES):
                        value = load(sums, at + lane) * load(scales, terms + lane) * scale
                        beyond = lane + PANEL_COLUMNS // 2
                        gate = load(sums, at + beyond) * load(scales, terms + beyond) * scale
                        closed = exp(clamp(0.0 - gate, -30.0, 30.0))
                        store(out, to + lane, value * gate / (1.0 + closed))
                else:
                    for lane in range(0, PANEL_COLUMNS, LANES):
                        value = load(sums, at + lane) * load(scales, terms + lane)
                        held = load(out, to + lane) if use == ADD else fill(0.0)
                        store(out, to + lane, multiply_add(value, scale, held))


class LinearLayer:
    def __init__(self, weights: Floats) -> None:
        self._matrix, self._inputs = pack(weights), weights.shape[1]

    def __call__(self, inputs: Floats) -> Floats:
        """Map [steps, inputs] to [steps, outputs]."""
        if inputs.shape[1] != self._inputs:
            raise ValueError(f"a linear layer of {self._inputs} cannot take {inputs.shape[1]}")
        outputs = aligned_empty(len(inputs), len(self._matrix.scales))
        rows = room_for_rows(BLOCK_ROWS, inputs.shape[1])
        for first in range(0, len(inputs), BLOCK_ROWS):
            block = slice(first, first + BLOCK_ROWS)
            quantise(inputs[block], rows)
            multiply(rows, self._matrix, 0, outputs[block], 0, outputs.shape[1], SET)
        return outputs
