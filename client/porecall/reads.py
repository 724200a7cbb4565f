"""What passes between the client's stages: a read, its call, and what became of it."""

import enum
import math
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from porecall import rna
from porecall.card import ModelCard
from porecall.sam_tags import Tags

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_PA_PER_LEVEL = 0.125


@dataclass(frozen=True)
class Run:
    """What the reads of one acquisition share. Text that a file lacks is empty."""

    sample_rate_hz: int
    #: A product code such as FLO-MIN114, and a kit such as SQK-LSK114, in any letter case.
    flow_cell_code: str = ""
    kit: str = ""
    #: The protocol run id, or the acquisition's id in a file that has none.
    run_id: str = ""
    acquisition_id: str = ""
    flow_cell_id: str = ""
    sample_id: str = ""
    experiment_id: str = ""
    system_name: str = ""
    protocol_start: datetime = EPOCH
    acquisition_start: datetime = EPOCH
    #: The flow cell's place on the sequencer, such as X1.
    position: str = ""
    #: For existing calls: the model that their file names, and its SAM header's lines for them.
    called_by: str = ""
    sam_header: str = ""


#: Stands for the run of an existing call whose read is not in the input.
NO_RUN = Run(1)


@dataclass(frozen=True, eq=False)
class Read:
    """One molecule's raw signal. Its current in picoamperes is (signal + pa_offset) * pa_scale."""

    read_id: str
    signal: NDArray[np.int16]
    run: Run
    pa_offset: float
    pa_scale: float
    channel: int = 0
    mux: int = 0
    number: int = 0
    #: Counted from the start of the acquisition.
    start_sample: int = 0
    end_reason: str = ""
    pore_type: str = ""
    minknow_events: int = 0
    open_pore_pa: float = math.nan
    file_name: str = ""
    #: Why this read could not be loaded from its file. Its signal is then empty.
    fault: str = ""
    #: Set where the input holds a call and no signal.
    existing: "Existing | None" = None

    @property
    def is_calibrated(self) -> bool:
        return math.isfinite(self.pa_offset) and 0 < self.pa_scale < math.inf

    @classmethod
    def from_picoamps(cls, read_id: str, current_pa: ArrayLike, run: Run) -> "Read":
        """A read from current that is calibrated already. It is rounded as a sequencer would."""
        levels = np.asarray(current_pa, np.float64) / _PA_PER_LEVEL
        if not (np.abs(levels) <= np.iinfo(np.int16).max).all():
            fault = "the current is not finite, or is too large to be in picoamperes"
            return cls(read_id, np.empty(0, np.int16), run, 0.0, _PA_PER_LEVEL, fault=fault)
        return cls(read_id, np.rint(levels).astype(np.int16), run, 0.0, _PA_PER_LEVEL)


@dataclass(frozen=True, eq=False)
class Modifications:
    """The probabilities that bases of one kind are modified: one or more groups of an MM tag."""

    #: The unmodified base, and SAM's code for each modification, such as "h", "m" or "21839".
    base: str
    codes: tuple[str, ...]
    #: Rising places in the call's bases.
    positions: NDArray[np.int64]
    #: A row for each position and a column for each code, in 256ths. No columns if not known.
    probabilities: NDArray[np.uint8]
    #: Whether the bases left out are taken as unmodified (MM's "."), and not as unknown ("?").
    rest_unmodified: bool = False
    #: "-" where they are of the opposite strand, as in a duplex call.
    strand: str = "+"

    def slice(self, start: int, end: int) -> "Modifications":
        kept = slice(*self.positions.searchsorted((start, end)))
        positions, probabilities = self.positions[kept] - start, self.probabilities[kept]
        return replace(self, positions=positions, probabilities=probabilities)


@dataclass(frozen=True, eq=False)
class Call:
    """The bases called from signal[first_sample:end_sample] of a read."""

    #: From 5′ to 3′, with T for U.
    bases: str
    #: Phred values, one a base.
    qualities: NDArray[np.uint8]
    #: Where each base starts in the read's signal: rising, and whole strides from `first_sample`.
    #: RNA passes the pore 3′ first, so there the first start is the last base's. Another caller's
    #: call may have none.
    starts: NDArray[np.int64]
    first_sample: int
    end_sample: int
    model: ModelCard
    #: The network saw (picoamperes - shift_pa) / scale_pa.
    shift_pa: float
    scale_pa: float
    #: None unless revising was asked for.
    revised: bool | None = None
    modifications: tuple[Modifications, ...] = ()

    def slice(self, start: int, end: int) -> "Call":
        """The call of bases[start:end], with its signal and all else in step."""
        length = len(self.bases)
        first, last = (length - end, length - start) if self.model.is_rna else (start, end)
        known = len(self.starts)
        return replace(
            self,
            bases=self.bases[start:end],
            qualities=self.qualities[start:end],
            starts=self.starts[first:last],
            first_sample=int(self.starts[first]) if 0 < first < known else self.first_sample,
            end_sample=int(self.starts[last]) if last < known else self.end_sample,
            modifications=tuple(each.slice(start, end) for each in self.modifications),
        )

    @cached_property
    def mean_quality(self) -> float:
        """The Phred value of the mean error rate, without DNA's poor start or RNA's tail."""
        qualities, skip = self.qualities, self.model.quality.mean_skips_bases
        if self.model.is_rna:
            qualities = qualities[: rna.bases_before_tail(self.bases)]
        elif len(qualities) > skip:
            qualities = qualities[skip:]
        if not len(qualities):
            return 0.0
        return min(
            max(-10 * math.log10(_ERROR_RATES.take(qualities).sum() / len(qualities)), 1.0), 50.0
        )

    @property
    def moves(self) -> NDArray[np.uint8]:
        """One flag for each stride from `first_sample`, set where a base starts."""
        stride = self.model.stride
        moves = np.zeros((self.end_sample - self.first_sample) // stride, np.uint8)
        moves[(self.starts - self.first_sample) // stride] = 1
        return moves


_ERROR_RATES = 10 ** (np.arange(256) / -10)


class State(enum.Enum):
    WRITTEN = "written"
    FILTERED = "filtered"
    FAILED = "failed"


@dataclass(frozen=True)
class Barcode:
    #: Such as barcode01, or a custom barcode's own name.
    name: str
    kit: str = ""
    sequence: str = ""
    #: A sample sheet's name for it.
    alias: str = ""

    @property
    def shown_name(self) -> str:
        return self.alias or self.name


UNCLASSIFIED = Barcode("unclassified")


@dataclass(frozen=True, eq=False)
class Existing:
    """A call as a BAM, SAM or FASTQ file has it."""

    call: Call
    barcode: Barcode | None
    #: Those that stay true whatever is done to the call.
    tags: Tags
    #: What followed the name in a FASTQ file, unless that was tags.
    comment: str | None
    has_tags_in_fastq: bool
    #: Counted from the start of the acquisition, or from 1970 if the file does not give that.
    start_s: float
    #: Infinite where the file does not tell, so that every duration is 0.
    sample_rate_hz: float


@dataclass(frozen=True, eq=False)
class Alignment:
    """bases[first_base:end_base] of a call, or their reverse complement, on contig[start:end]."""

    contig: str
    start: int
    end: int
    first_base: int
    end_base: int
    is_reverse: bool
    #: Whether a better alignment covers the same bases.
    is_secondary: bool
    mapping_quality: int
    #: As BAM holds it, without clips.
    cigar: NDArray[np.uint32]
    #: SAM's NM and MD.
    edits: int
    mismatch_string: str
    #: Matching bases over the alignment's columns.
    identity: float


@dataclass(frozen=True, eq=False)
class Record:
    """One result of a read. A written record always has a call. Any other has a reason, and so
    has a call that could not be revised."""

    read_id: str
    state: State
    call: Call | None = None
    reason: str = ""
    #: For a part of a read that was split, where that part starts in the read's signal.
    offset_samples: int = 0
    #: None unless barcodes were looked for.
    barcode: Barcode | None = None
    #: The primary one comes first.
    alignments: tuple[Alignment, ...] = ()


#: The reason of a filtered record that an output folder still takes, as a failing call.
LOW_QUALITY = "mean quality below --min-qscore"


@dataclass(frozen=True, eq=False)
class Outcome:
    """Everything that became of one input read."""

    read: Read
    records: tuple[Record, ...]

    @property
    def has_failed(self) -> bool:
        return all(record.state is State.FAILED for record in self.records)

    @property
    def calls(self) -> list[Call]:
        """The calls of the written records: none for a read that was filtered or failed."""
        return [r.call for r in self.records if r.state is State.WRITTEN and r.call]
