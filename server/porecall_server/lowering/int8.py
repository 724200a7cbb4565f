"""Rewrites a graph's convolutions, matrix products and LSTMs to fixed-scale int8.

The result is a list of ONNX nodes, among which each LSTM has become a packed kernel. It runs one
segment at a time between those kernels, so every batch axis has length one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from porecall.errors import ModelError
from porecall_server.kernels.lstm import LstmLayer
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
    layer: LstmLayer


Node = onnx.NodeProto | LstmNode
Ranges = Mapping[str, Sequence[tuple[float, float]]]


def tensors_to_calibrate(graph: onnx.GraphProto) -> dict[str, int]:
    """The inputs of weighted layers that no LSTM has bounded already, with their channel axes."""
    hidden = {node.output[0] for node in graph.node if node.op_type == "LSTM"}
    bounded = {node.output[0] for node in graph.node if hidden.intersection(node.input)}
    weighted = (node for node in graph.node if node.op_type in ("Conv", "MatMul", "LSTM"))
    axes = {node.input[0]: 1 if node.op_type == "Conv" else 2 for node in weighted}
    return {name: axis for name, axis in axes.items() if name not in bounded}


class Int8Graph:
    def __init__(self, graph: onnx.GraphProto, ranges: Ranges, precision: str) -> None:
        self.nodes: list[Node] = []
        self.constants = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
        }
        if precision == "fp32":
            self.nodes += graph.node
            return
        self._grids = {name: Grid.covering(channels) for name, channels in ranges.items()}
        self._quantised: set[str] = set()
        rewrites = {"Conv": self._conv, "MatMul": self._matmul}
        lstms = {}
        for node in graph.node:
            # A two-way LSTM runs over many short windows at once, which suits ONNX Runtime.
            if node.op_type == "LSTM" and _attributes(node).get("direction") != b"bidirectional":
                lstms[node.output[0]] = node
            elif node.op_type == "Squeeze" and node.input[0] in lstms:
                self._lstm(lstms.pop(node.input[0]), node.output[0])
            elif not (
                node.op_type in rewrites and self._worth_int8(node) and rewrites[node.op_type](node)
            ):
                self.nodes.append(node)
        if lstms:
            raise ModelError("an LSTM's direction axis must be squeezed out of its output")

    def _worth_int8(self, node: onnx.NodeProto) -> bool:
        weight = self.constants.get(node.input[1])
        return (
            node.input[0] in self._grids and weight is not None and weight.size >= _MIN_INT8_WEIGHTS
        )

    def _add(
        self, operator: str, *inputs: str | ArrayLike, output: str = "", **options: Any
    ) -> str:
        """Append a node. An input that is not a tensor's name becomes a constant."""
        label = f"lowered{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{label}.{i}" for i, x in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.constants[name] = np.asarray(value)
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
        source, weight = node.input[0], self.constants[node.input[1]]
        if weight.ndim == 2:
            self._product(self._bytes(source), source, weight.T[:, None], output=node.output[0])
        return bool(weight.ndim == 2)

    def _conv(self, node: onnx.NodeProto) -> bool:
        """Lay each step's window out as a row, and multiply the rows by the weights."""
        options = _attributes(node)
        source, weight = node.input[0], self.constants[node.input[1]]
        if weight.ndim != 3 or options.get("group", 1) != 1 or "pads" not in options:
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
        options = _attributes(node)
        direction = options.pop("direction", b"forward")
        if len(node.input) != 4 or set(options) - {"hidden_size"}:
            raise ModelError("only plain LSTM layers with a bias are supported")
        source = node.input[0]
        if source not in self._grids:
            raise ModelError(f"the card has no int8 range for {source}, the input of an LSTM")
        input_weights, hidden_weights, biases = (self.constants[name][0] for name in node.input[1:])
        bias = biases.reshape(2, -1).sum(axis=0)
        reverse = direction == b"reverse"
        layer = LstmLayer.pack(input_weights, hidden_weights, bias, self._grids[source], reverse)
        self.nodes.append(LstmNode((self._bytes(source),), (output + BYTES_SUFFIX,), layer))
        self._grids[output] = HIDDEN_GRID
        self._quantised.add(output)
        grid = HIDDEN_GRID.step[0], self._zero(output)
        self._add("DequantizeLinear", output + BYTES_SUFFIX, *grid, output=output)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)
