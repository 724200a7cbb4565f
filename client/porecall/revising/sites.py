"""Flags a call's methylated bases: by motifs in it, or by a BED file's sites in its reference."""

import gzip
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from porecall.errors import UsageError
from porecall.motifs import find_motif
from porecall.readers.sequence_files import read_reference
from porecall.reference_index import index_contigs

_NAMED = {"dam": "GATC:1", "dcm": "CCWGG:1", "cpg": "CG:0"}
_MOTIF = re.compile(r"([ACGTRYSWKMBDHVN]+):(\d+)")
_INSERTION, _DELETION = 1, 2


class Sites:
    """Each of `names` is dam, dcm, cpg, a motif with its base's offset (GATC:1), or a BED file."""

    def __init__(self, names: Sequence[str | Path], reference: str | Path | None) -> None:
        self._motifs: list[tuple[str, int]] = []
        listed: dict[tuple[str, bool], list[tuple[int, int]]] = defaultdict(list)
        for name in map(str, names):
            motif = _MOTIF.fullmatch(_NAMED.get(name.lower(), name).upper())
            if motif and int(motif[2]) < len(motif[1]):
                self._motifs.append((motif[1], int(motif[2])))
            elif Path(name).is_file():
                _read_bed(Path(name), listed)
            else:
                raise UsageError(f"{name} is no BED file, nor dam, dcm, cpg or a motif like GATC:1")
        if listed and reference is None:
            raise UsageError("a BED file's sites need --reference, to which the reads are mapped")
        self._spans = {key: _sorted_spans(spans) for key, spans in listed.items()}
        self._mapper = None
        if listed:
            contigs = read_reference(Path(str(reference)))
            self._mapper = index_contigs((contig.name, contig.bases) for contig in contigs)
            if {contig for contig, _ in listed}.isdisjoint(self._mapper.seq_names):
                raise UsageError(f"no contig in the BED file is in {reference}")

    def flags(self, bases: str) -> bytes:
        """One for each base of a call, which is in capitals."""
        flags = self.in_motifs(bases)
        for hit in self._mapper.map(bases) if self._mapper else ():
            if hit.is_primary:
                lengths, kinds = np.array(hit.cigar[:: hit.strand]).T
                columns = kinds.repeat(lengths)
                listed = self.listed(hit.ctg, hit.strand < 0, hit.r_st, hit.r_en)[:: hit.strand]
                # A site that the call lacks flags the base after the gap.
                at = hit.q_st + np.cumsum(columns != _DELETION) - (columns != _DELETION)
                flags[at[columns != _INSERTION][listed].clip(0, len(bases) - 1)] = True
        return flags.tobytes()

    def in_motifs(self, bases: str) -> NDArray[np.bool_]:
        flags = np.zeros(len(bases), np.bool_)
        for motif, offset in self._motifs:
            flags[find_motif(bases.encode(), motif) + offset] = True
        return flags

    def listed(self, contig: str, reverse: bool, start: int, end: int) -> NDArray[np.bool_]:
        """The BED files' sites on one strand of contig[start:end]."""
        if (contig, reverse) not in self._spans:
            return np.zeros(end - start, np.bool_)
        firsts, ends = self._spans[contig, reverse]
        positions = np.arange(start, end)
        before = firsts.searchsorted(positions, side="right")
        return np.asarray((before > 0) & (positions < ends[before - 1]))


def _sorted_spans(spans: list[tuple[int, int]]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Their starts in order, and the furthest end so far."""
    firsts, ends = np.array(sorted(spans), np.int64).T
    return firsts, np.maximum.accumulate(ends)


def _read_bed(path: Path, listed: dict[tuple[str, bool], list[tuple[int, int]]]) -> None:
    """A site with no strand is on both. Lines before the first site may be titles."""
    sites, opener = 0, gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            fields = line.replace(",", " ").replace(";", " ").replace('"', " ").split()
            if not fields or fields[0].startswith("#") or fields[0] in ("track", "browser"):
                continue
            if len(fields) < 3 or not all(re.fullmatch(r"[0-9]{1,15}", one) for one in fields[1:3]):
                if sites:
                    raise UsageError(
                        f"{path}, line {number}: expected a contig, a start and an end"
                    )
                continue
            sites += 1
            for reverse in {"+": [False], "-": [True]}.get("".join(fields[5:6]), [False, True]):
                listed[fields[0], reverse].append((int(fields[1]), int(fields[2])))
    if not sites:
        raise UsageError(f"{path} lists no site; a BED line has a contig, a start and an end")
