"""What the user asked to be written, and whether that can work."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from porecall.errors import UsageError
from porecall.readers.finding import FORMATS as SIGNAL_EXTENSIONS
from porecall.writers import layout
from porecall.writers.destinations import File, Folder, Stream, destination, refusing

#: The keys of an output's single files. A folder's are their paths within it.
CALLS, SUMMARY, ROWS = SINGLES = "calls", "summary", "rows"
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
    #: A folder, which exists or ends in a slash, gets files in MinKNOW's layout.
    path: str | Path
    summary: str | Path | None = None
    emit_moves: bool = False
    #: Replace files that exist.
    force: bool = False
    #: The format, where `path` does not give one.
    emit: Literal["sam", "fastq"] | None = None
    #: Put SAM tags in FASTQ and FASTA headers, in place of MinKNOW's key=value words.
    fastq_tags: bool = False
    #: An HTML page, made at the end from a hidden summary beside it, whose key is `ROWS`.
    report: str | Path | None = None


@dataclass(frozen=True)
class Plan:
    options: OutputOptions
    calls: Stream
    #: The files of summary rows, by their keys.
    tables: dict[str, Stream]
    report: File | None
    format: str
    #: Whether neither the name nor an option gave the format.
    format_is_implied: bool

    def check(self) -> None:
        """Raise `UsageError` if a new output could not be written. This leaves nothing on disk."""
        for found in filter(None, (self.calls, self.report, *self.tables.values())):
            with refusing(found.name):
                found.check()

    def destination(self, key: str) -> Stream:
        if key in self.tables:
            return self.tables[key]
        if key == CALLS and not isinstance(self.calls, Folder):
            return self.calls
        if isinstance(self.calls, Folder) and layout.split_part_name(key):
            return File(str(Path(self.calls.name, key)), self.options.force)
        raise UsageError(f"the journal of {self.calls.name} is of another output; remove it")

    def is_framed(self, key: str) -> bool:
        is_bam = key not in self.tables and self.format == "bam"
        return is_bam or _is_gzipped(self.destination(key).name)

    def may_replace(self, path: Path) -> bool:
        """Whether a file is named as one of this output's."""
        real = Path(os.path.realpath(path))
        if isinstance(self.calls, Folder) and real.is_relative_to(
            top := os.path.realpath(self.calls.name)
        ):
            return layout.split_part_name(real.relative_to(top).as_posix()) is not None
        files = self.calls, *self.tables.values()
        return any(isinstance(file, File) and file.final == real for file in files)

    @property
    def journal_path(self) -> Path | None:
        """None if the calls go to a stream."""
        if isinstance(self.calls, File):
            return self.calls.final.with_name(f".{self.calls.final.name}.journal")
        return Path(self.calls.name, "porecall.journal") if isinstance(self.calls, Folder) else None


def plan(options: OutputOptions) -> Plan:
    calls = _destination(str(options.path), options.force)
    chosen = _format(calls, options)
    tables: dict[str, Stream] = {}
    outputs, report = {"calls": calls}, None
    for what, name in ("summary", options.summary), ("report", options.report):
        if name is None:
            continue
        found = _destination(str(name), options.force)
        if isinstance(found, Folder):
            raise UsageError(f"{found.name} is a folder; name a file in it for the {what}")
        for other, earlier in outputs.items():
            if earlier.identities & found.identities:
                raise UsageError(f"the {other} and the {what} cannot both go to {found.name}")
        outputs[what] = found
        if what == "summary":
            tables[SUMMARY] = found
        elif isinstance(found, File) and found.name.lower().endswith((".html", ".htm")):
            rows = found.final.with_name(f".{found.final.name}.rows.gz")
            report, tables[ROWS] = found, File(str(rows), force=True)
        else:
            raise UsageError(f"--report needs a file name that ends in .html, not {found.name}")
    # As Dorado does: SAM for a terminal, and BAM for anything else.
    implied = "sam" if calls.is_terminal() else "bam"
    return Plan(options, calls, tables, report, chosen or implied, not chosen)


def _is_gzipped(name: str) -> bool:
    return name.lower().endswith(".gz")


def _destination(name: str, force: bool) -> Stream:
    for each in name, os.path.realpath(name):
        if PurePath(each).suffix.lower() in SIGNAL_EXTENSIONS:
            raise UsageError(f"{each} is named as a signal file, so it cannot be an output")
    with refusing(name):
        return destination(name, force)


def _format(calls: Stream, options: OutputOptions) -> str | None:
    name = calls.name
    if options.emit not in (None, "sam", "fastq"):
        raise UsageError(f"emit must be 'sam' or 'fastq', not {options.emit!r}")
    named = _EXTENSIONS.get(PurePath(name.lower().removesuffix(".gz")).suffix)
    if isinstance(calls, Folder):
        named = options.emit or "bam"
    elif named == "bam" and _is_gzipped(name):
        raise UsageError(f"{name}: BAM is compressed already, so leave out .gz")
    if named and options.emit and named != options.emit:
        raise UsageError(f"--emit-{options.emit} contradicts the name {name}")
    chosen = named or options.emit
    if not chosen and isinstance(calls, File):
        raise UsageError(
            f"cannot tell the format of {name}; end it in .bam, .sam, .fastq, .fastq.gz or .fasta, "
            "or for a folder end it in / or make it first"
        )
    if options.fastq_tags and chosen not in ("fastq", "fasta"):
        raise UsageError("--fastq-tags needs FASTQ output: a name in .fastq, or --emit-fastq")
    return chosen
