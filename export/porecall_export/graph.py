"""Writes a network as a portable, floating-point ONNX graph, one layer at a time.

The input `signal` is [batch, 1, samples]. Convolutions work on [batch, channels, steps]. After
`to_sequence`, tensors are [steps, batch, features], and so is the output `scores`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from porecall.errors import ModelError
from porecall_server.lowering.functions import DOMAIN

Weights = NDArray[np.float32]
Input = str | ArrayLike | None

_OPSET = helper.make_opsetid("", 17)


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def onnx_gates(*directions: Weights) -> Weights:
    """Stack an LSTM's weights for each direction, with PyTorch's gates put in ONNX's order."""
    admit, keep, cell, show = np.split(np.stack(directions), 4, axis=1)
    return np.concatenate([admit, show, keep, cell], axis=1)


class GraphBuilder:
    """Each method adds a layer on the named tensor, and returns the name of its output."""

    signal = "signal"

    def __init__(self, prefix: str = "") -> None:
        """`prefix` keeps the names of a graph apart from those of one that holds it."""
        self._prefix = prefix
        # Built in place, since every copy of a model copies its weights.
        self._model = onnx.ModelProto(ir_version=8, producer_name="porecall", opset_import=[_OPSET])
        self._graph = self._model.graph

    def constant(self, value: ArrayLike, name: str = "") -> str:
        array = np.asarray(value)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        name = name or f"{self._prefix}constant{len(self._graph.initializer)}"
        self._graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *inputs: Input, output: str = "", **attributes: Any) -> str:
        """Add any operator. An input that is not a tensor's name becomes a constant."""
        output = output or f"{self._prefix}{operator.lower()}{len(self._graph.node)}"
        names = [
            value if isinstance(value, str) else self.constant(value, f"{output}.{position}")
            for position, value in enumerate(item for item in inputs if item is not None)
        ]
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def several(self, count: int, operator: str, *inputs: Input, **attributes: Any) -> list[str]:
        """Add an operator that has `count` outputs."""
        first, outputs = self.node(operator, *inputs, **attributes), self._graph.node[-1].output
        outputs.extend(f"{first}/{index}" for index in range(1, count))
        return list(outputs)

    def define(self, function: onnx.FunctionProto) -> None:
        """Let nodes of `DOMAIN` call the function."""
        if not self._model.functions:
            self._model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
        if function not in self._model.functions:
            self._model.functions.append(function)

    def conv(
        self,
        x: str,
        weight: Weights,
        bias: Weights | None,
        padding: tuple[int, int],
        stride: int = 1,
        dilation: int = 1,
    ) -> str:
        """`weight` is [outputs, inputs, taps], as in PyTorch."""
        return self.node(
            "Conv", x, weight, bias, pads=list(padding), strides=[stride], dilations=[dilation]
        )

    def activation(self, x: str, name: str) -> str:
        if name == "swish":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if name in ("tanh", "relu"):
            return self.node(name.capitalize(), x)
        raise ModelError(f"unsupported activation {name!r}")

    def clamp(self, x: str, low: float, high: float) -> str:
        return self.node("Clip", x, float(low), float(high))

    def to_sequence(self, x: str) -> str:
        return self.node("Transpose", x, perm=[2, 0, 1])

    def lstm(
        self, x: str, input_weight: Weights, hidden_weight: Weights, bias: Weights, reverse: bool
    ) -> str:
        """Weights are as in PyTorch, and `bias` is the sum of its two."""
        hidden = self.node(
            "LSTM",
            x,
            onnx_gates(input_weight),
            onnx_gates(hidden_weight),
            np.concatenate([onnx_gates(bias), np.zeros_like(bias)[None]], axis=1),
            hidden_size=hidden_weight.shape[1],
            direction="reverse" if reverse else "forward",
        )
        return self.node("Squeeze", hidden, ints(1))

    def linear(self, x: str, weight: Weights, bias: Weights | None) -> str:
        """`weight` is [outputs, inputs], as in PyTorch."""
        x = self.node("MatMul", x, weight.T)
        return x if bias is None else self.node("Add", x, bias)

    def finish(self, scores: str, scores_per_step: int) -> onnx.ModelProto:
        self.node("Identity", scores, output="scores")
        graph, tensor = self._graph, helper.make_tensor_value_info
        graph.name = "basecaller"
        graph.input.append(tensor(self.signal, TensorProto.FLOAT, ["batch", 1, "samples"]))
        graph.output.append(
            tensor("scores", TensorProto.FLOAT, ["steps", "batch", scores_per_step])
        )
        return self._model

    def as_function(self, name: str, inputs: Sequence[str], output: str) -> onnx.FunctionProto:
        nodes = [
            helper.make_node("Constant", [], [tensor.name], value=tensor)
            for tensor in self._graph.initializer
        ]
        nodes += self._graph.node
        return helper.make_function(DOMAIN, name, inputs, [output], nodes, [_OPSET])

    def as_graph(self, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.GraphProto:
        """The body of a loop, whose tensors take their types from the loop's."""
        self._graph.name = "body"
        self._graph.input.extend(map(helper.make_empty_tensor_value_info, inputs))
        self._graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        return self._graph
