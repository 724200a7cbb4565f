"""Calls that a BAM, SAM or FASTQ file holds already, as the input of a job with no server."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from porecall.card import CtcDecoding, MedianScaling, ModelCard
from porecall.errors import BadFileError, UsageError
from porecall.journal import Group
from porecall.modification_tags import from_tags
from porecall.readers.call_origins import origin, words_in
from porecall.readers.faults import number_or
from porecall.readers.finding import files_below, find_files, holds_signal
from porecall.readers.runs import Keep, Survey, parse_time
from porecall.readers.sequence_files import Entry, read_entries
from porecall.reads import (
    Call,
    Existing,
    Outcome,
    Read,
    Record,
    Run,
    State,
)
from porecall.revising.reviser import Reviser
from porecall.sam_tags import Tags
from porecall.steps.chain import Chain

log = logging.getLogger(__name__)

_SUFFIXES = ".bam", ".sam", ".fastq", ".fq"
_REMADE_OR_OF_ALIGNMENTS = "mv MM ML MN Mm Ml NM MD SA AS XS CG cs ms nn tp cm s1 s2 de dv rl zd bh"
_DROPPED = frozenset(_REMADE_OR_OF_ALIGNMENTS.split())
_NO_SIGNAL = np.empty(0, np.int16)
_NO_STARTS = np.empty(0, np.int64)
_T = TypeVar("_T")


def find_call_inputs(paths: Sequence[Path]) -> list[Path]:
    """The files of calls, or none if the input is signal. A folder counts if it has no signal."""
    folders = [path for path in paths if path.is_dir()]
    files = [path for path in paths if not path.is_dir()]
    named = [path for path in files if _is_calls(path.name)]
    if len(named) == len(files) and not holds_signal(folders):
        return files_below(paths, _is_calls)
    if named:
        signal = find_files(sorted(set(paths) - set(named)))
        raise UsageError(
            f"{named[0]} holds calls and {signal[0]} signal; give one kind, or --revise --calls"
        )
    return []


def _is_calls(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_SUFFIXES)


class ExistingCalls:
    """Stands in a job where `Calling` would."""

    is_of_calls = True
    reviser: Reviser | None = None

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self._warned: set[str] = set()

    def survey(self, path: Path) -> Survey:
        """A run that the first record does not show is added when it is met."""
        if path.exists() and not path.is_file():
            raise BadFileError(f"{path}: not a regular file")
        return Survey(tuple(read.run for read in islice(self.read(path, 0, None), 1)), None)

    def read(self, path: Path, skip: int, keep: Keep | None) -> Iterator[Read]:
        try:
            entries = (entry for entry in read_entries(path) if not keep or keep(entry.name))
            for entry in islice(entries, skip, None):
                yield self._read(entry, path.name)
        except UsageError as error:
            raise BadFileError(str(error)) from None

    def group(self, run: Run, kept: Group | None = None) -> tuple[Group, ModelCard]:
        return Group(run, "", ""), _card(run.called_by, 1)

    def modifiers(self, model: ModelCard) -> Sequence[str]:
        return ()

    def call(self, reads: Iterable[Read]) -> Iterator[Outcome]:
        return self.chain.finish(map(_outcome, reads))

    def _read(self, entry: Entry, file_name: str) -> Read:
        tags, words = entry.tags, words_in("" if entry.tags else entry.comment)
        if entry.is_aligned and not self.chain.aligner:
            self._warn("the input's alignments are not kept; --reference aligns the reads anew")
        run, barcode = origin(entry, words, self.chain.steps.finds_barcodes)
        if entry.is_fastq and not tags:
            tags = {"ch": number_or(words.get("ch"), -1), "rn": number_or(words.get("read"), -1)}
            tags = {name: number for name, number in tags.items() if 0 <= number < 2**31}
            tags |= {"st": words["start_time"]} if "start_time" in words else {}
            parent = words.get("parent_read_id", entry.name)
            tags |= {"pi": parent} if parent != entry.name else {}
        call = self._call(entry, run)
        started, duration_s = parse_time(_tag(tags, "st", "")), _tag(tags, "du", 0.0)
        existing = Existing(
            call,
            barcode,
            # minimap2 has a ts of its own, which is a letter.
            {n: v for n, v in tags.items() if n not in _DROPPED and (n != "ts" or type(v) is int)},
            entry.comment if entry.is_fastq and not entry.tags else None,
            entry.is_fastq and bool(entry.tags),
            max((started - run.acquisition_start).total_seconds(), 0.0),
            round(call.end_sample / duration_s) or math.inf if duration_s > 1e-9 else math.inf,
        )
        return Read(
            entry.name,
            _NO_SIGNAL,
            run,
            0.0,
            1.0,
            channel=_tag(tags, "ch", 0),
            mux=_tag(tags, "mx", 0),
            number=_tag(tags, "rn", 0),
            end_reason=_tag(tags, "er", ""),
            pore_type=_tag(tags, "po", ""),
            minknow_events=_tag(tags, "me", 0),
            file_name=file_name,
            existing=existing,
        )

    def _call(self, entry: Entry, run: Run) -> Call:
        tags, bases = entry.tags, entry.bases
        first, end, stride = max(_tag(tags, "ts", 0), 0), _tag(tags, "ns", 0), 1
        starts = entry.starts
        if starts is not None and (stride := int(tags["mv"][0])) <= 1000:
            # Some releases of Dorado give an ns that the moves run past, or fall short of.
            least = first + stride * (len(tags["mv"]) - 1)
            end = end if least <= end < least + stride else least
        else:
            starts, stride = _NO_STARTS, 1
            if "mv" in tags:
                self._warn("mv is left out where it does not fit the bases")
        try:
            modifications = from_tags(bases, tags)
        except ValueError as error:
            modifications = ()
            self._warn(f"modified bases are left out where {error}")
        qualities = np.frombuffer(entry.qualities or bytes(len(bases)), np.uint8)
        card = _card(run.called_by, stride)
        end = max(end, first)
        return Call(bases, qualities, starts, first, end, card, 0.0, 1.0, None, modifications)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)


def _outcome(read: Read) -> Outcome:
    assert read.existing
    call, barcode = read.existing.call, read.existing.barcode
    record = Record(read.read_id, State.WRITTEN, call, barcode=barcode)
    if not call.bases:
        record = Record(read.read_id, State.FILTERED, reason="too short")
    return Outcome(read, (record,))


def _tag(tags: Tags, name: str, default: _T) -> _T:
    """Another program may use the name for something else."""
    value: Any = tags.get(name)
    return value if type(value) is type(default) else default


@lru_cache(256)
def _card(model: str, stride: int) -> ModelCard:
    """Only its name, its stride and whether it is for RNA mean anything."""
    return ModelCard(
        name=model or "unknown",
        chemistry="rna" if model.startswith("rna") else "dna",
        sample_rate_hz=1,
        scaling=MedianScaling(),
        stride=stride,
        segment_samples=stride,
        overlap_samples=0,
        decoding=CtcDecoding(),
    )
