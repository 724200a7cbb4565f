"""Streams a sequencing summary into sums, so that memory does not grow with the reads."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from porecall.errors import PorecallError
from porecall.report.flow_cells import FLOW_CELLS

#: What a cell holds where there is nothing to say.
BLANK = "-"
#: Qualities and identities, as a percentage, are counted in steps of 1 / STEPS.
STEPS = 100
#: The summary's columns, with the name and type that each has here.
_COLUMNS = {
    "parent_read_id": ("parent", pa.string()),
    "read_id": ("id", pa.string()),
    "state": ("state", pa.string()),
    "reason": ("reason", pa.string()),
    "run_id": ("run", pa.string()),
    "sample_id": ("sample", pa.string()),
    "channel": ("channel", pa.int64()),
    "start_time": ("start_s", pa.float64()),
    "sequence_length_template": ("bases", pa.int64()),
    "mean_qscore_template": ("quality", pa.float64()),
    "barcode_arrangement": ("barcode", pa.string()),
    "alias": ("alias", pa.string()),
    "alignment_genome": ("contig", pa.string()),
    "alignment_identity": ("identity", pa.float64()),
}
_PENDING_ROWS = 100_000
#: Reasons past this many are counted together.
_MAX_REASONS = 100


class Sums:
    """The sums of some columns, for each set of values that the key columns take."""

    def __init__(self, keys: str, summed: str = "reads") -> None:
        self._keys, self._summed = keys.split(), summed.split()
        self._parts: list[Any] = []
        self._room = _PENDING_ROWS

    def add(self, rows: Any) -> None:
        if rows.num_rows:
            self._parts.append(rows.select(self._keys + self._summed))
            self._room -= rows.num_rows
        if self._room < 0:
            self._parts = [summed := self._sum(self._keys)]
            self._room = max(_PENDING_ROWS, summed.num_rows)

    def _sum(self, keys: Sequence[str], **wanted: object) -> Any:
        table = pa.concat_tables(self._parts)
        for key, value in wanted.items():
            table = table.filter(pc.equal(table[key], value))
        sums = table.group_by(keys, use_threads=False).aggregate([(s, "sum") for s in self._summed])
        return sums.rename_columns([name.removesuffix("_sum") for name in sums.column_names])

    def columns(self, keys: str, **wanted: object) -> list[NDArray[Any]]:
        """Those keys, in rising order, and then the sums, of the rows with the `wanted` values."""
        names = keys.split()
        if not self._parts:
            return [np.zeros(0, np.int64) for _ in names + self._summed]
        table = self._sum(names, **wanted).sort_by([(name, "ascending") for name in names])
        return [table[name].to_numpy() for name in names + self._summed]

    def rows(self, keys: str, **wanted: object) -> list[tuple[Any, ...]]:
        return list(zip(*(c.tolist() for c in self.columns(keys, **wanted)), strict=True))


class Tally:
    def __init__(self) -> None:
        #: Of every record. `inputs` counts their parent reads, and `split` those in parts.
        self.fates = Sums("state reason", "reads bases inputs split")
        #: Of every record with a call.
        self.qualities = Sums("state quality_step")
        #: Of every record with a channel. Only written bases count.
        self.channels = Sums("run channel", "written_bases")
        #: The rest are of written records. A start that is not known has the minute -1.
        self.lengths = Sums("bases")
        self.runs = Sums("run sample", "reads bases quality")
        self.minutes = Sums("run minute", "reads bases quality")
        self.barcodes = Sums("barcode alias", "reads bases quality")
        self.contigs = Sums("contig", "reads bases")
        self.identities = Sums("identity_step")


def tally(path: Path) -> Tally:
    result, failures, reasons = Tally(), [], set[str]()
    for rows in _with_figures(_batches(path, list(_COLUMNS)), reasons):
        result.fates.add(rows)
        result.qualities.add(rows.filter(pc.greater(rows["bases"], 0)))
        channel = rows["channel"].to_numpy()
        result.channels.add(rows.filter((channel > 0) & (channel <= FLOW_CELLS[-1].channels)))
        written = rows.filter(pc.equal(rows["state"], "written"))
        for sums in result.lengths, result.runs, result.minutes:
            sums.add(written)
        result.barcodes.add(written.filter(pc.not_equal(written["barcode"], BLANK)))
        aligned = written.filter(pc.not_equal(written["contig"], BLANK))
        result.contigs.add(aligned)
        result.identities.add(aligned.filter(pc.not_equal(aligned["contig"], "*")))
        failures.append(_hashes(rows["id"].filter(pc.equal(rows["state"], "failed"))))
    if len(mended := _mended(path, failures)):
        for rows in _with_figures(_batches(path, list(_COLUMNS)), reasons):
            failed = rows.filter(pc.equal(rows["state"], "failed"))
            stale = failed.filter(_find(mended, _hashes(failed["id"])))
            for name in "reads", "bases", "inputs", "split":
                stale = stale.drop_columns(name).append_column(name, pc.negate(stale[name]))
            result.fates.add(stale)
    return result


def _mended(path: Path, failures: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Those of the failed reads that have another row, from when the job was run again."""
    found = [none := np.zeros(0, np.int64)]
    failed = np.concatenate([none, *failures])
    failed.sort()
    for rows in _batches(path, ["parent_read_id", "read_id", "state"]) if len(failed) else ():
        settled = rows.filter(pc.not_equal(rows["state"], "failed"))
        parents = settled["parent"].filter(pc.not_equal(settled["parent"], settled["id"]))
        found += [h[_find(failed, h)] for h in (_hashes(settled["id"]), _hashes(parents))]
    return np.unique(np.concatenate(found))


def _hashes(ids: Any) -> NDArray[np.int64]:
    return np.fromiter(map(hash, ids.to_numpy()), np.int64, len(ids))


def _find(ordered: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = ordered.take(ordered.searchsorted(wanted), mode="clip") == wanted
    return found


def _batches(path: Path, columns: list[str]) -> Iterator[Any]:
    """A column that the file lacks is all nulls."""
    converting = csv.ConvertOptions(
        column_types={name: kind for name, (_, kind) in _COLUMNS.items()},
        include_columns=columns,
        include_missing_columns=True,
        null_values=[BLANK, "", "nan"],
    )
    reading = csv.ReadOptions(use_threads=False, block_size=2 << 20)
    parsing = csv.ParseOptions(delimiter="\t", quote_char=False)
    try:
        with path.open("rb") as file:
            is_gzip = file.read(2) == b"\x1f\x8b"
        # Arrow's own file, since its threads may outlive the interpreter.
        with pa.input_stream(pa.OSFile(os.fsencode(path)), "gzip" if is_gzip else None) as stream:
            for batch in csv.open_csv(stream, reading, parsing, converting):
                if batch.num_rows:
                    yield pa.table(batch.columns, [_COLUMNS[name][0] for name in columns])
    except pa.ArrowInvalid as error:
        raise PorecallError(f"cannot make the report from {path}: {error}") from None


def _with_figures(batches: Iterator[Any], reasons: set[str]) -> Iterator[Any]:
    """Adds the columns that are summed. `reasons` gathers those that are listed by name."""
    last_parent = ""
    for rows in batches:
        for reason in rows["reason"].unique().to_pylist():
            if len(reasons) < _MAX_REASONS:
                reasons.add(reason)
        is_listed = pc.is_in(rows["reason"], pa.array(reasons))
        parents = rows["parent"].combine_chunks()
        earlier = pa.concat_arrays([pa.array([last_parent]), parents[:-1]])
        last_parent = parents[-1].as_py()
        is_part = pc.not_equal(parents, rows["id"])
        is_first_part = pc.and_(is_part, pc.not_equal(parents, earlier))
        quality, identity, start_s = (
            rows[name].fill_null(0).to_numpy() for name in ("quality", "identity", "start_s")
        )
        figures = {
            "reason": pc.if_else(is_listed, rows["reason"], "other reasons"),
            "reads": np.ones(rows.num_rows, np.int64),
            "inputs": pc.or_(pc.invert(is_part), is_first_part).cast(pa.int64()),
            "split": is_first_part.cast(pa.int64()),
            "written_bases": pc.if_else(pc.equal(rows["state"], "written"), rows["bases"], 0),
            "quality": quality,
            "quality_step": (quality * STEPS + 1e-6).astype(np.int64),
            "identity_step": (identity * 100 * STEPS + 1e-6).astype(np.int64),
            "minute": np.where(start_s > 0, start_s // 60, -1).astype(np.int64),
        }
        filled = {name: rows[name].fill_null(BLANK) for name in ("barcode", "alias", "contig")}
        yield pa.table({name: rows[name] for name in rows.column_names} | filled | figures)
