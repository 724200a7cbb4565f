"""Reads SLOW5 and its binary form BLOW5, as version 1.0.0 of the SLOW5 specification has them."""

import contextlib
import io
import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from porecall.chemistry import rates_agree
from porecall.readers.compression import MAX_RECORD_BYTES, RECORD_CODECS, SIGNAL_CODECS
from porecall.readers.faults import (
    check_calibration,
    check_length,
    failed_read,
    number_or,
    scale_of,
)
from porecall.readers.runs import Keep, Survey, run_from
from porecall.reads import Read

_MAGIC, _END_MARKER = b"BLOW5\x01", b"5WOLB"
# The version, the record compression, the number of read groups, the signal compression, and the
# length of the text header that follows.
_PREAMBLE = struct.Struct("<6x3BBIB49xI")
_NEWEST_MAJOR_VERSION = 1
_FIXED_FIELDS = struct.Struct("<IddddQ")
_PRIMARY_COLUMNS = 8
_PRIMARY_NAMES = ("read_group", "digitisation", "offset", "range", "sampling_rate")
_CODES = {"float": "f", "double": "d", "char": "B", "enum": "B"} | {
    f"{sign}int{bits}_t": code.upper() if sign else code
    for sign in ("", "u")
    for bits, code in ((8, "b"), (16, "h"), (32, "i"), (64, "q"))
}
#: An integer that is missing is stored as its type's largest.
_MISSING = {code: (1 << 8 * struct.calcsize(code) - code.islower()) - 1 for code in "bBhHiIqQ"}
_BAD_RECORD = (ValueError, struct.error, OverflowError, OSError)


def survey(path: Path) -> Survey:
    with path.open("rb") as file:
        return Survey(tuple(dict.fromkeys(_Reader(file, path.name).runs)), None)


def read(path: Path, skip: int, keep: Keep | None) -> Iterator[Read]:
    with path.open("rb") as file:
        yield from _Reader(file, path.name).reads(skip, keep)


@dataclass(frozen=True)
class _Column:
    """One of the optional fields that follow the signal."""

    name: str
    item: struct.Struct
    is_array: bool
    #: An enumeration's labels, by number.
    labels: dict[int, str]

    @classmethod
    def parse(cls, name: str, kind: str) -> "_Column":
        base, _, labels = kind.replace("*", "").rstrip("}").partition("{")
        if base not in _CODES:
            raise ValueError(f"the header gives the column {name!r} an unknown type, {kind!r}")
        item = struct.Struct("<" + _CODES[base])
        return cls(name, item, "*" in kind, dict(enumerate(labels.split(","))) if labels else {})


class _Reader:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._size = file.seek(0, io.SEEK_END)
        file.seek(0)
        self._binary = file.read(len(_MAGIC)) == _MAGIC
        file.seek(0)
        groups = self._parse_header(io.BytesIO(self._read_preamble()) if self._binary else file)
        self._start = file.tell()
        # The rate belongs to each record, and not every header repeats it.
        rates = [number_or(g.get("sample_frequency") or g.get("sample_rate"), 0.0) for g in groups]
        usual = self._usual_rate(rates)
        if not usual and not any(rates):
            next(self._records(), None)  # Says so if the file is truncated.
            raise ValueError("the file holds no read that can be loaded")
        if usual and len(set(rates)) == 1:
            rates = [usual] * len(rates)
        rates = [rate or usual or max(rates) for rate in rates]
        self.runs = [run_from(rate, group) for rate, group in zip(rates, groups, strict=True)]

    def reads(self, skip: int, keep: Keep | None) -> Iterator[Read]:
        records: Iterator[tuple[int, bytes]] = enumerate(self._records(), 1)
        if keep:
            records = (each for each in records if keep(self._id(*each)))
        for number, record in itertools.islice(records, skip, None):
            fields: dict[str, Any] = {}
            try:
                self._parse(record, fields)
                yield self._read(fields)
            except _BAD_RECORD as error:
                damaged = ValueError("the record is damaged")
                cause = error if type(error) is ValueError else damaged
                yield failed_read(self._id(number, record), self.runs[0], self._name, cause)

    def _id(self, number: int, record: bytes) -> str:
        """A record too damaged to show its id is known by its place."""
        fields: dict[str, Any] = {}
        with contextlib.suppress(*_BAD_RECORD):
            self._parse(record, fields, with_signal=False)
        return fields.get("read_id") or f"{self._name}:{number}"

    def _read_preamble(self) -> bytes:
        """Note the compression methods, and return the text header."""
        preamble = self._file.read(_PREAMBLE.size).ljust(_PREAMBLE.size, b"\xff")
        major, _, _, record_codec, _, signal_codec, length = _PREAMBLE.unpack(preamble)
        if _PREAMBLE.size + length > self._size:
            raise ValueError("the file is truncated within its header")
        if major > _NEWEST_MAJOR_VERSION:
            raise ValueError(f"version {major} of BLOW5 is not supported")
        if record_codec >= len(RECORD_CODECS) or signal_codec >= len(SIGNAL_CODECS):
            raise ValueError("the file uses an unknown compression method")
        self._expand_record = RECORD_CODECS[record_codec]
        self._expand_signal = SIGNAL_CODECS[signal_codec]
        # The signal's stated length is in samples when it is plain, and in bytes when compressed.
        self._signal_unit = 1 if signal_codec else 2
        return self._file.read(length)

    def _parse_header(self, source: BinaryIO) -> list[dict[str, str]]:
        """Note the optional columns, and return each read group's metadata."""
        attributes: dict[str, list[str]] = {}
        kinds: list[str] = []
        while line := source.readline(MAX_RECORD_BYTES):
            key, *values = line.decode("utf-8-sig", "replace").rstrip("\r\n").split("\t")
            if key.startswith("@"):
                attributes[key[1:]] = values
            elif key == "#char*":
                kinds = values[_PRIMARY_COLUMNS - 1 :]
            elif key == "#read_id":
                names = values[_PRIMARY_COLUMNS - 1 :]
                if len(names) != len(kinds) or not line.endswith(b"\n"):
                    break
                self._columns = list(map(_Column.parse, names, kinds))
                groups = itertools.zip_longest(*attributes.values(), fillvalue="")
                return [dict(zip(attributes, group, strict=True)) for group in groups] or [{}]
            elif key and not key.startswith("#"):
                raise ValueError("not a SLOW5 or BLOW5 file, or its header is damaged")
        raise ValueError("the header is truncated or damaged")

    def _usual_rate(self, stated: list[float]) -> float:
        """The sample rate of the first few records, or 0 if none can be loaded."""
        rates: list[float] = []
        with contextlib.suppress(ValueError):  # A truncated file, which reading reports.
            for record in itertools.islice(self._records(), 10):
                fields: dict[str, Any] = {}
                with contextlib.suppress(*_BAD_RECORD):
                    self._parse(record, fields, with_signal=False)
                    rates.append(run_from(fields["sampling_rate"], {}).sample_rate_hz)
                    if rates[-1] in stated:
                        return rates[-1]
        return max(rates, key=rates.count, default=0.0)

    def _records(self) -> Iterator[bytes]:
        file = self._file
        file.seek(self._start)
        if not self._binary:
            while line := file.readline(MAX_RECORD_BYTES):
                if line.strip():
                    # A last line may lack its newline, but then its last field may be cut short.
                    if not line.endswith(b"\n"):
                        raise ValueError("the file is truncated: its last line does not end")
                    yield line.rstrip(b"\r\n")
            return
        while (prefix := file.read(8)) != _END_MARKER:
            size = int.from_bytes(prefix, "little")
            fits = len(prefix) == 8 and 0 < size <= min(self._size, MAX_RECORD_BYTES)
            if not fits or len(record := file.read(size)) < size:
                file.seek(-len(_END_MARKER), io.SEEK_END)
                if file.read() == _END_MARKER:
                    raise ValueError("a record's length is damaged, so the rest cannot be found")
                raise ValueError("the file is truncated: it lacks the end marker")
            yield record

    def _parse(self, record: bytes, fields: dict[str, Any], with_signal: bool = True) -> None:
        """Fill `fields`, so that the id is known even where the rest proves damaged."""
        if self._binary:
            self._parse_binary(self._expand_record(record), fields, with_signal)
        else:
            self._parse_text(record.decode(errors="replace").split("\t"), fields, with_signal)

    def _parse_binary(self, record: bytes, fields: dict[str, Any], with_signal: bool) -> None:
        at = 2 + int.from_bytes(record[:2], "little")
        *primary, length = _FIXED_FIELDS.unpack_from(record, at)
        fields["read_id"] = record[2:at].decode(errors="replace")
        fields.update(zip(_PRIMARY_NAMES, primary, strict=True))
        start = at + _FIXED_FIELDS.size
        at = end = start + length * self._signal_unit
        for column in self._columns:
            if column.is_array:
                size = struct.unpack_from("<Q", record, at)[0] * column.item.size
                fields[column.name] = record[at + 8 : at + 8 + size].decode(errors="replace")
                at += 8 + size
            else:
                (value,) = column.item.unpack_from(record, at)
                if value != _MISSING.get(column.item.format[1]):
                    fields[column.name] = column.labels.get(value, value)
                at += column.item.size
        if at != len(record):
            raise ValueError("the record is not of its stated length")
        if with_signal:
            fields["raw_signal"] = self._expand_signal(record[start:end])

    def _parse_text(self, values: list[str], fields: dict[str, Any], with_signal: bool) -> None:
        fields["read_id"] = values[0][:255]
        if len(values) != _PRIMARY_COLUMNS + len(self._columns):
            raise ValueError("the record has the wrong number of columns")
        fields.update(zip(_PRIMARY_NAMES, [int(values[1]), *map(float, values[2:6])], strict=True))
        for column, value in zip(self._columns, values[_PRIMARY_COLUMNS:], strict=True):
            if value != ".":
                fields[column.name] = column.labels.get(number_or(value, -1), value)
        if with_signal:
            samples = int(values[6])
            check_length(samples)
            signal = np.zeros(0, np.int16)
            if samples:
                signal = np.loadtxt(
                    [values[7].strip() or "."], np.int16, comments=None, delimiter=",", ndmin=1
                )
            if len(signal) != samples:
                raise ValueError("the signal is not of its stated length")
            fields["raw_signal"] = signal

    def _read(self, fields: dict[str, Any]) -> Read:
        if not 0 <= fields["read_group"] < len(self.runs):
            raise ValueError(f"the header lacks read group {fields['read_group']}")
        run = self.runs[fields["read_group"]]
        if not rates_agree(fields["sampling_rate"], run.sample_rate_hz):
            raise ValueError(
                f"sampled at {fields['sampling_rate']:g} Hz in a run of {run.sample_rate_hz} Hz"
            )
        pa_scale = scale_of(fields["range"], fields["digitisation"])
        check_calibration(fields["offset"], pa_scale)
        return Read(
            fields["read_id"],
            fields["raw_signal"],
            run,
            fields["offset"],
            pa_scale,
            channel=number_or(fields.get("channel_number"), 0),
            mux=number_or(fields.get("start_mux"), 0),
            number=number_or(fields.get("read_number"), 0),
            start_sample=number_or(fields.get("start_time"), 0),
            end_reason=str(fields.get("end_reason", "")),
            pore_type=str(fields.get("pore_type", "")),
            minknow_events=number_or(fields.get("num_minknow_events"), 0),
            open_pore_pa=number_or(fields.get("open_pore_level"), math.nan),
            file_name=self._name,
        )
