"""Turns a strand's bases into the current that a pore would record."""

import numpy as np
from numpy.typing import NDArray

from porecall_models.simulate.pore import BASES_BEFORE, KMER_BASES, Pore
from porecall_server.base_codes import encode, kmer_codes

#: Before the motor starts, the current rests at about this level.
_STALL_LEVEL = 2.8
_STALL_NOISE = 0.25
_STALL_SAMPLES = (60, 300)
#: The deviations of the logarithms of a read's speed and of its noise, among reads.
_SPEED_SPREAD = 0.08
_NOISE_SPREAD = 0.12
#: The same for the noise among one read's bases: most are quiet, and a few flicker.
_FLICKER_SPREAD = 0.35
#: Much of the scatter about a fitted table comes from wider context and from imperfect alignment,
#: and misleads no basecaller. These shares of it are simulated as chance. They were chosen so
#: that models trained on real reads call simulated ones about as well.
_LEVEL_DEVIATION_SHARE = 0.4
_NOISE_SHARE = 0.8
#: Noise is white noise through this filter, since neighbouring samples are correlated.
_NOISE_FILTER = 0.3 ** np.arange(4, dtype=np.float32)


def strand_current(
    bases: str, pore: Pore, rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Give the current, on the levels' scale, and the sample where each base starts."""
    kmers = kmer_codes(encode(bases), KMER_BASES, BASES_BEFORE)
    kmer_levels, kmer_noise = pore.tables
    scatter, flicker = rng.standard_normal((2, len(kmers)), np.float32)
    levels = kmer_levels[kmers] + _LEVEL_DEVIATION_SHARE * pore.level_deviation * scatter
    noise = kmer_noise[kmers] * np.exp(_FLICKER_SPREAD * (flicker - _FLICKER_SPREAD))
    noise *= _NOISE_SHARE * rng.lognormal(0, _NOISE_SPREAD)
    dwells = pore.dwell_shares_below.searchsorted(rng.random(len(kmers)), side="right")
    stretched = dwells * rng.lognormal(0, _SPEED_SPREAD) + rng.random(len(kmers))
    dwells = np.maximum(stretched.astype(np.int64), 1)

    dwells = np.insert(dwells, 0, rng.integers(*_STALL_SAMPLES))
    levels, noise = np.insert(levels, 0, _STALL_LEVEL), np.insert(noise, 0, _STALL_NOISE)
    current, starts = levels.repeat(dwells), dwells[:-1].cumsum()
    # The strand moves partway through a sample.
    current[starts - 1] += np.diff(levels) * rng.random(len(starts), np.float32) / 2
    white = rng.standard_normal(len(current) + len(_NOISE_FILTER) - 1, np.float32)
    taps = _NOISE_FILTER / np.linalg.norm(_NOISE_FILTER)
    current += noise.repeat(dwells) * np.convolve(white, taps, "valid")
    return current, starts
