"""Cuts a called read into excerpts, between windows, so that no site's answer depends on a cut."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from porecall.card import ModelCard
from porecall.modifications.sites import Places, find_sites, place_windows
from porecall.reads import Call, Read
from porecall.scaling import find_scaling
from porecall.segments import Segment

#: Dorado fits a read to a model's levels by this many bases.
GAUGE_SAMPLES = 1000
#: Enough more for the longest k-mer.
GAUGE_BASES = GAUGE_SAMPLES + 20


@dataclass(frozen=True, eq=False)
class Gauge:
    """A read's first bases, and the raw sample in the middle of each."""

    bases: bytes
    signal: NDArray[np.int16]


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Part of a called read, from 5′ to 3′. The contract's `Excerpt` has the rules."""

    segment: Segment
    bases: bytes
    starts: Places
    site_samples: Places
    gauge: Gauge

    @property
    def signal(self) -> NDArray[np.int16]:
        return self.segment.signal


def cut_excerpts(read: Read, call: Call, card: ModelCard) -> tuple[Places, list[Excerpt]]:
    """Give the places of the call's sites, and the excerpts that hold them in order."""
    modifying, bases = card.modifying, call.bases.encode()
    assert modifying
    sites = find_sites(bases, modifying)
    if not len(sites):
        return sites, []
    signal, bounds = _in_order_of_bases(read, call, chunked=modifying.chunk_samples > 0)
    middles = (bounds[:-1] + bounds[1:]) // 2
    site_samples = (bounds if modifying.at_base_start else middles)[sites]
    gauged = modifying.level_base is not None
    gauge = Gauge(bases[: GAUGE_BASES * gauged], signal[middles[: GAUGE_SAMPLES * gauged]])
    shift, scale = _scaling(read, call)
    windows, first_sites = place_windows(site_samples, modifying)
    first_sites = np.append(first_sites, len(sites))
    excerpts = []
    for first, end in _groups(windows, modifying.window_samples, card.segment_samples):
        left = max(windows[first], 0)
        right = min(windows[end - 1] + modifying.window_samples, len(signal))
        opening, closing = bounds.searchsorted((left + 1, right))
        held = slice(max(opening - 1 - modifying.before_bases, 0), closing + modifying.after_bases)
        excerpt = Excerpt(
            Segment(signal[left:right], shift, scale),
            bases[held],
            bounds[:-1][held].clip(left, right) - left,
            site_samples[first_sites[first] : first_sites[end]] - left,
            gauge,
        )
        excerpts.append(excerpt)
    return sites, excerpts


def _in_order_of_bases(read: Read, call: Call, chunked: bool) -> tuple[NDArray[np.int16], Places]:
    """The call's signal from 5′ to 3′, and where in it each base starts and the last one ends."""
    signal = read.signal[call.first_sample : call.end_sample]
    starts = call.starts - call.first_sample
    if not call.model.is_rna:
        return signal, np.append(starts, len(signal))
    # A chunk's sites must lie on its steps, so the part step that now comes first is filled out.
    filling = -len(signal) % call.model.stride if chunked else 0
    signal = np.concatenate([signal[len(signal) - filling :], signal[::-1]])
    return signal, np.append(0, len(signal) - starts[::-1])


def _scaling(read: Read, call: Call) -> tuple[float, float]:
    """The basecaller's shift and scale of the raw signal."""
    if read.is_calibrated:
        return call.shift_pa / read.pa_scale - read.pa_offset, call.scale_pa / read.pa_scale
    return find_scaling(read, call.model.scaling)


def _groups(windows: Places, window_samples: int, limit_samples: int) -> Iterator[tuple[int, int]]:
    """Runs of windows that keep within the limit, both where they lie and laid end to end."""
    first = 0
    while first < len(windows):
        spanned = windows.searchsorted(windows[first] + limit_samples - window_samples, "right")
        end = min(int(spanned), first + limit_samples // window_samples)
        yield first, end
        first = end
