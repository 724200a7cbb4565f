"""The barcodes that a job looks for: a kit's or the user's own, named by a sample sheet."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from porecall.errors import UsageError
from porecall.readers.sequence_files import read_entries
from porecall.reads import UNCLASSIFIED, Barcode, Call, Run
from porecall.steps.classifier import NONE, Classifier
from porecall.steps.kits import BARCODE_KITS, Design, barcodes_of
from porecall.steps.matching import Codes, Numbers, encode
from porecall.steps.sample_sheet import SampleSheet, name_fault

MAX_CUSTOM_BARCODES = 4096
MIN_CUSTOM_BASES, MAX_CUSTOM_BASES = 6, 120


class Barcoder:
    """Raises UsageError for any mistake in the options or in their files."""

    def __init__(
        self,
        kit_name: str | None,
        custom_fasta: Path | None,
        both_ends: bool,
        sample_sheet: Path | None,
    ) -> None:
        self._sheet = SampleSheet(sample_sheet) if sample_sheet else None
        if kit_name is None and self._sheet and not custom_fasta:
            barcoding = [kit for kit in self._sheet.kits if kit in BARCODE_KITS]
            kit_name = " ".join(barcoding or self._sheet.kits) or None
        self.kit_name = kit_name or ""
        if kit_name is not None:
            design, self._barcodes = barcodes_of(kit_name)
        elif not custom_fasta:
            raise UsageError("to find barcodes, give --kit-name or --barcode-sequences")
        if custom_fasta:
            kit = self._barcodes[0].kit if kit_name else "custom"
            self._barcodes = _read_custom(custom_fasta, kit)
        sequences = [barcode.sequence for barcode in self._barcodes]
        if kit_name is None:
            design, sequences = _take_flanks(sequences)
        if both_ends and not design.both_ends:
            raise UsageError(f"{kit_name} barcodes one end only; leave out --barcode-both-ends")
        self._classifier = Classifier(design, sequences, both_ends)
        if not self._classifier.is_specific:
            raise UsageError(
                f"{custom_fasta}: barcodes this short turn up by chance; write each with its "
                "flanks, or take a kit's flanks with --kit-name"
            )
        if self._sheet:
            self._sheet.resolve([barcode.name for barcode in self._barcodes])
        self._both_ends = both_ends
        self._numbers = {barcode.name: index for index, barcode in enumerate(self._barcodes)}
        self._by_run: dict[Run, dict[int, Barcode]] = {}

    def choices(self, run: Run) -> Sequence[Barcode]:
        """Every barcode that the run's reads can get, besides UNCLASSIFIED."""
        return list(self._choices(run).values())

    def classify(
        self, calls: Sequence[Call], ends: Codes, runs: Sequence[Run]
    ) -> tuple[list[Barcode], Numbers]:
        """Each read's barcode, and the bases that it takes up at each end: shape (2, reads).

        Barcodes that the sample sheet leaves out still compete, so that a stray one is not taken
        for its nearest in the sheet.
        """
        found, reach = self._classifier.classify(calls, ends)
        barcodes = [
            UNCLASSIFIED if index == NONE else self._choices(run).get(index, UNCLASSIFIED)
            for index, run in zip(found.tolist(), runs, strict=True)
        ]
        return barcodes, reach * [barcode is not UNCLASSIFIED for barcode in barcodes]

    def confirm(self, earlier: Barcode, run: Run) -> Barcode:
        """For a read that was sorted before, and so may have lost its barcode to trimming."""
        design = BARCODE_KITS.get(earlier.kit)
        if self._both_ends or (design and design != BARCODE_KITS.get(self._barcodes[0].kit)):
            return UNCLASSIFIED
        return self._choices(run).get(self._numbers.get(earlier.name, NONE), UNCLASSIFIED)

    def _choices(self, run: Run) -> dict[int, Barcode]:
        if (choices := self._by_run.get(run)) is None:
            choices = dict(enumerate(self._barcodes))
            if self._sheet and (aliases := self._sheet.aliases(run)):
                choices = {
                    index: replace(barcode, alias=aliases[barcode.name])
                    for index, barcode in choices.items()
                    if barcode.name in aliases
                }
            self._by_run[run] = choices
        return choices


def _read_custom(path: Path, kit: str) -> list[Barcode]:
    entries = list(islice(read_entries(path), MAX_CUSTOM_BARCODES + 1))
    if not 0 < len(entries) <= MAX_CUSTOM_BARCODES:
        raise UsageError(f"{path} must hold 1 to {MAX_CUSTOM_BARCODES:,} barcodes, as FASTA")
    names, owners = set[str](), dict[str, str]()
    for entry in entries:
        name, bases = entry.name, entry.bases
        if fault := name_fault(name):
            raise UsageError(f"{path}: the name {name[:60]!r} {fault}")
        if name.lower() in names:
            raise UsageError(f"{path}: two barcodes are named {name}")
        if bases.strip("ACGT") or not MIN_CUSTOM_BASES <= len(bases) <= MAX_CUSTOM_BASES:
            raise UsageError(
                f"{path}: {name} must be {MIN_CUSTOM_BASES} to {MAX_CUSTOM_BASES} of A, C, G and T"
            )
        if len(bases) != len(entries[0].bases):
            raise UsageError(f"{path}: {entries[0].name} and {name} must be of the same length")
        if owners.setdefault(bases, name) != name:
            raise UsageError(f"{path}: {owners[bases]} and {name} have the same sequence")
        names.add(name.lower())
    return [Barcode(entry.name, kit, entry.bases) for entry in entries]


def _take_flanks(sequences: list[str]) -> tuple[Design, list[str]]:
    """What all the sequences start or end with is flank, as long as a barcode's worth is left."""
    letters = encode("".join(sequences)).reshape(len(sequences), -1)
    (varying,) = (letters != letters[0]).any(axis=0).nonzero()
    start, end = (varying[0], varying[-1] + 1) if len(varying) else (0, 0)
    if end - start < MIN_CUSTOM_BASES:
        start, end = 0, len(sequences[0])
    design = Design(sequences[0][:start], (sequences[0][end:],), both_ends=True)
    return design, [each[start:end] for each in sequences]
