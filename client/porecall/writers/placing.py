"""The SAM records of one call: one if it is unmapped, and otherwise one for each alignment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from porecall.readers.sequence_files import reverse_complement
from porecall.reads import Alignment, Call
from porecall.sam_tags import Letter, Tags
from porecall.writers import escaping
from porecall.writers.entry import Entry

UNMAPPED, _REVERSE, _SECONDARY, _SUPPLEMENTARY = 0x4, 0x10, 0x100, 0x800
_OPERATIONS = "MIDNSHP=X"
SKIP, SOFT_CLIP, _HARD_CLIP = 3, 4, 5
_OF_THE_BASES = "mv", "MN", "MM", "ML"


@dataclass(slots=True)
class Line:
    flag: int
    bases: str
    qualities: NDArray[np.uint8]
    tags: Tags
    alignment: Alignment | None = None
    cigar: NDArray[np.uint32] | None = None


def lines(entry: Entry, call: Call, group_id: str, with_moves: bool) -> Iterator[Line]:
    """A supplementary record holds only its own bases, with their moves and modifications, so
    output grows with a read's length however many pieces it maps in. A secondary one holds none."""
    tags = entry.tags(call, group_id, with_moves)
    alignments = entry.record.alignments
    if not alignments:
        yield Line(UNMAPPED, call.bases, call.qualities, tags)
    chimeric = {one: _as_other_part(one, call) for one in alignments[1:] if not one.is_secondary}
    if chimeric:
        chimeric = {alignments[0]: _as_other_part(alignments[0], call)} | chimeric
    for one in alignments:
        flag, part, own, clip = _REVERSE * one.is_reverse, call, tags, SOFT_CLIP
        if one.is_secondary:
            flag, part = flag | _SECONDARY, call.slice(0, 0)
            own = {name: value for name, value in tags.items() if name not in _OF_THE_BASES}
        elif one is not alignments[0]:
            flag, part = flag | _SUPPLEMENTARY, call.slice(one.first_base, one.end_base)
            own, clip = tags | entry.tags_of_bases(part, with_moves), _HARD_CLIP
        kind = Letter("S" if one.is_secondary else "P")
        own = own | {"NM": one.edits, "MD": one.mismatch_string, "tp": kind}
        if one in chimeric:
            own["SA"] = "".join(text for other, text in chimeric.items() if other is not one)
        bases, qualities = part.bases, part.qualities
        if one.is_reverse:
            bases, qualities = reverse_complement(bases), qualities[::-1]
        yield Line(flag, bases, qualities, own, one, _clipped(one.cigar, one, call, clip))


def spell_cigar(cigar: NDArray[np.uint32]) -> str:
    return "".join([f"{code >> 4}{_OPERATIONS[code & 15]}" for code in cigar.tolist()])


def _clipped(
    cigar: Sequence[int] | NDArray[np.uint32], one: Alignment, call: Call, clip: int
) -> NDArray[np.uint32]:
    ends = [one.first_base, len(call.bases) - one.end_base][:: -1 if one.is_reverse else 1]
    before, after = (np.array([n << 4 | clip] * bool(n), np.uint32) for n in ends)
    return np.concatenate([before, np.asarray(cigar, np.uint32), after])


def _as_other_part(one: Alignment, call: Call) -> str:
    """An item of the SA tag. As in minimap2's, its CIGAR gives only the lengths."""
    bases, span = one.end_base - one.first_base, one.end - one.start
    gap = [abs(bases - span) << 4 | _OPERATIONS.index("I" if bases > span else "D")]
    cigar = _clipped([min(bases, span) << 4, *gap * (bases != span)], one, call, SOFT_CLIP)
    return (
        f"{escaping.contig(one.contig)},{one.start + 1},{'-' if one.is_reverse else '+'},"
        f"{spell_cigar(cigar)},{one.mapping_quality},{one.edits};"
    )
