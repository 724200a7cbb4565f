"""The bases that a model calls, and the windows of signal that its network sees about them."""

import numpy as np
from numpy.typing import NDArray

from porecall.card import Modifying
from porecall.motifs import find_motif

Places = NDArray[np.int64]


def find_sites(bases: bytes, modifying: Modifying) -> Places:
    """The place of the modified base in every match of the motif."""
    return find_motif(bases, modifying.motif) + modifying.motif_offset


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
