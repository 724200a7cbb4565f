"""Simulates the sequencing summary of a barcoded and aligned run, of any size."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from porecall.reads import LOW_QUALITY


def simulated_rows(count, first=0, channels=512, run="4f6a0c1e", barcodes=8):
    """The columns that the report reads, with others for their bulk."""
    rng, cell = np.random.default_rng([first, count]), np.random.default_rng(channels)
    vigour = cell.gamma(4, size=channels) * (cell.random(channels) > 0.08)
    hours = np.minimum(rng.exponential(22, count), 72 * rng.random(count) + 30) % 72
    quality = np.where(
        rng.random(count) < 0.1, rng.normal(7, 1.6, count), rng.normal(18.5, 3, count)
    )
    quality = np.maximum(quality - hours / 40, 2).round(6)
    is_short = rng.random(count) < 0.01
    is_written = ~is_short & (quality >= 9)
    shares = cell.gamma(6, size=barcodes + 1)
    names = np.array(["unclassified", *(f"barcode{n + 1:02}" for n in range(barcodes))])
    barcode = rng.choice(names, count, p=shares / shares.sum())
    contig = rng.choice(
        ["chromosome", "plasmid_1", "plasmid_2", "*"], count, p=[0.9, 0.05, 0.03, 0.02]
    )
    errors = 10 ** (-rng.normal(quality, 1) / 10)
    ids = pc.utf8_lpad(pa.array(np.arange(first, first + count)).cast(pa.string()), 36, "0")
    columns = {
        "input_filename": np.full(count, f"FAX00000_{run}_0.pod5"),
        "parent_read_id": ids,
        "read_id": ids,
        "run_id": np.full(count, run),
        "channel": rng.choice(channels, count, p=vigour / vigour.sum()) + 1,
        "start_time": (hours * 3600).round(6),
        **{name: rng.random(count).round(6) for name in ("duration", "template_duration")},
        "sequence_length_template": ~is_short * (rng.gamma(1.4, 5500, count).astype(int) + 50),
        "mean_qscore_template": ~is_short * quality,
        "sample_id": np.full(count, "simulated"),
        "end_reason": np.full(count, "signal_positive"),
        "state": np.where(is_written, "written", "filtered"),
        "reason": np.where(is_written, "-", np.where(is_short, "too short", LOW_QUALITY)),
        "barcode_arrangement": barcode,
        "alias": np.full(count, "-"),
        "alignment_genome": contig,
        "alignment_identity": np.where(contig == "*", 0, np.maximum(1 - errors, 0.6)).round(6),
    }
    return pa.table(columns)


def write_rows(path, tables):
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for table in tables:
            if not file.tell():
                file.write("\t".join(table.column_names).encode() + b"\n")
            csv.write_csv(table, file, options)
    return path
