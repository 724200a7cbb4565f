"""Walks once through a tar archive, gzipped or not, and goes on past a damaged header.

`tarfile` parses each header. Its own walk ends without a word at such a header or where an archive
is cut between two members, and remembers every member that it has passed.
"""

import gzip
import posixpath
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from isal import igzip, isal_zlib

_BLOCK = tarfile.BLOCKSIZE
_PIECE_BYTES = 1 << 20
#: What gzip raises where it can go no further.
GZIP_FAULTS = EOFError, zlib.error, gzip.BadGzipFile
#: Members that describe another. A longer one is passed over.
_NOTES = tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE
_MAX_NOTE_BYTES = 1 << 20
_PAX_FIELD = re.compile(r"^\d+ (path|linkpath|size)=(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    #: Why its content is not in the archive, if it is not.
    fault: str
    _stream: "BinaryIO | _Gunzipped"

    def pieces(self) -> Iterator[bytes]:
        """Its content, which can be had once, and only until the walk goes on."""
        for start in range(0, self.size, _PIECE_BYTES):
            wanted = min(self.size - start, _PIECE_BYTES)
            if len(piece := self._stream.read(wanted)) < wanted:
                raise EOFError
            yield piece


class _Gunzipped:
    """isal is the faster, but at a fault it drops what it had inflated ahead. zlib goes on then."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0
        self._stream: gzip.GzipFile = igzip.IGzipFile(fileobj=file)

    def read(self, size: int) -> bytes:
        try:
            data = self._stream.read(size)
        except (*GZIP_FAULTS, isal_zlib.error):  # type: ignore[misc]
            if not isinstance(self._stream, igzip.IGzipFile):
                raise
            self._file.seek(0)
            self._stream = gzip.GzipFile(fileobj=self._file)
            self._stream.seek(self._position)
            data = self._stream.read(size)
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        """Only forwards."""
        while self._position < position and self.read(min(position - self._position, _PIECE_BYTES)):
            pass


def members(path: Path, on_damage: Callable[[str], None]) -> Iterator[Member]:
    """The files in the archive. Raises one of `GZIP_FAULTS` where no more can be had."""
    with path.open("rb") as file:
        stream = _Gunzipped(file) if file.peek(2).startswith(b"\x1f\x8b") else file
        notes: dict[str, str] = {}
        has_ended = is_lost = False
        # To the very end: gzip's checksum is there, and archives may have been joined.
        while block := stream.read(_BLOCK):
            try:
                header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            except tarfile.HeaderError:
                has_ended, notes = not any(block), {}
                if len(block) == _BLOCK and not (has_ended or is_lost):
                    on_damage(f"there is no tar header at byte {stream.tell() - _BLOCK:,}")
                    is_lost = True
                continue
            has_ended = is_lost = False
            start, size = stream.tell(), max(header.size, 0)
            if header.type in _NOTES:
                notes |= _notes(header, stream.read(size)) if size <= _MAX_NOTE_BYTES else {}
            else:
                size = int(notes["size"]) if notes.get("size", "").isdecimal() else size
                size *= not (header.isdir() or header.islnk() or header.issym())
                name, link = notes.get("path", header.name), notes.get("linkpath", header.linkname)
                notes = {}
                if header.isreg():
                    fault = "it was stored with tar --sparse" if header.issparse() else ""
                    yield Member(name, size, fault, stream)
                elif header.issym() and _leads_out(name, link):
                    yield Member(name, 0, f"it is only a link to {link}", stream)
            stream.seek(start + size + -size % _BLOCK)
        if not (has_ended or is_lost):
            raise EOFError


def _notes(header: tarfile.TarInfo, content: bytes) -> dict[str, str]:
    text = content.decode(errors="surrogateescape")
    if header.type == tarfile.XHDTYPE:
        return dict(_PAX_FIELD.findall(text))
    key = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}.get(header.type)
    return {key: text.rstrip("\0")} if key else {}


def _leads_out(name: str, link: str) -> bool:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link))
    return target.startswith(("/", "../"))
