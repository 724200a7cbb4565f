"""Keeps account of a job's input: how far each file has come, and which reads are settled.

A read is settled once it is written or filtered. A file that had failures or has changed is read
again from its start, and only its unsettled reads count then.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from porecall.read_ids import IdSet, digest
from porecall.reads import Outcome, Record, State
from porecall.totals import Totals

DUPLICATE = "its read id was met before"
_ABSENT = -1, -1


@dataclass
class FileState:
    #: The file's size and modification time when this pass over it began.
    version: tuple[int, int]
    #: Reads dealt with in this pass, and whether that is all of them.
    position: int = 0
    done: bool = False
    totals: Totals = field(default_factory=Totals)
    is_revisited: bool = False
    #: Reads that earlier passes settled and this one has yet to meet.
    settled_earlier: int = 0


@dataclass(frozen=True)
class Entries:
    """What a ledger gained between two commits."""

    files: dict[str, FileState]
    settled_ids: bytes = b""
    failed_ids: bytes = b""


def file_version(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError:  # Reading it will report the cause.
        return _ABSENT
    return status.st_size, status.st_mtime_ns


class Ledger:
    """Files are known by their real paths."""

    def __init__(self, history: Sequence[Entries] = ()) -> None:
        self._files = {name: state for entries in history for name, state in entries.files.items()}
        self._settled = IdSet(b"".join(entries.settled_ids for entries in history))
        self._failed = IdSet(b"".join(entries.failed_ids for entries in history))
        self._names = {state.version: name for name, state in self._files.items()}
        self._changed: set[str] = set()
        #: Failures are tried again once each time the job is started.
        self._begun: set[str] = set()

    def begin(self, path: Path) -> int | None:
        """How many of the file's reads to skip, or None if there is nothing to do for it."""
        name, version = str(path), file_version(path)
        is_first_try = name not in self._begun
        self._begun.add(name)
        state = self._files.get(name)
        if state and state.done and state.totals.ok and version == _ABSENT:
            return None
        if state and state.version == version:
            if not state.done:
                return state.position
            if state.totals.ok or not is_first_try:
                return None
        if not (state := state or self._moved(version)):
            self._files[name] = FileState(version)
            return 0
        state.totals.forget_failures()
        self._files[name] = FileState(version, 0, False, state.totals, True, state.totals.reads)
        self._changed.add(name)
        return 0

    def allow_retries(self) -> None:
        self._begun.clear()

    def is_retry(self, path: Path) -> bool:
        return (state := self._files.get(str(path))) is not None and state.done

    def _moved(self, version: tuple[int, int]) -> FileState | None:
        """Take over the account of a file like this one that has left its place.

        It may be another file after all, so it is still read again, and its read ids decide.
        """
        name = self._names.get(version)
        if name is None or version == _ABSENT or file_version(Path(name)) != _ABSENT:
            return None
        del self._names[version]
        state, self._files[name] = self._files[name], FileState(_ABSENT, done=True)
        self._changed.add(name)
        return state

    def is_settled(self, read_id: str) -> bool:
        return digest(read_id) in self._settled

    def was_met(self, read_id: str) -> bool:
        return self.is_settled(read_id) or digest(read_id) in self._failed

    def enter(self, path: str, outcome: Outcome) -> Outcome | None:
        """Count a file's next outcome, and give what should be written for it, if anything."""
        state, key = self._files[path], digest(outcome.read.read_id)
        state.position += 1
        self._changed.add(path)
        is_news = True
        if key in self._settled:
            if state.settled_earlier:
                state.settled_earlier -= 1
                return None
            record = Record(outcome.read.read_id, State.FILTERED, reason=DUPLICATE)
            outcome = Outcome(outcome.read, (record,))
        elif not outcome.has_failed:
            self._settled.add(key)
        elif key in self._failed:
            is_news = not state.is_revisited
        else:
            self._failed.add(key)
        state.totals.add(outcome)
        return outcome if is_news else None

    def end(self, path: str, fault: str = "") -> None:
        state = self._files[path]
        state.done, state.totals.bad_files = True, [fault] if fault else []
        self._names[state.version] = path
        self._changed.add(path)

    def settle_absent(self, present: Iterable[Path]) -> list[str]:
        """Deal with files that have left the input. Give a message for each that was part done."""
        messages = []
        for name in self._files.keys() - set(map(str, present)):
            state = self._files[name]
            if not state.done and state.position:
                messages.append(f"{name}: the file went away after {state.position} of its reads")
                self.end(name, messages[-1])
            elif state.totals.bad_files and not state.totals.reads:
                self.end(name)  # Nothing came of it, and the user has removed it.
                state.version = _ABSENT
        return messages

    def take_entries(self) -> Entries:
        files, self._changed = {name: self._files[name] for name in self._changed}, set()
        return Entries(files, self._settled.take_new(), self._failed.take_new())

    def totals(self) -> Totals:
        return Totals.sum(state.totals for state in self._files.values())
