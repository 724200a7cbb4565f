"""Converts one of Dorado's basecalling models to an ONNX graph and a card."""

import os
from pathlib import Path

import onnx
from msgspec.structs import replace

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall_export import transformer_graph
from porecall_export.calibrate import calibrate_on, fitting_reads, sample_segments
from porecall_export.dorado_config import DoradoConfig, calls_modifications, read_config
from porecall_export.dorado_layers import (
    Clamp,
    Convolution,
    CrfEncoder,
    FactorisedLstm,
    Linear,
    Lstm,
    Permute,
    Transformer,
    Upsample,
)
from porecall_export.factorised_graph import factorised_lstm
from porecall_export.graph import GraphBuilder, Weights
from porecall_export.self_check import with_safe_precision
from porecall_export.tensor_file import read_tensor
from porecall_server.model_file import write_model


def import_model(
    folder: Path, store: Path, calibration_reads: Path | None = None, fp32: bool = False
) -> ModelCard:
    """Put the model in the store under its folder's name, replacing any of that name.

    It will run in int8 if that agrees with fp32, unless `fp32` is asked for.
    """
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (a link keeps its name)
    if calls_modifications(folder):
        from porecall_export import dorado_modifications

        return dorado_modifications.import_model(folder, store, calibration_reads, fp32)
    network, card = convert(folder)
    reads = fitting_reads(calibration_reads, card) if calibration_reads else None
    segments = sample_segments(card, reads)
    card = calibrate_on(network, card, segments)
    card = replace(card, precision="fp32") if fp32 else with_safe_precision(network, card, segments)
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
    stride, scores_per_step = config.card.stride, config.card.decoding.scores_per_step
    x = graph.signal
    if config.token_samples != stride:
        x = transformer_graph.whole_tokens(graph, config.token_samples)
    # A transformer's folder also has rounded copies of constants from its config.
    unread = {
        path.name for kind in ("weight", "bias") for path in folder.glob(f"[!.]*{kind}*.tensor")
    }
    width, reverse, has_transformer = 1, False, False

    def weights(name: str, *shape: int) -> Weights:
        unread.discard(f"{prefix}.{name}.tensor")
        return read_tensor(folder / f"{prefix}.{name}.tensor", shape)

    def linear(x: str, inputs: int, outputs: int, has_bias: bool | None, scale: float = 1) -> str:
        has_bias = has_bias or f"{prefix}.linear.bias.tensor" in unread
        bias = scale * weights("linear.bias", outputs) if has_bias else None
        return graph.linear(x, scale * weights("linear.weight", outputs, inputs), bias)

    def transformer_weights(index: int, width: int, hidden: int) -> transformer_graph.LayerWeights:
        return transformer_graph.LayerWeights(
            weights(f"{index}.self_attn.Wqkv.weight", 3 * width, width),
            weights(f"{index}.self_attn.out_proj.weight", width, width),
            weights(f"{index}.self_attn.out_proj.bias", width),
            weights(f"{index}.norm1.weight", width),
            weights(f"{index}.ff.fc1.weight", 2 * hidden, width),
            weights(f"{index}.ff.fc2.weight", width, hidden),
            weights(f"{index}.norm2.weight", width),
        )

    for prefix, layer in config.layers:  # noqa: B007 (`weights` uses the prefix)
        match layer:
            case Clamp():
                x = graph.clamp(x, layer.min, layer.max)
            case Convolution():
                weight = weights("conv.weight", layer.size, layer.insize, layer.winlen)
                padding = layer.winlen // 2 if layer.padding is None else layer.padding
                bias = weights("conv.bias", layer.size)
                x = graph.conv(x, weight, bias, (padding, padding), layer.stride)
                x, width = graph.activation(x, layer.activation), layer.size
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
            case FactorisedLstm():
                sides, gates, reverse = ("ih", "hh"), 4 * width, not reverse
                down = [weights(f"rnn.dn_weight_{side}", layer.inner_dim, width) for side in sides]
                up = [weights(f"rnn.up_weight_{side}", gates, layer.inner_dim) for side in sides]
                bias = weights("rnn.up_bias_ih", gates) + weights("rnn.up_bias_hh", gates)
                x = factorised_lstm(graph, x, down, up, bias, reverse)
            case Transformer():
                sizes, has_transformer = (layer.d_model, layer.dim_feedforward), True
                x = transformer_graph.encoder(
                    graph,
                    x,
                    (transformer_weights(index, *sizes) for index in range(layer.depth)),
                    token_samples=config.token_samples,
                    head_size=layer.d_model // layer.nhead,
                    window=layer.attn_window,
                    alpha=layer.deepnorm_alpha,
                    rotary_base=layer.theta or layer.rotary_base,
                )
            case Upsample():
                x = linear(x, layer.d_model, layer.scale_factor * layer.d_model, True)
                x = transformer_graph.unfold(graph, x, layer.d_model, stride)
            case Linear():
                x = linear(x, layer.in_features, layer.out_features, layer.bias)
            case CrfEncoder() if has_transformer and not layer.activation:
                x = linear(x, layer.insize, scores_per_step, layer.bias, layer.scale)
            case CrfEncoder():
                x = linear(x, layer.insize, scores_per_step, layer.bias)
                # After LSTMs, Dorado takes a scale of 5 to imply tanh, stated or not.
                if activation := layer.activation or ("tanh" if layer.scale == 5 else None):
                    x = graph.activation(x, activation)
                if layer.scale != 1:
                    x = graph.node("Mul", x, layer.scale)
    if unread:
        raise ModelError(f"config.toml has no layer for {min(unread)}")
    return graph.finish(x, scores_per_step)
