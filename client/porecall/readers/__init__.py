"""Finds signal files and reads them: POD5, FAST5, SLOW5 and BLOW5.

Each format's module offers `survey(path)` and `read(path)`, and is imported only when a file of its
kind is met. They raise whatever their libraries raise; here that becomes a `BadFileError`.
"""

import importlib
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from porecall.errors import BadFileError
from porecall.readers.faults import cause_of
from porecall.readers.finding import FORMATS, find_files
from porecall.readers.runs import Survey
from porecall.reads import Read

__all__ = ["Survey", "find_files", "read_file", "survey"]

_NO_READS = "the file holds no reads"


def survey(path: str | Path) -> Survey:
    """A file's runs and number of reads, from its metadata alone.

    A file that passes may still prove damaged when it is read.
    """
    with _opening(Path(path)) as reader:
        found: Survey = reader.survey(Path(path))
        if not found.runs:
            raise ValueError(_NO_READS)
        return found


def read_file(path: str | Path) -> Iterator[Read]:
    """Yield a file's reads in stored order. One that cannot be loaded has `fault` set.

    Raises `BadFileError` where the file cannot be read to its end, after the reads that are whole.
    """
    with _opening(Path(path)) as reader:
        read = None
        for read in reader.read(Path(path)):
            yield read
        if read is None:
            raise ValueError(_NO_READS)


@contextmanager
def _opening(path: Path) -> Iterator[ModuleType]:
    """Give the module that reads `path`, and blame the file for any error while it does."""
    if path.suffix.lower() not in FORMATS:
        raise BadFileError(f"{path}: the name ends in none of {', '.join(FORMATS)}")
    reader = importlib.import_module(f"{__name__}.{FORMATS[path.suffix.lower()]}")
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        if not status.st_size:
            raise ValueError("the file is empty")
        yield reader
    except Exception as error:
        raise BadFileError(f"{path}: {cause_of(error)}") from error
