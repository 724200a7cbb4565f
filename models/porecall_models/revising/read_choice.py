"""Chooses the reads that a reviser learns from: thinly over a genome, all in a region, or both."""

import re
from collections import Counter
from collections.abc import Sequence

from porecall.errors import UsageError
from porecall_models.config import Pairs
from porecall_models.dataset import Source, Stretch

#: The paper's low coverage.
_BIN_BASES, _READS_A_BIN = 5000, 2
_REGION = re.compile(r"(.+?)(?::([\d,]+)-([\d,]+))?")


def choose_reads(stretches: Sequence[Stretch], pairs: Pairs) -> list[Stretch]:
    if pairs.reads == "all":
        return list(stretches)
    sources = list({_mapping(one.source): one.source for one in stretches}.values())
    if not all(source.contig_end for source in sources):
        raise UsageError("this dataset does not say where its reads map; prepare it again")
    chosen = [] if pairs.reads == "region" else _low_coverage(sources)
    if pairs.reads != "low_coverage":
        chosen += _in_region(sources, pairs.region)
    kept = set(map(_mapping, chosen))
    return [one for one in stretches if _mapping(one.source) in kept]


def _mapping(source: Source) -> tuple[str, str, int]:
    return source.read_id, source.contig, source.contig_start


def _low_coverage(sources: Sequence[Source]) -> list[Source]:
    """Take a read while most of what it covers has room for it."""
    depth, chosen = Counter[tuple[str, int]](), []
    for source in sources:
        first, last = source.contig_start // _BIN_BASES, (source.contig_end - 1) // _BIN_BASES
        bins = [(source.contig, index) for index in range(first, last + 1)]
        if 2 * sum(depth[one] < _READS_A_BIN for one in bins) > len(bins):
            depth.update(bins)
            chosen.append(source)
    return chosen


def _in_region(sources: Sequence[Source], region: str) -> list[Source]:
    if not (found := _REGION.fullmatch(region.strip())):
        raise UsageError("set pairs.region to a contig, or to CONTIG:FIRST-LAST")
    first, last = (int(f"0{text}".replace(",", "")) for text in found.groups("")[1:])
    chosen = [
        source
        for source in sources
        if source.contig == found[1]
        and (not found[3] or (first <= source.contig_end and source.contig_start < last))
    ]
    if not chosen:
        raise UsageError(f"none of the dataset's training reads lies in the region {region}")
    return chosen
