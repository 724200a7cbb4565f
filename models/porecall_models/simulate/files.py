"""Writes simulated reads, their genome and their true sequences to files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TextIO

from porecall.reads import Read
from porecall_models.simulate.pod5_file import write_pod5
from porecall_models.simulate.reads import SimulatedRead

_FASTA_LINE_BASES = 80


def write_genome(path: Path, genome: Mapping[str, str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for name, bases in genome.items():
            starts = range(0, len(bases), _FASTA_LINE_BASES)
            file.write(f">{name}\n")
            file.writelines(f"{bases[at : at + _FASTA_LINE_BASES]}\n" for at in starts)


def write_reads(path: Path, reads: Iterable[SimulatedRead], truth: Path | None = None) -> int:
    """Write a POD5 file and, at `truth`, a FASTA of true sequences. Give the samples written."""
    samples = 0

    def signals(file: TextIO | None) -> Iterator[Read]:
        nonlocal samples
        for one in reads:
            samples += len(one.read.signal)
            if file:
                place = f"{one.contig}:{one.start + 1}-{one.end} {'-' if one.reverse else '+'}"
                file.write(f">{one.read.read_id} {place}\n{one.bases}\n")
            yield one.read

    with truth.open("w", encoding="utf-8") if truth else nullcontext() as file:
        write_pod5(path, signals(file))
    return samples
