"""Tells whether two ways of running a model give the same calls, and makes signal to try it on."""

from collections.abc import Iterator

import numpy as np

from porecall.reads import Read, Run

_SYNTHETIC_READS = 32


def synthetic_reads(sample_rate_hz: int) -> Iterator[Read]:
    """Noisy steps with about the levels and dwell times of DNA, the same on every call."""
    random = np.random.default_rng(0)
    for index in range(_SYNTHETIC_READS):
        # Neighbouring levels share bases, and real ones have no long tails.
        levels = np.convolve(random.normal(0, 1, 3000), [0.5**0.5] * 2).clip(-2.2, 2.2)
        current_pa = np.repeat(93 + 22 * levels, 2 + random.geometric(0.12, len(levels)))
        current_pa += random.normal(0, random.uniform(1, 3), len(current_pa))
        filtered_pa = np.convolve(current_pa, [0.5, 0.5], "valid")
        signal = np.rint(filtered_pa / 0.18).astype(np.int16)
        yield Read(f"synthetic{index}", signal, Run(sample_rate_hz), 0.0, 0.18)


def edit_distance(first: bytes, second: bytes) -> int:
    """For one segment's calls. The aligners that would do it have no wheels for Windows."""
    letters, places = np.frombuffer(second, np.uint8), np.arange(len(second) + 1)
    row = places
    for letter in first:
        above, row = row, row + 1
        row[1:] = np.minimum(row[1:], above[:-1] + (letters != letter))
        row = np.minimum.accumulate(row - places) + places
    return int(row[-1])
