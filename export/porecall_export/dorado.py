"""Converts one of Dorado's LSTM-CRF models to an ONNX graph and a card."""

import os
from pathlib import Path

import onnx

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall_export.calibrate import calibrate, fitting_reads
from porecall_export.dorado_config import (
    Clamp,
    Convolution,
    CrfEncoder,
    DoradoConfig,
    Linear,
    Lstm,
    Permute,
    calls_modifications,
    read_config,
)
from porecall_export.graph import GraphBuilder, Weights
from porecall_export.tensor_file import read_tensor
from porecall_server.model_file import write_model


def import_model(folder: Path, store: Path, calibration_reads: Path | None = None) -> ModelCard:
    """Put the model in the store under its folder's name, replacing any of that name."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (a link keeps its name)
    if calls_modifications(folder):
        from porecall_export import dorado_modifications

        return dorado_modifications.import_model(folder, store, calibration_reads)
    network, card = convert(folder)
    reads = fitting_reads(calibration_reads, card) if calibration_reads else None
    card = calibrate(network, card, reads)
    write_model(store / f"{card.name}.onnx", network, card)
    return card


def convert(folder: Path) -> tuple[onnx.ModelProto, ModelCard]:
    try:
        config = read_config(folder)
        return _network(folder, config), config.card
    except ModelError as error:
        raise ModelError(f"cannot import {folder}: {error}") from None


def _network(folder: Path, config: DoradoConfig) -> onnx.ModelProto:
    graph = GraphBuilder()
    x = graph.signal
    scores_per_step = config.card.decoding.scores_per_step
    unread = {path.name for path in folder.glob("[0-9]*.tensor")}
    # Files are numbered by layer, not counting clamps.
    number = 0

    def weights(name: str, *shape: int) -> Weights:
        unread.discard(f"{number}.{name}.tensor")
        return read_tensor(folder / f"{number}.{name}.tensor", shape)

    def linear(x: str, inputs: int, outputs: int, stated_bias: bool | None) -> str:
        has_bias = stated_bias or f"{number}.linear.bias.tensor" in unread
        bias = weights("linear.bias", outputs) if has_bias else None
        return graph.linear(x, weights("linear.weight", outputs, inputs), bias)

    for layer in config.layers:
        match layer:
            case Clamp():
                x = graph.clamp(x, layer.min, layer.max)
                continue
            case Convolution():
                weight = weights("conv.weight", layer.size, layer.insize, layer.winlen)
                padding = layer.winlen // 2 if layer.padding is None else layer.padding
                bias = weights("conv.bias", layer.size)
                x = graph.conv(x, weight, bias, (padding, padding), layer.stride)
                x = graph.activation(x, layer.activation)
            case Permute():
                x = graph.to_sequence(x)
            case Lstm():
                gates = 4 * layer.size
                x = graph.lstm(
                    x,
                    weights("rnn.weight_ih_l0", gates, layer.insize),
                    weights("rnn.weight_hh_l0", gates, layer.size),
                    weights("rnn.bias_ih_l0", gates) + weights("rnn.bias_hh_l0", gates),
                    layer.reverse,
                )
            case Linear():
                x = linear(x, layer.in_features, layer.out_features, layer.bias)
            case CrfEncoder():
                x = linear(x, layer.insize, scores_per_step, layer.bias)
                # Dorado takes a scale of 5 to imply tanh, stated or not.
                if activation := layer.activation or ("tanh" if layer.scale == 5 else None):
                    x = graph.activation(x, activation)
                if layer.scale != 1:
                    x = graph.node("Mul", x, layer.scale)
        number += 1
    if unread:
        raise ModelError(f"config.toml has no layer for {min(unread)}")
    return graph.finish(x, scores_per_step)
