"""Reads sequences from FASTA, FASTQ, SAM and BAM files, told apart by what they hold."""

import gzip
import io
import re
import string
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porecall import sam_tags
from porecall.errors import UsageError
from porecall.sam_tags import Letter, Tags

_BASES = b"ACGT"
_AMBIGUOUS = b"NRYSWKMBDHV"
_UPPER = bytes.maketrans(
    string.ascii_lowercase.encode() + b"U", string.ascii_uppercase.replace("U", "T").encode() + b"T"
)
_COMPLEMENT = str.maketrans("ACGTRYKMBDHV", "TGCAYRMKVHDB")
_QUALITY_LETTERS = bytes(range(33, 127))
_PHRED = bytes.maketrans(_QUALITY_LETTERS, bytes(range(len(_QUALITY_LETTERS))))
_SAM_HEADER = re.compile(rb"@(HD|SQ|RG|PG|CO)\t")
_SAM_FIELDS = 11
_UNMAPPED_FLAG = 0x4
_REVERSE_FLAG = 0x10
_SECONDARY_OR_SUPPLEMENTARY_FLAGS = 0x900


@dataclass(frozen=True)
class Entry:
    name: str
    #: In capitals, and as sequenced even where the file holds the other strand.
    bases: str
    #: Phred values, one a base, where the file has them.
    qualities: bytes | None = None
    #: The sample where each base starts, where the file has moves that fit the bases.
    starts: NDArray[np.int64] | None = field(default=None, compare=False)
    tags: Tags = field(default_factory=dict, compare=False)
    #: What follows the name in FASTQ, and the header of SAM or BAM.
    comment: str = field(default="", compare=False)
    header: str = field(default="", compare=False)
    is_fastq: bool = field(default=False, compare=False)
    is_aligned: bool = field(default=False, compare=False)


def starts_of(moves: Any, stride: int, first_sample: int, bases: int) -> NDArray[np.int64] | None:
    steps = np.flatnonzero(moves)
    fits = len(steps) == bases and 0 < stride < 2**16 and 0 <= first_sample < 2**40
    return first_sample + stride * steps if fits else None


def parse_fastq(text: bytes) -> Entry | None:
    """The first record in some text."""
    return next(_read_fastq(filter(None, map(bytes.strip, text.splitlines()))), None)


def reverse_complement(bases: str) -> str:
    return bases.translate(_COMPLEMENT)[::-1]


def read_entries(path: Path) -> Iterator[Entry]:
    """Yield each sequence of a plain or gzipped file once, whatever its number of alignments."""
    try:
        with path.open("rb") as raw:
            file = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if _is_gzip(raw) else raw
            yield from _read_bam(path) if file.peek(4)[:4] == b"BAM\1" else _read_text(file)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"{path}: the compressed file is cut short or damaged") from error
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from error


def read_reference(path: Path) -> Iterator[Entry]:
    """Yield a reference's contigs. They must hold some bases, and no name twice."""
    names = set()
    for contig in read_entries(path):
        if contig.qualities:
            raise UsageError(f"{path} holds reads with qualities; a reference must be FASTA")
        if contig.bases:
            if contig.name in names:
                raise UsageError(f"{path}: two contigs are named {contig.name!r}")
            names.add(contig.name)
            yield contig
    if not names:
        raise UsageError(f"{path}: the reference holds no sequence")


def _is_gzip(file: io.BufferedReader) -> bool:
    return file.peek(2)[:2] == b"\x1f\x8b"


def _read_text(file: "io.BufferedReader[Any]") -> Iterator[Entry]:
    if b"\0" in file.peek(1024)[:1024]:
        raise ValueError("this is not FASTA, FASTQ, SAM or BAM")
    first = file.readline().removeprefix(b"\xef\xbb\xbf")
    # A file whose lines end in CR alone is all one line so far.
    lines: Iterator[bytes] = filter(None, map(bytes.strip, chain(first.splitlines(), file)))
    first = next(lines, b"")
    lines = chain([first], lines)
    if first.startswith(b">"):
        yield from _read_fasta(lines)
    elif _SAM_HEADER.match(first) or (
        not first.startswith(b"@") and first.count(b"\t") >= _SAM_FIELDS - 1
    ):
        yield from _read_sam(lines)
    elif first.startswith(b"@"):
        yield from _read_fastq(lines)
    elif first:
        raise ValueError("this is not FASTA, FASTQ, SAM or BAM")


def _read_fasta(lines: Iterator[bytes]) -> Iterator[Entry]:
    title, bases = next(lines), bytearray()
    for line in chain(lines, [b">"]):
        if line.startswith(b">"):
            yield _entry(title[1:], bytes(bases), None)
            title, bases = line, bytearray()
        else:
            bases += line


def _read_fastq(lines: Iterator[bytes]) -> Iterator[Entry]:
    for title in lines:
        if not title.startswith(b"@"):
            raise ValueError(f"expected a FASTQ record, found {_name(title)[:40]!r}")
        bases, qualities = bytearray(), bytearray()
        while not (line := next(lines, b"")).startswith(b"+"):
            if not line:
                raise ValueError(f"the file is cut short in {_name(title[1:])!r}")
            bases += line
        while len(qualities) < len(bases) and (line := next(lines, b"")):
            qualities += line
        entry = _entry(title[1:], bytes(bases), bytes(qualities))
        comment = _text(b"".join(title.split(maxsplit=1)[1:]))
        yield _with_tags(entry, sam_tags.parse(comment.split("\t")), comment=comment, is_fastq=True)


def _read_sam(lines: Iterator[bytes]) -> Iterator[Entry]:
    header_lines: list[bytes] = []
    header = ""
    for line in lines:
        if line.startswith(b"@"):
            header_lines.append(line)
            continue
        if header_lines:
            header, header_lines = _text(b"\n".join(header_lines)), []
        fields = line.split(b"\t", _SAM_FIELDS)
        if len(fields) < _SAM_FIELDS or not fields[1].isdigit():
            raise ValueError(f"the SAM record of {_name(line)[:40]!r} is cut short or damaged")
        if not int(fields[1]) & _SECONDARY_OR_SUPPLEMENTARY_FLAGS:
            bases = b"" if fields[9] == b"*" else fields[9]
            entry = _entry(fields[0], bases, None if fields[10] == b"*" else fields[10])
            tags = sam_tags.parse(_text(b"".join(fields[_SAM_FIELDS:])).split("\t"))
            yield _as_sequenced(entry, int(fields[1]), b"H" in fields[5], tags, header)


def _read_bam(path: Path) -> Iterator[Entry]:
    try:
        import pysam
    except ImportError as error:
        raise UsageError("reading BAM needs pysam, which Windows lacks; give SAM") from error
    if not path.is_file():
        raise ValueError("BAM cannot be read from a pipe; give the file, or pipe SAM")
    pysam.set_verbosity(0)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        file = pysam.AlignmentFile(str(path), check_sq=False, ignore_truncation=True)
    try:
        header = str(file.header)
        for record in file:
            if not record.flag & _SECONDARY_OR_SUPPLEMENTARY_FLAGS:
                qualities = record.query_qualities
                entry = Entry(
                    record.query_name or "",
                    record.query_sequence or "",
                    None if qualities is None else bytes(qualities),
                )
                found: list[Any] = record.get_tags(with_value_type=True)
                tags = {
                    name: np.asarray(v) if kind == "B" else Letter(v) if kind == "A" else v
                    for name, v, kind in found
                }
                yield _as_sequenced(
                    entry, record.flag, "H" in (record.cigarstring or ""), tags, header
                )
    finally:
        with suppress(OSError):  # It repeats any error that reading has raised.
            file.close()
    if any("EOF" in str(note.message) for note in notes):
        raise ValueError("the file is truncated: it lacks the end marker")


def _with_tags(entry: Entry, tags: Tags, **changes: Any) -> Entry:
    """Moves run along the signal, whichever strand a record holds."""
    moves, first, starts = tags.get("mv"), tags.get("ts", 0), None
    if isinstance(moves, np.ndarray) and moves.dtype.kind != "f" and len(moves):
        first = first if isinstance(first, int) else 0
        starts = starts_of(moves[1:], int(moves[0]), first, len(entry.bases))
    return replace(entry, starts=starts, tags=tags, **changes)


def _as_sequenced(entry: Entry, flag: int, is_clipped: bool, tags: Tags, header: str) -> Entry:
    if is_clipped:  # Unless MN says otherwise, MM still counts along the bases that are gone.
        tags.setdefault("MN", -1)
    if flag & _REVERSE_FLAG:
        qualities = entry.qualities and entry.qualities[::-1]
        entry = Entry(entry.name, reverse_complement(entry.bases), qualities)
    return _with_tags(entry, tags, header=header, is_aligned=not flag & _UNMAPPED_FLAG)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape").replace("\0", "")


def _name(title: bytes) -> str:
    return title.split(maxsplit=1)[0].decode(errors="backslashreplace") if title.strip() else ""


def _entry(title: bytes, bases: bytes, qualities: bytes | None) -> Entry:
    name, bases = _name(title), bases.translate(_UPPER, delete=b" \t")
    if strange := bases.translate(None, delete=_BASES + _AMBIGUOUS):
        raise ValueError(f"{name!r} holds {chr(strange[0])!a}, which is not a base")
    if qualities is None:
        return Entry(name, bases.decode())
    if len(qualities) != len(bases):
        raise ValueError(f"{name!r} has {len(bases)} bases but {len(qualities)} qualities")
    if strange := qualities.translate(None, delete=_QUALITY_LETTERS):
        raise ValueError(f"{name!r} holds {chr(strange[0])!a}, which is not a quality")
    return Entry(name, bases.decode(), qualities.translate(_PHRED))
