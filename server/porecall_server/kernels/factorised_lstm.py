"""An int8 factorised LSTM layer, as `porecall_export.factorised_graph` defines it.

The input and the last output are each multiplied down to a few channels, and from those up to the
gates. Sequences share a batch as in `lstm`.
"""

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Floats, Ints
from porecall_server.kernels.linear import (
    SET,
    Matrix,
    NoKernel,
    Rows,
    multiply,
    pack,
    quantise,
    room_for_rows,
)
from porecall_server.kernels.lstm import HIDDEN_LEVELS, HIDDEN_ZERO, copy_row, sequence_groups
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
    clamp,
    inlined,
    kernel,
    load,
    multiply_add,
    store,
    tanh,
)
from porecall_server.quantise import HIDDEN_GRID, Grid, quantise_weights

#: A hard sigmoid is this line, held within 0 and 1.
HARD_SLOPE, HARD_OFFSET = 0.2, 0.5


class FactorisedLstmLayer:
    def __init__(
        self,
        input_down: Floats,
        hidden_down: Floats,
        up: Floats,
        bias: Floats,
        input_grid: Grid,
        reverse: bool,
    ) -> None:
        """Take [inner, units] twice, [4 * units, 2 * inner] and [4 * units]."""
        inner, self.units = hidden_down.shape
        if inner % PANEL_COLUMNS or self.units % PANEL_COLUMNS:
            raise NoKernel(f"a factorised LSTM needs sizes in multiples of {PANEL_COLUMNS}")
        if (input_down.shape, up.shape) != (hidden_down.shape, (4 * self.units, 2 * inner)):
            raise ValueError("the weights of a factorised LSTM do not fit together")
        self._reverse = reverse
        # Training leaves it open how large an inner channel is, and int8 needs them all alike.
        down = np.concatenate([input_down, hidden_down])
        norms = np.linalg.norm(up, axis=0) + 1e-12, np.linalg.norm(down, axis=1) + 1e-12
        balance = np.sqrt(norms[0] / norms[1])
        halves = np.split(down * balance[:, None], 2)
        self._input_down, self._hidden_down = map(_on_grid, halves, (input_grid, HIDDEN_GRID))
        # Each panel has the four gates of 16 units, with the hard sigmoids' line folded in.
        order = np.arange(4 * self.units).reshape(4, -1, LANES).swapaxes(0, 1).ravel()
        is_cell = order // self.units == 2
        slope, offset = np.where(is_cell, 1, HARD_SLOPE), np.where(is_cell, 0, HARD_OFFSET)
        self._up = pack((up / balance)[order])
        self._up.scales[:] *= slope
        self._bias = aligned_copy((bias[order] * slope + offset).astype(np.float32))

    def __call__(self, inputs: NDArray[np.uint8], lengths: Ints) -> NDArray[np.uint8]:
        """Map [steps, units], the sequences end to end, to the same on `HIDDEN_GRID`."""
        if inputs.shape[1] != self.units:
            raise ValueError(f"a factorised LSTM of {self.units} cannot take {inputs.shape[1]}")
        outputs, inner = np.empty_like(inputs), 2 * len(self._input_down.scales)
        for starts, steps in sequence_groups(lengths):
            current, hidden = (room_for_rows(len(steps), self.units) for _ in range(2))
            current.scales[:], hidden.scales[:], hidden.levels[:] = 1, 1, HIDDEN_ZERO
            _run(
                inputs,
                outputs,
                starts,
                steps,
                self._reverse,
                (self._input_down, self._hidden_down, self._up),
                self._bias,
                (current, hidden, room_for_rows(len(steps), inner)),
                aligned_empty(len(steps), inner),
                aligned_copy(np.zeros((self.units // LANES, len(steps), LANES), np.float32)),
            )
        return outputs


def _on_grid(weights: Floats, grid: Grid) -> Matrix:
    levels, scales = quantise_weights(weights * grid.step)
    panels = pack_panels(levels.reshape(-1, PANEL_COLUMNS, levels.shape[1]), grid.zero_point)
    return Matrix(aligned_copy(panels), aligned_copy(scales))


@inlined
def _gate(
    sums: NDArray[np.int32],
    at: int,
    scale: float,
    scales: Floats,
    bias: Floats,
    terms: int,
    gate: int,
) -> Vector:
    """The gates are in PyTorch's order: input, forget, cell and output."""
    at, terms = at + gate * LANES, terms + gate * LANES
    value = multiply_add(load(sums, at) * load(scales, terms), scale, load(bias, terms))
    return clamp(value, -1.0 if gate == 2 else 0.0, 1.0)


@kernel
def _run(
    inputs: NDArray[np.uint8],
    outputs: NDArray[np.uint8],
    starts: Ints,
    lengths: Ints,
    reverse: bool,
    weights: tuple[Matrix, Matrix, Matrix],
    bias: Floats,
    blocks: tuple[Rows, Rows, Rows],
    inner: Floats,
    cells: Floats,
) -> None:
    """Step sequences, given longest first, together: c = f·c + i·g and h = o·tanh(c).

    The last three are working space, at their initial values: this step's input, hidden state and
    inner channels in int8; the inner channels in floats; and the cell state [panels, rows, 16].
    """
    input_down, hidden_down, (panels, scales) = weights
    current, hidden, narrow = blocks
    levels, row_scales, _, sums = narrow
    state, units, half = hidden.levels, inputs.shape[1], inner.shape[1] // 2
    active = rows = len(lengths)
    zero, to_set = np.intp(0), np.intp(SET)
    for step in range(lengths[0]):
        while lengths[active - 1] <= step:
            active -= 1
        for row in range(active):
            at = starts[row] + (lengths[row] - 1 - step if reverse else step)
            copy_row(inputs, at, current.levels, row, units)
        multiply(current, input_down, zero, inner[:active], zero, half, to_set)
        multiply(hidden, hidden_down, zero, inner[:active], half, 2 * half, to_set)
        quantise(inner[:active], narrow)
        for turn in range(len(panels)):
            panel = len(panels) - 1 - turn if step % 2 else turn
            terms = panel * PANEL_COLUMNS
            for first in range(0, active, TILE_ROWS):
                count = min(TILE_ROWS, active - first)
                multiply_tile(levels, first, count, panels, panel, sums)
                for row in range(count):
                    at, scale = row * PANEL_COLUMNS, row_scales[np.uint64(first + row)]
                    admit = _gate(sums, at, scale, scales, bias, terms, 0)
                    keep = _gate(sums, at, scale, scales, bias, terms, 1)
                    added = admit * _gate(sums, at, scale, scales, bias, terms, 2)
                    show = _gate(sums, at, scale, scales, bias, terms, 3)
                    at = (panel * rows + first + row) * LANES
                    cell = multiply_add(keep, load(cells, at), added)
                    store(cells, at, cell)
                    level = multiply_add(show * HIDDEN_LEVELS, tanh(cell), HIDDEN_ZERO + 0.5)
                    store(state, (first + row) * units + panel * LANES, level)
        for row in range(active):
            at = starts[row] + (lengths[row] - 1 - step if reverse else step)
            copy_row(state, row, outputs, at, units)
