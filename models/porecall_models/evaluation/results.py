"""What an evaluation finds. This is also the JSON file's layout.

A figure that cannot be measured, such as a share of nothing, is None.
"""

import msgspec

FORMAT_VERSION = 1


def percent(part: float, whole: float) -> float | None:
    return round(100 * float(part) / float(whole), 4) if whole else None


class Yield(msgspec.Struct, frozen=True):
    reads: int
    bases: int
    read_n50: int
    mapped_reads: int
    #: Over all of each read's primary and supplementary alignments.
    matched_bases: int
    bases_per_second: float | None


class Accuracy(msgspec.Struct, frozen=True):
    """From each read's longest alignment."""

    #: The usual identity is matches over alignment columns. Here an unmapped read counts as 0.
    median_identity_percent: float
    median_mapped_identity_percent: float | None
    pooled_identity_percent: float | None
    #: The Causalcall paper divides by reference bases, so its identity overlooks insertions.
    paper_identity_percent: float | None
    mismatch_percent: float | None
    insertion_percent: float | None
    deletion_percent: float | None
    total_error_percent: float | None
    reference_bases: int
    mismatched_bases: int
    inserted_bases: int
    deleted_bases: int
    #: Mapped reads by their usual identity, rounded down to 0, 1... 100 percent.
    reads_by_identity: list[int]


class QualityBin(msgspec.Struct, frozen=True):
    #: The predicted Phred value, rounded, of the bases or reads in this bin.
    phred: int
    count: int
    predicted: float
    observed: float
    observed_without_deletions: float
    well_filled: bool


class Calibration(msgspec.Struct, frozen=True):
    bins: list[QualityBin]
    #: The largest distance between predicted and observed, among the well-filled bins.
    largest_gap_phred: float | None


class Quality(msgspec.Struct, frozen=True):
    by_base: Calibration
    by_read: Calibration


class SharedSites(msgspec.Struct, frozen=True):
    sites: int
    shared_sites: int
    shared_percent: float | None


class SharedErrors(msgspec.Struct, frozen=True):
    #: Those that every call set maps to one place.
    compared_reads: int
    mismatch: SharedSites
    insertion: SharedSites
    deletion: SharedSites


class Change(msgspec.Struct, frozen=True):
    """In sites. An error that only moves is both mended and made."""

    before: int
    after: int
    mended: int
    made: int
    fewer_percent: float | None


class Changes(msgspec.Struct, frozen=True):
    total: Change
    mismatch: Change
    insertion: Change
    deletion: Change


class Revision(msgspec.Struct, frozen=True):
    """A call set against the first one."""

    #: Those that both map to one place.
    compared_reads: int
    #: Of the reads that the first set maps.
    worse_reads: int
    worse_percent: float | None
    everywhere: Changes
    methylated: Changes | None


class ConsensusErrors(msgspec.Struct, frozen=True):
    """In bases."""

    homopolymer_insertion: int
    homopolymer_deletion: int
    dcm: int
    other_insertion: int
    other_deletion: int
    substitution: int


class Consensus(msgspec.Struct, frozen=True):
    rounds: int
    min_depth: int
    #: Reference bases with at least `min_depth` reads.
    deep_bases: int
    #: Those of them to which the consensus aligns.
    scored_bases: int
    mean_depth: float | None
    #: Matches over alignment columns.
    identity_percent: float | None
    errors: ConsensusErrors


class CallSet(msgspec.Struct, frozen=True):
    name: str
    path: str
    totals: Yield = msgspec.field(name="yield")
    accuracy: Accuracy
    quality: Quality | None
    shared_errors: SharedErrors | None = None
    consensus: Consensus | None = None
    revision: Revision | None = None


class Evaluation(msgspec.Struct, frozen=True):
    format_version: int
    porecall_version: str
    reference: str
    call_sets: list[CallSet]
