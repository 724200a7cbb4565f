"""What the `config.toml` and folder name of one of Dorado's modified-base models say about it.

The layers that older kinds leave unsaid are those of Dorado 1.4.0 (`modbase/nn/ModBaseModel.cpp`).
"""

import re
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import msgspec

from porecall.card import ModelCard, Modifying, PicoampScaling, SiteDecoding
from porecall.errors import ModelError
from porecall.shorthand import parse_version
from porecall_export.dorado_config import chemistry_of_name, open_config, vendor_card
from porecall_export.dorado_layers import Convolution

_NAME = re.compile(r"(.+?@v[\d.]+)_(.+)@v(\d+(?:\.\d+){0,2})")
#: An excerpt this long fills the kernels' rows, and its tensors stay small.
_EXCERPT_SAMPLES = 48_000
_CHUNKED = "conv_lstm_v2", "conv_lstm_v3"
_CONVOLUTIONS = ("convolution", "swish"), ("convolution", "tanh")


@dataclass(frozen=True)
class Layers:
    signal: list[Convolution]
    kmers: list[Convolution]
    #: These take the outputs of both.
    merge: list[Convolution]
    #: The width of the two LSTMs, if there are any, and whether swish follows each.
    lstm_size: int = 0
    swish_after_lstm: bool = True
    #: How many of the output's steps a last linear layer makes of one. 0 if there is none.
    upsampling: int = 0


def read_modifications_config(folder: Path) -> tuple[Layers, ModelCard]:
    with open_config(folder) as config:
        kind = config["general"]["model"]
        layers = _layers(kind, config)
        return layers, _card(folder.name, config, layers, chunked=kind in _CHUNKED)


def _layers(kind: str, config: dict[str, Any]) -> Layers:
    if kind == "conv_lstm_v3":
        return _listed_layers(config)
    params = config["model_params"]
    size, one_hot, stride = params["size"], 4 * params["kmer_len"], params.get("stride", 3)

    def stack(inputs: int, *shapes: tuple[int, int, int]) -> list[Convolution]:
        layers = []
        for outputs, taps, step in shapes:
            padding = taps // 2 if kind in _CHUNKED else 0
            layers.append(Convolution(inputs, outputs, taps, "swish", step, padding))
            inputs = outputs
        return layers

    if kind in ("conv_lstm", "conv_lstm_v2"):
        signal = stack(1, (4, 5, 1), (16, 5, 1), (size, 9, stride))
        kmers = stack(one_hot, (16, 5, 1), (size, 13, stride))
        return Layers(signal, kmers, stack(2 * size, (size, 5, 1)), size)
    if kind in ("conv_only", "conv_v1"):
        return Layers(
            stack(1, (4, 11, 1), (16, 11, 1), (size, 9, 3)),
            stack(one_hot, (16, 11, 1), (32, 11, 1), (size, 9, 3)),
            stack(2 * size, (size, 5, 1), (size, 5, 1), (size, 3, 2), (size, 3, 2)),
        )
    raise ModelError(f"it is a modified-base model of type {kind!r}, which is not supported")


def _listed_layers(config: dict[str, Any]) -> Layers:
    signal, kmers, rest = (
        [layer for layer in config[name]["sublayers"] if layer["type"] != "permute"]
        for name in ("signal_encoder", "sequence_encoder", "encoder")
    )
    if min(len(signal), len(kmers)) < 2:
        raise ModelError("its signal and its k-mers must each pass two or more convolutions")
    kinds = [layer["type"] for layer in rest]
    expected = ["convolution", "lstm", "lstm", "linear", "upsample"]
    lstms = [layer for layer in rest if layer["type"] == "lstm"]
    if kinds not in (expected[:4], expected) or [each["reverse"] for each in lstms] != [0, 1]:
        raise ModelError(
            f"its encoder is {', '.join(kinds)}; only a convolution, a forward and a reverse "
            "lstm, a linear layer and an optional upsample are supported"
        )

    def stack(listed: list[dict[str, Any]]) -> list[Convolution]:
        for layer in listed:
            if (layer["type"], layer.get("activation")) not in _CONVOLUTIONS:
                found = f"{layer['type']} {layer.get('activation', 'layer')}"
                raise ModelError(f"it has a {found} where a swish or tanh convolution belongs")
        padded = [layer | {"padding": layer["winlen"] // 2} for layer in listed]
        return msgspec.convert(padded, list[Convolution])

    upsampling = sum(layer["scale_factor"] for layer in rest if layer["type"] == "upsample")
    return Layers(stack(signal), stack(kmers), stack(rest[:1]), lstms[0]["size"], False, upsampling)


def _card(name: str, config: dict[str, Any], layers: Layers, chunked: bool) -> ModelCard:
    if not (named := _NAME.fullmatch(name)):
        raise ModelError(
            "its folder's name does not tell the basecalling model; give the folder the model's "
            "published name, such as dna_r10.4.1_e8.2_400bps_hac@v5.0.0_5mCG_5hmCG@v3"
        )
    caller, short_name, version = named.groups()
    chemistry, stated = chemistry_of_name(caller), config["modbases"]
    if stated.get("reverse_signal", False) != name.startswith("rna"):
        raise ModelError("`reverse_signal` must be set for an RNA model, and for no other")
    if stated.get("offset", 0):
        raise ModelError("its windows have an `offset` from their sites, which is not supported")
    stride, kmer_stride, merge_stride = (
        prod(layer.stride for layer in stack)
        for stack in (layers.signal, layers.kmers, layers.merge)
    )
    if stride % kmer_stride or (chunked and merge_stride != max(layers.upsampling, 1)):
        raise ModelError("the strides of its layers do not fit together")
    before, after = stated["chunk_context_0"], stated["chunk_context_1"]
    chunk = stated.get("chunk_size", before + after) if chunked else 0
    if chunked:
        before, after, chunk = (samples + -samples % stride for samples in (before, after, chunk))
    refinement = config.get("refinement", {})
    rescales = refinement.get("refine_do_rough_rescale")
    modifying = Modifying(
        caller=caller,
        name=short_name,
        codes=tuple(stated["mod_bases"]),
        motif=stated["motif"].replace("U", "T"),
        motif_offset=stated["motif_offset"],
        at_base_start=chunked or stated.get("base_start_justify", False),
        before_samples=before,
        after_samples=after,
        chunk_samples=chunk,
        before_bases=stated["kmer_context_bases_0"],
        after_bases=stated["kmer_context_bases_1"],
        kmer_samples=stride // kmer_stride,
        level_base=refinement["refine_kmer_center_idx"] if rescales else None,
    )
    if layers.kmers[0].insize != 4 * modifying.kmer_bases:
        raise ModelError("its network takes k-mers of another length than [modbases] gives")
    return vendor_card(
        chemistry,
        name=name,
        task="modifications",
        version=parse_version(version),
        scaling=PicoampScaling(),
        stride=stride,
        segment_samples=max(_EXCERPT_SAMPLES // stride * stride, chunk),
        overlap_samples=0,
        decoding=SiteDecoding(config["model_params"]["num_out"]),
        precision="fp32",
        modifying=modifying,
    )
