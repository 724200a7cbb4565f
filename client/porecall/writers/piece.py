"""One file or stream of an output, written so that it can be cut at any commit and extended."""

import zlib
from dataclasses import dataclass
from pathlib import Path

from porecall.errors import UsageError
from porecall.writers import bgzf
from porecall.writers.destinations import File, Stream

#: A commit's checksum covers this much of the end of a file, which is what a crash damages.
_CHECKED_BYTES = 1 << 16


@dataclass(frozen=True)
class Extent:
    """How far a piece had come at a commit."""

    length: int = 0
    tail_crc: int = 0
    header_bytes: int = 0
    #: How many read groups the header lists.
    groups: int = 0

    def is_in(self, path: Path, spare_bytes: int | None = None) -> bool:
        """Whether the file starts with this extent, and if given, has so many bytes more."""
        if not path.is_file() or (spare := path.stat().st_size - self.length) < 0:
            return False
        with path.open("rb") as file:
            start = file.seek(max(0, self.length - _CHECKED_BYTES))
            crc = zlib.crc32(file.read(self.length - start))
        return crc == self.tail_crc and spare_bytes in (None, spare)


class Piece:
    """Gathers bytes, and compresses them a block at a time if they are `framed`."""

    def __init__(self, destination: Stream, framed: bool, deflate: bool, extent: Extent) -> None:
        self.destination = destination
        #: As of the last `flush`.
        self.extent = extent
        self._framed, self._deflate = framed, deflate
        self._header_bytes, self.groups = extent.header_bytes, extent.groups
        self._pending = bytearray()

    def start(self, header: bytes, groups: int) -> None:
        self.destination.write(self._encode(header))
        self._header_bytes, self.groups = self.destination.length, groups

    def add(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= bgzf.BLOCK_BYTES:
            self._drain(len(self._pending) // bgzf.BLOCK_BYTES * bgzf.BLOCK_BYTES)

    def flush(self) -> None:
        self._drain(len(self._pending))
        if self.destination.length != self.extent.length:
            self.destination.sync()
            crc = zlib.crc32(self.destination.tail(_CHECKED_BYTES))
            self.extent = Extent(self.destination.length, crc, self._header_bytes, self.groups)

    def stage_header(self, header: bytes, groups: int) -> Extent:
        """Copy the file with a longer header. `use_header` follows once this is on record."""
        if not isinstance(self.destination, File):
            raise UsageError(
                "a new run has begun, and the header of a stream cannot be changed; "
                "write to a file or a folder, or give --emit-fastq"
            )
        self.flush()
        encoded = self._encode(header)
        length, tail = self.destination.stage(encoded, self._header_bytes, _CHECKED_BYTES)
        return Extent(length, zlib.crc32(tail), len(encoded), groups)

    def use_header(self, extent: Extent) -> None:
        assert isinstance(self.destination, File)
        self.extent, self._header_bytes, self.groups = extent, extent.header_bytes, extent.groups
        self.destination.use_staged()

    def finish(self) -> None:
        """Follows `flush`."""
        self.destination.write(ending(self._framed))
        self.destination.sync()
        self.destination.finish()

    def _drain(self, size: int) -> None:
        data = self._pending[:size]
        del self._pending[:size]
        self.destination.write(self._encode(data))

    def _encode(self, data: bytes | bytearray) -> bytes | bytearray:
        return bgzf.compress(data, self._deflate) if self._framed else data


def ending(framed: bool) -> bytes:
    return bgzf.END_MARKER if framed else b""
