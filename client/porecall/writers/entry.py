"""One record as every format sees it: its name, its place in time and signal, and its tags."""

from datetime import timedelta
from typing import Any

import numpy as np

from porecall.reads import Call, Read, Record
from porecall.writers import escaping
from porecall.writers.header import ReadGroup, timestamp

#: A tag's name and type as SAM spells them, such as "qs:f:", and its value.
Tag = tuple[str, Any]
_MAX_INT = 2**31 - 1
#: Sequencing lasts days. A later start comes from a damaged file, and may not fit in a date.
_MAX_START_S = 10 * 365 * 86400
_MAX_PHRED = 93
_PHRED_LETTERS = bytes(33 + min(phred, _MAX_PHRED) for phred in range(256))


class Entry:
    def __init__(self, read: Read, record: Record) -> None:
        self.read, self.record = read, record
        call = record.call
        self.parent = self.name = escaping.name(read.read_id)
        #: Where the record's signal starts in the read's. It is above 0 only for part of a read.
        self.offset = 0
        self.is_part = record.read_id != read.read_id
        if self.is_part:
            self.name = escaping.name(record.read_id)
            self.offset = call.first_sample if call else 0
        #: The bases come from these samples, counted from `offset`.
        self.first_sample = call.first_sample - self.offset if call else 0
        self.end_sample = call.end_sample - self.offset if call else len(read.signal)
        self.mean_quality = call.mean_quality if call else 0.0
        rate = read.run.sample_rate_hz
        #: Counted from the start of the acquisition.
        self.start_s = _clamp(read.start_sample + self.offset, _MAX_START_S * rate) / rate
        self.duration_s = self.end_sample / rate

    def start_time(self) -> str:
        return timestamp(self.read.run.acquisition_start + timedelta(seconds=self.start_s))

    def tags(self, call: Call, group: ReadGroup, with_moves: bool) -> list[Tag]:
        """Dorado's tags, in its order."""
        read = self.read
        tags: list[Tag] = [
            ("qs:f:", self.mean_quality),
            ("du:f:", self.duration_s),
            ("ns:i:", self.end_sample),
            ("ts:i:", self.first_sample),
            ("mx:i:", _clamp(read.mux)),
            ("ch:i:", _clamp(read.channel)),
            ("st:Z:", self.start_time()),
            ("rn:i:", -1 if self.is_part else _clamp(read.number)),
            ("fn:Z:", escaping.value(read.file_name)),
            ("sm:f:", call.shift_pa),
            ("sd:f:", call.scale_pa),
            ("sv:Z:", call.model.scaling.__struct_config__.tag),
            ("dx:i:", 0),
            ("RG:Z:", group.id),
        ]
        if self.is_part:
            tags += [("pi:Z:", self.parent), ("sp:i:", self.offset)]
        if call.revised is not None:
            tags.append(("rv:i:", int(call.revised)))
        if with_moves and len(call.starts) == len(call.bases):
            tags.append(("mv:B:", (call.model.stride, call.moves)))
        if read.pore_type:
            tags.append(("po:Z:", escaping.value(read.pore_type)))
        if read.end_reason:
            tags.append(("er:Z:", escaping.value(read.end_reason)))
        tags.append(("me:i:", _clamp(read.minknow_events)))
        return tags


def quality_letters(call: Call) -> str:
    return call.qualities.astype(np.uint8, copy=False).tobytes().translate(_PHRED_LETTERS).decode()


def _clamp(number: int, highest: int = _MAX_INT) -> int:
    return number if 0 <= number <= highest else 0 if number < 0 else highest
