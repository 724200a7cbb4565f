"""Finds the errors that every call set makes at the same site of the same read.

Call sets list their reads in any order, so the sites wait in a database on disk.
"""

import sqlite3
from functools import partial, reduce
from itertools import groupby
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from porecall_models.evaluation.mapping import DELETION, INSERTION, MISMATCH, Alignment, MappedRead
from porecall_models.evaluation.results import SharedErrors, SharedSites, percent

#: In the order of SharedErrors' fields. A site is its position * 3 + its kind's place here.
_KINDS = (MISMATCH, INSERTION, DELETION)


def error_sites(alignment: Alignment) -> NDArray[np.int64]:
    positions = alignment.positions
    found = [positions[alignment.columns == kind] * 3 + at for at, kind in enumerate(_KINDS)]
    sites = np.sort(np.concatenate(found))
    return sites[np.diff(sites, prepend=-1) > 0]


class ErrorSites:
    """A site is a substituted base, a deleted base, or a place where any bases are inserted."""

    def __init__(self, database: sqlite3.Connection, call_sets: int) -> None:
        self._database, self._call_sets = database, call_sets
        database.execute("CREATE TABLE sites (name, call_set, contig, reverse, start, end, sites)")
        database.execute("CREATE INDEX sites_by_read ON sites (name, call_set)")

    def add(self, call_set: int, read: MappedRead) -> None:
        if not read.alignments:
            return
        longest = read.alignments[0]
        sites = error_sites(longest)
        place = (longest.contig, longest.reverse, longest.start, longest.end)
        self._database.execute(
            "INSERT INTO sites VALUES (?, ?, ?, ?, ?, ?, ?)",
            (read.entry.name, call_set, *place, sites.tobytes()),
        )

    def compare(self) -> list[SharedErrors]:
        """Look only at the part of each read that every call set aligns."""
        own = np.zeros((self._call_sets, len(_KINDS)), np.int64)
        shared = np.zeros(len(_KINDS), np.int64)
        reads = 0
        rows = self._database.execute("SELECT * FROM sites ORDER BY name, call_set")
        for _, group in groupby(rows, itemgetter(0)):
            _, _, contigs, strands, starts, ends, blobs = zip(*group, strict=True)
            start, end = max(starts), min(ends)
            agreed = len(set(contigs)) == len(set(strands)) == 1 and start < end
            if len(blobs) < self._call_sets or not agreed:
                continue
            sites = [np.frombuffer(blob, np.int64) for blob in blobs]
            sites = [one[slice(*one.searchsorted((start * 3, end * 3)))] for one in sites]
            common = reduce(partial(np.intersect1d, assume_unique=True), sites)
            own += [np.bincount(one % 3, minlength=3) for one in sites]
            shared += np.bincount(common % 3, minlength=3)
            reads += 1
        return [SharedErrors(reads, *map(_share, row, shared.tolist())) for row in own.tolist()]


def _share(sites: int, shared: int) -> SharedSites:
    return SharedSites(sites, shared, percent(shared, sites))
