"""Existing calls by read id. They wait on disk, so they may be many and in any order."""

import logging
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from porecall.errors import BadFileError, PorecallError, UsageError
from porecall.readers import read_calls
from porecall.readers.finding import FAST5_FORMATS, files_below, format_of
from porecall.readers.sequence_files import Entry, read_entries

log = logging.getLogger(__name__)

_SUFFIXES = (".fastq", ".fq", ".fasta", ".fa", ".sam", ".bam")
#: Albacore and Poretools add this, and more, to a read's id.
_ID_ENDS = "_basecall_"


def plain_id(name: str) -> str:
    return name.lower().partition(_ID_ENDS)[0]


def _key(name: str) -> bytes:
    return plain_id(name).encode(errors="backslashreplace")


def stated_qualities(entry: Entry) -> bytes:
    """Empty if it has none. A file without qualities often holds one value throughout."""
    qualities = entry.qualities or b""
    return qualities if qualities.strip(qualities[:1]) else b""


def _is_fast5(name: str) -> bool:
    return format_of(name) in FAST5_FORMATS


def _is_named_as_calls(name: str) -> bool:
    return _is_fast5(name) or name.lower().removesuffix(".gz").endswith(_SUFFIXES)


def find_call_files(paths: Sequence[str | Path]) -> list[Path]:
    """The files named, whatever their names, and those in folders that are named as calls."""
    files = files_below(paths, _is_named_as_calls)
    if not files:
        raise UsageError(f"no FASTQ, FASTA, SAM, BAM or FAST5 file in {', '.join(map(str, paths))}")
    return files


class CallIndex:
    def __init__(self, paths: Sequence[str | Path]) -> None:
        #: One message for each FAST5 file that could not be read to its end.
        self.bad_files: list[str] = []
        #: Calls of a read that has one already.
        self.repeats = 0
        self.without_qualities = 0
        # With no name, SQLite makes a file that is gone when the process ends, however it ends.
        self._database = sqlite3.connect("", check_same_thread=False)
        self.close = weakref.finalize(self, self._database.close)
        files, count = find_call_files(paths), 0
        with _disk_errors():
            self._database.executescript(
                "PRAGMA journal_mode = OFF; CREATE TABLE taken (key PRIMARY KEY) WITHOUT ROWID;"
                "CREATE TABLE calls (key UNIQUE, name, bases, qualities, starts)"
            )
            for path in files:
                for entry in self._entries(path):
                    count += 1
                    self._add(entry)
        if not count:
            cause = f": {self.bad_files[0]}" if self.bad_files else ""
            raise UsageError(f"there are no calls in {', '.join(map(str, paths))}{cause}")

    def _entries(self, path: Path) -> Iterator[Entry]:
        try:
            yield from read_calls(path) if _is_fast5(path.name) else read_entries(path)
        except BadFileError as error:
            self.bad_files.append(str(error))

    def _add(self, entry: Entry) -> None:
        starts = None if entry.starts is None else entry.starts.astype("<i8").tobytes()
        row = _key(entry.name), entry.name.encode(errors="backslashreplace")
        added = self._database.execute(
            "INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)",
            (*row, entry.bases, entry.qualities, starts),
        )
        self.repeats += not added.rowcount
        self.without_qualities += len(entry.bases) > 1 and not stated_qualities(entry)

    def take(self, read_id: str) -> Entry | None:
        """A read's call, which is then no longer among those `left`."""
        key = (_key(read_id),)
        with _disk_errors():
            self._database.execute("INSERT OR IGNORE INTO taken VALUES (?)", key)
            row = self._database.execute("SELECT * FROM calls WHERE key = ?", key).fetchone()
        return _entry(*row) if row else None

    def left(self) -> Iterator[Entry]:
        """The calls that no read has taken, in their files' order."""
        query = "SELECT * FROM calls WHERE key NOT IN taken ORDER BY rowid"
        with _disk_errors():
            yield from (_entry(*row) for row in self._database.execute(query))


def _entry(
    _: bytes, name: bytes, bases: str, qualities: bytes | None, starts: bytes | None
) -> Entry:
    return Entry(name.decode(), bases, qualities, np.frombuffer(starts, "<i8") if starts else None)


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise PorecallError(
            f"cannot index the calls: {error}; set TMPDIR to a roomier disk"
        ) from None
