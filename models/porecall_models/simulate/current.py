"""Turns a strand's bases into the current that a pore would record."""

import numpy as np
from numpy.typing import NDArray

from porecall_models.kmers import encode, kmer_codes
from porecall_models.simulate.pore import BASES_BEFORE, KMER_BASES, Pore

#: Before the motor starts, the current rests at about this level.
_STALL_LEVEL = 2.8
_STALL_NOISE = 0.25
_STALL_SAMPLES = (60, 300)
#: The deviations of the logarithms of a read's speed and of its noise, among reads.
_SPEED_SPREAD = 0.08
_NOISE_SPREAD = 0.12
#: The amplifier's low-pass filter, which leaves this share of a level in the next sample.
_LAG = 0.2


def strand_current(
    bases: str, pore: Pore, rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Give the current, on the levels' scale, and the sample where each base starts."""
    kmers = kmer_codes(encode(bases), KMER_BASES, BASES_BEFORE)
    kmer_levels, kmer_noise = pore.tables
    levels = kmer_levels[kmers] + pore.level_deviation * rng.standard_normal(len(kmers), np.float32)
    noise = kmer_noise[kmers] * rng.lognormal(0, _NOISE_SPREAD)
    dwells = pore.dwell_shares_below.searchsorted(rng.random(len(kmers)), side="right")
    stretched = dwells * rng.lognormal(0, _SPEED_SPREAD) + rng.random(len(kmers))
    dwells = np.insert(np.maximum(stretched.astype(np.int64), 1), 0, rng.integers(*_STALL_SAMPLES))

    current = np.insert(levels, 0, _STALL_LEVEL).repeat(dwells)
    current[1:] += _LAG * (current[:-1] - current[1:])
    deviations = np.insert(noise, 0, _STALL_NOISE).repeat(dwells)
    current += deviations * rng.standard_normal(len(current), np.float32)
    return current, dwells[:-1].cumsum()
