"""Sorts aligned reads, on disk, into 10 kb tiles of the reference."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from porecall.readers.sequence_files import Entry, reverse_complement
from porecall_models.evaluation.mapping import INSERTION, MappedRead

TILE_BASES = 10_000
#: Polishing is poor at a draft's ends, so a tile has margins that are not scored.
MARGIN_BASES = 500
#: Racon's time and memory grow faster than depth, and its result stops improving long before this.
MOST_DEPTH = 500


@dataclass(frozen=True, eq=False)
class Piece:
    """The part of a read that lies on a tile, on the reference's strand."""

    entry: Entry
    start: int
    end: int
    #: For each reference position from `start`, where the piece's bases take over.
    offsets: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Tile:
    """Its pieces' positions, its depths and its core count from `start` in the contig."""

    contig: int
    start: int
    core: slice
    depths: NDArray[np.int64]
    #: In order of their starts.
    pieces: list[Piece]


class Pileup:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("DROP TABLE IF EXISTS pieces")
        database.execute(
            "CREATE TABLE pieces (contig, tile, start, end, bases, qualities, offsets)"
        )
        database.execute("CREATE INDEX pieces_by_tile ON pieces (contig, tile)")

    def add(self, read: MappedRead) -> None:
        for alignment in read.alignments:
            aligned = slice(alignment.query_start, alignment.query_end)
            bases, qualities = read.entry.bases[aligned], (read.entry.qualities or b"")[aligned]
            if alignment.reverse:
                bases, qualities = reverse_complement(bases), qualities[::-1]
            offsets = np.append(alignment.query_offsets[alignment.columns != INSERTION], len(bases))
            first_tile = max(alignment.start - MARGIN_BASES, 0) // TILE_BASES
            for tile in range(first_tile, (alignment.end - 1 + MARGIN_BASES) // TILE_BASES + 1):
                origin = _tile_start(tile)
                start = max(alignment.start, origin)
                end = min(alignment.end, (tile + 1) * TILE_BASES + MARGIN_BASES)
                own = offsets[start - alignment.start : end - alignment.start + 1]
                part = slice(own[0], own[-1])
                place = (alignment.contig, tile, start - origin, end - origin)
                self._database.execute(
                    "INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?)",
                    (*place, bases[part], qualities[part], (own - own[0]).astype("i4").tobytes()),
                )

    def tiles(self) -> Iterator[Tile]:
        for contig, tile in self._database.execute("SELECT DISTINCT contig, tile FROM pieces"):
            depths, kept_depths = np.zeros((2, TILE_BASES + 2 * MARGIN_BASES), np.int64)
            pieces: list[Piece] = []
            for start, end, bases, qualities, offsets in self._database.execute(
                "SELECT start, end, bases, qualities, offsets FROM pieces "
                "WHERE contig = ? AND tile = ? ORDER BY rowid",
                (contig, tile),
            ):
                depths[start:end] += 1
                kept = kept_depths[start:end]
                # Past the limit, a read is still needed if it reaches where few others do.
                if bases and (np.median(kept) < MOST_DEPTH or kept.min() < MOST_DEPTH // 5):
                    kept += 1
                    entry = Entry(str(len(pieces)), bases, qualities or None)
                    pieces.append(Piece(entry, start, end, np.frombuffer(offsets, np.int32)))
            pieces.sort(key=lambda piece: piece.start)
            margin = tile * TILE_BASES - _tile_start(tile)
            yield Tile(
                contig, _tile_start(tile), slice(margin, margin + TILE_BASES), depths, pieces
            )


def _tile_start(tile: int) -> int:
    return max(tile * TILE_BASES - MARGIN_BASES, 0)
