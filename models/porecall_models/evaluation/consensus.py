"""Builds a consensus from a call set alone, tile by tile, and scores it against the reference.

The reference only says where reads lie: none of its bases enters a draft.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from porecall_models.evaluation.error_classes import CLASSES, classify_errors
from porecall_models.evaluation.mapping import MATCH, Mapper
from porecall_models.evaluation.parallel import map_in_order
from porecall_models.evaluation.pileup import Piece, Pileup, Tile
from porecall_models.evaluation.racon import find_racon, polish
from porecall_models.evaluation.results import Consensus, ConsensusErrors, percent
from porecall_server.base_codes import encode


@dataclass(frozen=True)
class ConsensusOptions:
    #: Score only the reference bases that have at least this many reads.
    min_depth: int = 1
    rounds: int = 10


def score_consensus(
    pileup: Pileup, mapper: Mapper, options: ConsensusOptions, scratch: Path, threads: int
) -> Consensus:
    deep_tiles = (
        tile for tile in pileup.tiles() if tile.depths[tile.core].max() >= options.min_depth
    )
    score = partial(_score_tile, mapper=mapper, options=options, scratch=scratch)
    totals = np.zeros(4 + len(CLASSES), np.int64)
    for counts in map_in_order(score, deep_tiles, threads):
        totals += counts
    deep, scored, depths, matches, *errors = map(int, totals)
    return Consensus(
        rounds=options.rounds,
        min_depth=options.min_depth,
        deep_bases=deep,
        scored_bases=scored,
        mean_depth=round(depths / scored, 1) if scored else None,
        identity_percent=percent(matches, matches + sum(errors)),
        errors=ConsensusErrors(*errors),
    )


def _score_tile(
    tile: Tile, mapper: Mapper, options: ConsensusOptions, scratch: Path
) -> NDArray[np.int64]:
    """Count deep bases, scored bases, the sum of their depths, matches, and each error class."""
    reference = mapper.bases(tile.contig, tile.start, tile.start + len(tile.depths))
    depths = tile.depths[: len(reference)]
    deep = np.zeros(len(reference), np.bool_)
    deep[tile.core] = ((depths >= options.min_depth) & (encode(reference) < 4))[tile.core]
    unscored, matches, errors = deep.copy(), 0, np.zeros(len(CLASSES), np.int64)
    for pieces in _overlapping(tile.pieces):
        start, end = pieces[0].start, max(piece.end for piece in pieces)
        if not deep[start:end].any():
            continue
        reads = [piece.entry for piece in pieces]
        polished = polish(find_racon(), _draft(pieces), reads, options.rounds, scratch)
        truth, waiting = reference[start:end], unscored[start:end]
        for alignment in Mapper.of_sequence(truth).align(polished):
            if not alignment.reverse:
                positions, classes = classify_errors(alignment, polished, truth)
                errors += np.bincount(classes[waiting[positions]], minlength=len(CLASSES))
                matches += waiting[alignment.positions[alignment.columns == MATCH]].sum()
                waiting[alignment.start : alignment.end] = False
    scored = deep & ~unscored
    return np.array([deep.sum(), scored.sum(), depths[scored].sum(), matches, *errors])


def _overlapping(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Split pieces, in order of their starts, wherever no read spans the gap."""
    first = end = 0
    for at, piece in enumerate(pieces):
        if at and piece.start > end:
            yield pieces[first:at]
            first = at
        end = max(end, piece.end)
    if pieces:
        yield pieces[first:]


def _draft(pieces: list[Piece]) -> str:
    """Cover the pieces' span with as few of them as can, joined where they align alike."""
    parts: list[str] = []
    reached = pieces[0].start
    while True:
        best = max((p for p in pieces if p.start <= reached), key=lambda piece: piece.end)
        if best.end <= reached:
            return "".join(parts)
        parts.append(best.entry.bases[best.offsets[reached - best.start] :])
        reached = best.end
