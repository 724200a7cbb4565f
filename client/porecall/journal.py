"""The journal of a job: an append-only file of its commits. docs/reliability.md has the format."""

import io
import json
import os
import re
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from porecall.ledger import Entries, FileState
from porecall.read_ids import DIGEST_BYTES
from porecall.reads import Run
from porecall.whole_files import sync_folder
from porecall.writers.destinations import open_locked
from porecall.writers.recovery import OutputState

FORMAT_VERSION = 1
_MAGIC = b"porecall journal %d\n" % FORMAT_VERSION
#: A checksum of the rest of the frame, then the sizes of its JSON and its two lists of digests.
_FRAME = struct.Struct("<IIII")


@dataclass(frozen=True)
class Start:
    """What the first frame holds."""

    #: Whatever shapes the output, by the name of its option.
    settings: dict[str, Any]
    command_line: str


@dataclass(frozen=True)
class Group:
    run: Run
    model: str
    fingerprint: str
    reviser: str = ""
    reviser_fingerprint: str = ""
    #: The fingerprints of the modified-base models, by name.
    modifiers: dict[str, str] = field(default_factory=dict)


def fingerprints(groups: Iterable[Group]) -> dict[str, str]:
    """Those of all their models, by name."""
    used: dict[str, str] = {}
    for group in groups:
        used |= {group.model: group.fingerprint, group.reviser: group.reviser_fingerprint}
        used |= group.modifiers
    return {name: fingerprint for name, fingerprint in used.items() if name}


@dataclass(frozen=True)
class _Changes:
    output: OutputState
    groups: list[Group] = field(default_factory=list)
    files: dict[str, FileState] = field(default_factory=dict)


@dataclass(frozen=True)
class Commit:
    output: OutputState
    #: These hold only what is new since the commit before.
    groups: list[Group]
    entries: Entries


class Journal:
    """Holds the output's lock. What it reads stops at the first frame that is not whole."""

    def __init__(self, path: Path, output_name: str) -> None:
        self._path = path
        #: A journal that is still new when it is closed is removed.
        self.is_new = not path.exists()
        self._file = open_locked(path, os.O_CREAT, output_name)
        self.start: Start | None = None
        self.commits: list[Commit] = []
        self._ends: list[int] = []
        self._unwritten_start: Start | None = None
        self._keep_bytes: int | None = None
        #: Set if a later release wrote the journal.
        self.newer_version = ""
        with suppress(ValueError, RecursionError, msgspec.ValidationError):
            for fields, settled, failed, end in self._frames():
                if self.start is None:
                    self.start = _convert(fields, Start)
                else:
                    changes: _Changes = _convert(fields, _Changes)
                    entries = Entries(changes.files, settled, failed)
                    self.commits.append(Commit(changes.output, changes.groups, entries))
                self._ends.append(end)

    def go_on_after(self, commits: int) -> list[Commit]:
        """Hand over the first commits. The rest are dropped when a new one is appended."""
        kept, self.commits = self.commits[:commits], []
        self._keep_bytes = self._ends[commits]
        return kept

    def begin(self, start: Start) -> None:
        """Likewise drop everything."""
        self.commits, self._keep_bytes, self._unwritten_start = [], 0, start

    def append(self, commit: Commit) -> None:
        entries, self.is_new = commit.entries, False
        changes = _Changes(commit.output, commit.groups, entries.files)
        data = _frame(changes, entries.settled_ids, entries.failed_ids)
        if self._unwritten_start:
            data = _MAGIC + _frame(self._unwritten_start) + data
        try:
            if self._keep_bytes is not None:
                self._file.truncate(self._file.seek(self._keep_bytes))
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            error.filename = str(self._path)
            raise
        if self._unwritten_start:
            sync_folder(self._path.parent)
        self._keep_bytes = self._unwritten_start = None

    def close(self) -> None:
        with self._file, suppress(OSError):
            if self.is_new:
                self._path.unlink()

    def _frames(self) -> Iterator[tuple[Any, bytes, bytes, int]]:
        with open(self._file.fileno(), "rb", closefd=False) as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            if (magic := file.readline(100)) != _MAGIC:
                newer = re.fullmatch(rb"porecall journal (\d+)\n", magic)
                self.newer_version = newer[1].decode() if newer else ""
                return
            while len(head := file.read(_FRAME.size)) == _FRAME.size:
                crc, *sizes = _FRAME.unpack(head)
                if sum(sizes) > size - file.tell() or any(n % DIGEST_BYTES for n in sizes[1:]):
                    return
                text, settled, failed = map(file.read, sizes)
                if crc != zlib.crc32(head[4:] + text + settled + failed):
                    return
                yield json.loads(text), settled, failed, file.tell()


def _frame(fields: object, settled: bytes = b"", failed: bytes = b"") -> bytes:
    # The standard library's JSON can hold a file name that is not valid UTF-8.
    text = json.dumps(msgspec.to_builtins(fields), separators=(",", ":")).encode()
    rest = _FRAME.pack(0, len(text), len(settled), len(failed))[4:] + text + settled + failed
    return zlib.crc32(rest).to_bytes(4, "little") + rest


def _convert(fields: Any, kind: type[Any]) -> Any:
    return msgspec.convert(
        fields, kind, dec_hook=lambda _, counts: Counter(msgspec.convert(counts, dict[str, int]))
    )
