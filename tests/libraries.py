"""Simulated calls of molecules with a kit's adapters and barcodes."""

import uuid
from dataclasses import replace

import numpy as np

from outcomes import CARD
from porecall.readers.sequence_files import reverse_complement
from porecall.reads import Call, Outcome, Read, Record, State
from porecall.steps.kits import barcodes_of
from signal_files import RUN

LEADER = "ATGTTCCTGTACTTCGTTCAGTTACGTATTGCT"
#: What is called of the adapter before the strand slips out of the pore.
TRAILER = "AGCAATACGTA"
SAMPLES_PER_BASE = 10
_LETTERS = np.frombuffer(b"ACGT", np.uint8)


def random_bases(rng, length):
    return rng.choice(_LETTERS, length).tobytes().decode()


def miscall(rng, bases, rate):
    """Substitutions, insertions and deletions in equal parts."""
    letters = list(bases)
    for place in np.flatnonzero(rng.random(len(bases)) < rate):
        own = bases[place]
        other = "ACGT".replace(own, "")[rng.integers(3)]
        letters[place] = (other, own + "ACGT"[rng.integers(4)], "")[rng.integers(3)]
    return "".join(letters)


def barcoded(insert, design, front, rear=None):
    """`front` and `rear` are barcodes' sequences, or None for an end with only an adapter."""

    def end(barcode, inner):
        return design.outer.removeprefix("ATTGCT") + barcode + inner if barcode else ""

    tail = reverse_complement(end(rear, design.inners[-1])) + TRAILER if design.both_ends else ""
    return LEADER + end(front, design.inners[0]) + insert + tail


def pooled_library(kit, count, length, error_rate, seed=0):
    """Pairs of a barcode's name and a sequence. One in five has none: of those, half have a
    random 24-mer between the kit's flanks."""
    rng = np.random.default_rng(seed)
    design, barcodes = barcodes_of(kit)
    for number in range(count):
        barcode = barcodes[rng.integers(len(barcodes))]
        name, sequence = barcode.name, barcode.sequence
        if number % 5 == 0:
            name, sequence = "unclassified", random_bases(rng, 24) if number % 10 else None
        molecule = barcoded(random_bases(rng, length), design, sequence, sequence)
        yield name, miscall(rng, molecule, error_rate)


def called(bases, kit="SQK-LSK114", card=CARD, qualities=None, **fields):
    """An outcome whose signal lies at the model's mean throughout."""
    signal = np.full(10 + SAMPLES_PER_BASE * len(bases), 360, np.int16)
    read_id = str(uuid.uuid5(uuid.NAMESPACE_OID, bases))
    read = Read(read_id, signal, replace(RUN, kit=kit), 0.0, 0.25, **fields)
    qualities = np.array([20] * len(bases) if qualities is None else qualities, np.uint8)
    starts = 10 + SAMPLES_PER_BASE * np.arange(len(bases))
    call = Call(bases, qualities, starts, 10, len(signal), card, 90.0, 20.0)
    return Outcome(read, (Record(read_id, State.WRITTEN, call),))
