"""Bases and k-mers as numbers."""

import numpy as np
from numpy.typing import NDArray

_CODES = np.full(256, 4, np.uint8)
_CODES[list(b"ACGTUacgtu")] = [0, 1, 2, 3, 3] * 2


def encode(sequence: str) -> NDArray[np.uint8]:
    """0 to 3 for A, C, G and T, and 4 for anything else."""
    return _CODES[np.frombuffer(sequence.encode("ascii", "replace"), np.uint8)]


def kmer_codes(bases: NDArray[np.uint8], length: int, before: int) -> NDArray[np.int64]:
    """For each base, the k-mer that starts `before` bases earlier. Beyond the ends lie As."""
    padded = np.pad(bases, (before, length - 1 - before))
    codes = np.zeros(len(bases), np.int64)
    for offset in range(length):
        codes = 4 * codes + padded[offset : offset + len(bases)]
    return codes
