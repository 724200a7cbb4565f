"""Adds up a call set's yield, identity and error rates, read by read."""

from array import array

import numpy as np

from porecall_models.evaluation.mapping import DELETION, INSERTION, MATCH, MISMATCH, MappedRead
from porecall_models.evaluation.results import Accuracy, Yield, percent


class ReadTally:
    def __init__(self) -> None:
        self._lengths = array("q")
        self._identities = array("d")
        self._columns = np.zeros(MISMATCH + 1, np.int64)
        self._matched_bases = self._longest_matches = self._longest_lengths = 0

    def add(self, read: MappedRead) -> None:
        self._lengths.append(len(read.entry.bases))
        if not read.alignments:
            self._identities.append(0.0)
            return
        longest = read.alignments[0]
        self._identities.append(longest.matches / longest.length)
        self._longest_matches += longest.matches
        self._longest_lengths += longest.length
        self._columns += np.bincount(longest.columns, minlength=len(self._columns))
        self._matched_bases += sum(alignment.matches for alignment in read.alignments)

    def totals(self, seconds: float | None = None) -> Yield:
        lengths = np.sort(self._lengths)[::-1]
        bases = int(lengths.sum())
        return Yield(
            reads=len(lengths),
            bases=bases,
            read_n50=int(lengths[lengths.cumsum().searchsorted(bases / 2)]),
            mapped_reads=int(np.count_nonzero(self._identities)),
            matched_bases=self._matched_bases,
            bases_per_second=round(bases / seconds, 1) if seconds else None,
        )

    def accuracy(self) -> Accuracy:
        identities = 100 * np.asarray(self._identities)
        mapped = identities[identities > 0]
        matches, mismatches, inserted, deleted = (
            int(self._columns[kind]) for kind in (MATCH, MISMATCH, INSERTION, DELETION)
        )
        reference = matches + mismatches + deleted
        mapped_median = round(float(np.median(mapped)), 4) if len(mapped) else None
        return Accuracy(
            median_identity_percent=round(float(np.median(identities)), 4),
            median_mapped_identity_percent=mapped_median,
            pooled_identity_percent=percent(self._longest_matches, self._longest_lengths),
            paper_identity_percent=percent(matches, reference),
            mismatch_percent=percent(mismatches, reference),
            insertion_percent=percent(inserted, reference),
            deletion_percent=percent(deleted, reference),
            total_error_percent=percent(mismatches + inserted + deleted, reference),
            reference_bases=reference,
            mismatched_bases=mismatches,
            inserted_bases=inserted,
            deleted_bases=deleted,
            reads_by_identity=np.bincount(mapped.round(6).astype(int), minlength=101).tolist(),
        )
