"""Measures splitting, trimming and barcodes on simulated calls: what is right, and how fast.

python benchmarks/read_steps.py barcodes | speed | false_cuts REFERENCE.fasta
"""

import math
import sys
import time
from collections import Counter
from pathlib import Path

import measuring  # noqa: F401  (puts the tests' simulators on the path)
from libraries import called, pooled_library
from porecall.readers.sequence_files import read_reference
from porecall.steps.chain import Chain, Steps

KITS = ("SQK-NBD114-96", "SQK-RBK114-96", "EXP-PBC096")


def run(chain, outcomes):
    return list(chain.finish(chain.split(iter(outcomes))))


def barcodes(reads=10_000):
    for kit in KITS:
        for error_rate in (0.05, 0.1):
            names, sequences = zip(*pooled_library(kit, reads, 200, error_rate), strict=True)
            phred = round(-10 * math.log10(error_rate))
            calls = (called(each, kit, qualities=[phred] * len(each)) for each in sequences)
            outcomes = run(Chain(Steps(kit_name=kit)), calls)
            given = (outcome.records[0].barcode.name for outcome in outcomes)
            right = Counter(
                a == b for a, b in zip(given, names, strict=True) if a != "unclassified"
            )
            with_one = reads - names.count("unclassified")
            print(
                f"{kit}, {error_rate:.0%} error: {right[True] / with_one:.2%} assigned, "
                f"{right[False] / reads:.3%} wrongly"
            )


def speed(bases=2_000_000):
    for length in (350, 5_000, 50_000):
        for kit in KITS[:2]:
            library = pooled_library(kit, bases // length, length, 0.05)
            outcomes = [called(sequence, kit) for _, sequence in library]
            total = sum(len(outcome.calls[0].bases) for outcome in outcomes)
            for name, steps in ("no barcodes", Steps()), ("96 barcodes", Steps(kit_name=kit)):
                chain, times_s = Chain(steps), []
                for _ in range(3):
                    start_s = time.process_time()
                    run(chain, outcomes)
                    times_s.append(time.process_time() - start_s)
                rate = total / sorted(times_s)[1] / 1e6
                print(f"{kit}, {total // len(outcomes)} bases, {name}: {rate:.1f} M bases a second")


def false_cuts(reference, length=500):
    """Pieces of a genome hold no adapter, so whatever is done to them is a mistake."""
    contigs = [contig.bases for contig in read_reference(Path(reference))]
    pieces = [each[at : at + length] for each in contigs for at in range(0, len(each), length)]
    outcomes = run(Chain(Steps()), (called(piece, kit="") for piece in pieces))
    kept = [sum(len(call.bases) for call in outcome.calls) for outcome in outcomes]
    cut = sum(len(piece) > bases for piece, bases in zip(pieces, kept, strict=True))
    print(
        f"{len(pieces)} pieces: {sum(len(outcome.records) > 1 for outcome in outcomes)} split, "
        f"{cut / len(pieces):.2%} trimmed, {1 - sum(kept) / sum(map(len, pieces)):.3%} lost"
    )


if __name__ == "__main__":
    {"barcodes": barcodes, "speed": speed, "false_cuts": false_cuts}[sys.argv[1]](*sys.argv[2:])
