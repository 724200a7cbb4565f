"""Fits a pore model to labelled signal, by turns estimating levels and aligning to them anew."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from porecall.errors import UsageError
from porecall_models.dataset import Stretch
from porecall_models.simulate.pore import BASES_BEFORE, KMER_BASES, VERSION, Pore
from porecall_server.base_codes import kmer_codes
from porecall_server.signal_align import align_signal

_KMERS = 4**KMER_BASES
_FEWEST_BASES = 10 * _KMERS
_LONGEST_DWELL_SAMPLES = 250
#: A base's first and last samples are partly its neighbours', so briefer bases say too little.
_SETTLED_DWELL_SAMPLES = 4
#: A base beyond either of these holds a spike or a blockage, which would swamp its k-mer's mean.
_SPIKE_VARIANCE, _SPIKE_LEVEL = 0.5, 4.0
#: A rare k-mer leans on the value of its inner bases, which counts as this many observations.
_PRIOR_WEIGHT = 3.0


@dataclass(frozen=True, eq=False)
class _Aligned:
    #: On the levels' scale.
    signal: NDArray[np.float64]
    kmers: NDArray[np.int64]
    #: Base i lies on signal[bounds[i] : bounds[i + 1]].
    bounds: NDArray[np.int64]


def fit_pore(stretches: Sequence[Stretch], origin: str, realignments: int = 2) -> Pore:
    """Start from the stretches' own alignment, and then rely on nothing but the fitted levels."""
    bases = sum(len(stretch.bases) for stretch in stretches)
    if bases < _FEWEST_BASES:
        raise UsageError(f"a level table needs {_FEWEST_BASES:,} labelled bases, not {bases:,}")
    pore = _estimate(map(_as_labelled, stretches), origin)
    for _ in range(realignments):
        pore = _estimate(_realigned(stretches, pore), origin)
    return pore


def _as_labelled(stretch: Stretch) -> _Aligned:
    return _Aligned(
        (stretch.signal - stretch.source.fitted_shift) / stretch.source.fitted_scale,
        kmer_codes(stretch.bases, KMER_BASES, BASES_BEFORE),
        np.insert(stretch.dwells.cumsum(dtype=np.int64), 0, 0),
    )


def _realigned(stretches: Sequence[Stretch], pore: Pore) -> Iterator[_Aligned]:
    levels, _ = pore.tables
    for stretch in stretches:
        old = _as_labelled(stretch)
        if new := align_signal(stretch.signal, levels[old.kmers], old.bounds[:-1]):
            yield _Aligned((stretch.signal - new.shift) / new.scale, old.kmers, new.bounds)


def _estimate(stretches: Iterable[_Aligned], origin: str) -> Pore:
    totals = np.zeros((5, _KMERS))
    dwell_counts = np.zeros(_LONGEST_DWELL_SAMPLES + 1, np.int64)
    for stretch in stretches:
        # The k-mers at either end reach beyond the known bases.
        kmers, bounds = (a[KMER_BASES:-KMER_BASES] for a in (stretch.kmers, stretch.bounds))
        dwells = np.diff(bounds)
        dwell_counts += np.bincount(dwells, minlength=len(dwell_counts))[: len(dwell_counts)]
        settled = dwells >= _SETTLED_DWELL_SAMPLES
        firsts, ends = bounds[:-1][settled] + 1, bounds[1:][settled] - 1
        sums = np.cumsum([stretch.signal, stretch.signal**2], axis=1)
        samples = ends - firsts
        means, squares = (sums[:, ends - 1] - sums[:, firsts - 1]) / samples
        variances = (squares - means**2) * samples / (samples - 1)
        terms = (np.ones(len(means)), means, means**2, variances, variances / samples)
        calm = (variances < _SPIKE_VARIANCE) & (np.abs(means) < _SPIKE_LEVEL)
        totals += [np.bincount(kmers[settled], term * calm, _KMERS) for term in terms]
    counts, means, squares, variances, variances_of_means = totals
    if not counts.any():
        raise UsageError("no labelled bases fit their signal")
    levels = _kmer_means(means, counts)
    scatter = np.sum(squares - 2 * levels * means + levels**2 * counts - variances_of_means)
    unit = levels.std()
    return Pore(
        version=VERSION,
        origin=origin,
        levels=((levels - levels.mean()) / unit).round(3).tolist(),
        noise=(np.sqrt(_kmer_means(variances, counts).clip(0)) / unit).round(3).tolist(),
        level_deviation=round(float(np.sqrt(max(scatter, 0) / counts.sum()) / unit), 3),
        dwell_counts=dwell_counts.tolist(),
    )


def _kmer_means(sums: NDArray[np.float64], counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each k-mer's mean, drawn towards that of the k-mers with the same inner bases."""
    sums, counts = sums.reshape(4, -1, 4), counts.reshape(4, -1, 4)
    inner_sums, inner_counts = (a.sum(axis=(0, 2), keepdims=True) for a in (sums, counts))
    prior = (inner_sums + sums.sum() / counts.sum()) / (inner_counts + 1)
    return np.ravel((sums + _PRIOR_WEIGHT * prior) / (counts + _PRIOR_WEIGHT))
