"""Where a FAST5 file keeps its reads and their metadata, among its HDF5 groups."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from porecall.readers.faults import check_calibration, number_or, scale_of
from porecall.readers.runs import RUN_KEYS, run_from
from porecall.reads import Read, Run

_RUN_KEYS = [key.encode() for key in RUN_KEYS]


class Node(Protocol):
    """A group or a dataset, by way of `plain_hdf5` or of h5py."""

    def members(self) -> Collection[bytes]:
        """A group's, by name."""

    def member(self, name: bytes) -> "Node": ...

    def attribute(self, name: bytes) -> Any:
        """A single number, string or enumeration's label. None for anything else."""

    def signal(self) -> NDArray[np.int16]: ...


@dataclass(frozen=True)
class Place:
    """Where in the file a read lies."""

    #: The id to use for a read that states none, or cannot be loaded.
    name: str
    #: The member of the root that holds channel_id, context_tags and tracking_id.
    context: bytes
    #: The group with the signal and the read's own attributes, unless that is the context's Raw.
    raw: Node | None = None


class Reader:
    def __init__(self, root: Node, file_name: str) -> None:
        self._root, self._name = root, file_name
        self._runs: dict[tuple[str, float], Run] = {}
        self.places = [
            Place(text(name.removeprefix(b"read_")), name)
            for name in root.members()
            if name.startswith(b"read_")
        ]
        if not self.places and (reads := _optional(_optional(root, b"Raw"), b"Reads")):
            for name in reads.members():
                raw = reads.member(name)
                read_id = (
                    text(raw.attribute(b"read_id")) or f"{PurePath(file_name).stem}_{text(name)}"
                )
                self.places.append(Place(read_id, b"UniqueGlobalKey", raw))
        if not self.places:
            raise ValueError("the file holds no raw signal")

    def run(self, place: Place) -> Run:
        context = self._root.member(place.context)
        _raw(place, context)
        return self._run(context, context.member(b"channel_id"))

    def read(self, place: Place) -> Read:
        context = self._root.member(place.context)
        raw, channel = _raw(place, context), context.member(b"channel_id")
        run = self._run(context, channel)
        pa_offset, range_pa, digitisation = (
            number_or(channel.attribute(name), math.nan)
            for name in (b"offset", b"range", b"digitisation")
        )
        pa_scale = scale_of(range_pa, digitisation)
        check_calibration(pa_offset, pa_scale)
        return Read(
            text(raw.attribute(b"read_id")) or place.name,
            raw.member(b"Signal").signal(),
            run,
            pa_offset,
            pa_scale,
            channel=number_or(channel.attribute(b"channel_number"), 0),
            mux=number_or(raw.attribute(b"start_mux"), 0),
            number=number_or(raw.attribute(b"read_number"), 0),
            start_sample=number_or(raw.attribute(b"start_time"), 0),
            end_reason=text(raw.attribute(b"end_reason")),
            pore_type=text(context.attribute(b"pore_type")),
            minknow_events=number_or(raw.attribute(b"num_minknow_events"), 0),
            open_pore_pa=number_or(raw.attribute(b"open_pore_level"), math.nan),
            file_name=self._name,
        )

    def analysed(self, place: Place) -> tuple[bytes, str]:
        """The path of the group that holds the read's Analyses, and the read's id."""
        if place.raw:
            return b"/", place.name
        stated = self._root.member(place.context).member(b"Raw").attribute(b"read_id")
        return place.context, text(stated) or place.name

    def _run(self, context: Node, channel: Node) -> Run:
        """Every read repeats its run's metadata, which is loaded once for each run id."""
        rate = number_or(channel.attribute(b"sampling_rate"), 0.0)
        tracking = _optional(context, b"tracking_id")
        run_id = text(tracking.attribute(b"run_id")) if tracking else ""
        if not run_id or (run_id, rate) not in self._runs:
            groups = filter(None, (tracking, _optional(context, b"context_tags")))
            stated = [tuple(map(group.attribute, _RUN_KEYS)) for group in groups]
            self._runs[run_id, rate] = _run_of(rate, *stated)
        return self._runs[run_id, rate]


@lru_cache(64)
def _run_of(rate: float, *groups: tuple[Any, ...]) -> Run:
    """Each group has a value or None for each of `RUN_KEYS`. The first that is not empty counts."""
    stated = (zip(RUN_KEYS, map(text, values), strict=True) for values in reversed(groups))
    return run_from(rate, {key: value for pairs in stated for key, value in pairs if value})


def _raw(place: Place, context: Node) -> Node:
    raw = place.raw or _optional(context, b"Raw")
    if not raw or b"Signal" not in raw.members():
        raise ValueError("no raw signal")
    return raw


def _optional(group: Node | None, name: bytes) -> Node | None:
    return group.member(name) if group and name in group.members() else None


def text(value: object) -> str:
    if isinstance(value, bytes):
        return value.partition(b"\0")[0].decode(errors="replace")
    return "" if value is None else str(value)
