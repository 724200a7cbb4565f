"""The options for the steps, and the steps in their order."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from porecall.errors import UsageError
from porecall.reads import LOW_QUALITY, Barcode, Outcome, Record, Run, State
from porecall.steps.alignment import Aligner
from porecall.steps.barcodes import Barcoder
from porecall.steps.records import Written, rewrite
from porecall.steps.splitting import split
from porecall.steps.trimming import Trimmer

#: Gives one outcome for each, whichever others are in the list.
Step = Callable[[list[Outcome]], list[Outcome]]

#: Steps work on many reads at once. A batch ends at any of these.
_BATCH_READS = 512
_BATCH_SAMPLES_AND_BASES = 4_000_000
_BATCH_S = 0.25


@dataclass(frozen=True)
class Steps:
    """What to do to each call. The fields are the command's options."""

    trim: bool = True
    split: bool = True
    kit_name: str | None = None
    barcode_both_ends: bool = False
    barcode_sequences: str | Path | None = None
    sample_sheet: str | Path | None = None
    modified_bases: Sequence[str] = ()
    min_qscore: float = 0.0
    reference: str | Path | None = None
    mm2_opts: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.modified_bases, str):
            object.__setattr__(self, "modified_bases", (self.modified_bases,))
        if not 0 <= self.min_qscore <= 50:
            raise UsageError(f"--min-qscore must lie from 0 to 50, and is {self.min_qscore}")
        if self.mm2_opts and self.reference is None:
            raise UsageError("--mm2-opts needs --reference")

    @property
    def finds_barcodes(self) -> bool:
        sources = self.kit_name, self.barcode_sequences, self.sample_sheet
        return self.barcode_both_ends or any(source is not None for source in sources)

    @property
    def files(self) -> list[Path]:
        names = self.barcode_sequences, self.sample_sheet, self.reference
        return [Path(name) for name in names if name is not None]

    def settings(self) -> dict[str, Any]:
        """What a resumed job must have kept the same."""
        return {
            "--no-trim": not self.trim,
            "--disable-read-splitting": not self.split,
            "--kit-name": self.kit_name and self.kit_name.upper(),
            "--barcode-both-ends": self.barcode_both_ends,
            "the checksum of --barcode-sequences": _checksum(self.barcode_sequences),
            "the checksum of --sample-sheet": _checksum(self.sample_sheet),
            "--modified-bases": " ".join(self.modified_bases),
            "--min-qscore": self.min_qscore,
            "the checksum of --reference": _checksum(self.reference),
            "--mm2-opts": self.mm2_opts,
        }


class Chain:
    """Checks the options and loads what they name. `split` comes before the stages that need the
    server once more, and `finish` after them."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._barcoder = None
        self._last: list[Step] = []
        if steps.finds_barcodes:
            fasta, sheet = _path(steps.barcode_sequences), _path(steps.sample_sheet)
            self._barcoder = Barcoder(steps.kit_name, fasta, steps.barcode_both_ends, sheet)
        if steps.trim or self._barcoder:
            self._last.append(Trimmer(self._barcoder, steps.trim, steps.kit_name))
        if steps.min_qscore:
            self._last.append(self._filter)
        self.aligner = None
        if reference := _path(steps.reference):
            self.aligner = Aligner(reference, steps.mm2_opts)
            self._last.append(self.aligner)

    def barcodes(self, run: Run) -> Sequence[Barcode]:
        """Those that the run's reads can be given."""
        return self._barcoder.choices(run) if self._barcoder else ()

    def split(self, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        return _apply([split], outcomes) if self.steps.split else outcomes

    def finish(self, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        return _apply(self._last, outcomes) if self._last else outcomes

    def _filter(self, outcomes: list[Outcome]) -> list[Outcome]:
        def judge(written: Written) -> Record:
            if written.call.mean_quality < self.steps.min_qscore:
                return replace(written.record, state=State.FILTERED, reason=LOW_QUALITY)
            return written.record

        return rewrite(outcomes, lambda written: [(judge(each),) for each in written])


def _apply(steps: Sequence[Step], outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    for batch in _batches(outcomes):
        for step in steps:
            batch = step(batch)
        yield from batch


def _batches(outcomes: Iterable[Outcome]) -> Iterator[list[Outcome]]:
    batch: list[Outcome] = []
    size, due_s = 0, time.monotonic() + _BATCH_S
    try:
        for outcome in outcomes:
            batch.append(outcome)
            size += outcome.read.signal.size + sum(len(call.bases) for call in outcome.calls)
            is_full = len(batch) >= _BATCH_READS or size >= _BATCH_SAMPLES_AND_BASES
            if is_full or time.monotonic() >= due_s:
                yield batch
                batch, size, due_s = [], 0, time.monotonic() + _BATCH_S
    except Exception:  # The reads before a fault are still owed.
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _path(name: str | Path | None) -> Path | None:
    return None if name is None else Path(name)


def _checksum(name: str | Path | None) -> str | None:
    """None for a pipe, which can be read only once."""
    if name is None or not Path(name).is_file():
        return None
    checksum = hashlib.sha256()
    with Path(name).open("rb") as file:
        while piece := file.read(1 << 20):
            checksum.update(piece)
    return checksum.hexdigest()[:12]
