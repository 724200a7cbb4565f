"""Opens any FAST5 file with the HDF5 library. Only the worker process imports this.

This uses h5py's low-level calls, which take a fraction of the time of its groups and attributes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import vbz_h5py_plugin  # noqa: F401 (importing it registers the VBZ filter)
from h5py import h5a, h5f, h5g, h5l, h5o, h5p, h5s, h5t
from numpy.typing import NDArray

from porecall.readers.fast5_calls import stored_call
from porecall.readers.fast5_layout import Place, Reader
from porecall.readers.faults import check_length
from porecall.readers.plain_hdf5 import Links
from porecall.readers.sequence_files import Entry

_ANY_TEXT = h5t.py_create(h5py.string_dtype("ascii"))


@contextmanager
def open_file(content: Path | bytes) -> Iterator[h5f.FileID]:
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fclose_degree(h5f.CLOSE_STRONG)
    # Locking fails on many network drives, and on a file that another program has open.
    access.set_file_locking(False, True)
    if isinstance(content, Path):
        content.open("rb").close()  # For the system's plain words, where HDF5 gives a paragraph.
        name = os.fsencode(content)
    else:
        access.set_fapl_core(backing_store=False)
        access.set_file_image(content)
        name = os.fsencode(Path(os.devnull, "image"))  # HDF5 wants a name that no file has.
    try:
        file = h5f.open(name, h5f.ACC_RDONLY, access)
    except OSError as error:
        if "truncated file" in str(error):
            raise ValueError("the file is truncated") from None
        if "signature not found" in str(error):
            raise ValueError("not a FAST5 file: it lacks the HDF5 signature") from None
        raise
    try:
        yield file
    finally:
        file.close()


def root_links(content: Path | bytes) -> Links:
    """A soft or external link gets an address at which nothing can be read."""
    links: Links = {}

    def note(name: bytes, link: h5l.LinkInfo) -> None:
        links[name] = link.u if link.type == h5l.TYPE_HARD else -1

    with open_file(content) as file:
        root = h5g.open(file, b"/")  # Its `links` does not keep it open.
        root.links.iterate(note, info=True)
    return links


class LibraryReader(Reader):
    def __init__(self, file: h5f.FileID, file_name: str) -> None:
        super().__init__(_Node(h5g.open(file, b"/")), file_name)
        self._file = file
        if len(self.places) == 1:
            return
        # Left alone, HDF5 keeps some 50 kB for each read that it has seen. Only the list of reads
        # is ever needed again.
        cache = file.get_mdc_config()
        cache.set_initial_size = True
        size = min((1 << 19) + 128 * len(self.places), cache.max_size)
        cache.min_size = cache.initial_size = cache.max_size = size
        file.set_mdc_config(cache)

    def call(self, place: Place) -> Entry | None:
        path, read_id = self.analysed(place)
        return stored_call(h5py.Group(h5g.open(self._file, path)), read_id)


class _Node:
    def __init__(self, opened: Any) -> None:
        self._id, self._members = opened, list[bytes]()

    def members(self) -> list[bytes]:
        if not self._members:
            self._id.links.iterate(self._members.append)
        return self._members

    def member(self, name: bytes) -> "_Node":
        return _Node(h5o.open(self._id, name))

    def attribute(self, name: bytes) -> Any:
        if not h5a.exists(self._id, name):
            return None
        attribute = h5a.open(self._id, name)
        kind = attribute.get_type()
        family = kind.get_class()
        if attribute.get_space().get_simple_extent_npoints() != 1:
            return None
        if family == h5t.FLOAT:
            value, memory_type = np.empty((), np.float64), h5t.NATIVE_DOUBLE
        elif family in (h5t.INTEGER, h5t.ENUM):
            value, memory_type = np.empty((), np.int64), h5t.NATIVE_INT64
        elif family == h5t.STRING and kind.is_variable_str():
            value, memory_type = np.empty((), object), _ANY_TEXT
        elif family == h5t.STRING:
            value, memory_type = np.empty((), f"S{kind.get_size()}"), kind
        else:
            return None
        attribute.read(value, memory_type)
        if family == h5t.ENUM:
            labels = h5py.check_enum_dtype(kind.dtype) or {}
            return next((label for label, number in labels.items() if number == value), None)
        return value.item()

    def signal(self) -> NDArray[np.int16]:
        shape: tuple[int, ...] = getattr(self._id, "shape", None) or ()
        if len(shape) != 1 or self._id.get_type().get_class() != h5t.INTEGER:
            raise ValueError("the signal is not a list of integers")
        check_length(shape[0])
        signal = np.empty(shape, np.int16)
        self._id.read(h5s.ALL, h5s.ALL, signal, h5t.NATIVE_INT16)
        return signal
