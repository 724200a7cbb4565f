"""What the user asked to be written, and whether that can work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from porecall.errors import UsageError
from porecall.readers.finding import FORMATS as SIGNAL_EXTENSIONS
from porecall.writers.destinations import File, Stream, destination

_EXTENSIONS = {
    ".bam": "bam",
    ".sam": "sam",
    ".fastq": "fastq",
    ".fq": "fastq",
    ".fasta": "fasta",
    ".fa": "fasta",
}


@dataclass(frozen=True)
class OutputOptions:
    #: A file, whose extension gives the format, or a pipe or device, or "-" for standard output.
    path: str | Path
    summary: str | Path | None = None
    emit_moves: bool = False
    #: Replace files that exist.
    force: bool = False
    #: The format, where `path` does not give one.
    emit: Literal["sam", "fastq"] | None = None
    #: Put SAM tags in FASTQ and FASTA headers, in place of MinKNOW's key=value words.
    fastq_tags: bool = False


@dataclass(frozen=True)
class Plan:
    calls: Stream
    #: None for a stream that the options give no format.
    format: str | None
    summary: Stream | None


def check_output(options: OutputOptions) -> None:
    """Raise `UsageError` if the output could not be written. This leaves nothing on disk."""
    plan(options)


def plan(options: OutputOptions) -> Plan:
    calls = _checked(str(options.path), options.force)
    chosen = _format(calls, options)
    summary = None if options.summary is None else _checked(str(options.summary), options.force)
    if summary and calls.identities & summary.identities:
        raise UsageError(f"the calls and the summary cannot both go to {summary.name}")
    return Plan(calls, chosen, summary)


def is_gzipped(name: str) -> bool:
    return name.lower().endswith(".gz")


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Before any work, a path that cannot be written is the user's mistake."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}") from None


def _checked(name: str, force: bool) -> Stream:
    if PurePath(name).suffix.lower() in SIGNAL_EXTENSIONS:
        raise UsageError(f"{name} is named as a signal file, so it cannot be an output")
    with refusing(name):
        found = destination(name, force)
        found.check()
    return found


def _format(calls: Stream, options: OutputOptions) -> str | None:
    name = calls.name
    named = _EXTENSIONS.get(PurePath(name.lower().removesuffix(".gz")).suffix)
    if named == "bam" and is_gzipped(name):
        raise UsageError(f"{name}: BAM is compressed already, so leave out .gz")
    if named and options.emit and named != options.emit:
        raise UsageError(f"--emit-{options.emit} contradicts the name {name}")
    chosen = named or options.emit
    if not chosen and isinstance(calls, File):
        raise UsageError(
            f"cannot tell the format of {name}; end it in .bam, .sam, .fastq, .fastq.gz or .fasta"
        )
    if options.fastq_tags and chosen not in ("fastq", "fasta"):
        raise UsageError("--fastq-tags needs FASTQ output: a name in .fastq, or --emit-fastq")
    return chosen
