"""A rolling hash, by which a beam search tells that two prefixes spell the same bases."""

import numpy as np

from porecall_server.kernels.vector import inlined


@inlined
def extend(spelling: np.uint64, letter: int) -> np.uint64:
    # The odd number nearest 2^64 over the golden ratio, and a shift to mix the high bits down.
    mixed = (spelling + np.uint64(letter + 1)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))
