"""The step that gives each read its barcode, and cuts off adapters, primers and barcodes."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from porecall.reads import UNCLASSIFIED, Barcode, Outcome, Record, State
from porecall.segments import MIN_BASES
from porecall.steps.adapters import dna_reach, primer_reach, rna_reach
from porecall.steps.barcodes import Barcoder
from porecall.steps.classifier import NONE, Classifier
from porecall.steps.kits import SEQUENCES, Primer, barcodes_of, primers_of
from porecall.steps.matching import Codes, Numbers, encode_ends
from porecall.steps.records import Written, rewrite

NOTHING_LEFT = "nothing left after trimming"


class Trimmer:
    """A read's own kit and `kit_name` say which primers to look for."""

    def __init__(self, barcoder: Barcoder | None, trim: bool, kit_name: str | None) -> None:
        self._barcoder, self._trim = barcoder, trim
        self._kit_name = kit_name or (barcoder.kit_name if barcoder else "")

    def __call__(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        return rewrite(outcomes, self._step)

    def _step(self, written: list[Written]) -> list[tuple[Record, ...]]:
        calls = [each.call for each in written]
        ends = encode_ends([call.bases for call in calls])
        barcodes: Sequence[Barcode | None] = [each.record.barcode for each in written]
        reach = np.zeros((2, len(written)), np.intp)
        if self._barcoder:
            runs = [each.read.run for each in written]
            found, reach = self._barcoder.classify(calls, ends, runs)
            barcodes = [
                self._barcoder.confirm(earlier, run) if earlier and new is UNCLASSIFIED else new
                for earlier, new, run in zip(barcodes, found, runs, strict=True)
            ]
        reach = np.maximum(reach, self._adapters(written, ends)) if self._trim else 0 * reach
        fronts, rears = reach.tolist()
        return [(_cut(*each),) for each in zip(written, barcodes, fronts, rears, strict=True)]

    def _adapters(self, written: list[Written], ends: Codes) -> Numbers:
        alike = defaultdict[tuple[bool, str], list[int]](list)
        for index, (read, _, call) in enumerate(written):
            alike[call.model.is_rna, read.run.kit].append(index)
        reach = np.zeros((2, len(written)), np.intp)
        for (is_rna, kit), members in alike.items():
            own = ends[:, members]
            if is_rna:
                reach[:, members] = rna_reach(own)
            else:
                primers = self._primers([written[at] for at in members], own, kit)
                reach[:, members] = np.maximum(dna_reach(own), primers)
        return reach

    def _primers(self, written: list[Written], ends: Codes, kit: str) -> Numbers:
        """A barcode lies outside its primer. Until the read has been sorted, both must stay."""
        primers = primers_of(f"{kit} {self._kit_name}")
        reach = primer_reach(ends, primers)
        for classifier in () if self._barcoder else _classifiers_beside(primers):
            cut = [
                at
                for at in np.flatnonzero(reach.any(axis=0)).tolist()
                if not written[at].record.barcode
            ]
            if cut:
                found, _ = classifier.classify([written[at].call for at in cut], ends[:, cut])
                reach[:, cut] *= found == NONE
        return reach


@functools.lru_cache(64)
def _classifiers_beside(primers: tuple[Primer, ...]) -> list[Classifier]:
    """One for the largest kit of each design that has one of the primers for a flank."""
    classifiers = []
    for design in SEQUENCES.designs.values():
        if any(inner.endswith(primer.stem) for inner in design.inners for primer in primers):
            _, barcodes = barcodes_of(max(design.kits, key=lambda kit: design.kits[kit][1]))
            classifiers.append(Classifier(design, [each.sequence for each in barcodes], False))
    return classifiers


def _cut(written: Written, barcode: Barcode | None, front: int, rear: int) -> Record:
    _, record, call = written
    end = len(call.bases) - rear
    if not front and not rear:
        return record if barcode is record.barcode else replace(record, barcode=barcode)
    if end - front < MIN_BASES:
        return replace(
            record, state=State.FILTERED, call=None, reason=NOTHING_LEFT, barcode=barcode
        )
    return replace(record, call=call.slice(front, end), barcode=barcode)
