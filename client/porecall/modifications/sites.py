"""The bases that a model calls, and the windows of signal that its network sees about them."""

import numpy as np
from numpy.typing import NDArray

from porecall.card import Modifying

Places = NDArray[np.int64]

#: IUPAC's letters, each at the index whose bits stand for its bases: A 1, C 2, G 4 and T 8.
_IUPAC = "-ACMGRSVTWYHKDBN"
_BITS = np.zeros(256, np.uint8)
_BITS[list(b"ACGT")] = 1, 2, 4, 8


def find_sites(bases: bytes, modifying: Modifying) -> Places:
    """The place of the modified base in every match of the motif. Matches may overlap."""
    bits = _BITS.take(np.frombuffer(bases, np.uint8))
    matches = np.ones(max(0, len(bits) - len(modifying.motif) + 1), np.bool_)
    for at, letter in enumerate(modifying.motif):
        matches &= bits[at : at + len(matches)] & _IUPAC.index(letter) > 0
    return np.flatnonzero(matches) + modifying.motif_offset


def place_windows(site_samples: Places, modifying: Modifying) -> tuple[Places, Places]:
    """Give the sample where each window starts, and the first site that it serves.

    A chunk opens for the first site that has none, and serves all that have enough signal in it.
    It never starts before the read does, as a window of one site may.
    """
    starts = site_samples - modifying.before_samples
    if not modifying.chunk_samples:
        return starts, np.arange(len(starts))
    starts = np.maximum(starts, 0)
    reach = modifying.chunk_samples - modifying.after_samples
    following = site_samples.searchsorted(starts + reach, "right").tolist()
    firsts, site = [], 0
    while site < len(following):
        firsts.append(site)
        site = following[site]
    return starts[firsts], np.array(firsts, np.int64)
