"""Weighs all the ways of combining edits, by their odds and by a prior over sequences.

A path takes any edits that lie `GAP` or more bases apart. The prior is a hidden Markov model, and
sees each base with the `GAP` before it, so no two edits meet in one of its words.
"""

from typing import NamedTuple

import numpy as np

from porecall_server.arrays import Codes, Doubles, Floats, Ints
from porecall_server.kernels.vector import borrowing, kernel
from porecall_server.revising.lattice import COUNT, END, FIRST, GAP, LONGEST, added_base

WORD_BASES = GAP + 1
_WORDS = 4**WORD_BASES
#: The three places in a codon, on the read's own strand and then on the other.
FRAMES = 6
#: For each base: the chances of leaving a gene, and of entering one.
_LEAVE, _ENTER = 0.002, 0.002
#: Of a shift of frame, each way. It is for errors that no edit mends, and for true frameshifts.
_SLIP = 0.005
_MOST_LOG_ODDS, _LARGE = 200.0, 1e50


class Prior(NamedTuple):
    #: [words, states]: how much likelier the state makes the word's last base.
    odds: Doubles
    #: [states, states]: the chances of the next base's state.
    steps: Doubles
    #: Each state's usual successor. The bases of an edit follow these alone.
    onward: Ints


FLAT = Prior(np.ones((_WORDS, 1)), np.ones((1, 1)), np.zeros(1, np.int64))


def gene_prior(odds: Floats | Doubles, slip: float = _SLIP) -> Prior:
    """From [words, FRAMES] odds. One more state, for DNA outside genes, has no preference."""
    if odds.shape != (_WORDS, FRAMES) or not ((odds > 1e-6) & (odds < 1e3)).all():
        raise ValueError("its odds of words in each reading frame are damaged")
    turn = np.roll(np.eye(3), 1, axis=1)
    steps = np.full((FRAMES + 1, FRAMES + 1), _ENTER / FRAMES)
    steps[:-1, :-1] = np.kron(np.eye(2), (1 - _LEAVE - 3 * slip) * turn + slip)
    steps[:, -1] = [_LEAVE] * FRAMES + [1 - _ENTER]
    return Prior(np.column_stack([odds, np.ones(_WORDS)]), steps, steps.argmax(axis=1))


@borrowing
def _cross(prior: Prior, backbone: Codes, edit: Ints, word: int, weights: Doubles) -> None:
    """Multiply each state's weight by the odds of the edit's bases and of the gap after them."""
    for state in range(len(weights)):
        now, seen = state, word
        for at in range(edit[COUNT] + GAP):
            after = at - edit[COUNT]
            base = added_base(edit, at) if after < 0 else int(backbone[edit[END] + after])
            now, seen = prior.onward[now], (4 * seen + base) & (_WORDS - 1)
            weights[state] *= prior.odds[seen, now]


@kernel
def sweep(
    prior: Prior, backbone: Codes, edits: Ints, log_odds: Doubles
) -> tuple[Doubles, float, Doubles]:
    """Give each edit's share of all paths' weight, the logarithm of that weight, and the
    [bases, states] shares of the paths that reach the end of each base in each state.

    The edits are in order, and none comes within `GAP` of an end.
    """
    count, states = len(backbone), len(prior.onward)
    words, word = np.empty(count, np.int64), 0
    for at in range(count):
        words[at] = word = (4 * word + int(backbone[at])) & (_WORDS - 1)
    # The state that each one comes to, after so many bases of an edit.
    landing = np.empty((LONGEST + GAP + 1, states), np.int64)
    landing[0] = np.arange(states)
    for length in range(LONGEST + GAP):
        landing[length + 1] = prior.onward[landing[length]]

    ahead, behind = np.zeros((2, count + 1, states))
    weights, scales = np.empty((len(edits), states)), np.ones(count)
    ahead[0] = 1 / states
    index, reach = 0, LONGEST + GAP + 1
    for at in range(count):
        size = ahead[at].sum()
        if size > _LARGE or size < 1 / _LARGE:
            scales[at] = 1 / size
            ahead[at : at + reach] *= scales[at]
        for new in range(states):
            arriving = 0.0
            for old in range(states):
                arriving += ahead[at, old] * prior.steps[old, new]
            ahead[at + 1, new] += arriving * prior.odds[words[at], new]
        while index < len(edits) and edits[index, FIRST] == at:
            edit = edits[index]
            weights[index] = np.exp(min(log_odds[index], _MOST_LOG_ODDS))
            _cross(prior, backbone, edit, words[at - 1], weights[index])
            for old in range(states):
                new = landing[edit[COUNT] + GAP, old]
                ahead[edit[END] + GAP, new] += ahead[at, old] * weights[index, old]
            index += 1

    total, shares, reached = ahead[count].sum(), np.zeros(len(edits)), np.empty((count, states))
    behind[count] = 1 / total
    for at in range(count - 1, -1, -1):
        for new in range(states):
            reached[at, new] = ahead[at + 1, new] * behind[at + 1, new]
            leaving = behind[at + 1, new] * prior.odds[words[at], new]
            for old in range(states):
                behind[at, old] += prior.steps[old, new] * leaving
        while index and edits[index - 1, FIRST] == at:
            index -= 1
            edit = edits[index]
            for old in range(states):
                new = landing[edit[COUNT] + GAP, old]
                through = weights[index, old] * behind[edit[END] + GAP, new]
                behind[at, old] += through
                shares[index] += ahead[at, old] * through
        if scales[at] != 1:
            behind[at : at + reach] *= scales[at]
            ahead[at] /= scales[at]
    return shares, np.log(total) - np.log(scales).sum(), reached
