"""Maps sequences with minimap2's map-ont preset, and lays each alignment out in columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porecall.readers.sequence_files import Entry, read_reference
from porecall.reference_index import EQX, index_contigs, open_index
from porecall_models.evaluation.parallel import map_in_order
from porecall_server.base_codes import encode

#: What a column holds. The first four are SAM's codes; the last is opposite an N in the reference.
INSERTION, DELETION, MATCH, MISMATCH, UNKNOWN = 1, 2, 7, 8, 0
_BATCH_BASES = 200_000


@dataclass(frozen=True, eq=False)
class Alignment:
    """Columns run along the reference, so they meet a reverse read's other strand."""

    contig: int
    start: int
    end: int
    reverse: bool
    #: The aligned part of the query, as it was given.
    query_start: int
    query_end: int
    #: minimap2's own counts, which leave out any N.
    matches: int
    length: int
    columns: NDArray[np.uint8]
    #: Whether each column holds a base of the query.
    in_query: NDArray[np.bool_]

    @property
    def positions(self) -> NDArray[np.int64]:
        """Each column's place in the contig. An insertion takes that of the base after it."""
        return self.start + _counts_before(self.columns != INSERTION)

    @property
    def query_offsets(self) -> NDArray[np.int64]:
        """How many aligned bases of the query come before each column."""
        return _counts_before(self.in_query)


@dataclass(frozen=True, eq=False)
class MappedRead:
    entry: Entry
    #: Its primary and supplementary alignments, longest first.
    alignments: list[Alignment]


class Mapper:
    """An index of contigs, which are known by their numbers."""

    def __init__(self, index: Any) -> None:
        self._aligner = index
        self._names = self._aligner.seq_names
        self._numbers = {name: number for number, name in enumerate(self._names)}

    @classmethod
    def of_sequence(cls, bases: str) -> "Mapper":
        return cls(open_index(seq=bases, extra_flags=EQX))

    @classmethod
    def of_file(cls, reference: Path, threads: int) -> "Mapper":
        contigs = enumerate(contig.bases for contig in read_reference(reference))
        return cls(index_contigs(contigs, extra_flags=EQX, n_threads=threads))

    def bases(self, contig: int, start: int, end: int) -> str:
        return str(self._aligner.seq(self._names[contig], start, end))

    def align(self, bases: str) -> list[Alignment]:
        hits = [hit for hit in self._aligner.map(bases) if hit.is_primary]
        return [self._laid_out(hit) for hit in sorted(hits, key=lambda hit: -hit.blen)]

    def map_reads(self, entries: Iterable[Entry], threads: int) -> Iterator[MappedRead]:
        def map_batch(batch: list[Entry]) -> list[MappedRead]:
            return [MappedRead(entry, self.align(entry.bases)) for entry in batch]

        return chain.from_iterable(map_in_order(map_batch, _batches(entries), threads))

    def _laid_out(self, hit: Any) -> Alignment:
        cigar = np.fromiter(chain.from_iterable(hit.cigar), np.intp)
        columns = cigar[1::2].astype(np.uint8).repeat(cigar[::2])
        in_query, contig = columns != DELETION, self._numbers[hit.ctg]
        if hit.blen != len(columns):
            unknown = encode(self.bases(contig, hit.r_st, hit.r_en)) > 3
            columns[np.flatnonzero(columns != INSERTION)[unknown]] = UNKNOWN
        place = (contig, hit.r_st, hit.r_en, hit.strand < 0, hit.q_st, hit.q_en)
        return Alignment(*place, hit.mlen, hit.blen, columns, in_query)


def _counts_before(flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    counts: NDArray[np.int64] = flags.cumsum(dtype=np.int64) - flags
    return counts


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch, size = [], 0
    for entry in entries:
        batch.append(entry)
        # Even an empty read takes room.
        if (size := size + len(entry.bases) + 100) >= _BATCH_BASES:
            yield batch
            batch, size = [], 0
    yield batch
