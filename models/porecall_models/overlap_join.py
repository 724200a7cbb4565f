"""Joins segments' calls as the Causalcall paper does: by their overlapping bases, with a vote.

porecall stitches by moves instead. benchmarks/joining.py compares the two.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from porecall_server.base_codes import encode, spell


def join_by_overlaps(calls: Sequence[str]) -> str:
    """Slide each call to its longest common run with the one before, and vote in each column."""
    calls = [call for call in calls if call]
    if not calls:
        return ""
    offsets = [0]
    for last, call in pairwise(calls):
        match = SequenceMatcher(None, last, call, autojunk=False).find_longest_match()
        offsets.append(offsets[-1] + (match.a - match.b if match.size else len(last)))
    first = min(offsets)
    columns = np.concatenate(
        [np.arange(len(call)) + at - first for call, at in zip(calls, offsets, strict=True)]
    )
    votes = np.zeros((columns.max() + 1, 4), np.int32)
    np.add.at(votes, (columns, encode("".join(calls))), 1)
    return spell(votes.argmax(axis=1)).decode()
