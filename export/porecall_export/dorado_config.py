"""What a Dorado model's `config.toml` and folder name say about it."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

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
from porecall.shorthand import parse_version
from porecall_export.dorado_layers import Convolution, CrfEncoder, Layers, Upsample, read_layers

LICENCE = "Oxford Nanopore Technologies Public License 1.0: research use only"
#: What Dorado uses where a config is silent.
_SEGMENT_SAMPLES, _OVERLAP_SAMPLES = 10_000, 500
#: Over the segments that its config asks for, the state of R9's `fast` model drifts. That costs
#: it up to two points of identity, and rounding to int8 then costs more.
_R9_FAST_BATCHING = {"chunksize": 4200, "overlap": 180}
#: `hac` gains nothing from a wider beam, and `fast` does better without one. `sup` has not been
#: tried with real weights, so it keeps Dorado's, which costs little beside its network.
_BEAM_WIDTHS = {"fast": 1, "sup": 32}
_USUAL_BEAM_WIDTH = 8
#: The newest models whose definition has been published and checked.
_NEWEST_KNOWN = 6, 0, 0

Version = tuple[int, int, int]


@dataclass(frozen=True)
class DoradoConfig:
    layers: Layers
    #: The convolutions' stride. It is the card's, unless a later layer makes steps of each token.
    token_samples: int
    card: ModelCard


@contextmanager
def open_config(folder: Path) -> Iterator[dict[str, Any]]:
    """Give the parsed file. What goes wrong in using it is laid to the file, in one line."""
    try:
        yield tomllib.loads((folder / "config.toml").read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise ModelError("it has no config.toml; give the folder of one unpacked model") from None
    except KeyError as error:
        raise ModelError(f"config.toml lacks {error}") from None
    except (OSError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise ModelError(f"cannot use config.toml: {error}") from None


def calls_modifications(folder: Path) -> bool:
    try:
        with open_config(folder) as config:
            return "modbases" in config
    except ModelError:
        return False  # `read_config` says what is wrong.


def read_config(folder: Path) -> DoradoConfig:
    with open_config(folder) as config:
        if "stereo" in folder.name or config.get("input", {}).get("features", 1) != 1:
            raise ModelError("it is a duplex model, and only simplex models are supported")
        _, version = _tier_and_version(folder.name)
        layers = read_layers(config, any_keys=version <= _NEWEST_KNOWN)
        token_samples = prod(layer.stride for _, layer in layers if isinstance(layer, Convolution))
        steps = prod(layer.scale_factor for _, layer in layers if isinstance(layer, Upsample))
        if token_samples % steps:
            raise ValueError("the convolutions' stride must be a multiple of the upsampling")
        (crf,) = (layer for _, layer in layers if isinstance(layer, CrfEncoder))
        card = _card(folder.name, config, token_samples // steps, crf.blank_score)
        return DoradoConfig(layers, token_samples, card)


def _tier_and_version(name: str) -> tuple[str, Version]:
    named = re.search(r"_(fast|hac|sup)@v(\d+(?:\.\d+)*)", name)
    return (named[1], parse_version(named[2])) if named else ("", (0, 0, 0))


def vendor_card(chemistry: Chemistry, **fields: Any) -> ModelCard:
    """Raises ModelError for values that no card may have."""
    card = ModelCard(
        chemistry=chemistry.name,
        sample_rate_hz=chemistry.sample_rate_hz,
        licence=LICENCE,
        origin="Imported from a Dorado model by Oxford Nanopore Technologies",
        **fields,
    )
    return ModelCard.from_json(card.to_json())


def _card(name: str, config: dict[str, Any], stride: int, stay_score: float) -> ModelCard:
    tier, version = _tier_and_version(name)
    run_info = config.get("run_info", {})
    sample_type = run_info.get("sample_type", "").lower()
    # Unlike DNA's, each type of RNA sample has but one chemistry.
    telling = sample_type if sample_type.startswith("rna") else name
    chemistry = chemistry_of_name(telling, run_info.get("sample_rate"))
    state_len = (config.get("global_norm") or config["model"]["encoder"]["crf"])["state_len"]
    batching, qscore = config.get("basecaller", {}), config.get("qscore", {})
    if tier == "fast" and chemistry.name.startswith("dna_r9"):
        batching = _R9_FAST_BATCHING
    bias, scale = qscore.get("bias", 0.0), qscore.get("scale", 1.0)
    beam_width = _BEAM_WIDTHS.get(tier, _USUAL_BEAM_WIDTH)
    return vendor_card(
        chemistry,
        name=name,
        tier=tier,
        version=version,
        scaling=_scaling(name, config),
        stride=stride,
        segment_samples=batching.get("chunksize", _SEGMENT_SAMPLES) // stride * stride,
        overlap_samples=batching.get("overlap", _OVERLAP_SAMPLES) // stride * stride,
        decoding=CrfDecoding(state_len, stay_score, beam_width),
        quality=Quality(
            (0.0, 60.0), (bias, bias + 60 * scale), qscore.get("mean_qscore_start_pos", 60)
        ),
    )


def chemistry_of_name(name: str, rate_hz: int | None = None) -> Chemistry:
    """A model's name tells its chemistry, but for the sample rate and, from v6, RNA's speed."""
    fitting = [
        known
        for known in CHEMISTRIES
        if name.startswith(re.sub(r"_\dkhz$|(?<=^rna\d{3})_.*", "", known.name))
    ]
    if not fitting:
        raise ModelError(
            "its folder's name does not tell the chemistry; give the folder the model's "
            "published name, such as dna_r10.4.1_e8.2_400bps_hac@v5.0.0"
        )
    if rate_hz is None:
        usual_hz = 5000 if _tier_and_version(name)[1] >= (4, 2, 0) else 4000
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
