"""Accounts for every read and file of a job."""

from collections import Counter
from dataclasses import dataclass, field

from porecall.reads import Outcome, State

#: Reasons past this many are counted together, so that the totals stay small.
_MAX_REASONS = 50


@dataclass
class Totals:
    #: Reads and samples taken from the input, and records and bases written.
    reads: int = 0
    samples: int = 0
    written: int = 0
    bases: int = 0
    #: How many records were not written, by reason.
    filtered: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    #: One message for each file that could not be read to its end.
    bad_files: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether no read and no file failed."""
        return not (self.failed or self.bad_files)

    def add(self, outcome: Outcome) -> None:
        self.reads += 1
        self.samples += outcome.read.signal.size
        for record in outcome.records:
            if record.state is State.WRITTEN and record.call:
                self.written += 1
                self.bases += len(record.call.bases)
            else:
                reasons = self.filtered if record.state is State.FILTERED else self.failed
                is_listed = record.reason in reasons or len(reasons) < _MAX_REASONS
                reasons[record.reason if is_listed else "other reasons"] += 1

    def lines(self) -> list[str]:
        lines = [
            f"{self.reads:,} reads: {self.written:,} written ({self.bases:,} bases), "
            f"{self.filtered.total():,} filtered, {self.failed.total():,} failed"
        ]
        for state, reasons in (("filtered", self.filtered), ("failed", self.failed)):
            lines += [f"  {count:,} {state}: {reason}" for reason, count in reasons.most_common()]
        if self.bad_files:
            lines.append(f"files that could not be read to their end: {len(self.bad_files):,}")
        return lines
