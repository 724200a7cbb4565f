"""Rewrites a basecaller's graph to float16, for a batch of segments padded to one length.

The inputs are `signal` and `valid`, both [batch, 1, samples], and `steps`, each segment's own
length. `valid` is one up to a segment's end, and zero after. Padding never reaches its scores:
convolutions see zeros past the end, reverse LSTMs start at the end, and attention stops there.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from porecall.errors import ModelError
from porecall_server.lowering.functions import FACTORISED_LSTM, SEGMENT_SAMPLES
from porecall_server.lowering.nodes import attributes, name_inputs


class Fp16Graph:
    def __init__(self, network: onnx.ModelProto, stride: int) -> None:
        self._stride = stride
        self.model = onnx.ModelProto(
            ir_version=network.ir_version,
            opset_import=network.opset_import,
            functions=network.functions,
        )
        graph, declare = self.model.graph, helper.make_tensor_value_info
        graph.name = "fp16"
        for name in ("signal", "valid"):
            graph.input.append(declare(name, TensorProto.FLOAT16, ["batch", 1, "samples"]))
        graph.input.append(declare("steps", TensorProto.INT32, ["batch"]))
        graph.output.append(declare("scores", TensorProto.FLOAT16, [None] * 3))
        graph.initializer.extend(map(_halved, network.graph.initializer))
        #: For each tensor that comes after a convolution, the samples for each of its positions.
        self._strides: dict[str, int] = {}
        for stored in network.graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(stored)
            self._lower(node)
        #: The batch's length and each run of ones in `valid` must be multiples of this.
        self.unit_samples = max([stride, *self._strides.values()])

    def _lower(self, node: onnx.NodeProto) -> None:
        options = attributes(node)
        stride = max((self._strides.get(name, 0) for name in node.input), default=0)
        output, nodes = node.output[0], self.model.graph.node
        if node.op_type == "Conv":
            if stride and options.get("pads", [0, 1])[1]:
                valid = self._add("Slice", "valid", 0, 2**31 - 1, 2, stride)
                node.input[0] = self._add("Mul", node.input[0], valid)
            stride = max(stride, 1) * options.get("strides", [1])[0]
            nodes.append(node)
        elif node.op_type == "LSTM" and options.get("direction", b"forward") != b"forward":
            if len(node.input) != 4 or stride != self._stride:
                raise ModelError("only plain LSTM layers at the card's stride are supported")
            node.input.append("steps")
            nodes.append(node)
        elif node.op_type == FACTORISED_LSTM[True]:
            steps = self._add("Cast", "steps", to=TensorProto.INT64)
            reversed_input = self._add("ReverseSequence", node.input[0], steps)
            hidden = self._add(
                FACTORISED_LSTM[False], reversed_input, *node.input[1:], domain=node.domain
            )
            self._add("ReverseSequence", hidden, steps, output=output)
        elif output == SEGMENT_SAMPLES:
            steps = self._add("Cast", "steps", to=TensorProto.INT64)
            self._add("Mul", steps, self._stride, output=output)
        else:
            nodes.append(node)
        self._strides.update(dict.fromkeys(node.output, stride))

    def _add(self, operator: str, *inputs: str | int, output: str = "", **options: Any) -> str:
        graph = self.model.graph
        label = f"fp16.{len(graph.node)}"
        given = [x if isinstance(x, str) else np.array([x], np.int64) for x in inputs]
        names, constants = name_inputs(label, given)
        graph.initializer.extend(constants)
        graph.node.append(helper.make_node(operator, names, [output or label], **options))
        return output or label


def _halved(tensor: TensorProto) -> TensorProto:
    if tensor.data_type != TensorProto.FLOAT:
        return tensor
    most = np.finfo(np.float16).max
    values = numpy_helper.to_array(tensor).clip(-most, most)
    return numpy_helper.from_array(np.asarray(values, np.float16), tensor.name)
