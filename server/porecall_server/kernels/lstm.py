"""An int8 LSTM layer that computes each step's gates while their sums are still in cache.

Sequences of any lengths share a batch with no padding, and none affects another's result.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Ints
from porecall_server.kernels.tile import (
    DEPTH_GROUP,
    PANEL_COLUMNS,
    TILE_ROWS,
    aligned_copy,
    multiply_tile,
    pack_panels,
)
from porecall_server.kernels.vector import (
    LANES,
    Vector,
    inlined,
    kernel,
    load,
    multiply_add,
    store,
    tanh,
)
from porecall_server.quantise import HIDDEN_GRID, Grid, quantise_weights

#: Sequences stepped together. More would push their state out of the cache, for no more reuse.
MAX_ROWS = 48

HIDDEN_ZERO = HIDDEN_GRID.zero_point
HIDDEN_LEVELS = round(1 / HIDDEN_GRID.step.item())


def sequence_groups(lengths: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Give the starts and lengths of each group of sequences to step together, longest first."""
    starts = np.cumsum(lengths) - lengths
    longest_first = np.argsort(-lengths, kind="stable")
    for rows in np.array_split(longest_first, -(-len(lengths) // MAX_ROWS)):
        yield starts[rows], lengths[rows]


@dataclass(frozen=True)
class LstmLayer:
    """Weights in panels, each with the four gates of 16 units."""

    input_panels: NDArray[np.int32]
    hidden_panels: NDArray[np.int32]
    #: [panels, 3, 64]: the scale of the input sums, that of the hidden sums, and the bias.
    affine: NDArray[np.float32]
    units: int
    reverse: bool

    @classmethod
    def pack(
        cls,
        input_weights: NDArray[np.float32],
        hidden_weights: NDArray[np.float32],
        bias: NDArray[np.float32],
        input_grid: Grid,
        reverse: bool,
    ) -> "LstmLayer":
        """Take [4 * units, ...] arrays in ONNX's order of gates: input, output, forget, cell."""
        units = hidden_weights.shape[1]

        def by_panel(rows: NDArray[np.float32], width_multiple: int) -> NDArray[np.float32]:
            # sigmoid(x) = (1 + tanh(x / 2)) / 2, so halving three gates leaves only tanh to do.
            gates = rows.reshape(4, units, -1) * np.array([0.5, 0.5, 0.5, 1], "f")[:, None, None]
            padding = (0, 0), (0, -units % LANES), (0, -gates.shape[2] % width_multiple)
            gates = np.pad(gates, padding)
            width = gates.shape[2]
            return gates.reshape(4, -1, LANES, width).swapaxes(0, 1).reshape(-1, width)

        panels, scales = [], []
        for weights, grid, multiple in (
            (input_weights, input_grid, DEPTH_GROUP),
            (hidden_weights, HIDDEN_GRID, LANES),
        ):
            levels, scale = quantise_weights(by_panel(weights * grid.step, multiple))
            levels = levels.reshape(-1, PANEL_COLUMNS, levels.shape[1])
            panels.append(aligned_copy(pack_panels(levels, grid.zero_point)))
            scales.append(scale)
        affine = [part.reshape(-1, PANEL_COLUMNS) for part in (*scales, by_panel(bias, 1))]
        return cls(panels[0], panels[1], aligned_copy(np.stack(affine, axis=1)), units, reverse)

    def __call__(self, inputs: NDArray[np.uint8], lengths: Ints) -> NDArray[np.uint8]:
        """Map [steps, features], the sequences end to end, to [steps, units] on `HIDDEN_GRID`."""
        outputs = np.empty((len(inputs), self.units), np.uint8)
        width = len(self.affine) * LANES
        depth = (self.input_panels.shape[1] - 1) * DEPTH_GROUP
        for starts, steps in sequence_groups(lengths):
            rows = len(steps)
            _run(
                inputs,
                outputs,
                starts,
                steps,
                self.reverse,
                self.input_panels,
                self.hidden_panels,
                self.affine,
                aligned_copy(np.zeros((rows, depth), np.uint8)),
                aligned_copy(np.full((2, rows, width), HIDDEN_ZERO, np.uint8)),
                aligned_copy(np.zeros((len(self.affine), rows, LANES), np.float32)),
                aligned_copy(np.zeros((2, TILE_ROWS, PANEL_COLUMNS), np.int32)),
            )
        return outputs


@inlined
def _gate(
    sums: NDArray[np.int32], affine: NDArray[np.float32], row: int, panel: int, gate: int
) -> Vector:
    at = row * PANEL_COLUMNS + gate * LANES
    terms = panel * 3 * PANEL_COLUMNS + gate * LANES
    bias = load(affine, terms + 2 * PANEL_COLUMNS)
    from_input = multiply_add(load(sums, at), load(affine, terms), bias)
    from_hidden = load(sums, TILE_ROWS * PANEL_COLUMNS + at)
    return tanh(multiply_add(from_hidden, load(affine, terms + PANEL_COLUMNS), from_input))


@inlined
def copy_row(
    source: NDArray[np.uint8], row: int, target: NDArray[np.uint8], to_row: int, count: int
) -> None:
    for column in range(count):
        target[np.uint64(to_row), np.uint64(column)] = source[np.uint64(row), np.uint64(column)]


@kernel
def _run(
    inputs: NDArray[np.uint8],
    outputs: NDArray[np.uint8],
    starts: Ints,
    lengths: Ints,
    reverse: bool,
    input_panels: NDArray[np.int32],
    hidden_panels: NDArray[np.int32],
    affine: NDArray[np.float32],
    current: NDArray[np.uint8],
    hidden: NDArray[np.uint8],
    cells: NDArray[np.float32],
    sums: NDArray[np.int32],
) -> None:
    """Step sequences, given longest first, together: c = f·c + i·g and h = o·tanh(c).

    The last four arrays are working space, at their initial values: this step's inputs
    [rows, depth], the last and next hidden state [2, rows, width], the cell state
    [panels, rows, 16], and one tile's input and hidden sums [2, TILE_ROWS, 64].
    """
    active = rows = len(lengths)
    width = hidden.shape[2]
    last, following = hidden[0], hidden[1]
    input_sums, hidden_sums = sums[0], sums[1]
    for step in range(lengths[0]):
        while lengths[active - 1] <= step:
            active -= 1
        for row in range(active):
            at = starts[row] + (lengths[row] - 1 - step if reverse else step)
            copy_row(inputs, at, current, row, inputs.shape[1])
        for turn in range(len(affine)):
            # Sweeping back and forth starts each step on the weights that are still in cache.
            panel = len(affine) - 1 - turn if step % 2 else turn
            for first in range(0, active, TILE_ROWS):
                count = min(TILE_ROWS, active - first)
                multiply_tile(current, first, count, input_panels, panel, input_sums)
                multiply_tile(last, first, count, hidden_panels, panel, hidden_sums)
                for row in range(count):
                    at = (panel * rows + first + row) * LANES
                    admit = multiply_add(_gate(sums, affine, row, panel, 0), 0.5, 0.5)
                    keep = multiply_add(_gate(sums, affine, row, panel, 2), 0.5, 0.5)
                    added = admit * _gate(sums, affine, row, panel, 3)
                    store(cells, at, multiply_add(keep, load(cells, at), added))
                for row in range(count):
                    at = (panel * rows + first + row) * LANES
                    half = HIDDEN_LEVELS / 2
                    show = multiply_add(_gate(sums, affine, row, panel, 1), half, half)
                    level = multiply_add(show, tanh(load(cells, at)), HIDDEN_ZERO + 0.5)
                    store(following, (first + row) * width + panel * LANES, level)
        for row in range(active):
            at = starts[row] + (lengths[row] - 1 - step if reverse else step)
            copy_row(following, row, outputs, at, outputs.shape[1])
        last, following = following, last
