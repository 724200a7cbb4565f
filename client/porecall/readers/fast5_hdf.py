"""Loads reads from a FAST5 file's HDF5 groups. Only the worker process imports this.

This uses h5py's low-level calls, which take a fraction of the time of its groups and attributes.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import h5py
import numpy as np
import vbz_h5py_plugin  # noqa: F401 (importing it registers the VBZ filter)
from h5py import h5a, h5d, h5f, h5g, h5p, h5s, h5t

from porecall.readers.fast5_calls import stored_call
from porecall.readers.faults import check_calibration, check_length, number_or, scale_of
from porecall.readers.runs import run_from
from porecall.readers.sequence_files import Entry
from porecall.reads import Read, Run

_ANY_TEXT = h5t.py_create(h5py.string_dtype("ascii"))


@dataclass(frozen=True)
class Place:
    """Where in the file a read lies."""

    #: The group with the signal and the read's own attributes.
    raw: bytes
    #: The group that holds channel_id, context_tags and tracking_id.
    context: bytes
    #: The id to use for a read that states none, or cannot be loaded.
    name: str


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


class Reader:
    def __init__(self, file: h5f.FileID, file_name: str) -> None:
        self._root, self._name = h5g.open(file, b"/"), file_name
        self._runs: dict[tuple[str, float], Run] = {}
        self.places = [
            Place(name + b"/Raw", name, _text(name.removeprefix(b"read_")))
            for name in _members(self._root)
            if name.startswith(b"read_")
        ]
        if not self.places and all(map(self._root.links.exists, (b"Raw", b"Raw/Reads"))):
            for name in _members(h5g.open(self._root, b"Raw/Reads")):
                raw = b"Raw/Reads/" + name
                stated = _text(_attribute(h5g.open(self._root, raw), b"read_id"))
                read_id = stated or f"{PurePath(file_name).stem}_{_text(name)}"
                self.places.append(Place(raw, b"UniqueGlobalKey", read_id))
        if not self.places:
            raise ValueError("the file holds no raw signal")
        if len(self.places) == 1:
            return
        # Left alone, HDF5 keeps some 50 kB for each read that it has seen. Only the list of reads
        # is ever needed again.
        cache = file.get_mdc_config()
        cache.set_initial_size = True
        size = min((1 << 19) + 128 * len(self.places), cache.max_size)
        cache.min_size = cache.initial_size = cache.max_size = size
        file.set_mdc_config(cache)

    def run(self, place: Place) -> Run:
        if not self._root.links.exists(place.raw + b"/Signal"):
            raise ValueError("no raw signal")
        return self._run(place, h5g.open(self._root, place.context + b"/channel_id"))

    def read(self, place: Place) -> Read:
        raw = h5g.open(self._root, place.raw)
        context = h5g.open(self._root, place.context)
        channel = h5g.open(context, b"channel_id")
        run = self._run(place, channel)
        pa_offset, range_pa, digitisation = (
            number_or(_attribute(channel, name), math.nan)
            for name in (b"offset", b"range", b"digitisation")
        )
        pa_scale = scale_of(range_pa, digitisation)
        check_calibration(pa_offset, pa_scale)
        dataset = h5d.open(raw, b"Signal")
        shape = dataset.shape
        if len(shape) != 1 or dataset.get_type().get_class() != h5t.INTEGER:
            raise ValueError("the signal is not a list of integers")
        check_length(shape[0])
        signal = np.empty(shape, np.int16)
        dataset.read(h5s.ALL, h5s.ALL, signal, h5t.NATIVE_INT16)
        return Read(
            _text(_attribute(raw, b"read_id")) or place.name,
            signal,
            run,
            pa_offset,
            pa_scale,
            channel=number_or(_attribute(channel, b"channel_number"), 0),
            mux=number_or(_attribute(raw, b"start_mux"), 0),
            number=number_or(_attribute(raw, b"read_number"), 0),
            start_sample=number_or(_attribute(raw, b"start_time"), 0),
            end_reason=_text(_attribute(raw, b"end_reason")),
            pore_type=_text(_attribute(context, b"pore_type")),
            minknow_events=number_or(_attribute(raw, b"num_minknow_events"), 0),
            open_pore_pa=number_or(_attribute(raw, b"open_pore_level"), math.nan),
            file_name=self._name,
        )

    def call(self, place: Place) -> Entry | None:
        stated = _text(_attribute(h5g.open(self._root, place.raw), b"read_id"))
        owner = h5g.open(self._root, place.context if place.raw.endswith(b"/Raw") else b"/")
        return stored_call(h5py.Group(owner), stated or place.name)

    def _run(self, place: Place, channel: h5g.GroupID) -> Run:
        """Every read repeats its run's metadata, which is loaded once for each run id."""
        rate = number_or(_attribute(channel, b"sampling_rate"), 0.0)
        tracking = self._group(place.context + b"/tracking_id")
        run_id = _text(_attribute(tracking, b"run_id")) if tracking else ""
        if not run_id or (run_id, rate) not in self._runs:
            fields = _Fields(tracking, self._group(place.context + b"/context_tags"))
            self._runs[run_id, rate] = run_from(rate, fields)
        return self._runs[run_id, rate]

    def _group(self, name: bytes) -> h5g.GroupID | None:
        return h5g.open(self._root, name) if self._root.links.exists(name) else None


class _Fields(dict[str, str]):
    """The groups' attributes, loaded as they are asked for, since most never are."""

    def __init__(self, *groups: h5g.GroupID | None) -> None:
        self._groups = [group for group in groups if group]

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self:
            texts = (_text(_attribute(group, key.encode())) for group in self._groups)
            self[key] = next(filter(None, texts), "")
        return self[key] or default


def _members(group: h5g.GroupID) -> list[bytes]:
    names: list[bytes] = []
    group.links.iterate(names.append)
    return names


def _attribute(group: h5g.GroupID, name: bytes) -> Any:
    """A single number, string or enumeration's label. None for anything else."""
    if not h5a.exists(group, name):
        return None
    attribute = h5a.open(group, name)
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


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.partition(b"\0")[0].decode(errors="replace")
    return "" if value is None else str(value)
