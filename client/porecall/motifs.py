"""Finds motifs that are written in IUPAC's letters."""

import numpy as np
from numpy.typing import NDArray

#: Each letter is at the index whose bits stand for its bases: A 1, C 2, G 4 and T 8.
_IUPAC = "-ACMGRSVTWYHKDBN"
_BITS = np.zeros(256, np.uint8)
_BITS[list(b"ACGT")] = 1, 2, 4, 8


def find_motif(bases: bytes, motif: str) -> NDArray[np.int64]:
    """Where each match starts. Matches may overlap, and an unknown base matches nothing."""
    bits = _BITS.take(np.frombuffer(bases, np.uint8))
    matches = np.ones(max(0, len(bits) - len(motif) + 1), np.bool_)
    for at, letter in enumerate(motif):
        matches &= bits[at : at + len(matches)] & _IUPAC.index(letter) > 0
    return np.flatnonzero(matches)
