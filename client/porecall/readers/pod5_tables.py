"""Opens the Arrow tables inside a POD5 file.

The pod5 library maps the file into memory, so that one which shrinks kills the process, and it
rewrites older versions into a folder in the working directory. Plain reads need neither.
The layout is that of pod5-file-format's docs/SPECIFICATION.md.
"""

import atexit
import errno
import io
import struct
import time
import weakref
from typing import BinaryIO

import pyarrow as pa

_SIGNATURE = b"\x8bPOD\r\n\x1a\n"
# The footer's length, a section marker and the signature.
_TAIL = struct.Struct("<q16x8s")
_MAX_FOOTER_BYTES = 1 << 20
READS, SIGNAL, RUN_INFO = 0, 1, 4


class Tables:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            raise ValueError("not a POD5 file: it lacks the signature")
        self._end = file.seek(0, io.SEEK_END) - _TAIL.size
        file.seek(max(self._end, 0))
        length, signature = _TAIL.unpack(file.read(_TAIL.size).ljust(_TAIL.size))
        if signature != _SIGNATURE:
            raise ValueError("the file is truncated, or still being written: it has no footer")
        try:
            if not 0 < length <= min(self._end, _MAX_FOOTER_BYTES):
                raise struct.error
            file.seek(self._end - length)
            self._spans = _parse_footer(file.read(length))
        except struct.error:
            raise ValueError("the file's footer is damaged") from None

    def __contains__(self, content: int) -> bool:
        return content in self._spans

    def open(self, content: int, columns: list[str] | None = None) -> pa.ipc.RecordBatchFileReader:
        """A table, or those of `columns` that it has."""
        start, length = self._spans.get(content, (0, 0))
        if not 0 < start < start + length <= self._end:
            raise ValueError("the file's footer is damaged")
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if columns:
            names = self.open(content).schema.names
            options.included_fields = [i for i, name in enumerate(names) if name in columns]
        source = pa.PythonFile(_Window(self._file, start, length), "r")
        return pa.ipc.open_file(source, options=options)


def load_batch(table: pa.ipc.RecordBatchFileReader, index: int) -> pa.RecordBatch:
    batch = table.get_batch(index)
    batch.validate(full=True)  # Arrow follows a damaged offset out of bounds otherwise.
    return batch


def _parse_footer(footer: bytes) -> dict[int, tuple[int, int]]:
    """Each table's offset and length by its content type, from the footer's flatbuffer."""

    def number(code: str, at: int | None) -> int:
        return 0 if at is None else int(struct.unpack_from("<" + code, footer, at)[0])

    def follow(at: int) -> int:
        return at + number("I", at)

    def field(table: int, index: int) -> int | None:
        layout, slot = table - number("i", table), 4 + 2 * index
        offset = number("H", layout + slot) if slot < number("H", layout) else 0
        return table + offset if offset else None

    contents = follow(field(follow(0), 3) or len(footer))
    entries = (follow(contents + 4 + 4 * i) for i in range(number("I", contents)))
    return {
        number("h", field(entry, 3)): (number("q", field(entry, 0)), number("q", field(entry, 1)))
        for entry in entries
    }


_windows: "weakref.WeakSet[_Window]" = weakref.WeakSet()


@atexit.register
def _let_arrow_finish() -> None:
    """Arrow opens a table on threads of its own, which let go of our window a moment later.

    That takes the GIL, and a thread that asks for it while Python is ending aborts the process.
    """
    for _ in range(100):  # A reader that was left half-way keeps its windows for good.
        time.sleep(0.005)
        if not _windows:
            return


class _Window:
    """A stretch of a file, seen as a file of its own."""

    closed = False

    def __init__(self, file: BinaryIO, start: int, length: int) -> None:
        self._file, self._start, self._length, self._position = file, start, length, 0
        _windows.add(self)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._length)[whence] + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        size = max(min(size, self._length - self._position), 0)
        self._file.seek(self._start + self._position)
        data = self._file.read(size)
        if len(data) < size:
            raise OSError(errno.EIO, "the file was truncated while it was being read")
        self._position += size
        return data

    def close(self) -> None:
        """The file belongs to the caller, and other windows share it."""
