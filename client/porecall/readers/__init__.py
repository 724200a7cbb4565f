"""Finds signal files and reads them: POD5, FAST5, SLOW5, BLOW5, and tar archives of FAST5.

Each format's module offers `survey(path)` and `read(path, skip, keep)`, and is imported only when
a file of its kind is met. Whatever their libraries raise becomes a `BadFileError` here.
"""

import importlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from porecall.errors import BadFileError
from porecall.readers.faults import cause_of
from porecall.readers.finding import ARCHIVES, FORMATS, find_files, format_of
from porecall.readers.runs import BRIEF_FILES, Keep, Survey
from porecall.readers.sequence_files import Entry
from porecall.reads import Read

__all__ = ["Survey", "find_files", "looks_whole", "read_calls", "read_file", "survey"]


_NO_READS = "the file holds no reads"
_ENDINGS = {".blow5": b"5WOLB", ".slow5": b"\n"}


def survey(path: str | Path, is_brief: bool = False) -> Survey:
    """A file's runs and number of reads, from its metadata alone.

    A file that passes may still prove damaged when it is read. With `is_brief`, the survey of an
    archive may be partial.
    """
    with _opening(path := Path(path)) as reader:
        is_brief = is_brief and format_of(path.name) == "fast5_tar"
        found: Survey = reader.survey(path, BRIEF_FILES) if is_brief else reader.survey(path)
        if not found.runs:
            raise ValueError(_NO_READS)
        return found


def read_file(path: str | Path, skip: int = 0, keep: Keep | None = None) -> Iterator[Read]:
    """Yield a file's reads in stored order, after the first `skip`. A damaged one has `fault` set.

    A read whose id `keep` rejects is not decoded, and does not count towards `skip`.
    Raises `BadFileError` where the file cannot be read to its end, after the reads that are whole.
    """
    with _opening(path := Path(path)) as reader:
        read = None
        for read in reader.read(path, skip, keep):
            yield read
        if read is None and not skip and not keep:
            raise ValueError(_NO_READS)


def looks_whole(path: Path) -> bool:
    """Whether a file that may still be being written has all the marks of a finished one."""
    try:
        survey(path)  # This finds the end of a POD5 file.
        if path.suffix.lower() == ".fast5":  # It has no such mark, and a copy may be full-sized.
            return not any(read.fault for read in read_file(path))
        with path.open("rb") as file:
            file.seek(-5, os.SEEK_END)
            return file.read().endswith(_ENDINGS.get(path.suffix.lower(), b""))
    except (BadFileError, OSError):
        return False


def read_calls(path: Path) -> Iterator[Entry]:
    """Yield the calls that a FAST5 file stores. Raises `BadFileError` after them if any is lost."""
    with _opening(path) as reader:
        yield from reader.calls(path)


@contextmanager
def _opening(path: Path) -> Iterator[ModuleType]:
    """Give the module that reads `path`, and blame the file for any error while it does."""
    if not (module := format_of(path.name)):
        raise BadFileError(f"{path}: the name ends in none of {', '.join([*FORMATS, *ARCHIVES])}")
    reader = importlib.import_module(f"{__name__}.{module}")
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        if not status.st_size:
            raise ValueError("the file is empty")
        yield reader
    except Exception as error:
        raise BadFileError(f"{path}: {cause_of(error)}") from error
