"""Makes a dataset from signal files and references: calls, labels, splits and reports."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from porecall.chemistry import chemistry_of, describe, rates_agree
from porecall.errors import BadFileError, UsageError
from porecall.readers import read_file
from porecall.readers.sequence_files import read_reference
from porecall.reads import Read
from porecall.reference_index import EQX, index_contigs
from porecall_models.dataset import Dataset, Source, Stretch
from porecall_models.kmers import LevelTable
from porecall_models.labelling import UNMAPPED, Draft, Labeller

log = logging.getLogger(__name__)

#: Gives each read with its call, or with the reason that it has none.
Drafter = Callable[[Iterable[Read]], Iterable[tuple[Read, Draft | str]]]


@dataclass(frozen=True)
class Split:
    """Whole runs, reads or contigs go to validation: those named, or else a random share."""

    by: str = "run"
    held_out: Sequence[str] = ()
    share: float = 0.05
    seed: int = 0

    def group(self, source: Source) -> str:
        return {"run": source.run, "read": source.read_id, "contig": source.contig}[self.by]


def prepare_dataset(
    files: Sequence[Path],
    references: Sequence[Path],
    drafter: Drafter,
    table: LevelTable,
    split: Split,
    chemistry: str | None = None,
) -> tuple[Dataset, int]:
    """Give the dataset, and the number of files that could not be read to their end."""
    labeller = Labeller(index_contigs(_contigs(references), extra_flags=EQX, n_threads=1), table)
    source = _Reads(files, chemistry, labeller.dropped)
    stretches: list[Stretch] = []
    for read, draft in drafter(source):
        if isinstance(draft, str):
            labeller.dropped[draft] += len(read.signal)
        else:
            stretches += labeller.label(read, draft)
    _report(source.samples, stretches, labeller.dropped)
    if not stretches:
        raise UsageError(f"the dataset would be empty: {_cause(labeller.dropped)}")
    if labeller.dropped[UNMAPPED] > source.samples.total() / 2:
        log.warning("most of the signal is in reads that do not map: is a reference missing?")
    held = _held_out(stretches, split)
    training = [one for one in stretches if split.group(one.source) not in held]
    validation = [one for one in stretches if split.group(one.source) in held]
    log.info(
        "%s bases to train on, and %s from %d whole %s(s) to validate on",
        *(f"{sum(len(one.bases) for one in part):,}" for part in (training, validation)),
        len(held),
        split.by,
    )
    dataset = Dataset(source.chemistry or "unknown", source.sample_rate_hz, training, validation)
    return dataset, source.bad_files


class _Reads:
    """The files' reads, once each, as long as they are all of one chemistry."""

    def __init__(self, files: Sequence[Path], chemistry: str | None, dropped: Counter[str]) -> None:
        self._files, self._dropped, self._stated = files, dropped, bool(chemistry)
        self.chemistry, self.sample_rate_hz, self.bad_files = chemistry, 0, 0
        self.samples = Counter[str]()

    def __iter__(self) -> Iterator[Read]:
        seen = set()
        for path in self._files:
            log.info("labelling %s", path)
            try:
                for read in read_file(path):
                    self.samples[read.file_name] += len(read.signal)
                    if read.fault:
                        log.warning("%s: read %s: %s", path, read.read_id, read.fault)
                    elif read.read_id in seen:
                        self._dropped["read was seen before"] += len(read.signal)
                    else:
                        self._check_chemistry(read, path)
                        seen.add(read.read_id)
                        yield read
            except BadFileError as error:
                log.warning("%s", error)
                self.bad_files += 1

    def _check_chemistry(self, read: Read, path: Path) -> None:
        found = None if self._stated else chemistry_of(read.run)
        self.chemistry = self.chemistry or found
        self.sample_rate_hz = self.sample_rate_hz or read.run.sample_rate_hz
        same_rate = rates_agree(self.sample_rate_hz, read.run.sample_rate_hz)
        if not same_rate or found not in (None, self.chemistry):
            raise UsageError(
                f"a dataset holds one chemistry, but {path} is {describe(read.run)} and earlier "
                f"reads are {self.chemistry or 'of an unknown one'} at {self.sample_rate_hz} Hz"
            )


def _contigs(references: Sequence[Path]) -> Iterator[tuple[str, str]]:
    """Those of all the references, so that each read goes to the one it fits best."""
    seen = Counter[str]()
    for path in references:
        for contig in read_reference(path):
            seen[contig.name] += 1
            suffix = f"#{seen[contig.name]}" if seen[contig.name] > 1 else ""
            yield contig.name + suffix, contig.bases


def _report(samples: Counter[str], stretches: Sequence[Stretch], dropped: Counter[str]) -> None:
    kept = Counter[str]()
    for stretch in stretches:
        kept[stretch.source.file_name] += len(stretch.signal)
    reads = len({stretch.source.read_id for stretch in stretches})
    lines = [(kept[name], count, f"of {name} kept") for name, count in samples.items()]
    lines.append((kept.total(), samples.total(), f"kept in all, from {reads:,} reads"))
    lines += [
        (count, samples.total(), f"dropped: {why}") for why, count in (+dropped).most_common()
    ]
    for count, whole, text in lines:
        log.info("%s", f"{count:14,} samples, {count / max(whole, 1):6.1%} {text}")


def _cause(dropped: Counter[str]) -> str:
    if not dropped.total():
        return "the files hold no readable signal"
    reason = dropped.most_common(1)[0][0]
    if reason == UNMAPPED:
        return "the reads do not map to the reference; check that it is the right one"
    return f"the main reason that signal was dropped is: {reason}"


def _held_out(stretches: Sequence[Stretch], split: Split) -> set[str]:
    sizes = Counter[str]()
    for stretch in stretches:
        sizes[split.group(stretch.source)] += len(stretch.signal)
    held = set()
    for name in split.held_out:
        # A file's name stands for every run, read or contig that the file has.
        named = {
            split.group(source)
            for source in (stretch.source for stretch in stretches)
            if name.lower() in (split.group(source).lower(), source.file_name.lower())
        }
        if not named:
            raise UsageError(f"cannot hold out {name}: no such {split.by} or file has labels")
        held |= named
    if not split.held_out and split.share:
        groups, wanted = sorted(sizes), split.share * sizes.total()
        random.Random(split.seed).shuffle(groups)
        for group in groups:
            if sizes[group] <= wanted:
                held.add(group)
                wanted -= sizes[group]
        held = held or {min(groups, key=sizes.__getitem__)}
    if len(held) == len(sizes):
        raise UsageError(
            f"the labels come from {len(sizes)} {split.by}(s), and holding out {len(held)} leaves "
            "none to train on; use --split read, or --validation-share 0"
        )
    return held
