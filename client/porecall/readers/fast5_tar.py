"""Reads the FAST5 files in a tar archive, one at a time. No member's name is used as a path."""

import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TypeVar

from porecall.readers import fast5
from porecall.readers.fast5_library import Packed, root_links
from porecall.readers.faults import cause_of
from porecall.readers.finding import format_of
from porecall.readers.runs import Keep, Survey
from porecall.readers.sequence_files import Entry
from porecall.readers.tar_files import GZIP_FAULTS, Member, members
from porecall.reads import Read, Run

log = logging.getLogger(__name__)

#: A larger member goes through a temporary file.
_MAX_HELD_BYTES = 32 << 20
#: MinKNOW's files of 4,000 reads reach a few GB.
_MAX_MEMBER_BYTES = 32 << 30
_MAX_LOGGED_FAULTS = 100
#: Past this, a user might wonder at the wait.
_LARGE_BYTES = 1 << 30
_Result = TypeVar("_Result")


def holds_fast5(path: Path) -> bool:
    """A damaged archive may, and reading it will report the damage."""
    damage: list[str] = []
    try:
        found = (_format(member) == "fast5" or damage for member in members(path, damage.append))
        return any(found) or bool(damage)
    except (*GZIP_FAULTS, OSError, ValueError, OverflowError):
        return True


def survey(path: Path, max_single_files: float = math.inf) -> Survey:
    if path.stat().st_size > _LARGE_BYTES:
        log.info("looking through %s", path)
    runs: dict[Run, None] = {}
    reads = single_files = 0
    try:
        for found in _from_each(path, lambda packed: [fast5.survey(packed)], logs=False):
            if single_files == max_single_files:
                return Survey(tuple(runs), None, is_partial=True)
            single_files += found.reads == 1
            runs |= dict.fromkeys(found.runs)
            reads += found.reads or 0
    except ValueError:  # Reading meets the same fault, and reports it.
        if not runs:
            raise
    if not runs:
        raise ValueError("the archive holds no FAST5 file")
    return Survey(tuple(runs), reads)


def read(path: Path, skip: int, keep: Keep | None) -> Iterator[Read]:
    # Only loading a damaged member tells how many reads it gave before.
    return islice(_from_each(path, lambda packed: fast5.read(packed, 0, keep)), skip, None)


def calls(path: Path) -> Iterator[Entry]:
    return _from_each(path, fast5.calls)


def _from_each(
    path: Path, load: Callable[[Packed], Iterable[_Result]], logs: bool = True
) -> Iterator[_Result]:
    """Raises `ValueError` at the end if anything could not be loaded."""
    first, count, last_name = "", 0, ""

    def note(fault: str) -> None:
        nonlocal first, count
        first, count = first or fault, count + 1
        if logs and 1 < count <= _MAX_LOGGED_FAULTS:
            log.warning("%s: %s", path, fault)

    try:
        for member in members(path, note):
            last_name = member.name
            try:
                if _format(member):
                    with _unpacked(member) as packed:
                        yield from load(packed)
            except ValueError as error:
                note(f"{member.name!r}: {cause_of(error)}")
    except GZIP_FAULTS as error:
        place = f" in or after {last_name!r}" if last_name else ""
        if isinstance(error, EOFError):
            note(f"the archive is cut short{place}")
        else:
            note(f"its compression is damaged{place} ({cause_of(error)})")
    if count:
        raise ValueError(first if count == 1 else f"{count:,} faults, the first: {first}")


def _format(member: Member) -> str | None:
    name = member.name.rpartition("/")[2]
    return None if name.startswith("._") else format_of(name)


@contextmanager
def _unpacked(member: Member) -> Iterator[Packed]:
    name = PurePosixPath(member.name).name
    if _format(member) != "fast5":
        raise ValueError("only FAST5 is read from an archive; unpack this first")
    if member.fault or not member.size:
        raise ValueError(member.fault or "the file is empty")
    if member.size > _MAX_MEMBER_BYTES:
        raise ValueError(f"it is larger than {_MAX_MEMBER_BYTES >> 30} GiB; unpack it first")
    if member.size <= _MAX_HELD_BYTES:
        yield Packed(name, b"".join(member.pieces()))
        return
    number, place = tempfile.mkstemp(prefix="porecall-")
    try:
        with os.fdopen(number, "wb", buffering=0) as file:
            for piece in member.pieces():
                try:
                    while piece:
                        piece = piece[file.write(piece) :]
                except OSError as error:
                    cause = f"{tempfile.gettempdir()}: {error.strerror}"
                    raise OSError(f"cannot unpack {name!r} into {cause}; set TMPDIR") from None
        packed = Packed(name, Path(place))
        with suppress(ValueError):  # A worker that has seen the file removes it if we are killed.
            root_links(packed)
        yield packed
    finally:
        Path(place).unlink(missing_ok=True)
