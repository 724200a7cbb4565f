"""Writes a network as a portable, floating-point ONNX graph, one layer at a time.

The input `signal` is [batch, 1, samples]. Convolutions work on [batch, channels, steps]. After
`to_sequence`, tensors are [steps, batch, features], and so is the output `scores`.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from porecall.errors import ModelError

Weights = NDArray[np.float32]


class GraphBuilder:
    """Each method adds a layer on the named tensor, and returns the name of its output."""

    signal = "signal"

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: str | ArrayLike | None, **attributes: Any) -> str:
        """Add any operator. An input that is not a tensor's name becomes a constant."""
        output = f"{operator.lower()}{len(self._nodes)}"
        names = []
        for position, value in enumerate(item for item in inputs if item is not None):
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                self._constants.append(numpy_helper.from_array(array, f"{output}.{position}"))
            names.append(value if isinstance(value, str) else self._constants[-1].name)
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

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

        def onnx_order(rows: Weights) -> Weights:
            admit, keep, cell, show = np.split(rows, 4)
            return np.concatenate([admit, show, keep, cell])[None]

        hidden = self.node(
            "LSTM",
            x,
            onnx_order(input_weight),
            onnx_order(hidden_weight),
            np.concatenate([onnx_order(bias), np.zeros_like(bias)[None]], axis=1),
            hidden_size=hidden_weight.shape[1],
            direction="reverse" if reverse else "forward",
        )
        return self.node("Squeeze", hidden, np.array([1], np.int64))

    def linear(self, x: str, weight: Weights, bias: Weights | None) -> str:
        """`weight` is [outputs, inputs], as in PyTorch."""
        x = self.node("MatMul", x, weight.T)
        return x if bias is None else self.node("Add", x, bias)

    def finish(self, scores: str, scores_per_step: int) -> onnx.ModelProto:
        tensor = helper.make_tensor_value_info
        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [scores], ["scores"])],
            "basecaller",
            [tensor(self.signal, TensorProto.FLOAT, ["batch", 1, "samples"])],
            [tensor("scores", TensorProto.FLOAT, ["steps", "batch", scores_per_step])],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 17)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=8, producer_name="porecall"
        )
