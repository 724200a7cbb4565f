"""Places another caller's bases roughly on the signal, by the words shared with our own call."""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

#: Words are this many bases longer than it takes to number the call's, so few agree by chance.
_SPARE_BASES = 4
_SHORTEST_WORD = 8
#: Two calls of one signal that are each 80% right share about three times this many bases.
_LEAST_SHARED = 0.08
_MOST_STRETCH = 1.5


def place_call(bases: bytes, own_bases: bytes, own_starts: Ints) -> Ints | None:
    """Give a start for each base, or None if the two are not calls of one signal."""
    length = max(len(own_bases).bit_length() // 2 + _SPARE_BASES, _SHORTEST_WORD)
    words, places = _lone_words(bases, length)
    own_words, own_places = _lone_words(own_bases, length)
    _, shared, own_shared = np.intersect1d(words, own_words, True, True)
    order = places[shared].argsort()
    at, own_at = places[shared][order], own_places[own_shared][order]
    # Words that follow one another in both calls make a run. A lone word may be chance.
    follows = (np.diff(at) == 1) & (np.diff(own_at) == 1)
    firsts, lasts = np.flatnonzero(np.diff(follows, prepend=False, append=False)).reshape(-1, 2).T
    chain = _longest_rise(own_at[firsts])
    firsts, lasts = firsts[chain], lasts[chain]
    if not len(chain) or (lasts - firsts + length).sum() < _LEAST_SHARED * len(bases):
        return None
    at, own_at = at[firsts], own_at[firsts]
    # Beyond the outermost runs, the calls are taken to go on base for base.
    shifts = np.interp(np.arange(len(bases)), at, own_at - at)
    own_index = (np.arange(len(bases)) + shifts).astype(np.int64).clip(0, len(own_bases) - 1)
    if not 1 / _MOST_STRETCH < (np.ptp(own_index) + 1) / len(bases) < _MOST_STRETCH:
        return None
    return own_starts[np.maximum.accumulate(own_index)]


def words_of(bases: bytes, length: int) -> Ints:
    """The word that starts at each base, as a number."""
    # These two bits of ASCII tell A, C, G and T apart.
    letters = np.frombuffer(bases, np.uint8) >> 1 & 3
    words = np.zeros(max(len(letters) - length + 1, 0), np.int64)
    for offset in range(length):
        words = 4 * words + letters[offset : offset + len(words)]
    return words


def _lone_words(bases: bytes, length: int) -> tuple[Ints, Ints]:
    """Each word that occurs once, and its place."""
    words = words_of(bases, length)
    words, places, counts = np.unique(words, return_index=True, return_counts=True)
    return words[counts == 1], places[counts == 1]


def _longest_rise(values: Ints) -> list[int]:
    """The indices of a longest rising subsequence, by patience sorting."""
    tails: list[int] = []
    lengths = []
    for value in values.tolist():
        lengths.append(place := bisect_left(tails, value))
        tails[place : place + 1] = [value]
    chain: list[int] = []
    for index in reversed(range(len(lengths))):
        if lengths[index] == len(tails) - len(chain) - 1:
            chain.append(index)
    return chain[::-1]
