"""Writes a trained reviser as one ONNX graph with several separate parts.

All revisers map `kmers` to `pore`. The one-pass reviser also maps `signal` to `scores`, as a
basecaller does, and `evidence` to `log_odds`, and may hold its prior over genes as a constant.
NanoReviser maps `events` to `scores`.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, compose, helper, numpy_helper
from torch import nn

from porecall.card import MergeDecoding, ModelCard
from porecall.reads import Read
from porecall_export.calibrate import calibrate
from porecall_export.graph import GraphBuilder, Weights, onnx_gates
from porecall_export.torch_graph import require_alike, to_onnx
from porecall_models.networks.dense import Dense
from porecall_models.networks.nanoreviser import BiLstm, Labeller, NanoReviser, Residual
from porecall_models.networks.one_pass import OnePass
from porecall_server.revising.windows import EVENT_SAMPLES, READ_FEATURES
from porecall_server.runtime import open_session
from porecall_server.tasks.revise import FRAMES_NAME


def export_reviser(
    network: OnePass | NanoReviser, card: ModelCard, reads: Iterable[Read] | None
) -> tuple[onnx.ModelProto, ModelCard]:
    """Give the graph, each part checked against PyTorch, and the card with its int8 ranges."""
    parts = [_dense(network.pore, "kmers", "pore")]
    if isinstance(network, OnePass):
        model = _checked(to_onnx(*network.callers), network, (1, 1, 100 * card.stride))
        card = calibrate(model, card, reads)
        parts.append(_dense(network.judge, "evidence", "log_odds"))
        if network.frames is not None:
            frames = numpy_helper.from_array(_array(network.frames), FRAMES_NAME)
            model.graph.initializer.append(frames)
    else:
        assert isinstance(card.decoding, MergeDecoding)
        model = _nanoreviser(network, card.decoding.window_events)
    for part in parts:
        for field in ("node", "initializer", "input", "output"):
            getattr(model.graph, field).extend(getattr(part.graph, field))
    onnx.checker.check_model(model)
    return model, card


def _checked(model: onnx.ModelProto, network: nn.Module, shape: tuple[int, ...]) -> onnx.ModelProto:
    sample = np.random.default_rng(0).standard_normal(shape, np.float32)
    (found,) = open_session(model).run(None, {model.graph.input[0].name: sample})
    require_alike(found, _array(network(torch.from_numpy(sample))))
    return model


def _finish(graph: GraphBuilder, source: str, result: str, output: str) -> onnx.ModelProto:
    """Name the graph's input and output, and keep all its other names apart from other parts'."""
    model = compose.add_prefix(graph.finish(result, 1), f"{output}/")
    renamed = {f"{output}/{graph.signal}": source, f"{output}/scores": output}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    for tensors, name in ((model.graph.input, source), (model.graph.output, output)):
        tensors[0].CopyFrom(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3))
    return model


def _dense(network: Dense, source: str, output: str) -> onnx.ModelProto:
    graph = GraphBuilder()
    x = graph.signal
    for layer in (network.first, network.second):
        x = graph.activation(_linear(graph, x, layer), "swish")
    shortcut = _linear(graph, graph.signal, network.shortcut)
    x = graph.node("Add", _linear(graph, x, network.last), shortcut)
    return _checked(_finish(graph, source, x, output), network, (1, 20, network.first.in_features))


def _nanoreviser(network: NanoReviser, window: int) -> onnx.ModelProto:
    graph = GraphBuilder()
    logits = [_labeller(graph, one, window) for one in (network.first, network.second)]
    x = graph.node("Unsqueeze", graph.node("Concat", *logits, axis=1), [0])
    shape = window, 20, EVENT_SAMPLES + READ_FEATURES
    return _checked(_finish(graph, "events", x, "scores"), network, shape)


def _labeller(graph: GraphBuilder, network: Labeller, window: int) -> str:
    def swap(x: str) -> str:
        return graph.node("Transpose", x, perm=[1, 0, 2])

    def bilstms(x: str, layers: nn.Sequential) -> str:
        for layer in layers:
            assert isinstance(layer, BiLstm)
            x = _bilstm(graph, x, layer)
        return x

    samples = graph.node("Slice", graph.signal, [0], [EVENT_SAMPLES], [2])
    read = graph.node("Slice", graph.signal, [EVENT_SAMPLES], [EVENT_SAMPLES + READ_FEATURES], [2])
    x = graph.node("Reshape", swap(samples), [0, 1, -1])
    for block in network.signal:
        assert isinstance(block, Residual)
        assert block.conv.bias is not None
        gain, offset = _folded(block.norm)
        weight, bias = _array(block.conv.weight), _array(block.conv.bias)
        side = int(block.conv.padding[0])
        change = graph.conv(x, weight * gain[:, None, None], bias * gain + offset, (side, side))
        x = graph.activation(graph.node("Add", change, x), "relu")
    x = swap(graph.node("Reshape", graph.node("Transpose", x, perm=[0, 2, 1]), [0, window, -1]))
    x = bilstms(graph.node("Concat", x, bilstms(read, network.read), axis=2), network.joint)
    x = graph.activation(_linear(graph, graph.node("Flatten", swap(x)), network.dense), "relu")
    return _linear(graph, x, network.labels)


def _bilstm(graph: GraphBuilder, x: str, layer: BiLstm) -> str:
    def both(name: str) -> Weights:
        tensors = (getattr(layer.lstm, f"{name}_l0{end}") for end in ("", "_reverse"))
        return onnx_gates(*map(_array, tensors))

    bias = np.concatenate([both("bias_ih"), both("bias_hh")], axis=1)
    options: dict[str, Any] = {"hidden_size": layer.lstm.hidden_size, "direction": "bidirectional"}
    x = graph.node("LSTM", x, both("weight_ih"), both("weight_hh"), bias, **options)
    x = graph.node("Reshape", graph.node("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])
    gain, offset = _folded(layer.norm)
    return graph.node("Add", graph.node("Mul", x, gain), offset)


def _folded(norm: nn.BatchNorm1d) -> tuple[Weights, Weights]:
    assert norm.running_var is not None
    assert norm.running_mean is not None
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    return _array(gain), _array(norm.bias - gain * norm.running_mean)


def _linear(graph: GraphBuilder, x: str, layer: nn.Linear) -> str:
    return graph.linear(x, _array(layer.weight), _array(layer.bias))


def _array(tensor: torch.Tensor) -> Weights:
    return tensor.detach().numpy()
