"""Encodes a called record as BAM, SAM, FASTQ or FASTA, following the SAM specification 1.6."""

import re
import struct
from abc import ABC, abstractmethod

import numpy as np

from porecall import sam_tags
from porecall.reads import Call
from porecall.writers import escaping
from porecall.writers.entry import Entry, quality_letters
from porecall.writers.header import ReadGroup, ReadGroups
from porecall.writers.placing import SKIP, SOFT_CLIP, Line, lines, spell_cigar

#: The bin of a record that has no position.
_NO_BIN = 4680
_MAX_CIGAR_OPERATIONS = 0xFFFF
_BAM_FIELDS = struct.Struct("<iiiBBHHHiiii")
# BAM packs two bases in a byte, so with a hexadecimal digit for each, fromhex() does the packing.
_BASE_DIGITS = bytes(b"0123456789abcdef"["=ACMGRSVTWYHKDBN".find(chr(i))] for i in range(256))
_BARCODE_WORDS = re.compile(r"(^|\s)barcode(_alias)?=\S*")


class Format(ABC):
    def __init__(self, groups: ReadGroups, with_moves: bool, with_tags: bool) -> None:
        self.groups, self._with_moves = groups, with_moves
        # Moves can be written only as a tag.
        self._with_tags = with_tags or with_moves

    def header(self) -> bytes:
        return b""

    def record(self, entry: Entry, call: Call) -> bytes:
        group = self.groups.of(entry.read.run, call.model, entry.record.barcode)
        return self._encode(entry, call, group)

    @abstractmethod
    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes: ...


class Sam(Format):
    def header(self) -> bytes:
        return _bytes(self.groups.sam_header())

    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes:
        found = lines(entry, call, group.id, self._with_moves)
        return b"".join([self._line(entry.name, line) for line in found])

    def _line(self, name: str, line: Line) -> bytes:
        place = "*\t0\t0\t*"
        if (one := line.alignment) and line.cigar is not None:
            place = (
                f"{escaping.contig(one.contig)}\t{one.start + 1}\t{one.mapping_quality}"
                f"\t{spell_cigar(line.cigar)}"
            )
        return _bytes(
            f"{name}\t{line.flag}\t{place}\t*\t0\t0\t{line.bases or '*'}"
            f"\t{quality_letters(line.qualities) or '*'}\t{sam_tags.spell(line.tags)}\n"
        )


class Bam(Sam):
    def header(self) -> bytes:
        contigs = self.groups.contigs
        parts = [b"BAM\1", _counted(super().header()), struct.pack("<I", len(contigs.lengths))]
        for name, length in contigs.lengths.items():
            parts += _counted(escaping.contig(name).encode() + b"\0"), struct.pack("<I", length)
        return b"".join(parts)

    def _line(self, name: str, line: Line) -> bytes:
        length, tags, cigar = len(line.bases), line.tags, b""
        contig, start, quality, bin_number = -1, -1, 0, _NO_BIN
        if (one := line.alignment) and line.cigar is not None:
            contig, start = self.groups.contigs.numbers[one.contig], one.start
            quality, bin_number = one.mapping_quality, _bin(one.start, one.end)
            cigar = line.cigar.astype("<u4").tobytes()
            if len(line.cigar) > _MAX_CIGAR_OPERATIONS:  # The specification's way round that limit.
                tags = tags | {"CG": line.cigar.astype("<u4")}
                cigar = struct.pack("<II", length << 4 | SOFT_CLIP, one.end - start << 4 | SKIP)
        digits = line.bases.encode().translate(_BASE_DIGITS).decode() + "0" * (length % 2)
        qualities = line.qualities.astype(np.uint8, copy=False).tobytes()
        parts = [name.encode(), b"\0", cigar, bytes.fromhex(digits), qualities]
        body = b"".join(parts + sam_tags.pack(tags))
        size = _BAM_FIELDS.size - 4 + len(body)
        counts = len(name) + 1, quality, bin_number, len(cigar) // 4, line.flag, length
        return _BAM_FIELDS.pack(size, contig, start, *counts, -1, -1, 0) + body


class Fasta(Format):
    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes:
        return _bytes(f">{self._title(entry, call, group)}\n{call.bases}\n")

    def _title(self, entry: Entry, call: Call, group: ReadGroup) -> str:
        existing, barcode = entry.read.existing, entry.record.barcode
        if self._with_tags or call.modifications or (existing and existing.has_tags_in_fastq):
            # With no header to hold the read group, Dorado repeats these of its fields.
            shared = {key: group.fields[key] for key in ("PU", "DT", "DS") if key in group.fields}
            tags = entry.tags(call, group.id, self._with_moves) | shared
            return f"{entry.name}\t{sam_tags.spell(tags)}"
        if existing and existing.comment is not None:
            words = _BARCODE_WORDS.sub("", existing.comment)
        else:
            words = (
                f"{group.words} read={-1 if entry.is_part else entry.read.number}"
                f" ch={entry.read.channel} start_time={entry.start_time()}"
                f" parent_read_id={entry.parent.replace('=', '%3D')}"
                + ("" if call.revised is None else f" revised={int(call.revised)}")
            )
        if barcode:
            name, alias = escaping.word(barcode.name), escaping.word(barcode.shown_name)
            words += f" barcode={name} barcode_alias={alias}"
        return f"{entry.name} {words.strip()}".rstrip()


class Fastq(Fasta):
    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes:
        title = self._title(entry, call, group)
        return _bytes(f"@{title}\n{call.bases}\n+\n{quality_letters(call.qualities)}\n")


def _bytes(text: str) -> bytes:
    """Text from existing calls goes out as it came in, even if it is not UTF-8."""
    return text.encode(errors="surrogateescape")


def _counted(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def _bin(start: int, end: int) -> int:
    """The smallest of the index's nested bins that holds the interval."""
    for level in range(5, 0, -1):
        shift = 29 - 3 * level
        if start >> shift == (end - 1) >> shift:
            return (int(8**level) // 7 + (start >> shift)) & 0xFFFF
    return 0


FORMATS: dict[str, type[Format]] = {"bam": Bam, "sam": Sam, "fastq": Fastq, "fasta": Fasta}
