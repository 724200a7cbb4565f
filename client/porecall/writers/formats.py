"""Encodes a called record as BAM, SAM, FASTQ or FASTA, following the SAM specification 1.6."""

import struct
from abc import ABC, abstractmethod

import numpy as np

from porecall.reads import Call
from porecall.writers.entry import Entry, Tag, quality_letters
from porecall.writers.header import ReadGroup, ReadGroups

_UNMAPPED = 4
#: The bin of a record that has no position.
_NO_BIN = 4680
_BAM_FIELDS = struct.Struct("<iiiBBHHHiiii")
_BAM_NUMBERS = {"i": struct.Struct("<i").pack, "f": struct.Struct("<f").pack}
# BAM packs two bases in a byte, so with a hexadecimal digit for each, fromhex() does the packing.
_BASE_DIGITS = bytes(b"0123456789abcdef"["=ACMGRSVTWYHKDBN".find(chr(i))] for i in range(256))
_MAX_INT8 = 127


class Format(ABC):
    def __init__(self, groups: ReadGroups, with_moves: bool, with_tags: bool) -> None:
        self._groups, self._with_moves = groups, with_moves
        # Moves can be written only as a tag.
        self._with_tags = with_tags or with_moves

    def header(self) -> bytes:
        return b""

    def record(self, entry: Entry, call: Call) -> bytes:
        return self._encode(entry, call, self._groups.of(entry.read.run, call.model))

    @abstractmethod
    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes: ...


class Bam(Format):
    def header(self) -> bytes:
        text = self._groups.sam_header().encode()
        no_references = bytes(4)
        return b"BAM\1" + struct.pack("<I", len(text)) + text + no_references

    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes:
        length = len(call.bases)
        name = entry.name.encode() + b"\0"
        digits = call.bases.encode().translate(_BASE_DIGITS).decode() + "0" * (length % 2)
        parts = [name, bytes.fromhex(digits), call.qualities.astype(np.uint8, copy=False).tobytes()]
        for key, value in entry.tags(call, group, self._with_moves):
            kind = key[3]
            if kind == "Z":
                parts.append(f"{key[:2]}Z{value}\0".encode())
            elif kind == "B":
                stride, moves = value
                code, dtype = (b"c", "<i1") if stride <= _MAX_INT8 else (b"s", "<i2")
                parts += key[:2].encode(), b"B", code, struct.pack("<I", 1 + len(moves))
                parts += np.array(stride, dtype).tobytes(), moves.astype(dtype).tobytes()
            else:
                parts += (key[:2] + kind).encode(), _BAM_NUMBERS[kind](value)
        body = b"".join(parts)
        size = _BAM_FIELDS.size - 4 + len(body)
        fields = size, -1, -1, len(name), 0, _NO_BIN, 0, _UNMAPPED, length, -1, -1, 0
        return _BAM_FIELDS.pack(*fields) + body


class Sam(Format):
    def header(self) -> bytes:
        return self._groups.sam_header().encode()

    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes:
        return (
            f"{entry.name}\t{_UNMAPPED}\t*\t0\t0\t*\t*\t0\t0"
            f"\t{call.bases or '*'}\t{quality_letters(call) or '*'}"
            f"\t{_spell(entry.tags(call, group, self._with_moves))}\n"
        ).encode()


class Fasta(Format):
    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes:
        return f">{self._title(entry, call, group)}\n{call.bases}\n".encode()

    def _title(self, entry: Entry, call: Call, group: ReadGroup) -> str:
        if self._with_tags:
            # With no header to hold the read group, Dorado repeats these of its fields.
            shared = [(f"{key}:Z:", group.fields[key]) for key in ("PU", "DT", "DS")]
            return f"{entry.name}\t{_spell(entry.tags(call, group, self._with_moves) + shared)}"
        return (
            f"{entry.name} {group.words} read={-1 if entry.is_part else entry.read.number}"
            f" ch={entry.read.channel} start_time={entry.start_time()}"
            f" parent_read_id={entry.parent.replace('=', '%3D')}"
            + ("" if call.revised is None else f" revised={int(call.revised)}")
        )


class Fastq(Fasta):
    def _encode(self, entry: Entry, call: Call, group: ReadGroup) -> bytes:
        title = self._title(entry, call, group)
        return f"@{title}\n{call.bases}\n+\n{quality_letters(call)}\n".encode()


def _spell(tags: list[Tag]) -> str:
    """Tags as SAM's text."""
    words = []
    for key, value in tags:
        kind = key[3]
        if kind == "f":
            words.append(f"{key}{value:g}")
        elif kind == "B":
            stride, moves = value
            # Each flag becomes two letters, a comma and its digit.
            flags = (moves.astype("<u2") * 256 + int.from_bytes(b",0", "little")).astype("<u2")
            code = "c" if stride <= _MAX_INT8 else "s"
            words.append(f"{key}{code},{stride}{flags.tobytes().decode()}")
        else:
            words.append(f"{key}{value}")
    return "\t".join(words)


FORMATS: dict[str, type[Format]] = {"bam": Bam, "sam": Sam, "fastq": Fastq, "fasta": Fasta}
