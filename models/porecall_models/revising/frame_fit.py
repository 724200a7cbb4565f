"""Learns, from labels alone, which words each reading frame of a gene favours."""

from collections.abc import Sequence

import numpy as np

from porecall_models.dataset import Stretch
from porecall_server.arrays import Doubles
from porecall_server.base_codes import encode, kmer_codes
from porecall_server.revising.paths import FRAMES, WORD_BASES, gene_prior, sweep

_ROUNDS, _MOST_BASES = 8, 3_000_000
#: True sequence seldom changes frame.
_SLIP = 1e-5
#: Each word is taken to have been seen this often in each frame, so that scant data says nothing.
_UNSEEN = 50
_STOPS = "TAA", "TAG", "TGA"


def fit_frames(stretches: Sequence[Stretch]) -> Doubles:
    """The odds for `gene_prior`, by expectation and maximisation over both strands.

    They are against the mean of all frames, so they favour no composition of bases.
    """
    bases = np.concatenate([one.bases for one in stretches])[:_MOST_BASES]
    strands = [
        (strand, kmer_codes(strand, WORD_BASES, WORD_BASES - 1))
        for strand in (bases, 3 - bases[::-1])
    ]
    odds, no_edits = _first_guess(), (np.empty((0, 4), np.int64), np.empty(0))
    for _ in range(_ROUNDS):
        counts = np.full(odds.shape, float(_UNSEEN))
        for strand, words in strands:
            shares = sweep(gene_prior(odds, _SLIP), strand, *no_edits)[2]
            for frame in range(FRAMES):
                counts[:, frame] += np.bincount(words, shares[:, frame], len(odds))
        odds = _last_base(counts) / _last_base(counts.sum(axis=1, keepdims=True))
    return odds


def _first_guess() -> Doubles:
    """A gene has no stop codon, and its codons start with G more often than with T."""
    odds = np.full((4 ** (WORD_BASES - 3), 4, 4, 4, FRAMES), 1.016)
    for stop in map(encode, _STOPS):
        odds[:, stop[0], stop[1], stop[2], 2] = 0.01
        odds[:, 3 - stop[2], 3 - stop[1], 3 - stop[0], 5] = 0.01
    odds[..., 0] *= [1, 1, 1.3, 0.7]
    odds[..., 5] *= [0.7, 1.3, 1, 1]
    return odds.reshape(-1, FRAMES)


def _last_base(counts: Doubles) -> Doubles:
    """The chance of each word's last base, given the rest."""
    grouped = counts.reshape(-1, 4, counts.shape[1])
    return np.asarray(grouped / grouped.sum(axis=1, keepdims=True)).reshape(counts.shape)
