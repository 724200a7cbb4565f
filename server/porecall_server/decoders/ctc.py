"""Decodes CTC logits for blank, A, C, G and T: greedily, or by a beam search over prefixes."""

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Bytes, Floats
from porecall_server.decoders.spelling import extend
from porecall_server.kernels.vector import kernel

_ALPHABET = np.frombuffer(b"-ACGT", np.uint8)
#: The beam never starts a base that is less likely than this at its step.
_LEAST_LIKELY = 0.005


def decode_ctc(logits: Floats, beam_width: int) -> tuple[Bytes, Floats, Bytes]:
    """Turn [steps, 5] logits into ASCII bases, their error rates, and moves."""
    chances = _softmax(logits)
    if beam_width == 1:
        labels = chances.argmax(axis=1)
        labels[1:][labels[1:] == labels[:-1]] = 0
    else:
        labels = _beam_search(chances, beam_width)
    moves = labels > 0
    return _ALPHABET[labels[moves]], _error_rates(chances, labels), moves.view(np.uint8)


@kernel
def _softmax(logits: Floats) -> Floats:
    chances = np.empty_like(logits)
    for t in range(len(logits)):
        top, total = max(logits[t]), np.float32(0)
        for label in range(5):
            below = logits[t, label] - top
            chances[t, label] = np.exp(below) if below > -30 else 1e-13  # NaN too.
            total += chances[t, label]
        for label in range(5):
            chances[t, label] /= total
    return chances


@kernel
def _error_rates(chances: Floats, labels: NDArray[np.int64]) -> Floats:
    """One minus each base's greatest probability between its start and the next base's."""
    errors = np.ones(np.count_nonzero(labels), np.float32)
    base, label = -1, 0
    for t in range(len(labels)):
        if labels[t]:
            base, label = base + 1, labels[t]
        if label:
            errors[base] = min(errors[base], 1 - chances[t, label])
    return errors


@kernel
def _beam_search(chances: Floats, width: int) -> NDArray[np.int64]:
    """Give the label of the base that starts at each step, or 0, for the likeliest sequence.

    Each prefix holds the probability of its alignments that end in a blank, and of those that end
    in its last base. Prefixes are nodes of a tree, and a hash tells when two spell the same.
    """
    steps = len(chances)
    parents = np.zeros(steps * width + 1, np.int64)
    letters, starts = np.zeros_like(parents), np.zeros_like(parents)
    hashes = np.zeros(len(parents), np.uint64)
    nodes = 1
    beam, blank, base = np.zeros(width, np.int64), np.ones(width), np.zeros(width)
    size = 1
    # Candidates: a node, a letter to add to it or 0, and the two probabilities.
    origin, added = np.zeros(5 * width, np.int64), np.zeros(5 * width, np.int64)
    next_blank, next_base = np.zeros(5 * width), np.zeros(5 * width)
    for t in range(steps):
        for i in range(size):
            origin[i], added[i] = beam[i], 0
            next_blank[i] = (blank[i] + base[i]) * chances[t, 0]
            next_base[i] = base[i] * chances[t, letters[beam[i]]]
        count = size
        for letter in range(1, 5):
            if chances[t, letter] < _LEAST_LIKELY:
                continue
            for i in range(size):
                # A repeated letter is a new base only after a blank.
                weight = (blank[i] + base[i] * (letter != letters[beam[i]])) * chances[t, letter]
                spelling = extend(hashes[beam[i]], letter)
                for j in range(size):
                    if hashes[beam[j]] == spelling:
                        next_base[j] += weight
                        break
                else:
                    if weight > 0:
                        origin[count], added[count] = beam[i], letter
                        next_blank[count], next_base[count] = 0.0, weight
                        count += 1
        size, best = min(width, count), 0.0
        for i in range(size):
            top = 0
            for j in range(count):
                if next_blank[j] + next_base[j] > next_blank[top] + next_base[top]:
                    top = j
            best = max(best, next_blank[top] + next_base[top])
            beam[i], blank[i], base[i] = origin[top], next_blank[top] / best, next_base[top] / best
            next_blank[top] = -np.inf
            if added[top]:
                parents[nodes], letters[nodes], starts[nodes] = origin[top], added[top], t
                hashes[nodes] = extend(hashes[origin[top]], added[top])
                beam[i] = nodes
                nodes += 1
    labels = np.zeros(steps, np.int64)
    node = beam[0]
    while node:
        labels[starts[node]] = letters[node]
        node = parents[node]
    return labels
