"""Bases and k-mers as numbers."""

import numpy as np
from numpy.typing import NDArray

LETTERS = np.frombuffer(b"ACGTN", np.uint8)
_CODES = np.full(256, 4, np.uint8)
_CODES[list(b"ACGTUacgtu")] = [0, 1, 2, 3, 3] * 2


def encode(sequence: str | bytes) -> NDArray[np.uint8]:
    """0 to 3 for A, C, G and T, and 4 for anything else."""
    letters = sequence.encode("ascii", "replace") if isinstance(sequence, str) else sequence
    return _CODES[np.frombuffer(letters, np.uint8)]


def spell(codes: NDArray[np.integer]) -> bytes:
    """The inverse of `encode`, with N for 4."""
    return bytes(LETTERS[codes])


def kmer_codes(bases: NDArray[np.uint8], length: int, before: int) -> NDArray[np.int64]:
    """For each base, the k-mer that starts `before` bases earlier. Beyond the ends lie As."""
    # Floats are far faster here, and exact for k-mers of up to 26 bases.
    codes = np.convolve(np.append(bases, 0.0), 4.0 ** np.arange(length))
    return codes[length - 1 - before :][: len(bases)].astype(np.int64)
