"""What a Dorado model's `config.toml` and folder name say about it."""

import re
import tomllib
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from porecall.card import (
    CrfDecoding,
    MedianScaling,
    ModelCard,
    PicoampScaling,
    Quality,
    QuantileScaling,
    Scaling,
)
from porecall.chemistry import CHEMISTRIES, Chemistry
from porecall.errors import ModelError

LICENCE = "Oxford Nanopore Technologies Public License 1.0: research use only"
#: What Dorado uses where a config is silent.
_SEGMENT_SAMPLES, _OVERLAP_SAMPLES = 10_000, 500
#: A wider beam gains nothing, and `fast` models do better without one.
_BEAM_WIDTH = 8


class Convolution(Struct, tag="convolution"):
    insize: int
    size: int
    winlen: int
    activation: str
    stride: int = 1
    padding: int | None = None
    # Batch norm is already folded into the weights; another kind could not have been.
    norm: Literal["batchnorm"] | None = None


class Clamp(Struct, tag="clamp"):
    min: float
    max: float


class Permute(Struct, tag="permute"):
    dims: tuple[Literal[2], Literal[0], Literal[1]] = (2, 0, 1)


class Lstm(Struct, tag="lstm"):
    insize: int
    size: int
    reverse: bool


class Linear(Struct, tag="linear"):
    in_features: int
    out_features: int
    #: Where this is not stated, the layer has a bias if the folder does.
    bias: bool | None = None


class CrfEncoder(Struct, tag="linearcrfencoder"):
    insize: int
    blank_score: float
    bias: bool = False
    activation: str | None = None
    scale: float = 1.0


Layer = Convolution | Clamp | Permute | Lstm | Linear | CrfEncoder
_LAYER_NAMES = {kind.__struct_config__.tag for kind in Layer.__args__}


@dataclass(frozen=True)
class DoradoConfig:
    layers: list[Layer]
    card: ModelCard


def _load(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "config.toml").read_text(encoding="utf-8-sig"))


def calls_modifications(folder: Path) -> bool:
    try:
        return "modbases" in _load(folder)
    except (OSError, ValueError):
        return False  # `read_config` says what is wrong.


def read_config(folder: Path) -> DoradoConfig:
    try:
        config = _load(folder)
        _refuse_other_families(config)
        layers = _layers(config["encoder"])
        return DoradoConfig(layers, _card(folder.name, config, layers))
    except (FileNotFoundError, NotADirectoryError):
        raise ModelError("it has no config.toml; give the folder of one unpacked model") from None
    except KeyError as error:
        raise ModelError(f"config.toml lacks {error}") from None
    except (OSError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise ModelError(f"cannot use config.toml: {error}") from None


def _refuse_other_families(config: dict[str, Any]) -> None:
    if "transformer_encoder" in config.get("model", {}).get("encoder", {}):
        raise ModelError("it is a transformer model, and only LSTM models are supported")
    if config["input"]["features"] != 1:
        raise ModelError("it is a duplex model, and only simplex models are supported")


def _layers(encoder: dict[str, Any]) -> list[Layer]:
    listed = encoder["sublayers"] if "sublayers" in encoder else _implied_layers(encoder)
    for layer in listed:
        if layer["type"] not in _LAYER_NAMES:
            raise ModelError(f"it has a layer of type {layer['type']!r}, which is not supported")
    return msgspec.convert(listed, list[Layer], strict=False)  # Flags are written as 0 and 1.


def _implied_layers(encoder: dict[str, Any]) -> list[dict[str, Any]]:
    """Spell out the network that the flat keys of a config from before v4 stand for."""
    width, first = encoder["features"], encoder.get("first_conv_size", 4)
    depth = encoder.get("num_layers", 5)
    conv = {"type": "convolution", "activation": encoder.get("activation", "swish"), "winlen": 5}
    last = {"winlen": encoder.get("winlen", 19), "stride": encoder["stride"]}
    rnn = {"type": encoder.get("rnn_type", "lstm"), "insize": width, "size": width}
    crf = {"type": "linearcrfencoder", "insize": width, "bias": True, "activation": "tanh"}
    return [
        conv | {"insize": 1, "size": first},
        conv | {"insize": first, "size": 16},
        conv | {"insize": 16, "size": width} | last,
        {"type": "permute"},
        *(rnn | {"reverse": (depth - index) % 2} for index in range(depth)),
        crf | {"scale": encoder["scale"], "blank_score": encoder["blank_score"]},
    ]


def _card(name: str, config: dict[str, Any], layers: list[Layer]) -> ModelCard:
    named = re.search(r"_(fast|hac|sup)@v(\d+)(?:\.(\d+))?(?:\.(\d+))?", name)
    tier, major, minor, patch = named.groups("0") if named else ("", "0", "0", "0")
    version = int(major), int(minor), int(patch)
    chemistry = _chemistry(name, version, config.get("run_info", {}).get("sample_rate"))
    stride = prod(layer.stride for layer in layers if isinstance(layer, Convolution))
    (crf,) = (layer for layer in layers if isinstance(layer, CrfEncoder))
    batching, qscore = config.get("basecaller", {}), config.get("qscore", {})
    bias, scale = qscore.get("bias", 0.0), qscore.get("scale", 1.0)
    beam_width = 1 if tier == "fast" else _BEAM_WIDTH
    card = ModelCard(
        name=name,
        chemistry=chemistry.name,
        sample_rate_hz=chemistry.sample_rate_hz,
        tier=tier,
        version=version,
        scaling=_scaling(name, config),
        stride=stride,
        segment_samples=batching.get("chunksize", _SEGMENT_SAMPLES) // stride * stride,
        overlap_samples=batching.get("overlap", _OVERLAP_SAMPLES) // stride * stride,
        decoding=CrfDecoding(config["global_norm"]["state_len"], crf.blank_score, beam_width),
        quality=Quality(
            (0.0, 60.0), (bias, bias + 60 * scale), qscore.get("mean_qscore_start_pos", 60)
        ),
        licence=LICENCE,
        origin="Imported from a Dorado model by Oxford Nanopore Technologies",
    )
    return ModelCard.from_json(card.to_json())


def _chemistry(name: str, version: tuple[int, int, int], rate_hz: int | None) -> Chemistry:
    """Only the folder's name tells the chemistry. It leaves the sample rate out."""
    fitting = [
        known for known in CHEMISTRIES if name.startswith(re.sub(r"_\dkhz$", "", known.name))
    ]
    if not fitting:
        raise ModelError(
            "its folder's name does not tell the chemistry; give the folder the model's "
            "published name, such as dna_r10.4.1_e8.2_400bps_hac@v5.0.0"
        )
    if rate_hz is None:
        usual_hz = 5000 if version >= (4, 2, 0) else 4000
        return min(fitting, key=lambda known: known.sample_rate_hz != usual_hz)
    for known in fitting:
        if known.sample_rate_hz == rate_hz:
            return known
    raise ModelError(f"its sample rate of {rate_hz} Hz does not fit the chemistry in its name")


def _scaling(name: str, config: dict[str, Any]) -> Scaling:
    usual = "med_mad" if name.startswith("dna_r9.4.1") else "quantile"
    strategy = config.get("scaling", {}).get("strategy", usual)
    if strategy == "med_mad":
        return MedianScaling()
    if strategy == "quantile":
        keys = "quantile_a", "quantile_b", "shift_multiplier", "scale_multiplier"
        stated = config.get("normalisation")
        return QuantileScaling(*(stated[key] for key in keys)) if stated else QuantileScaling()
    if strategy == "pa":
        stated = config.get("standardisation", {})
        if stated.get("standardise"):
            return PicoampScaling(stated["mean"], stated["stdev"])
        return PicoampScaling()
    raise ModelError(f"it uses the scaling strategy {strategy!r}, which is not supported")
