"""Accounts for every read and file of a job."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from porecall.reads import NO_RUN, Outcome, State

#: Reasons past this many are counted together, so that the totals stay small.
_MAX_REASONS = 50
_STATES = "unchanged", "incomplete", "filtered", "failed"


@dataclass
class Totals:
    #: Reads taken from the input, the samples of those that did not fail, and what was written.
    reads: int = 0
    samples: int = 0
    written: int = 0
    bases: int = 0
    #: How many records were not written, by reason.
    filtered: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    #: How many of the written calls could not be revised, by reason.
    unchanged: Counter[str] = field(default_factory=Counter)
    #: One message for each file that could not be read to its end.
    bad_files: list[str] = field(default_factory=list)
    #: How many of the written calls lack the modified bases that were asked for, by reason.
    incomplete: Counter[str] = field(default_factory=Counter)
    #: Reads that became several records, and how many they became.
    split: int = 0
    parts: int = 0
    #: Of the written records: how many are aligned, and how many have each barcode or alias.
    mapped: int = 0
    barcodes: Counter[str] = field(default_factory=Counter)

    @property
    def ok(self) -> bool:
        """Whether no read and no file failed."""
        return not (self.failed or self.bad_files or self.incomplete)

    def add(self, outcome: Outcome) -> None:
        self.reads += outcome.read.run is not NO_RUN
        self.samples += 0 if outcome.has_failed else outcome.read.signal.size
        if len(outcome.records) > 1:
            self.split += 1
            self.parts += len(outcome.records)
        for record in outcome.records:
            if record.state is State.WRITTEN and record.call:
                self.written += 1
                self.bases += len(record.call.bases)
                self.mapped += bool(record.alignments)
                if record.barcode:
                    self.barcodes[record.barcode.shown_name] += 1
                if record.call.revised is False:
                    _count(self.unchanged, record.reason)
                elif record.reason:
                    _count(self.incomplete, record.reason)
            else:
                _count(
                    self.filtered if record.state is State.FILTERED else self.failed, record.reason
                )

    def forget_failures(self) -> None:
        self.reads -= self.failed.total()
        self.failed, self.bad_files = Counter(), []

    @classmethod
    def sum(cls, parts: Iterable["Totals"]) -> "Totals":
        whole = cls()
        for part in parts:
            whole.reads += part.reads
            whole.samples += part.samples
            whole.written += part.written
            whole.bases += part.bases
            whole.split += part.split
            whole.parts += part.parts
            whole.mapped += part.mapped
            whole.barcodes.update(part.barcodes)
            whole.bad_files += part.bad_files
            for state in _STATES:
                for reason, count in getattr(part, state).items():
                    _count(getattr(whole, state), reason, count)
        return whole

    def lines(self) -> list[str]:
        lines = [
            f"{counted(self.reads, 'read')}: "
            f"{self.written:,} written ({self.bases:,} bases), "
            f"{self.filtered.total():,} filtered, {self.failed.total():,} failed"
        ]
        if self.split:
            lines.append(f"  {self.split:,} split into {self.parts:,} records")
        if self.mapped:
            lines.append(f"  {self.mapped:,} mapped")
        lines += [
            f"  {count:,} {ascii(name)[1:-1]}" for name, count in sorted(self.barcodes.items())
        ]
        for state in _STATES:
            reasons = getattr(self, state)
            lines += [f"  {count:,} {state}: {reason}" for reason, count in reasons.most_common()]
        if self.bad_files:
            lines.append(f"files that could not be read to their end: {len(self.bad_files):,}")
        return lines


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _count(reasons: Counter[str], reason: str, count: int = 1) -> None:
    is_listed = reason in reasons or len(reasons) < _MAX_REASONS
    reasons[reason if is_listed else "other reasons"] += count
