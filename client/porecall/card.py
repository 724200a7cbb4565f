"""The model card: everything besides weights that is needed to use a model.

A model's ONNX file holds its card as JSON, and the server hands it to clients. Unknown fields are
ignored, so a card may gain optional fields without a new format version.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from porecall.errors import ModelError

FORMAT_VERSION = 1
METADATA_KEY = "porecall.card"
MAX_SEGMENT_SAMPLES = 100_000

# A name becomes a file name, a metric label and part of a read group's id.
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@+-]*\Z", max_length=200)]
Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class MedianScaling(Struct, frozen=True, tag="med_mad", tag_field="method"):
    """Shift by the read's median and scale by its median absolute deviation."""


class QuantileScaling(Struct, frozen=True, tag="quantile", tag_field="method"):
    """Shift by a multiple of the sum of two quantiles and scale by one of their difference."""

    low: Fraction = 0.2
    high: Fraction = 0.9
    shift_factor: Positive = 0.51
    scale_factor: Positive = 0.53


class PicoampScaling(Struct, frozen=True, tag="pa", tag_field="method"):
    """Convert to picoamperes, then standardise by constants."""

    mean_pa: Number = 0.0
    deviation_pa: Positive = 1.0


Scaling = MedianScaling | QuantileScaling | PicoampScaling


class CrfDecoding(Struct, frozen=True, tag="crf", tag_field="method"):
    """The network scores every move between states of `state_len` bases; staying has one score."""

    state_len: Annotated[int, Meta(ge=3, le=6)]
    stay_score: Annotated[float, Meta(ge=-10, le=10)]
    #: With one, decoding follows the posteriors. With more, it searches for the likeliest sequence.
    beam_width: Annotated[int, Meta(ge=1, le=64)] = 1

    @property
    def scores_per_step(self) -> int:
        return int(4 ** (self.state_len + 1))


class CtcDecoding(Struct, frozen=True, tag="ctc", tag_field="method"):
    """The network gives logits for blank, A, C, G and T. A beam of one is greedy decoding."""

    beam_width: Annotated[int, Meta(ge=1, le=256)] = 1

    @property
    def scores_per_step(self) -> int:
        return 5


class MergeDecoding(Struct, frozen=True, tag="merge", tag_field="method"):
    """NanoReviser's: two networks label each called base, and a rule merges their labels."""

    window_events: Annotated[int, Meta(ge=1, le=101)] = 13

    @property
    def scores_per_step(self) -> int:
        return 10


class SiteDecoding(Struct, frozen=True, tag="sites", tag_field="method"):
    """The network gives each site's probabilities: unmodified, then each modification."""

    scores_per_step: Annotated[int, Meta(ge=2, le=10)]


Decoding = CrfDecoding | CtcDecoding | MergeDecoding | SiteDecoding


class Revising(Struct, frozen=True):
    """What a reviser was trained for."""

    #: The callers whose calls it learnt from.
    callers: tuple[str, ...] = ()
    #: Whether it was also told which bases are methylated.
    takes_sites: bool = False


class Modifying(Struct, frozen=True, kw_only=True):
    """What a modified-base model calls, and how much of a read it sees about each site."""

    #: The basecalling model whose calls it takes, and its own short name, such as 5mCG_5hmCG.
    caller: Name
    name: Name
    #: SAM's code for each modification.
    codes: tuple[Annotated[str, Meta(pattern=r"^([A-Za-z]|[0-9]{1,9})\Z")], ...]
    #: A site is the base at `motif_offset` in a match of the motif, which is in IUPAC letters.
    motif: Annotated[str, Meta(pattern=r"^[ACGTRYSWKMBDHVN]{1,32}\Z")]
    motif_offset: Annotated[int, Meta(ge=0)]
    #: A site lies at the start of its base's signal, or else in the middle.
    at_base_start: bool
    #: A site needs this much signal on either side.
    before_samples: Annotated[int, Meta(ge=0)]
    after_samples: Annotated[int, Meta(gt=0)]
    #: The length of a window that serves all the sites it can. With 0, each site has its own.
    chunk_samples: Annotated[int, Meta(ge=0)] = 0
    #: Every `kmer_samples` samples, the network is told the base there and its neighbours.
    before_bases: Annotated[int, Meta(ge=0, le=9)]
    after_bases: Annotated[int, Meta(ge=0, le=9)]
    kmer_samples: Annotated[int, Meta(gt=0)] = 1
    #: If the signal is rescaled to the model's table of levels: which base of a k-mer has them.
    level_base: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.motif[self.motif_offset : self.motif_offset + 1] not in tuple("ACGT"):
            raise ValueError("the modified base of a motif must be A, C, G or T")
        if self.window_samples < self.before_samples + self.after_samples:
            raise ValueError("a chunk must hold the signal that one site needs")
        if self.window_samples % self.kmer_samples or (self.level_base or 0) >= self.kmer_bases:
            raise ValueError("the k-mers do not fit the window or the table of levels")

    @property
    def base(self) -> str:
        return self.motif[self.motif_offset]

    @property
    def kmer_bases(self) -> int:
        return self.before_bases + 1 + self.after_bases

    @property
    def window_samples(self) -> int:
        return self.chunk_samples or self.before_samples + self.after_samples


class Quality(Struct, frozen=True):
    """A piecewise-linear map from the decoder's raw Phred values to calibrated ones."""

    raw: tuple[Number, ...] = (0.0, 60.0)
    calibrated: tuple[Number, ...] = (0.0, 60.0)
    #: A read's mean quality leaves out this many bases at its start.
    mean_skips_bases: Annotated[int, Meta(ge=0)] = 60

    def __post_init__(self) -> None:
        if not 2 <= len(self.raw) == len(self.calibrated) or list(self.raw) != sorted(self.raw):
            raise ValueError("the quality curve needs two or more points, in rising order")


class ModelCard(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: Name
    task: Literal["basecall", "revise", "modifications"] = "basecall"
    #: One of the names in `porecall.chemistry`.
    chemistry: Name
    sample_rate_hz: Annotated[int, Meta(gt=0, le=1_000_000)]
    #: `fast`, `hac` or `sup` for a vendor model, and `default` for a chemistry's bundled default.
    #: With `version`, it is what `--model hac@v5` names.
    tier: str = ""
    version: tuple[int, int, int] = (0, 0, 0)
    #: Unused by a modified-base model, which takes the signal as its basecaller scaled it.
    scaling: Scaling
    #: Samples for each step of the network's output.
    stride: Annotated[int, Meta(gt=0, le=1000)]
    #: The longest segment, and how much neighbours share. Both are whole steps.
    segment_samples: Annotated[int, Meta(gt=0, le=MAX_SEGMENT_SAMPLES)]
    overlap_samples: Annotated[int, Meta(ge=0)]
    decoding: Decoding
    quality: Quality = Quality()
    #: For each tensor that is quantised, the interval that int8 covers in each of its channels.
    int8_ranges: dict[str, list[tuple[Number, Number]]] = {}
    #: The arithmetic on a CPU. An import keeps int8 only if its calls agree with fp32's.
    precision: Literal["int8", "fp32"] = "int8"
    revising: Revising | None = None
    modifying: Modifying | None = None
    licence: str = ""
    origin: str = ""

    def __post_init__(self) -> None:
        if self.segment_samples % self.stride or self.overlap_samples % self.stride:
            raise ValueError("segment length and overlap must be multiples of the stride")
        if (self.task == "revise") != (self.revising is not None):
            raise ValueError("a reviser, and no other model, has a `revising` section")
        if (self.task == "modifications") != (self.modifying is not None):
            raise ValueError("a modified-base model, and no other, has a `modifying` section")
        if self.modifying and self.decoding != SiteDecoding(len(self.modifying.codes) + 1):
            raise ValueError("the network must give one probability more than there are codes")
        if self.modifying and self.modifying.window_samples > self.segment_samples:
            raise ValueError("a window must fit in a segment")
        if self.overlap_samples >= self.segment_samples:
            raise ValueError("the overlap must be shorter than a segment")
        if any(not low <= 0 < high for each in self.int8_ranges.values() for low, high in each):
            raise ValueError("an int8 range must run from zero or below to above zero")

    @property
    def is_rna(self) -> bool:
        return self.chemistry.startswith("rna")

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> "ModelCard":
        try:
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version != FORMAT_VERSION:
                raise ModelError(
                    f"the model card has format version {version}, and this porecall reads "
                    f"version {FORMAT_VERSION}; upgrade porecall"
                )
            return msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ModelError(f"invalid model card: {error}") from None


class _Versioned(Struct):
    format_version: int
