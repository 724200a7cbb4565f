"""Reads POD5 files, from the first version of the format on."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import lib_pod5
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from porecall.readers.faults import check_calibration, check_length, failed_read
from porecall.readers.pod5_tables import READS, RUN_INFO, SIGNAL, Tables, load_batch
from porecall.readers.runs import Keep, Survey, run_from
from porecall.reads import Read, Run

#: The reads table has a `num_samples` column from this version of the format on.
_FIRST_WITH_LENGTHS = (0, 0, 32)
#: A batch is 100 chunks of up to 200 kB. A long read's chunks lie among those of its neighbours.
_CACHED_BATCHES = 2
_T = TypeVar("_T")


def survey(path: Path) -> Survey:
    with path.open("rb") as file:
        tables = Tables(file)
        table, runs = _open_reads(tables, ["run_info"]), _Runs(tables)
        used: dict[Run, None] = {}
        reads = 0
        try:
            for found, indices in _batches(table, runs.used_by):
                used.update(dict.fromkeys(found.values()))
                reads += len(indices)
        except Exception:
            if not used:
                raise
            return Survey(tuple(used), None)  # Reading meets the same fault, and reports it.
        return Survey(tuple(used), reads)


def read(path: Path, skip: int, keep: Keep | None) -> Iterator[Read]:
    name = path.name
    with path.open("rb") as file:
        tables = Tables(file)
        table, runs, signals = _open_reads(tables), _Runs(tables), _Signals(tables)
        for count, batch in _batches(table, lambda batch: (len(batch), _rows(batch, runs))):
            if keep:
                kept = [row for row in batch if keep(_format_uuid(row[0]))]
                count, batch = len(kept), iter(kept)
            wanted = itertools.islice(batch, skip, None) if skip < count else ()
            skip = max(0, skip - count)
            for key, rows, samples, *fields in wanted:
                run, pa_offset, pa_scale = fields[:3]
                read_id = _format_uuid(key)
                try:
                    check_calibration(pa_offset, pa_scale)
                    signal = signals.load(key, rows, samples)
                except (ValueError, TypeError, RuntimeError, pa.ArrowException) as error:
                    yield failed_read(read_id, run, name, error)
                else:
                    yield Read(read_id, signal, *fields, name)  # type: ignore[call-arg]


def _open_reads(tables: Tables, columns: list[str] | None = None) -> pa.ipc.RecordBatchFileReader:
    schema = tables.open(READS).schema
    stated = (schema.metadata or {}).get(b"MINKNOW:pod5_version", b"")
    version = tuple(int(part) for part in re.findall(rb"\d+", stated))
    if version >= _FIRST_WITH_LENGTHS and "num_samples" not in schema.names:
        raise ValueError(
            f"the reads table lacks the num_samples column that POD5 {stated.decode()} requires"
        )
    return tables.open(READS, columns)


def _batches(
    table: pa.ipc.RecordBatchFileReader, convert: Callable[[pa.RecordBatch], _T]
) -> Iterator[_T]:
    """Convert every batch that is whole. If any is not, raise its error after the last."""
    fault = None
    for index in range(table.num_record_batches):
        try:
            converted = convert(load_batch(table, index))
        except Exception as error:
            fault = fault or error
        else:
            yield converted
    if fault:
        raise fault


def _rows(batch: pa.RecordBatch, runs: "_Runs") -> Iterator[tuple[Any, ...]]:
    """Each read's id, signal rows and length, then `Read`'s fields from `run` to `open_pore_pa`."""
    names = set(batch.schema.names)

    def column(name: str, member: str = "") -> Iterable[Any]:
        if name not in names:
            raise ValueError(f"the reads table lacks its {name} column")
        array = batch.column(name)
        if array.null_count:
            raise ValueError(f"the reads table has gaps in its {name} column")
        if not pa.types.is_dictionary(array.type):
            return _when_needed(array)
        values = (array.dictionary.field(member) if member else array.dictionary).to_pylist()
        return map(values.__getitem__, _when_needed(array.indices))

    def optional(name: str, default: object) -> Iterable[Any]:
        return column(name) if name in names else [default] * batch.num_rows

    if "pore" in names:  # Before version 3 of the table, these are members of structures.
        offsets, scales = column("calibration", "offset"), column("calibration", "scale")
        channels, wells = column("pore", "channel"), column("pore", "well")
        pore_types, end_reasons = column("pore", "pore_type"), column("end_reason", "name")
    else:
        offsets, scales = column("calibration_offset"), column("calibration_scale")
        channels = column("channel_32bit" if "channel_32bit" in names else "channel")
        wells, pore_types, end_reasons = column("well"), column("pore_type"), column("end_reason")
    used, indices = runs.used_by(batch)
    return zip(
        column("read_id"),
        column("signal"),
        optional("num_samples", None),
        map(used.__getitem__, indices),
        offsets,
        scales,
        channels,
        wells,
        column("read_number"),
        column("start"),
        end_reasons,
        pore_types,
        optional("num_minknow_events", 0),
        optional("open_pore_level", math.nan),
        strict=True,
    )


def _when_needed(array: pa.Array) -> Iterator[Any]:
    """So that skipping a batch costs next to nothing."""
    yield from array.to_pylist()


def _format_uuid(key: bytes) -> str:
    text = key.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


class _Runs:
    """Resolves the reads table's `run_info` column."""

    def __init__(self, tables: Tables) -> None:
        self._rows: dict[str, dict[str, pa.Scalar]] = {}
        self._runs: dict[str, Run] = {}
        if RUN_INFO in tables:
            table = tables.open(RUN_INFO)
            for index in range(table.num_record_batches):
                batch = load_batch(table, index)
                for i in range(batch.num_rows):
                    row = {name: batch.column(name)[i] for name in batch.schema.names}
                    self._rows[row["acquisition_id"].as_py()] = row

    def used_by(self, batch: pa.RecordBatch) -> tuple[dict[int, Run], list[int]]:
        """The runs that a batch refers to, by index, and each read's index."""
        column = batch.column("run_info")
        indices = column.indices.to_pylist()
        return {i: self._resolve(column.dictionary[i]) for i in dict.fromkeys(indices)}, indices

    def _resolve(self, entry: pa.Scalar) -> Run:
        if isinstance(entry, pa.StructScalar):  # Before version 3, the entry is the whole row.
            return _run(dict(entry.items()))
        key = entry.as_py()
        if key not in self._runs:
            if key not in self._rows:
                raise ValueError(f"reads refer to the run {key!r}, which the file does not hold")
            self._runs[key] = _run(self._rows[key])
        return self._runs[key]


def _run(row: dict[str, pa.Scalar]) -> Run:
    fields: dict[str, str] = {}
    for value in row.values():
        if pa.types.is_map(value.type):
            fields.update(pair for pair in value.as_py() or () if pair[1])
    for name, value in row.items():
        if pa.types.is_timestamp(value.type) and value.value:
            fields[name] = str(value.value / 1000)  # as_py() would need a time zone database.
        elif pa.types.is_string(value.type) and value.as_py():
            fields[name] = value.as_py()
    return run_from(row["sample_rate"].as_py(), fields)


class _Signals:
    """The signal table, in which a read's signal is one or more rows."""

    def __init__(self, tables: Tables) -> None:
        self._table = tables.open(SIGNAL)
        self._compressed = pa.types.is_large_binary(self._table.schema.field("signal").type)
        self._cached: dict[int, list[tuple[bytes, NDArray[Any], int]] | str] = {}
        self._batches = self._table.num_record_batches
        # Every batch but the last has the same number of rows.
        sizes = _batches(tables.open(SIGNAL, ["samples"]), len)
        self._batch_rows = max(next(sizes, 0), 1)

    def _batch(self, index: int) -> list[tuple[bytes, NDArray[Any], int]] | str:
        if index not in self._cached:
            if len(self._cached) == _CACHED_BATCHES:  # Make room first, to keep the peak low.
                del self._cached[next(iter(self._cached))]
            self._cached[index] = _chunks(self._table, index)
        self._cached[index] = self._cached.pop(index)
        return self._cached[index]

    def load(self, key: bytes, rows: list[int], samples: int | None) -> NDArray[np.int16]:
        parts = []
        total = 0
        for row in rows:
            index, within = divmod(row, self._batch_rows)
            chunks = self._batch(index) if index < self._batches else []
            if isinstance(chunks, str):
                raise ValueError(chunks)
            if within >= len(chunks) or chunks[within][0] != key:
                raise ValueError("the signal table lacks part of this read")
            _, data, length = chunks[within]
            check_length(total := total + length)
            if not self._compressed:
                parts.append(data.copy())
            elif length:
                parts.append(np.empty(length, np.int16))
                lib_pod5.decompress_signal(data, parts[-1])
        signal = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int16), *parts])
        if len(signal) != total or samples not in (None, total):
            raise ValueError("the signal is not of its stated length")
        return signal


def _chunks(
    table: pa.ipc.RecordBatchFileReader, index: int
) -> list[tuple[bytes, NDArray[Any], int]] | str:
    """A batch's rows as read id, data and samples, or else what is wrong with the batch."""
    try:
        batch = load_batch(table, index)
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # The disk's fault. Arrow's own have no number.
            raise
        return f"part of the signal table is damaged: {error}"
    signal = batch.column("signal")
    if not len(signal):
        return []
    buffers = signal.buffers()
    offsets = np.frombuffer(buffers[1], np.int64, len(signal) + 1).tolist()
    dtype = np.dtype(np.uint8 if pa.types.is_large_binary(signal.type) else np.int16)
    data = np.frombuffer(buffers[-1] or b"", dtype, offsets[-1])
    return list(
        zip(
            batch.column("read_id").to_pylist(),
            [data[start:end] for start, end in itertools.pairwise(offsets)],
            batch.column("samples").to_pylist(),
            strict=True,
        )
    )
