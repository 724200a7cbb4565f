"""Aligns calls to a reference with minimap2, through mappy."""

import logging
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from porecall.command import Parser, positive_int
from porecall.errors import UsageError
from porecall.readers.sequence_files import read_reference
from porecall.reads import Alignment, Outcome, Record
from porecall.reference_index import open_index
from porecall.steps.records import Written, rewrite

log = logging.getLogger(__name__)

#: mappy takes an unknown preset for none at all.
_PRESETS = "map-ont", "lr:hq", "lr:hqae", "splice", "splice:hq", "asm5", "asm10", "asm20"
_INDEX_MAGIC = b"MMI\2"
#: minimap2 cannot do with larger ones.
_MAX_KMER, _MAX_WINDOW = 28, 255


class Aligner:
    def __init__(self, reference: Path, options: str = "") -> None:
        chosen = _parse(options)
        _check(reference)
        log.info("loading %s", reference)
        self._with_secondary = chosen.secondary == "yes"
        self._index = open_index(
            reference, chosen.x, fn_idx_in=str(reference), k=chosen.k, w=chosen.w, best_n=chosen.N
        )

    @cached_property
    def contigs(self) -> dict[str, int]:
        """Their lengths, by name."""
        lengths = {name: len(self._index.seq(name) or "") for name in self._index.seq_names}
        return {name: length for name, length in lengths.items() if length}

    def __call__(self, outcomes: list[Outcome]) -> list[Outcome]:
        with ThreadPoolExecutor() as threads:  # minimap2 runs without the GIL.
            return rewrite(outcomes, lambda written: list(threads.map(self._align, written)))

    def _align(self, written: Written) -> tuple[Record]:
        hits = self._index.map(written.call.bases, MD=True)
        kept = (hit for hit in hits if hit.is_primary or self._with_secondary)
        return (replace(written.record, alignments=tuple(map(_alignment, kept))),)


def _alignment(hit: Any) -> Alignment:
    return Alignment(
        contig=hit.ctg,
        start=hit.r_st,
        end=hit.r_en,
        first_base=hit.q_st,
        end_base=hit.q_en,
        is_reverse=hit.strand < 0,
        is_secondary=not hit.is_primary,
        mapping_quality=hit.mapq,
        cigar=np.array([length << 4 | operation for length, operation in hit.cigar], np.uint32),
        edits=hit.NM,
        mismatch_string=hit.MD,
        identity=hit.mlen / max(hit.blen, 1),
    )


def _parse(options: str) -> Any:
    parser = Parser(prog="basecall-client", add_help=False)
    parser.add_argument("-x", choices=_PRESETS, default=_PRESETS[0])
    for flag in "-k", "-w", "-N":
        parser.add_argument(flag, type=positive_int)
    parser.add_argument("--secondary", choices=("yes", "no"), default="yes")
    try:
        chosen = parser.parse_args(shlex.split(options))
    except (UsageError, ValueError) as error:
        raise UsageError(f"--mm2-opts: {error}") from None
    if (chosen.k or 0) > _MAX_KMER or (chosen.w or 0) > _MAX_WINDOW or (chosen.N or 0) >= 2**31:
        raise UsageError(f"--mm2-opts: -k may be {_MAX_KMER} at most, and -w {_MAX_WINDOW}")
    return chosen


def _check(reference: Path) -> None:
    """minimap2 makes an index of any file at all, and of what is left of one that is cut short."""
    if not reference.is_file():
        raise UsageError(f"there is no reference file at {reference}")
    with reference.open("rb") as file:
        if file.read(len(_INDEX_MAGIC)) != _INDEX_MAGIC:
            for _ in read_reference(reference):
                pass
