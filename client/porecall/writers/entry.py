"""One record as every format sees it: its name, its place in time and signal, and its tags."""

from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from porecall import modification_tags
from porecall.reads import UNCLASSIFIED, Call, Read, Record
from porecall.sam_tags import Tags
from porecall.writers import escaping
from porecall.writers.header import barcode_label, timestamp

_MAX_INT = 2**31 - 1
_MAX_INT8 = 127
#: Sequencing lasts days. A later start comes from a damaged file, and may not fit in a date.
_MAX_START_S = 10 * 365 * 86400
_MAX_PHRED = 93
_PHRED_LETTERS = bytes(33 + min(phred, _MAX_PHRED) for phred in range(256))


class Entry:
    def __init__(self, read: Read, record: Record) -> None:
        self.read, self.record = read, record
        call = record.call
        #: The input's read. An existing call that was split off another has that as its `parent`.
        self.source = self.parent = self.name = escaping.name(read.read_id)
        if read.existing and "pi" in read.existing.tags:
            self.parent = escaping.name(str(read.existing.tags["pi"]))
        self.is_part = record.read_id != read.read_id
        if self.is_part:
            self.name = escaping.name(record.read_id)
        #: Where the record's signal starts in the read's.
        self.offset = record.offset_samples
        #: The bases come from these samples, counted from `offset`.
        self.first_sample = call.first_sample - self.offset if call else 0
        self.end_sample = (call.end_sample if call else len(read.signal)) - self.offset
        self.mean_quality = call.mean_quality if call else 0.0
        #: `start_s` counts from the start of the acquisition.
        if read.existing:
            self.rate_hz, self.start_s = read.existing.sample_rate_hz, read.existing.start_s
        else:
            self.rate_hz = rate = read.run.sample_rate_hz
            self.start_s = _clamp(read.start_sample + self.offset, _MAX_START_S * rate) / rate
        self.duration_s = self.end_sample / self.rate_hz

    def start_time(self) -> str:
        return timestamp(self.read.run.acquisition_start + timedelta(seconds=self.start_s))

    def tags(self, call: Call, group_id: str, with_moves: bool) -> Tags:
        """Dorado's tags, or those that an existing call came with."""
        read, barcode = self.read, self.record.barcode
        if read.existing:
            tags = read.existing.tags | {"qs": self.mean_quality}
        else:
            tags = {
                "qs": self.mean_quality,
                "mx": _clamp(read.mux),
                "ch": _clamp(read.channel),
                "st": self.start_time(),
                "rn": -1 if self.is_part else _clamp(read.number),
                "fn": escaping.value(read.file_name),
                "sm": float(call.shift_pa),
                "sd": float(call.scale_pa),
                "sv": call.model.scaling.__struct_config__.tag,
                "dx": 0,
                "me": _clamp(read.minknow_events),
            }
            if read.pore_type:
                tags["po"] = escaping.value(read.pore_type)
            if read.end_reason:
                tags["er"] = escaping.value(read.end_reason)
        if group_id:
            tags["RG"] = group_id
        if self.is_part:
            tags["pi"], tags["sp"] = self.parent, self.offset
        if call.revised is not None:
            tags["rv"] = int(call.revised)
        if barcode is UNCLASSIFIED:
            tags.pop("BC", None)
        elif barcode:
            tags["BC"] = barcode_label(barcode)
        return tags | self.tags_of_bases(call, with_moves)

    def tags_of_bases(self, call: Call, with_moves: bool) -> Tags:
        """Those that change when a call is cut."""
        tags: Tags = {}
        has_starts = len(call.starts) == len(call.bases)
        if has_starts or not self.read.existing:
            tags["ts"], tags["ns"] = call.first_sample - self.offset, call.end_sample - self.offset
            if duration_s := tags["ns"] / self.rate_hz:
                tags["du"] = duration_s
        if has_starts and (with_moves or self.read.existing):
            stride = call.model.stride
            kind = "i1" if stride <= _MAX_INT8 else "<i2"
            tags["mv"] = np.concatenate([[stride], call.moves], dtype=kind, casting="unsafe")
        if call.modifications:
            tags |= modification_tags.to_tags(call.bases, call.modifications)
        return tags


def quality_letters(qualities: NDArray[np.uint8]) -> str:
    return qualities.astype(np.uint8, copy=False).tobytes().translate(_PHRED_LETTERS).decode()


def _clamp(number: int, highest: int = _MAX_INT) -> int:
    return number if 0 <= number <= highest else 0 if number < 0 else highest
