"""Trims the noise of a mux change, and splits reads that hold more than one molecule.

The figures are Dorado's (`read_utils.cpp` and `splitter/`), except where a comment says otherwise.
"""

import hashlib
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from porecall.card import PicoampScaling
from porecall.reads import Call, Outcome, Read, Record
from porecall.steps.kits import SEQUENCES, primers_of
from porecall.steps.matching import Rows, encode, find_inside
from porecall.steps.records import Written, rewrite

_MUX_CHANGES = ("mux_change", "unblock_mux_change")
#: How much a base of each quality speaks for keeping the end of a read.
_WORTH = np.array([-1] * 8 + [1] * 5 + [10] * 243, np.int8)
_MUX_MIN_READ_BASES = 100
_MUX_MIN_CUT_BASES = 5
_MUX_MIN_KEPT_FRACTION = 0.3

#: An adapter this near the start of a molecule is its own.
_OWN_ADAPTER_BASES = 200
#: The edits allowed in an inner adapter: alone, after a spike, and after an open pore. Dorado has
#: only the second. By chance, the first matches about once in 1,000 M bases.
_EDITS_ALONE, _EDITS_AFTER_SPIKE, _EDITS_AFTER_OPEN_PORE = 3, 4, 6
#: A spike is this many of the model's deviations high, among poor bases just before the adapter.
_SPIKE_LEVEL, _SPIKE_LEVEL_PICOAMP_MODELS = 2.4, 2.8
_SPIKE_SEARCH_BASES = 40
_SPIKE_BASES, _SPIKE_MAX_QUALITY = 5, 10
#: An open pore passes about twice a strand's current, and for longer than an electrical glitch.
_OPEN_PORE_RATIO, _OPEN_PORE_SAMPLES = 1.8, 3

_TRANSPOSASE = SEQUENCES.primers["transposase"]
_TRANSPOSASE_EDITS = 11
#: A rapid kit's adapter is called well only as far as its chemical link to the transposase's.
_RAPID_ADAPTER = SEQUENCES.adapter[:14]
_RAPID_SEARCH_BASES = 100


def split(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Calls that cannot be placed in a signal are left as they are."""
    return rewrite(outcomes, _split)


def _split(written: list[Written]) -> list[tuple[Record, ...]]:
    written = [_trim_mux_change(each) for each in written]
    cuts = defaultdict[int, list[int]](list)
    for index, start, edits in sorted(_inner_adapters(written)):
        read, _, call = written[index]
        if start >= _OWN_ADAPTER_BASES + (cuts[index][-1] if cuts[index] else 0):
            cuts[index] += _join(read, call, start, edits)
    return [
        _children(each, cuts[index]) if cuts.get(index) else (each.record,)
        for index, each in enumerate(written)
    ]


def _is_placed(read: Read, call: Call) -> bool:
    return len(call.starts) == len(call.bases) > 0 and call.starts[-1] < len(read.signal)


def _trim_mux_change(written: Written) -> Written:
    """Drop the last bases to be called, as far back as they are mostly poor."""
    read, record, call = written
    length = len(call.qualities)
    if read.end_reason not in _MUX_CHANGES or length < _MUX_MIN_READ_BASES:
        return written
    latest_first = call.qualities if call.model.is_rna else call.qualities[::-1]
    worth = _WORTH[latest_first].cumsum()
    kept = int(worth[::-1].argmin())
    plausible = _MUX_MIN_KEPT_FRACTION * length <= kept <= length - _MUX_MIN_CUT_BASES
    if worth.min() >= 0 or not plausible or not _is_placed(read, call):
        return written
    call = call.slice(length - kept, length) if call.model.is_rna else call.slice(0, kept)
    return Written(read, replace(record, call=call), call)


def _inner_adapters(written: list[Written]) -> Iterator[tuple[int, int, int]]:
    """Yield a call's index, about where an adapter starts in it, and that adapter's edits."""
    skipped = _OWN_ADAPTER_BASES
    insides = [
        call.bases[skipped:] if _is_placed(read, call) and not call.model.is_rna else ""
        for read, _, call in written
    ]
    for index, end, edits in find_inside(insides, SEQUENCES.adapter, _EDITS_AFTER_OPEN_PORE):
        yield index, skipped + end - len(SEQUENCES.adapter), edits
    rapid = [
        bases if _TRANSPOSASE in primers_of(each.read.run.kit) else ""
        for each, bases in zip(written, insides, strict=True)
    ]
    for index, end, _ in find_inside(rapid, _TRANSPOSASE.stem, _TRANSPOSASE_EDITS):
        # Phage Mu has the transposase's sequence too, so there must be an adapter before it.
        first = skipped + end - len(_TRANSPOSASE.stem) - _RAPID_SEARCH_BASES
        before = written[index].call.bases[first : first + _RAPID_SEARCH_BASES]
        (found_edits,), (found_end,) = Rows(encode(before)[None]).search(_RAPID_ADAPTER)
        # So short a piece matches more easily, which one more edit makes up for.
        yield index, first + int(found_end) - len(_RAPID_ADAPTER), int(found_edits) + 1


def _join(read: Read, call: Call, adapter_start: int, edits: int) -> list[int]:
    """The base where a new molecule starts, if the signal bears the adapter out."""
    first = adapter_start - _SPIKE_SEARCH_BASES
    starts = call.starts[first : adapter_start + 1]
    current_pa = (read.signal[starts[0] : starts[-1] + 1] + float(read.pa_offset)) * read.pa_scale
    qualities = call.qualities[first : adapter_start + _SPIKE_BASES]
    is_poor = np.convolve(qualities, np.ones(_SPIKE_BASES), "valid") < (
        _SPIKE_BASES * _SPIKE_MAX_QUALITY
    )
    peaks_pa = np.where(is_poor, np.maximum.reduceat(current_pa, starts - starts[0]), -np.inf)
    picoamps = isinstance(call.model.scaling, PicoampScaling)
    level = _SPIKE_LEVEL_PICOAMP_MODELS if picoamps else _SPIKE_LEVEL
    if not peaks_pa.max() > call.shift_pa + level * call.scale_pa:
        return [adapter_start] if edits <= _EDITS_ALONE else []
    is_open = np.sum(current_pa > _OPEN_PORE_RATIO * np.median(current_pa)) >= _OPEN_PORE_SAMPLES
    allowed = _EDITS_AFTER_OPEN_PORE if is_open else _EDITS_AFTER_SPIKE
    return [first + int(peaks_pa.argmax())] if edits <= allowed else []


def _children(parent: Written, cuts: list[int]) -> tuple[Record, ...]:
    _, record, call = parent
    parts = (call.slice(start, end) for start, end in pairwise([0, *cuts, len(call.bases)]))
    return tuple(
        replace(
            record,
            read_id=_child_id(record.read_id, number),
            call=part,
            offset_samples=part.first_sample,
        )
        for number, part in enumerate(parts)
    )


def _child_id(parent_id: str, number: int) -> str:
    """The id that Dorado gives the same child."""
    digest = hashlib.sha256(f"{parent_id}{number}".encode(errors="surrogatepass")).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4))
