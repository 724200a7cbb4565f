"""Convolutions over [rows, steps, channels] arrays, with their activation and output grid fused.

Channels come last, so a window is one run of memory, and any set of windows can be asked for.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from porecall_server.arrays import Floats
from porecall_server.kernels.tile import (
    DEPTH_GROUP,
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
from porecall_server.quantise import Grid, quantise_weights

#: Windows that take each panel of weights in turn, while it and they are in cache.
_BLOCK_ROWS = 8 * TILE_ROWS
#: An input of k-mers has one code for each base, and one for no base.
_CODES = 5


@dataclass(frozen=True)
class ConvolutionLayer:
    """A layer as the graph has it."""

    #: [outputs, inputs, taps]
    weight: Floats
    bias: Floats
    stride: int
    padding: int
    #: If not, the activation is tanh.
    swish: bool


class Convolution:
    """Takes bytes on `input_grid`. Without one, it takes floats, or codes of `one_hot` bases.

    It gives bytes on `output_grid`, or without one, floats.
    """

    def __init__(
        self,
        layer: ConvolutionLayer,
        input_grid: Grid | None,
        output_grid: Grid | None,
        one_hot: bool = False,
    ) -> None:
        self._layer, self._one_hot, self.stride = layer, one_hot, layer.stride
        self._outputs, self._taps = len(layer.bias), int(layer.weight.shape[2])
        self._blank = input_grid.zero_point if input_grid else (_CODES - 1) * one_hot
        self._output_type = np.uint8 if output_grid else np.float32
        spare = -self._outputs % (PANEL_COLUMNS if input_grid else LANES)
        weight = np.pad(layer.weight.transpose(0, 2, 1), ((0, spare), (0, 0), (0, 0)))
        #: For each output: the scale of its sum, its bias, and the scale and offset of its result.
        terms = np.zeros((4, len(weight)), np.float32)
        terms[1, : self._outputs] = layer.bias
        terms[2, : self._outputs] = 1 / output_grid.step if output_grid else 1
        terms[3] = output_grid.zero_point + 0.5 if output_grid else 0
        if input_grid:
            flat = (weight * input_grid.step).reshape(len(weight), -1)
            levels, terms[0] = quantise_weights(flat, self._taps)
            levels = np.pad(levels, ((0, 0), (0, -levels.shape[1] % DEPTH_GROUP)))
            panels = levels.reshape(-1, PANEL_COLUMNS, levels.shape[1])
            self._weights = aligned_copy(pack_panels(panels, input_grid.zero_point))
        else:
            if one_hot:
                weight = np.pad(weight.reshape(len(weight), -1, 4), ((0, 0), (0, 0), (0, 1)))
            self._weights = aligned_copy(weight.reshape(len(weight), -1).T)
        self._terms = aligned_copy(terms)

    def steps(self, input_steps: int) -> int:
        return (input_steps + 2 * self._layer.padding - self._taps) // self.stride + 1

    def inner(self, steps: range) -> range:
        """The output's steps whose windows lie wholly within these steps of the input."""
        first, end = steps.start + self._layer.padding, steps.stop + self._layer.padding
        return range(-(-first // self.stride), (end - self._taps) // self.stride + 1)

    def __call__(self, x: NDArray[Any]) -> NDArray[Any]:
        rows, steps = np.ogrid[: len(x), : self.steps(x.shape[1])]
        return self.at(x, rows, steps)

    def at(self, x: NDArray[Any], rows: ArrayLike, steps: NDArray[np.int64]) -> NDArray[Any]:
        """Compute only output[rows, steps]."""
        layer, (count, length, channels) = self._layer, x.shape
        padded = np.full((count, length + 2 * layer.padding, channels), self._blank, x.dtype)
        padded[:, layer.padding : layer.padding + length] = x
        starts = (np.multiply(rows, padded.shape[1]) + steps * self.stride) * channels
        outputs = np.empty((starts.size, self._terms.shape[1]), self._output_type)
        windows = padded.ravel(), starts.ravel(), self._taps * channels
        if self._weights.dtype == np.int32:
            depth = (self._weights.shape[1] - 1) * DEPTH_GROUP
            block = aligned_empty(_BLOCK_ROWS, depth, dtype=np.uint8)
            sums = aligned_empty(TILE_ROWS, PANEL_COLUMNS, dtype=np.int32)
            _convolve_bytes(*windows, self._weights, self._terms, layer.swish, outputs, block, sums)
        else:
            options = self._terms, layer.swish, self._one_hot, self._output_type is np.uint8
            _convolve_floats(*windows, self._weights, *options, outputs)
        return outputs.reshape(*starts.shape, -1)[..., : self._outputs]


@inlined
def _activate(x: Vector, swish: bool, terms: Floats, column: int) -> Vector:
    # x · sigmoid(x) = h + h · tanh(h), where h = x / 2.
    half = x * 0.5
    y = multiply_add(half, tanh(half), half) if swish else tanh(x)
    width = terms.shape[1]
    return multiply_add(y, load(terms, 2 * width + column), load(terms, 3 * width + column))


@kernel
def _convolve_floats(
    inputs: NDArray[Any],
    starts: NDArray[np.int64],
    depth: int,
    weights: Floats,
    terms: Floats,
    swish: bool,
    one_hot: bool,
    to_bytes: bool,
    outputs: NDArray[Any],
) -> None:
    """outputs[r] = f(bias + Σ inputs[starts[r] + d] · weights[d]), for narrow layers.

    With `one_hot`, each input is a code, and adds weights[5 · d + code].
    """
    width = outputs.shape[1]
    for column in range(0, width, LANES):
        for row in range(len(starts)):
            total = load(terms, width + column)
            for d in range(depth):
                value = inputs[np.uint64(starts[row] + d)]
                if one_hot:
                    total = total + load(weights, (_CODES * d + np.int64(value)) * width + column)
                else:
                    total = multiply_add(value, load(weights, d * width + column), total)
            result = _activate(total, swish, terms, column)
            store(outputs, row * width + column, clamp(result, 0.0, 255.0) if to_bytes else result)


@kernel
def _convolve_bytes(
    inputs: NDArray[np.uint8],
    starts: NDArray[np.int64],
    depth: int,
    panels: NDArray[np.int32],
    terms: Floats,
    swish: bool,
    outputs: NDArray[np.uint8],
    block: NDArray[np.uint8],
    sums: NDArray[np.int32],
) -> None:
    """The same in int8, for wide layers. `block` and `sums` are working space."""
    width = outputs.shape[1]
    for top in range(0, len(starts), len(block)):
        rows = min(len(block), len(starts) - top)
        for row in range(rows):
            start = starts[top + row]
            for d in range(depth):
                block[np.uint64(row), np.uint64(d)] = inputs[np.uint64(start + d)]
        for panel in range(len(panels)):
            for first in range(0, rows, TILE_ROWS):
                count = min(TILE_ROWS, rows - first)
                multiply_tile(block, first, count, panels, panel, sums)
                for at in range(0, count * PANEL_COLUMNS, LANES):
                    row, column = top + first + at // PANEL_COLUMNS, at % PANEL_COLUMNS
                    column += panel * PANEL_COLUMNS
                    bias = load(terms, width + column)
                    total = multiply_add(load(sums, at), load(terms, column), bias)
                    result = _activate(total, swish, terms, column)
                    store(outputs, row * width + column, clamp(result, 0.0, 255.0))
