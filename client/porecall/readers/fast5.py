"""Reads FAST5 files, single-read and multi-read.

`plain_hdf5` loads the usual ones at a fraction of the HDF5 library's cost. From the first read that
it cannot load, the library takes over, and what that finds wrong is what the user is told.
"""

import contextlib
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from porecall.readers import fast5_library, plain_hdf5
from porecall.readers.fast5_layout import Reader
from porecall.readers.fast5_library import Packed
from porecall.readers.faults import failed_read
from porecall.readers.runs import Keep, Survey
from porecall.readers.sequence_files import Entry
from porecall.reads import Read, Run

#: Most of a read's metadata lies this close together.
_BUFFER_BYTES = 1 << 15


def survey(path: Path | Packed) -> Survey:
    runs: dict[Run, None] = {}
    reads, fault = 0, None
    try:
        for _, result in _each_read(path, "run"):
            reads += 1
            if isinstance(result, Run):
                runs[result] = None
            else:
                fault = fault or result
    except ValueError:
        if not runs:
            raise
        return Survey(tuple(runs), None)  # Reading meets the same fault, and reports it.
    if not runs:
        raise ValueError(f"no read can be loaded: {fault}")
    return Survey(tuple(runs), reads)


def read(path: Path | Packed, skip: int, keep: Keep | None) -> Iterator[Read]:
    runs: tuple[Run, ...] = ()
    for read_id, result in _each_read(path, "read", skip, keep):
        if not isinstance(result, Read):
            runs = runs or survey(path).runs
            yield failed_read(read_id, runs[0], path.name, result)
        elif runs and result.run not in runs:
            yield failed_read(read_id, runs[0], path.name, ValueError("its run is damaged"))
        else:
            yield result


def calls(path: Path | Packed) -> Iterator[Entry]:
    fault = ""
    for read_id, result in fast5_library.each_read(path, "call"):
        if isinstance(result, ValueError):
            fault = fault or f"the call of read {read_id} cannot be loaded: {result}"
        elif result:
            yield result
    if fault:
        raise ValueError(fault)


def _each_read(
    path: Path | Packed, method: str, done: int = 0, keep: Keep | None = None
) -> Iterator[tuple[str, Any]]:
    """Each read's id, with what the method gives for it or else a `ValueError`."""
    with contextlib.suppress(*plain_hdf5.FAULTS), _open(path) as file:
        root = plain_hdf5.open_root(file, partial(fast5_library.root_links, path))
        reader = Reader(root, path.name)
        load = getattr(reader, method)
        for place in [each for each in reader.places if not keep or keep(each.name)][done:]:
            yield place.name, load(place)
            done += 1
        return
    yield from fast5_library.each_read(path, method, done, keep)


def _open(path: Path | Packed) -> BinaryIO:
    content = path.content if isinstance(path, Packed) else path
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb", _BUFFER_BYTES)
