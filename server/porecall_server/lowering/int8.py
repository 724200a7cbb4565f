"""Rewrites a graph's convolutions, matrix products, LSTMs and transformer layers to int8.

The result is a list of ONNX nodes, among which the heaviest layers have become packed kernels. It
runs one segment at a time between the LSTM kernels, so every batch axis has length one. Scales are
fixed by the card, but for a transformer's, where each token has its own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from porecall.errors import ModelError
from porecall_server.arrays import Floats
from porecall_server.kernels.factorised_lstm import FactorisedLstmLayer
from porecall_server.kernels.linear import LinearLayer
from porecall_server.kernels.lstm import LstmLayer
from porecall_server.kernels.tile import PANEL_COLUMNS
from porecall_server.kernels.transformer import TransformerLayer
from porecall_server.lowering.functions import FACTORISED_LSTM, TRANSFORMER_LAYER
from porecall_server.lowering.nodes import attributes, name_inputs
from porecall_server.quantise import HIDDEN_GRID, Grid, quantise_weights

#: Below this many weights, converting a layer's input costs more than int8 saves.
_MIN_INT8_WEIGHTS = 4096
#: A tensor's quantised twin has this after its name.
BYTES_SUFFIX = "/uint8"
_END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class LstmNode:
    """A kernel from one uint8 [steps, 1, features] tensor to another."""

    input: tuple[str]
    output: tuple[str]
    layer: LstmLayer | FactorisedLstmLayer


@dataclass(frozen=True)
class TokenNode:
    """A kernel from one float [tokens, 1, features] tensor to another."""

    input: tuple[str]
    output: tuple[str]
    layer: Callable[[Floats], Floats]


Node = onnx.NodeProto | LstmNode | TokenNode
Ranges = Mapping[str, Sequence[tuple[float, float]]]


def tensors_to_calibrate(graph: onnx.GraphProto) -> dict[str, int]:
    """The inputs of weighted layers that need a range from the card, with their channel axes."""
    axes, hidden, bounded = {}, set(), set()
    for node in graph.node:
        if node.op_type == TRANSFORMER_LAYER:
            return {}  # Its convolutions take too little of the time to be worth any clipping.
        if node.op_type in ("Conv", "MatMul", "LSTM", *FACTORISED_LSTM):
            axes[node.input[0]] = 1 if node.op_type == "Conv" else 2
        if node.op_type == "LSTM":
            hidden.add(node.output[0])
        elif node.op_type in FACTORISED_LSTM or hidden.intersection(node.input):
            bounded.add(node.output[0])
    return {name: axis for name, axis in axes.items() if name not in bounded}


class Int8Graph:
    def __init__(self, graph: onnx.GraphProto, ranges: Ranges) -> None:
        self.nodes: list[Node] = []
        self.constants = constants = {tensor.name: tensor for tensor in graph.initializer}
        # Few arrays are alive at once, and a table that every layer takes is made only once.
        self._array = lru_cache(16)(lambda name: numpy_helper.to_array(constants[name]))
        self._grids = {name: Grid.covering(channels) for name, channels in ranges.items()}
        self._quantised: set[str] = set()
        self._by_token = False
        rewrites = {
            "Conv": self._conv,
            "MatMul": self._matmul,
            "Identity": self._identity,
            TRANSFORMER_LAYER: self._transformer,
            **dict.fromkeys(FACTORISED_LSTM, self._factorised_lstm),
        }
        lstms = {}
        for node in graph.node:
            # A two-way LSTM runs over many short windows at once, which suits ONNX Runtime.
            if node.op_type == "LSTM" and attributes(node).get("direction") != b"bidirectional":
                lstms[node.output[0]] = node
            elif node.op_type == "Squeeze" and node.input[0] in lstms:
                self._lstm(lstms.pop(node.input[0]), node.output[0])
            elif not (node.op_type in rewrites and rewrites[node.op_type](node)):
                self.nodes.append(node)
        if lstms:
            raise ModelError("an LSTM's direction axis must be squeezed out of its output")

    def _weights_worth_int8(self, node: onnx.NodeProto, axes: int) -> Floats | None:
        if node.input[1] not in self.constants:
            return None
        weight = self._array(node.input[1])
        return weight if weight.ndim == axes and weight.size >= _MIN_INT8_WEIGHTS else None

    def _add(
        self, operator: str, *inputs: str | ArrayLike, output: str = "", **options: Any
    ) -> str:
        """Append a node. An input that is not a tensor's name becomes a constant."""
        label = f"lowered{len(self.nodes)}"
        names, constants = name_inputs(label, inputs)
        self.constants.update({constant.name: constant for constant in constants})
        self.nodes.append(helper.make_node(operator, names, [output or label], **options))
        return output or label

    def _zero(self, name: str) -> np.uint8:
        return np.uint8(self._grids[name].zero_point)

    def _bytes(self, name: str, channel_axis: int = 2) -> str:
        if name not in self._quantised:
            steps, zero, output = self._grids[name].step, self._zero(name), name + BYTES_SUFFIX
            levels = self._add("Mul", name, 1 / (steps[:, None] if channel_axis == 1 else steps))
            self._add("QuantizeLinear", levels, np.float32(1), zero, output=output)
            self._quantised.add(name)
        return name + BYTES_SUFFIX

    def _product(
        self, rows: str, source: str, weight: NDArray[np.float32], *bias: str, output: str = ""
    ) -> str:
        """Multiply uint8 rows, on the grid of `source`, by [outputs, taps, channels] weights."""
        flat = (weight * self._grids[source].step).reshape(len(weight), -1)
        levels, scales = quantise_weights(flat, taps=weight.shape[1])
        inputs: list[Any] = [rows, levels.T, np.float32(1), scales, self._zero(source), np.int8(0)]
        return self._add(
            "MatMulIntegerToFloat", *inputs, *bias, output=output, domain="com.microsoft"
        )

    def _matmul(self, node: onnx.NodeProto) -> bool:
        source, weight = node.input[0], self._weights_worth_int8(node, axes=2)
        if weight is None:
            return False
        if source in self._grids:
            self._product(self._bytes(source), source, weight.T[:, None], output=node.output[0])
        elif self._by_token and not any(size % PANEL_COLUMNS for size in weight.shape):
            self._on_tokens(node, LinearLayer(weight.T))
        else:
            return False
        return True

    def _on_tokens(self, node: onnx.NodeProto, layer: Callable[[Floats], Floats]) -> None:
        self.nodes.append(TokenNode((node.input[0],), (node.output[0],), layer))

    def _identity(self, node: onnx.NodeProto) -> bool:
        """ONNX Runtime would copy a kernel's output, and a transformer's scores are large."""
        last = self.nodes[-1] if self.nodes else None
        if after_kernel := isinstance(last, TokenNode) and last.output[0] == node.input[0]:
            self._on_tokens(node, np.asarray)
        return after_kernel

    def _transformer(self, node: onnx.NodeProto) -> bool:
        self._by_token = True
        # The second input marks padding, of which there is none here.
        self._on_tokens(node, TransformerLayer(*map(self._array, node.input[2:])))
        return True

    def _conv(self, node: onnx.NodeProto) -> bool:
        """Lay each step's window out as a row, and multiply the rows by the weights."""
        options = attributes(node)
        source, weight = node.input[0], self._weights_worth_int8(node, axes=3)
        plain = options.get("group", 1) == 1 and "pads" in options
        if weight is None or source not in self._grids or not plain:
            return False
        (stride,), (dilation,) = options.get("strides", [1]), options.get("dilations", [1])
        _, channels, taps = weight.shape
        left, right = options["pads"]
        # Only where the padding leaves exactly one step for each stride.
        if not 0 <= (taps - 1) * dilation - left - right < stride or min(stride, dilation) > 1:
            return False
        # With a stride's samples in each row, a window is a few whole rows and part of one more.
        width, pieces = stride * channels, -(-taps // stride)
        reach = (pieces - 1) * dilation
        rows = self._add("Transpose", self._bytes(source, channel_axis=1), perm=[0, 2, 1])
        padding = [0, left, 0, 0, reach * stride - left, 0]
        rows = self._add("Pad", rows, _ints(*padding), self._zero(source))
        rows = self._add("Reshape", rows, _ints(1, -1, width))
        parts = []
        for piece in range(pieces):
            ends = _ints(piece * dilation - reach or _END, taps * channels - piece * width)
            parts.append(self._add("Slice", rows, _ints(piece * dilation, 0), ends, _ints(1, 2)))
        windows = self._add("Concat", *parts, axis=2)
        product = self._product(windows, source, weight.transpose(0, 2, 1), *node.input[2:])
        self._add("Transpose", product, output=node.output[0], perm=[0, 2, 1])
        return True

    def _lstm(self, node: onnx.NodeProto, output: str) -> None:
        layer = pack_lstm(node, self._array, self._input_grid(node))
        self._recurrent(node.input[0], output, layer)

    def _factorised_lstm(self, node: onnx.NodeProto) -> bool:
        input_down, hidden_down, up, bias = map(self._array, node.input[1:])
        grid, reverse = self._input_grid(node), node.op_type == FACTORISED_LSTM[True]
        layer = FactorisedLstmLayer(input_down, hidden_down, up, bias, grid, reverse)
        self._recurrent(node.input[0], node.output[0], layer)
        return True

    def _input_grid(self, node: onnx.NodeProto) -> Grid:
        if node.input[0] not in self._grids:
            raise ModelError(
                f"the card has no int8 range for {node.input[0]}, the input of an LSTM"
            )
        return self._grids[node.input[0]]

    def _recurrent(self, source: str, output: str, layer: LstmLayer | FactorisedLstmLayer) -> None:
        self.nodes.append(LstmNode((self._bytes(source),), (output + BYTES_SUFFIX,), layer))
        self._grids[output] = HIDDEN_GRID
        self._quantised.add(output)
        grid = HIDDEN_GRID.step[0], self._zero(output)
        self._add("DequantizeLinear", output + BYTES_SUFFIX, *grid, output=output)


def pack_lstm(node: onnx.NodeProto, array: Callable[[str], Floats], grid: Grid) -> LstmLayer:
    """`array` gives a constant by its name, and `grid` is that of the layer's input."""
    options = attributes(node)
    reverse = options.pop("direction", b"forward") == b"reverse"
    if len(node.input) != 4 or set(options) - {"hidden_size"}:
        raise ModelError("only plain LSTM layers with a bias are supported")
    input_weights, hidden_weights, biases = (array(name)[0] for name in node.input[1:])
    bias = biases.reshape(2, -1).sum(axis=0)
    return LstmLayer.pack(input_weights, hidden_weights, bias, grid, reverse)


def _ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)
