"""A training config: the network, how to train it, and how its model cuts reads."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from porecall.card import (
    CrfDecoding,
    CtcDecoding,
    Decoding,
    Fraction,
    MedianScaling,
    MergeDecoding,
    ModelCard,
    Name,
    Revising,
)
from porecall.errors import UsageError

BUNDLED_CONFIGS = Path(__file__).with_name("configs")

Width = Annotated[int, Meta(ge=1, le=2048)]
Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class LstmCrfConfig(_Table, frozen=True, tag="lstm_crf", tag_field="kind"):
    width: Width = 96
    layers: Annotated[int, Meta(ge=1, le=16)] = 5
    stride: Annotated[int, Meta(ge=1, le=8)] = 5
    state_len: Annotated[int, Meta(ge=3, le=5)] = 3


class CausalcallConfig(_Table, frozen=True, tag="causalcall", tag_field="kind"):
    """The defaults are the paper's."""

    filters: Width = 256
    taps: Annotated[int, Meta(ge=2, le=15)] = 3
    dilations: Annotated[tuple[Width, ...], Meta(min_length=1, max_length=32)] = (1, 2, 4, 8, 16)
    dense_units: Width = 128
    #: The paper describes `causal`, and its authors' code pads on `both` sides.
    padding: Literal["causal", "both"] = "causal"


class OnePassConfig(_Table, frozen=True, tag="one_pass", tag_field="kind"):
    """A reviser. Its basecalling network, and so this table's `caller`, comes from --init."""

    caller: LstmCrfConfig = LstmCrfConfig()
    judge_width: Width = 64
    #: Set by --partner: further networks like `caller`, whose scores are averaged with its own.
    partners: Annotated[int, Meta(ge=0, le=8)] = 0
    #: Learn which words a gene's reading frames favour, and weigh edits by that too.
    reading_frames: bool = False


class NanoReviserConfig(_Table, frozen=True, tag="nanoreviser", tag_field="kind"):
    """A reviser, with the paper's window and loss."""

    window_events: Annotated[int, Meta(ge=1, le=101)] = 13
    filters: Width = 8
    units: Width = 32
    dense_units: Width = 32
    dropout: Annotated[float, Meta(ge=0, le=0.9)] = 0.2
    centre_loss: Fraction = 0.2


ReviserConfig = OnePassConfig | NanoReviserConfig
NetworkConfig = LstmCrfConfig | CausalcallConfig | ReviserConfig


class Training(_Table, frozen=True):
    steps: Count = 10_000
    batch_chunks: Annotated[int, Meta(ge=1, le=4096)] = 16
    chunk_samples: Annotated[int, Meta(ge=200, le=20_000)] = 1000
    optimiser: Literal["soap", "adam"] = "soap"
    learning_rate: Annotated[float, Meta(gt=0, le=1000)] = 6e-3
    #: `linear` falls to zero, and `stepped` falls tenfold at 66% and again at 83% of the steps.
    schedule: Literal["linear", "stepped"] = "linear"
    weight_decay: Fraction = 0.05
    #: The share of each LSTM layer's inputs that an `lstm_crf` network goes without, at random.
    dropout: Annotated[float, Meta(ge=0, le=0.9)] = 0.0
    #: What is validated and exported is a moving average of the weights over about so many steps.
    average_steps: Count = 200
    validate_every: Count = 1000
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    #: Scale each read to its bases' levels, as a reviser will, and not by its median.
    fitted_scaling: bool = False
    #: With --teacher, how much the labels still count.
    labels_share: Fraction = 0.25


class Pairs(_Table, frozen=True):
    """The calls that a reviser learns from."""

    #: `low_coverage` keeps two reads for each 5 kb of genome, and `region` those in `region`.
    reads: Literal["all", "low_coverage", "region", "both"] = "all"
    #: CONTIG, or CONTIG:FIRST-LAST counted from one.
    region: str = ""
    #: The size of the data, drawn from those reads: first the ones in --calls.
    most_bases: Count = 1_000_000
    #: Above zero, this sets training.steps.
    epochs: Annotated[float, Meta(ge=0, le=10_000)] = 0
    #: The share of other callers' calls that also get a twin, with errors mended or added.
    altered_share: Fraction = 0.0
    #: Likewise of our own calls. Their twins err where the signal misleads, as good callers do.
    own_altered_share: Fraction = 0.0
    #: The steps that fit the network which gives each k-mer's level.
    pore_steps: Count = 4000
    #: For the card: who made the calls in --calls. Each --model is added.
    callers: tuple[str, ...] = ()
    #: Set by --methylated.
    takes_sites: bool = False


class Augmentation(_Table, frozen=True):
    """Standard deviations, with signal in units of a read's own deviation."""

    gain: Fraction = 0.09
    offset: Fraction = 0.12
    #: Added to each sample, and to each base's level.
    sample_noise: Fraction = 0.06
    level_noise: Fraction = 0.03
    #: Of the logarithm of the time that a whole chunk takes, and that each base takes.
    chunk_warp: Fraction = 0.14
    base_warp: Fraction = 0.1
    #: The mean chance, at each well-placed base, of going on from the same k-mer in another read.
    splice_chance: Fraction = 0.08
    splice_kmer: Annotated[int, Meta(ge=6, le=12)] = 8
    #: The mean share of bases that are replaced, with the current moved to suit. 0.25 is too much.
    mutation: Annotated[float, Meta(ge=0, le=0.3)] = 0.0
    #: Sequence that the dataset holds n times over is drawn n to this power times less often.
    repeat_penalty: Fraction = 0.3


class Serving(_Table, frozen=True):
    name: Name = "model"
    tier: str = ""
    version: tuple[int, int, int] = (0, 0, 0)
    licence: str = ""
    origin: str = ""
    segment_samples: int = 4000
    overlap_samples: int = 200
    #: With one, CTC decoding is greedy and CRF decoding follows the posteriors.
    beam_width: Annotated[int, Meta(ge=1, le=64)] = 1
    #: Added at export to the score of a CRF's stay or CTC's blank. More gives shorter calls.
    stay_bonus: Annotated[float, Meta(ge=-2, le=2)] = 0.0
    #: A one-pass reviser gives our own call this much more weight than its judge has learnt to.
    #: It then makes fewer doubtful changes, so it mends less and makes fewer reads worse.
    caution: Fraction = 0.0


STAY_SCORE = 2.0


class Config(_Table, frozen=True):
    network: NetworkConfig
    training: Training = Training()
    augmentation: Augmentation = Augmentation()
    pairs: Pairs = Pairs()
    model: Serving = Serving()

    def __post_init__(self) -> None:
        if self.training.chunk_samples % self.stride:
            raise ValueError("chunk_samples must be a multiple of the stride")
        if self.training.dropout and not isinstance(self.network, LstmCrfConfig):
            raise ValueError("training.dropout is for an lstm_crf network")
        msgspec.json.decode(self.card("unknown", 1).to_json(), type=ModelCard)

    @property
    def _caller(self) -> NetworkConfig:
        """The network that the signal goes through."""
        return self.network.caller if isinstance(self.network, OnePassConfig) else self.network

    @property
    def stride(self) -> int:
        return self._caller.stride if isinstance(self._caller, LstmCrfConfig) else 1

    def card(self, chemistry: str, sample_rate_hz: int) -> ModelCard:
        """The model's card, without its calibrations."""
        fields = msgspec.structs.asdict(self.model)
        del fields["caution"]
        beam_width, network = fields.pop("beam_width"), self._caller
        stay_score = STAY_SCORE + fields.pop("stay_bonus")
        if isinstance(self.network, ReviserConfig):
            revising = Revising(self.pairs.callers, self.pairs.takes_sites)
            fields |= {"task": "revise", "revising": revising}
        decoding: Decoding = CtcDecoding(beam_width)
        if isinstance(network, LstmCrfConfig):
            decoding = CrfDecoding(network.state_len, stay_score, beam_width)
        elif isinstance(network, NanoReviserConfig):
            decoding = MergeDecoding(network.window_events)
        return ModelCard(
            chemistry=chemistry,
            sample_rate_hz=sample_rate_hz,
            scaling=MedianScaling(),
            stride=self.stride,
            decoding=decoding,
            **fields,
        )


def read_config(name: str, settings: Sequence[str] = ()) -> Config:
    """Read a TOML file or a bundled config, then apply settings such as `training.steps=100`."""
    bundled = {path.stem: path for path in BUNDLED_CONFIGS.glob("*.toml")}
    path = Path(name) if Path(name).is_file() else bundled.get(name.lower())
    if path is None:
        raise UsageError(f"{name} is no file, nor a bundled config: {', '.join(sorted(bundled))}")
    try:
        return with_settings(tomllib.loads(path.read_text("utf-8-sig")), settings)
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"the config {path} is not TOML: {error}") from None


def with_settings(tables: dict[str, Any], settings: Sequence[str]) -> Config:
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        table, dot, field = key.partition(".")
        if not (equals and dot and isinstance(tables.setdefault(table, {}), dict)):
            raise UsageError(f"{setting!r} is not a setting such as training.steps=1000")
        try:
            tables[table][field] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            tables[table][field] = text
    try:
        return msgspec.convert(tables, Config)
    except msgspec.ValidationError as error:
        raise UsageError(f"invalid config: {error}") from None
