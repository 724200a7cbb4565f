"""A call's modifications as SAM's MM, ML and MN tags, and back."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from porecall.reads import Modifications
from porecall.sam_tags import Tags, parse_numbers, spell_numbers

_GROUP = re.compile(r"([ACGTUN])([+-])([a-zA-Z]+|\d+)([.?]?)((?:,\d+)*)")


def to_tags(bases: str, modifications: Sequence[Modifications]) -> Tags:
    """MM counts along the call as it was sequenced, whichever strand a record holds."""
    groups = []
    for each in modifications:
        ranks = _places(bases, each.base).searchsorted(each.positions)
        skips = spell_numbers(np.diff(ranks, prepend=-1) - 1)
        rest = "." if each.rest_unmodified else "?"
        groups += [f"{each.base}{each.strand}{code}{rest}{skips};" for code in each.codes]
    tags: Tags = {"MN": len(bases), "MM": "".join(groups)}
    if all(each.probabilities.shape[1] for each in modifications):
        tags["ML"] = np.concatenate([each.probabilities.T.ravel() for each in modifications])
    return tags


def from_tags(bases: str, tags: Tags) -> tuple[Modifications, ...]:
    """Raises ValueError if the tags do not fit the bases."""
    text = str(tags.get("MM", tags.get("Mm", "")))
    stated = tags.get("ML", tags.get("Ml"))
    if text and tags.get("MN", len(bases)) != len(bases):
        raise ValueError("they were found for a call of another length")
    found, used = [], 0
    for group in filter(None, text.split(";")):
        if not (parts := _GROUP.fullmatch(group)):
            raise ValueError("MM is malformed")
        base, strand, names, rest, skips = parts.groups()
        codes = (names,) if names.isdigit() else tuple(names)
        places = _places(bases, base)
        ranks = (parse_numbers(skips, np.dtype(np.uint32)).astype(np.int64) + 1).cumsum() - 1
        if len(ranks) and ranks[-1] >= len(places):
            raise ValueError("MM counts past the end of the call")
        columns = 0 if stated is None else len(codes)
        count = len(ranks) * columns
        values = np.ravel([] if stated is None else stated)[used : used + count]
        if len(values) < count:
            raise ValueError("ML is shorter than MM")
        used += count
        probabilities = values.astype(np.uint8).reshape(len(ranks), columns)
        found.append(Modifications(base, codes, places[ranks], probabilities, rest != "?", strand))
    return tuple(found)


def _places(bases: str, base: str) -> NDArray[np.int64]:
    if base == "N":
        return np.arange(len(bases))
    return np.flatnonzero(np.frombuffer(bases.encode(), np.uint8) == ord(base.replace("U", "T")))
