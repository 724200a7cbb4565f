"""Draws augmented chunks from a dataset. A batch depends on the seed and its step alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from porecall.errors import UsageError
from porecall_models.config import Config
from porecall_models.dataset import Stretch
from porecall_models.mutation import Mutator
from porecall_server.arrays import Floats, Ints
from porecall_server.base_codes import kmer_codes
from porecall_server.kernels.vector import kernel

#: A chunk's label runs on this many bases beyond each end of its signal.
MARGIN_BASES = 24
#: A splice needs a clear step between two bases that both lie on their levels.
_SPLICE_STEP, _SPLICE_RESIDUAL, _SPLICE_DWELL = 0.5, 0.3, 3
#: It joins reads of nearly one speed, since a network judges a dwell by those around it.
_SPLICE_PACE, _SPLICE_TRIES = 0.1, 4
#: Long enough that a k-mer which recurs is the same locus again.
_LOCUS_KMER = 18


@dataclass(frozen=True, eq=False)
class Batch:
    #: [chunks, samples], scaled as the network sees it.
    signal: Floats
    #: [chunks, any]: the bases of each chunk and its margins, then padding.
    bases: NDArray[np.uint8]
    #: [chunks, samples]: the index in `bases` of the base that each sample was aligned to.
    positions: NDArray[np.int32]


class _Corpus(NamedTuple):
    """All stretches end to end. Apart from the signal, each array has an entry for each base."""

    #: On the level table's scale.
    signal: Floats
    bases: NDArray[np.uint8]
    starts: Ints
    weights: Floats
    #: Its stretch's mean logarithm of dwells.
    paces: Floats
    #: How many samples its stretch has left, from the base's start.
    remaining: Ints
    #: The places where signal can be spliced, sorted by k-mer, and each base's range of them.
    sites: Ints
    first_site: NDArray[np.int32]
    site_count: NDArray[np.int32]


class Batches:
    def __init__(self, stretches: Sequence[Stretch], config: Config) -> None:
        self._training, self._augmentation = config.training, config.augmentation
        self._corpus = corpus = _join(stretches, config)
        usable = corpus.remaining >= config.training.chunk_samples
        if not usable.any():
            raise UsageError(
                f"no stretch in the dataset is as long as a chunk, "
                f"{config.training.chunk_samples} samples; lower training.chunk_samples"
            )
        self._chances = np.cumsum(corpus.weights * usable, dtype=np.float64)
        self._stretch_ends = np.cumsum([len(stretch.bases) for stretch in stretches])
        self._gains = np.array([stretch.source.gain for stretch in stretches])
        self._offsets = np.array([stretch.source.offset for stretch in stretches])
        share = config.augmentation.mutation
        self._mutator = Mutator(stretches, share, config.training.seed) if share else None

    def at(self, step: int) -> Batch:
        random, spread = np.random.default_rng([self._training.seed, step]), self._augmentation
        count, samples = self._training.batch_chunks, self._training.chunk_samples
        signal = np.empty((count, samples), np.float32)
        bases = np.zeros((count, samples + 2 * MARGIN_BASES), np.uint8)
        positions = np.empty((count, samples), np.int32)
        firsts = self._chances.searchsorted(random.random(count) * self._chances[-1], side="right")
        # Some chunks are nearly untouched and some are hard, as reads are.
        splices, level_noise, sample_noise, base_warp = random.uniform(0, 2, (4, count))
        for row, first in enumerate(firsts):
            _walk(
                self._corpus,
                first,
                random,
                spread.splice_chance * splices[row],
                random.lognormal(0, spread.chunk_warp),
                spread.base_warp * base_warp[row],
                spread.level_noise * level_noise[row],
                signal[row],
                bases[row],
                positions[row],
            )
            if self._mutator:
                label = bases[row, : positions[row, -1] + MARGIN_BASES]
                self._mutator.mutate(signal[row], label, positions[row], random)
        noise = random.standard_normal(signal.shape, np.float32)
        signal += (spread.sample_noise * sample_noise[:, None]).astype(np.float32) * noise
        # Back to its own read's scaling, with the real error of that. Short reads have the largest
        # errors, hence the heavy tails.
        stretch = self._stretch_ends.searchsorted(firsts, side="right")
        gain, offset = random.laplace(0, 0.5**0.5, (2, count))
        signal *= (self._gains[stretch] * np.exp(spread.gain * gain))[:, None]
        signal += (self._offsets[stretch] + spread.offset * offset)[:, None]
        return Batch(signal, bases, positions)


def _join(stretches: Sequence[Stretch], config: Config) -> _Corpus:
    signal = np.concatenate(
        [
            (one.signal.astype(np.float32) - one.source.fitted_shift) / one.source.fitted_scale
            for one in stretches
        ]
    )
    bases = np.concatenate([one.bases for one in stretches])
    dwells = np.concatenate([one.dwells for one in stretches])
    starts = np.concatenate([[0], np.cumsum(dwells, dtype=np.int64)])
    remaining = np.concatenate(
        [np.cumsum(one.dwells[::-1], dtype=np.int64)[::-1] for one in stretches]
    )
    _, locus, copies = np.unique(
        kmer_codes(bases, _LOCUS_KMER, 0), return_inverse=True, return_counts=True
    )
    weights = (copies[locus] ** -config.augmentation.repeat_penalty).astype(np.float32)
    paces = np.concatenate(
        [np.full(len(one.dwells), np.log(one.dwells).mean(), np.float32) for one in stretches]
    )

    means = np.add.reduceat(signal, starts[:-1]) / dwells
    residuals = np.concatenate([one.residuals for one in stretches])
    placed = (np.abs(residuals) < _SPLICE_RESIDUAL) & (dwells >= _SPLICE_DWELL)
    clear = placed & np.roll(placed, 1) & (np.abs(means - np.roll(means, 1)) > _SPLICE_STEP)
    inside = np.concatenate([np.arange(len(one.bases)) > MARGIN_BASES for one in stretches])
    sites = np.flatnonzero(clear & inside & (remaining > config.training.chunk_samples))
    length = config.augmentation.splice_kmer
    kmers = kmer_codes(bases, length, length // 2)[sites]
    order = np.argsort(kmers, kind="stable")
    _, first, count = np.unique(kmers[order], return_index=True, return_counts=True)
    first_site, site_count = np.zeros((2, len(bases)), np.int32)
    sites = sites[order]
    first_site[sites], site_count[sites] = first.repeat(count), count.repeat(count)
    return _Corpus(signal, bases, starts, weights, paces, remaining, sites, first_site, site_count)


@kernel
def _walk(
    corpus: _Corpus,
    base: int,
    random: np.random.Generator,
    splice_chance: float,
    slowness: float,
    base_warp: float,
    level_noise: float,
    signal: Floats,
    bases: NDArray[np.uint8],
    positions: NDArray[np.int32],
) -> None:
    """Fill one chunk base by base, from `base` on.

    A base's dwell changes in its middle, so that the transitions on both sides stay real.
    """
    for index in range(MARGIN_BASES):
        bases[index] = corpus.bases[max(base - MARGIN_BASES + index, 0)]
    count, filled, pace = MARGIN_BASES, 0, corpus.paces[base]
    while filled < len(signal):
        if corpus.site_count[base] > 1 and random.random() < splice_chance:
            for _ in range(_SPLICE_TRIES):
                pick = corpus.first_site[base] + int(random.random() * corpus.site_count[base])
                site = corpus.sites[pick]
                alike = site != base and abs(corpus.paces[site] - pace) < _SPLICE_PACE
                if alike and random.random() < corpus.weights[site]:
                    base = site
                    break
        start, dwell = corpus.starts[base], corpus.starts[base + 1] - corpus.starts[base]
        warped = int(dwell * slowness * np.exp(base_warp * random.normal()) + random.random())
        # Never so fast that the stretch would end before the chunk does.
        needed = len(signal) - filled - (corpus.remaining[base] - dwell)
        warped = max(warped, needed, min(dwell, 3))
        level, head = level_noise * random.normal(), (min(dwell, warped) + 1) // 2
        for index in range(min(warped, len(signal) - filled)):
            source = index if index < head else index + dwell - warped
            if index >= head and source < head:
                source = (dwell > 2) + int(random.random() * (dwell - 2 * (dwell > 2)))
            signal[filled], positions[filled] = corpus.signal[start + source] + level, count
            filled += 1
        bases[count] = corpus.bases[base]
        count, base = count + 1, base + 1
    for index in range(MARGIN_BASES):
        bases[count + index] = corpus.bases[min(base + index, len(corpus.bases) - 1)]
