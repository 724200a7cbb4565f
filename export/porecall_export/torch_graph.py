"""Writes a trained PyTorch network as an ONNX graph, and compares the two."""

from functools import partial, reduce

import numpy as np
import onnx
import torch

from porecall.errors import ModelError
from porecall_export.graph import GraphBuilder, Weights
from porecall_models.networks.causalcall import Block, Causalcall
from porecall_models.networks.lstm_crf import Lstm, LstmCrf

#: Of the outputs' own deviation. Rounding alone gives a hundredth of this.
_MOST_FLOAT_ERROR = 1e-3


def to_onnx(*networks: LstmCrf | Causalcall) -> onnx.ModelProto:
    """Of several networks, the graph gives the mean scores."""
    graph, scores = GraphBuilder(), []
    for network in networks:
        x = (
            _lstm_crf(graph, network)
            if isinstance(network, LstmCrf)
            else _causalcall(graph, network)
        )
        weight, bias = _arrays(*(part / len(networks) for part in network.scores.weights()))
        scores.append(graph.linear(x, weight, bias))
    total = reduce(partial(graph.node, "Add"), scores)
    return graph.finish(total, networks[0].scores.out_features)


def require_alike(exported: Weights, in_torch: Weights) -> None:
    error = float(np.std(exported - in_torch) / np.std(exported))
    if not error < _MOST_FLOAT_ERROR:
        raise ModelError(f"the exported graph's outputs differ from PyTorch's, by {error:.2%}")


def _lstm_crf(graph: GraphBuilder, network: LstmCrf) -> str:
    x = graph.signal
    for layer, activation in ((network.features, "swish"), (network.steps, "tanh")):
        assert layer.bias is not None
        weight, bias = _arrays(layer.weight, layer.bias)
        side = int(layer.padding[0])
        x = graph.activation(graph.conv(x, weight, bias, (side, side), layer.stride[0]), activation)
    x = graph.to_sequence(x)
    for lstm in network.lstms:
        assert isinstance(lstm, Lstm)
        input_weight, hidden_weight, bias = _arrays(
            lstm.input_weight, lstm.hidden_weight, lstm.bias
        )
        x = graph.lstm(x, input_weight, hidden_weight, bias, lstm.reverse)
    return x


def _causalcall(graph: GraphBuilder, network: Causalcall) -> str:
    x = graph.signal
    for block in network.blocks:
        assert isinstance(block, Block)
        kept = x
        if block.shortcut is not None:
            weight, bias = _arrays(block.shortcut.weight, block.shortcut.bias)
            kept = graph.conv(x, weight[:, :, None], bias, (0, 0))
        for layer in (block.first, block.second):
            weight, bias = _arrays(layer.weight, layer.bias)
            x = graph.conv(x, weight, bias, layer.padding, dilation=layer.dilation)
            x = graph.activation(x, "swish")
        x = graph.activation(graph.node("Add", x, kept), "relu")
    x = graph.linear(graph.to_sequence(x), *_arrays(network.dense.weight, network.dense.bias))
    return graph.activation(x, "relu")


def _arrays(*tensors: torch.Tensor) -> list[Weights]:
    return [tensor.detach().numpy() for tensor in tensors]
