"""The CRF and CTC losses, with their gradients, in compiled code.

Both sum over the ways of spelling a chunk's label that stay near its alignment to the signal, and
that start and end within a few bases of it: where a chunk cuts a read is not known to the base.
They multiply probabilities, rescaled at each step, rather than add logarithms.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from porecall.card import CrfDecoding, ModelCard
from porecall_models.batches import Batch
from porecall_models.config import STAY_SCORE
from porecall_server.arrays import Codes, Floats
from porecall_server.kernels.vector import kernel

Positions = NDArray[np.int32]

#: At each step, the last base spelt lies within this many of the aligned one.
REACH = 16
#: At a chunk's two ends, it lies at most so many before it or after it.
END_LAG, END_LEAD = 4, 3
#: A causal network can call a base only once it has left the pore.
CTC_END_LAG = 8
#: Where the server's decoder clips scores.
_SCORE_LIMIT = 12.0
_BAND = 2 * REACH
_STAY = np.float32(np.exp(STAY_SCORE))

_vectorised = numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


def loss_and_gradient(
    scores: torch.Tensor,
    batch: Batch,
    card: ModelCard,
    taught: torch.Tensor | None = None,
    labels_share: float = 1.0,
) -> tuple[float, torch.Tensor]:
    """For [steps, chunks, any] scores: the loss for each base, and its gradient by the scores.

    A CRF's gradient can aim at the labels' paths by `labels_share`, and by the rest at the paths
    of the `taught` scores. The loss is still that of the labels.
    """
    positions = np.ascontiguousarray(batch.positions[:, card.stride // 2 :: card.stride])
    # Each kernel replaces its input by the gradient.
    if isinstance(card.decoding, CrfDecoding):
        values = _move_weights(scores)
        total = _crf(values.numpy(), _STAY, batch.bases, positions, labels_share)
        if taught is not None:
            values.sub_(_move_posteriors(taught), alpha=1 - labels_share)
    else:
        values = scores.detach().float().softmax(2).clamp_(min=1e-12).cpu().contiguous()
        total = _ctc(values.numpy(), batch.bases, positions)
    bases = int((positions[:, -1] - positions[:, 0] + 1).sum())
    return total / bases, values.div_(bases).to(scores)


def _move_weights(scores: torch.Tensor) -> torch.Tensor:
    values = scores.detach().to(torch.float32, copy=True)
    return values.clamp_(-_SCORE_LIMIT, _SCORE_LIMIT).exp_().cpu().contiguous()


def _move_posteriors(scores: torch.Tensor) -> torch.Tensor:
    weights = _move_weights(scores)
    for chunk in range(weights.shape[1]):
        _all_paths(weights.numpy(), chunk, _STAY)
    return weights


@kernel
def _crf(weights: Floats, stay: float, bases: Codes, positions: Positions, share: float) -> float:
    """log(weight of all paths) - log(weight of the label's paths), summed over chunks."""
    steps, chunks, moves = weights.shape
    total = 0.0
    for chunk in range(chunks):
        # The move that spells each base: 4 · (the state it makes) + the base that it pushes out.
        into = np.zeros(positions[chunk, -1] + REACH + 1, np.int64)
        state = 0
        for at in range(len(into)):
            state, dropped = (4 * state + bases[chunk, at]) % (moves // 4), state // (moves // 16)
            into[at] = 4 * state + dropped
        # A label is a chain of nodes. Entering one takes its move; staying on it has one weight.
        enter = np.empty((steps, _BAND))
        for t in range(steps):
            for k in range(_BAND):
                enter[t, k] = weights[t, chunk, into[positions[chunk, t] - REACH + k]]
        label = _chain(enter, stay, positions[chunk])
        every = _all_paths(weights, chunk, stay)
        if label == -np.inf:  # More bases than steps.
            weights[:, chunk] *= np.float32(1 - share)
            continue
        total += every - label
        for t in range(steps):
            for k in range(_BAND):
                weights[t, chunk, into[positions[chunk, t] - REACH + k]] -= share * enter[t, k]
    return total


@kernel
def _chain(enter: NDArray[np.float64], stay: float, positions: Positions) -> float:
    """The log weight of a label's paths. enter[t, k] becomes the posterior of its move."""
    steps = len(enter)
    ahead = np.zeros((steps + 1, _BAND))
    ahead[0, REACH - END_LAG : REACH + END_LEAD + 1] = 1
    sums = np.empty(steps)
    for t in range(steps):
        moved = positions[t] - positions[max(t - 1, 0)]
        for k in range(_BAND - moved):
            ahead[t + 1, k] = ahead[t, k + moved] * stay
        for k in range(moved == 0, _BAND - max(moved - 1, 0)):
            ahead[t + 1, k] += ahead[t, k + moved - 1] * enter[t, k]
        sums[t] = ahead[t + 1].sum()
        if sums[t] == 0:
            return -np.inf
        ahead[t + 1] *= 1 / sums[t]
    ending = ahead[steps, REACH - END_LAG : REACH + END_LEAD + 1].sum()
    if ending < 1e-200:
        return -np.inf
    behind, earlier = np.zeros(_BAND), np.zeros(_BAND)
    behind[REACH - END_LAG : REACH + END_LEAD + 1] = 1 / ending
    for t in range(steps - 1, -1, -1):
        moved = positions[t] - positions[max(t - 1, 0)]
        earlier[:] = 0
        for k in range(_BAND):
            after, source = behind[k] / sums[t], k + moved - 1
            if source + 1 < _BAND:
                earlier[source + 1] += stay * after
            if 0 <= source < _BAND:
                earlier[source] += enter[t, k] * after
                enter[t, k] *= ahead[t, source] * after
            else:
                enter[t, k] = 0
        behind, earlier = earlier, behind
    return float(np.log(sums).sum() + np.log(ending))


@_vectorised
def _all_paths(weights: Floats, chunk: int, stay: float) -> float:
    """The log weight of all paths. Each move's weight becomes its posterior.

    Move 16q + 4b + p goes from state p·S/4 + q to state 4q + b.
    """
    steps, states = len(weights), weights.shape[2] // 4
    quarter, floor = states // 4, np.float32(1e-18)
    ahead = np.ones((steps + 1, states), np.float32)
    sums = np.empty(steps, np.float32)
    for t in range(steps):
        row, old, new = weights[t, chunk], ahead[t], ahead[t + 1]
        for q in range(quarter):
            for b in range(4):
                value = old[4 * q + b] * stay
                for p in range(4):
                    value += old[p * quarter + q] * row[16 * q + 4 * b + p]
                new[4 * q + b] = value
        sums[t] = new.sum()
        for state in range(states):
            new[state] = max(new[state] / sums[t], floor)
    behind, earlier = np.ones(states, np.float32), np.empty(states, np.float32)
    for t in range(steps - 1, -1, -1):
        row, old = weights[t, chunk], ahead[t]
        for state in range(states):
            behind[state] = max(behind[state] / sums[t], floor)
        for q in range(quarter):
            for p in range(4):
                source = p * quarter + q
                value, before = behind[source] * stay, old[source]
                for b in range(4):
                    onward = row[16 * q + 4 * b + p] * behind[4 * q + b]
                    value += onward
                    row[16 * q + 4 * b + p] = onward * before
                earlier[source] = value
        behind, earlier = earlier, behind
    return float(np.log(sums.astype(np.float64)).sum())


@kernel
def _ctc(chances: Floats, bases: Codes, positions: Positions) -> float:
    """-log(probability of the label's paths), summed over chunks. The gradient is by the logits.

    Node 2k + 1 is the k-th base of the band, and node 2k + 2 is a blank after it.
    """
    steps, chunks, _ = chances.shape
    nodes = 2 * _BAND + 1
    first, end = 2 * (REACH - CTC_END_LAG) + 1, 2 * (REACH + END_LEAD) + 3
    # Padded so that a band's shift of one base, which is the most in a sample, stays in range.
    ahead, sums = np.zeros((steps + 1, nodes + 2)), np.empty(steps)
    total = 0.0
    for chunk in range(chunks):
        ahead[0, first:end] = 1
        for t in range(steps):
            moved = 2 * (positions[chunk, t] - positions[chunk, max(t - 1, 0)])
            label, old = bases[chunk, positions[chunk, t] - REACH - 1 :], ahead[t, moved:]
            row, new, weight = chances[t, chunk], ahead[t + 1], 0.0
            for k in range(_BAND):
                value = old[2 * k + 1] + old[2 * k]
                if label[k + 1] != label[k] and 2 * k + moved > 0:
                    value += ahead[t, 2 * k - 1 + moved]
                new[2 * k + 1] = value * row[label[k + 1] + 1]
                new[2 * k + 2] = (old[2 * k + 2] + old[2 * k + 1]) * row[0]
                weight += new[2 * k + 1] + new[2 * k + 2]
            sums[t] = weight
            for node in range(nodes):
                new[node] = new[node] / weight if new[node] > 1e-150 * weight else 0.0
        ending = ahead[steps, first:end].sum()
        if ending == 0:
            chances[:, chunk] = 0
            continue
        total -= np.log(sums).sum() + np.log(ending)
        behind, earlier = np.zeros(nodes + 2), np.zeros(nodes + 2)
        behind[first:end] = 1 / ending
        posterior = np.zeros(5)
        for t in range(steps - 1, -1, -1):
            moved = 2 * (positions[chunk, t] - positions[chunk, max(t - 1, 0)])
            label, row = bases[chunk, positions[chunk, t] - REACH - 1 :], chances[t, chunk]
            earlier[:], posterior[:], inverse = 0, 0, 1 / sums[t]
            for k in range(_BAND):
                base, blank = ahead[t + 1, 2 * k + 1], ahead[t + 1, 2 * k + 2]
                posterior[label[k + 1] + 1] += base * behind[2 * k + 1]
                posterior[0] += blank * behind[2 * k + 2]
                to_base = behind[2 * k + 1] * row[label[k + 1] + 1] * inverse if base else 0.0
                to_blank = behind[2 * k + 2] * row[0] * inverse if blank else 0.0
                earlier[2 * k + moved] += to_base
                earlier[2 * k + 1 + moved] += to_base + to_blank
                earlier[2 * k + 2 + moved] += to_blank
                if label[k + 1] != label[k] and 2 * k + moved > 0:
                    earlier[2 * k - 1 + moved] += to_base
            row -= posterior
            behind, earlier = earlier, behind
    return total
