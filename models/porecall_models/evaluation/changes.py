"""Compares revised calls with the first call set: which errors were mended, and which made."""

import sqlite3
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from porecall.readers.sequence_files import read_reference, reverse_complement
from porecall.revising.sites import Sites
from porecall_models.evaluation.mapping import Alignment, MappedRead, Mapper
from porecall_models.evaluation.results import Change, Changes, Revision, percent
from porecall_models.evaluation.shared_errors import error_sites

#: A methylated base disturbs the current of its neighbours, so errors this near count as on it.
_NEAR_BASES = 2


class ChangeTally:
    """The first call set's errors wait in a database on disk."""

    def __init__(
        self, database: sqlite3.Connection, mapper: Mapper, reference: Path, sites: Sites | None
    ) -> None:
        self._database, self._mapper, self._sites = database, mapper, sites
        self._contigs = [contig.name for contig in read_reference(reference)] if sites else []
        self._mapped_before = 0
        database.execute(
            "CREATE TABLE before (name PRIMARY KEY, contig, reverse, start, end, identity, sites)"
        )
        self._begin()

    def _begin(self) -> None:
        #: [everywhere or methylated, before or after or both, kind]
        self._counts = np.zeros((2, 3, 3), np.int64)
        self._compared = self._no_worse = 0

    def add(self, call_set: int, read: MappedRead) -> None:
        if not read.alignments:
            return
        now, name = read.alignments[0], read.entry.name
        identity, sites = now.matches / now.length, error_sites(now)
        if not call_set:
            self._mapped_before += 1
            row = name, now.contig, now.reverse, now.start, now.end, identity, sites.tobytes()
            self._database.execute("INSERT INTO before VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        elif found := self._database.execute(
            "SELECT * FROM before WHERE name = ?", [name]
        ).fetchone():
            _, contig, reverse, start, end, old_identity, old_sites = found
            self._no_worse += identity >= old_identity
            start, end = max(start, now.start), min(end, now.end)
            if (contig, reverse) == (now.contig, now.reverse) and start < end:
                self._compare(np.frombuffer(old_sites, np.int64), sites, now, start, end)

    def _compare(
        self, old: NDArray[np.int64], new: NDArray[np.int64], at: Alignment, start: int, end: int
    ) -> None:
        self._compared += 1
        old, new = (one[slice(*one.searchsorted((start * 3, end * 3)))] for one in (old, new))
        near = self._near_sites(at, start, end)
        for index, sites in enumerate((old, new, np.intersect1d(old, new, assume_unique=True))):
            self._counts[0, index] += np.bincount(sites % 3, minlength=3)
            self._counts[1, index] += np.bincount(sites[near[sites // 3 - start]] % 3, minlength=3)

    def _near_sites(self, at: Alignment, start: int, end: int) -> NDArray[np.bool_]:
        """Only the strand that was sequenced counts."""
        if not self._sites:
            return np.zeros(end - start, np.bool_)
        bases = self._mapper.bases(at.contig, start, end)
        flags = self._sites.in_motifs(reverse_complement(bases) if at.reverse else bases)
        flags = flags[:: -1 if at.reverse else 1]
        flags |= self._sites.listed(self._contigs[at.contig], at.reverse, start, end)
        return np.convolve(flags, np.ones(2 * _NEAR_BASES + 1))[_NEAR_BASES:] > 0

    def take(self) -> Revision:
        """For the call set added last. A read that it lacks, or no longer maps, is worse."""
        worse = self._mapped_before - self._no_worse
        everywhere, methylated = (
            Changes(*map(_change, (counts.sum(axis=1), *counts.T))) for counts in self._counts
        )
        share = percent(worse, self._mapped_before)
        found = Revision(
            self._compared, worse, share, everywhere, methylated if self._sites else None
        )
        self._begin()
        return found


def _change(counts: NDArray[np.int64]) -> Change:
    before, after, both = counts.tolist()
    return Change(before, after, before - both, after - both, percent(before - after, before))
