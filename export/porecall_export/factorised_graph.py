"""A factorised LSTM with hard gates as an ONNX function, which works in any floating-point type.

ONNX's own LSTM has no hard tanh, and would need the factors multiplied out to six times their size.
"""

from collections.abc import Sequence

import numpy as np
from onnx import FunctionProto

from porecall_export.graph import GraphBuilder, Weights
from porecall_server.kernels.factorised_lstm import HARD_OFFSET, HARD_SLOPE
from porecall_server.lowering.functions import DOMAIN, FACTORISED_LSTM


def factorised_lstm(
    graph: GraphBuilder,
    x: str,
    down: Sequence[Weights],
    up: Sequence[Weights],
    bias: Weights,
    reverse: bool,
) -> str:
    """Each pair has the input's weights and then the hidden state's, as PyTorch holds them."""
    graph.define(_layer(reverse))
    joined = np.concatenate(up, axis=1)
    return graph.node(FACTORISED_LSTM[reverse], x, *down, joined, bias, domain=DOMAIN)


def _layer(reverse: bool) -> FunctionProto:
    body, step = GraphBuilder(), GraphBuilder("step.")
    node = step.node
    inner = node("Concat", "from_input", node("Gemm", "hidden", "hidden_down", transB=1), axis=1)
    gates = node("Gemm", inner, "up", "bias", transB=1)
    admit, keep, new, show = step.several(4, "Split", gates, axis=1)
    admit, keep, show = (
        node("HardSigmoid", gate, alpha=HARD_SLOPE, beta=HARD_OFFSET)
        for gate in (admit, keep, show)
    )
    new = node("Clip", new, *(body.node("CastLike", end, "x") for end in (-1.0, 1.0)))
    cell = node("Add", node("Mul", keep, "cell"), node("Mul", admit, new))
    hidden = node("Mul", show, node("Tanh", cell))
    each_step = step.as_graph(
        ("hidden", "cell", "from_input"), (hidden, cell, node("Identity", hidden))
    )

    node = body.node
    zeros = node("Expand", node("CastLike", 0.0, "x"), node("Shape", "x", start=1))
    from_input = node("MatMul", "x", node("Transpose", "input_down"))
    directions = {f"scan_{side}_directions": [int(reverse)] for side in ("input", "output")}
    *_, output = body.several(
        3, "Scan", zeros, zeros, from_input, body=each_step, num_scan_inputs=1, **directions
    )
    inputs = "x", "input_down", "hidden_down", "up", "bias"
    return body.as_function(FACTORISED_LSTM[reverse], inputs, output)
