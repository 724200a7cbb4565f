"""Loads the call that Albacore or Guppy stored in a FAST5 file. Only the worker imports this."""

import contextlib
from dataclasses import replace

import h5py
import numpy as np
from numpy.typing import NDArray

from porecall.readers.fast5_layout import text
from porecall.readers.sequence_files import Entry, parse_fastq, starts_of

#: Guppy before version 3 does not record its stride.
_OLD_STRIDE = 2


def stored_call(owner: h5py.Group, read_id: str) -> Entry | None:
    """The latest call below a read's group, with its starts if it has moves that fit it."""
    analyses = owner.get("Analyses", {})
    for name in sorted((one for one in analyses if one.startswith("Basecall_")), reverse=True):
        if "BaseCalled_template/Fastq" in (analysis := analyses[name]):
            fastq = analysis["BaseCalled_template/Fastq"][()]
            if entry := parse_fastq(fastq.encode() if isinstance(fastq, str) else bytes(fastq)):
                starts = None
                # Without its moves, the call can still be placed.
                with contextlib.suppress(KeyError, ValueError, TypeError, IndexError, OSError):
                    starts = _starts(owner, analysis, len(entry.bases))
                return replace(entry, name=read_id, starts=starts)
    return None


def _starts(owner: h5py.Group, analysis: h5py.Group, bases: int) -> NDArray[np.int64] | None:
    template = analysis["BaseCalled_template"]
    if "Move" in template:
        named = text(analysis.attrs.get("segmentation", "Segmentation_000")).split("/")[-1]
        first = owner[f"Analyses/{named}/Summary/segmentation"].attrs["first_sample_template"]
        stride = analysis["Summary/basecall_1d_template"].attrs.get("block_stride", _OLD_STRIDE)
        return starts_of(template["Move"][()], int(stride), int(first), bases)
    events = template["Events"].fields(["start", "move"])[()]
    # Albacore 1 counts seconds since the run began.
    if (
        events["start"].dtype.kind == "f"
        or not 0 <= events["move"].min() <= events["move"].max() < 9
    ):
        return None
    starts = events["start"].astype(np.int64).repeat(events["move"].astype(np.int64))
    # The first event spells a whole k-mer, and each move adds a base at its far end.
    extra = bases - len(starts)
    return np.pad(starts, (extra // 2, extra - extra // 2), "edge") if 0 <= extra < 9 else None
