"""Aligns a call to its true bases."""

import re
from dataclasses import dataclass
from typing import Literal

import edlib
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Columns:
    """For each column, the place of its base in the call and in the truth, or of the next one."""

    in_call: NDArray[np.bool_]
    in_truth: NDArray[np.bool_]
    right: NDArray[np.bool_]
    call_at: NDArray[np.int64]
    truth_at: NDArray[np.int64]


def align(call: bytes, truth: bytes, within: Literal["call", "truth"]) -> Columns:
    """Leave out the ends of whichever is longer, as `within` says."""
    query, target = (truth, call) if within == "call" else (call, truth)
    found = edlib.align(query, target, "HW", "path")
    runs = re.findall(r"(\d+)(.)", found["cigar"] or "")
    kinds = np.frombuffer("".join(kind * int(count) for count, kind in runs).encode(), "S1")
    in_query, in_target = kinds != b"D", kinds != b"I"
    query_at = in_query.cumsum() - in_query
    target_at = in_target.cumsum() - in_target + (found["locations"][0][0] or 0)
    if within == "call":
        return Columns(in_target, in_query, kinds == b"=", target_at, query_at)
    return Columns(in_query, in_target, kinds == b"=", query_at, target_at)
