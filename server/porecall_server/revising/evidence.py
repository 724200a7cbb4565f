"""Gathers the edits that a stretch may need, and what speaks for each, for the judge to weigh."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porecall.card import CrfDecoding
from porecall.revising.stretches import Draft, Stretch
from porecall_server.arrays import Codes, Floats, Ints
from porecall_server.base_codes import encode
from porecall_server.decoders.crf import posterior_path, weigh_paths
from porecall_server.kernels.vector import kernel
from porecall_server.revising import lattice
from porecall_server.revising.events import BASE_BONUS, event_witness
from porecall_server.revising.lattice import COUNT, END, FIRST, LONGEST, added_base
from porecall_server.revising.paths import FLAT, sweep
from porecall_server.revising.placing import Placed, place
from porecall_server.revising.witness import (
    BAND,
    CALL,
    CRF,
    Witness,
    hear,
    likeliest_positions,
    log_ratios,
)

_DRAWS = 24
#: An edit that only the CRF proposes is dropped below these log odds.
_LEAST_LOG_ODDS = -4.0
#: The error rate of every base, where a call's qualities are missing or set aside.
_PLAIN_ERROR = 0.1
#: One base of the backbone may stand for a base of a call and this many inserted ones.
_MOST_INSERTED = 3
_NOTHING = np.zeros((1, 1), np.float32)
_SIGNAL_FEATURES, _SHAPE_FEATURES, _CALL_FEATURES = 9, 19, 9
#: The place of our own call's log likelihood ratio, and the unit that it is in.
OWN_CALL_FEATURE, CALL_RATIO_UNIT = _SIGNAL_FEATURES + _SHAPE_FEATURES, 5
FEATURES = OWN_CALL_FEATURE + 2 * _CALL_FEATURES


@dataclass(frozen=True, eq=False)
class Evidence:
    #: The stretch called afresh, on its fitted scale.
    backbone: Codes
    #: The network's step for each base, and the sample where the aligner starts it.
    steps: Ints
    bounds: Ints
    edits: Ints
    #: [edits, FEATURES]
    features: Floats


def call_witness(bases: Codes, errors: Floats, starts: Ints, bounds: Ints) -> Witness:
    """A call as a noisy copy of the backbone, whose bases start at `bounds`."""
    firsts = np.maximum(starts.searchsorted(bounds) - BAND // 2, 0)
    return Witness(CALL, _copying_weights(bases, errors), _NOTHING, 0, 0, firsts)


@kernel
def _copying_weights(bases: Codes, errors: Floats) -> Floats:
    """[4, spans, positions]: of a true base being lost, called, or called with insertions."""
    wrong = np.zeros(len(bases) + 2 + BAND, np.float32)
    wrong[1 : len(bases) + 1] = errors / np.float32(3)
    table = np.zeros((4, _MOST_INSERTED + 2, len(wrong) - 1), np.float32)
    for true in range(4):
        for at in range(len(wrong) - 1):
            table[true, 0, at] = (wrong[at] + wrong[at + 1]) / 2
        for at, base in enumerate(bases):
            mistaken = 0.25 if base > 3 else wrong[at + 1]
            table[true, 1, at + 1] = 1 - errors[at] if base == true else mistaken
        for span in range(2, table.shape[1]):
            shorter, longer, inserted = table[true, span - 1], table[true, span, 1:], wrong[1:]
            for at in range(len(longer)):
                longer[at] = shorter[at] * inserted[at]
    return table


def testimony(witness: Witness, backbone: Codes, edits: Ints) -> Floats:
    return np.asarray(log_ratios(witness, backbone, edits, *hear(witness, backbone)))


class _Opinion:
    """What one call says of the backbone."""

    def __init__(self, draft: Draft, backbone: Codes, bounds: Ints) -> None:
        self._backbone, bases = backbone, encode(draft.bases)
        errors = np.full(len(bases), _PLAIN_ERROR, np.float32)
        self._plain = self._weighted = call_witness(bases, errors, draft.starts, bounds)
        self._has_qualities = bool(draft.qualities)
        if draft.qualities:
            phred = np.frombuffer(draft.qualities, np.uint8).clip(2, 25)
            errors = 10 ** (phred / np.float32(-10))
            self._weighted = call_witness(bases, errors, draft.starts, bounds)
        self._claimed = float(np.log(errors.mean() / _PLAIN_ERROR)) if len(bases) else 0.0
        self._heard = hear(self._plain, backbone)
        reached = likeliest_positions(self._plain, *self._heard[:2])
        self.edits = lattice.differences(backbone, bases, reached)

    def features(self, edits: Ints, proposed: NDArray[np.bool_], log_odds: Floats) -> list[Any]:
        """`log_odds` are the signal's. A call whose own edits they refute is a poor witness."""
        own, per_base = log_odds[proposed], 10 / len(self._backbone)
        plain = log_ratios(self._plain, self._backbone, edits, *self._heard)
        weighted = testimony(self._weighted, self._backbone, edits)
        return [
            *(ratios.clip(-20, 20) / CALL_RATIO_UNIT for ratios in (plain, weighted)),
            proposed,
            1.0,
            self._has_qualities,
            self._claimed,
            len(own) * per_base,
            float((1 - np.tanh(own / 2 + 2)).sum()) * per_base,
            float(own.clip(-10, 5).sum()) / (len(own) + 5) / 2,
        ]


def gather(
    stretch: Stretch, scores: Floats, decoding: CrfDecoding, stride: int, pore: Floats
) -> Evidence | None:
    """From [steps, moves] scores, which it overwrites. None if their bases do not fit."""
    stay: Any = np.float32(math.exp(decoding.stay_score))
    behind, ahead, best = weigh_paths(scores, stay)
    path, moves = posterior_path(scores, stay, ahead, best)
    moves[0] = 1
    steps = np.flatnonzero(moves)
    backbone = (path[steps] % 4).astype(np.uint8)
    placed = place(stretch.segment, backbone, steps * stride, pore)
    if placed is None:
        return None
    bounds = placed.alignment.bounds
    drafts = filter(None, (stretch.second_opinion, stretch.call))
    opinions = [_Opinion(draft, backbone, bounds) for draft in drafts]
    drawn = lattice.sampled_edits(scores, stay, behind, path, moves, _DRAWS)
    edits, votes = lattice.pooled([drawn, *(opinion.edits for opinion in opinions)])

    firsts = np.maximum(np.append(0, steps + 1) - BAND // 2, 0)
    crf = Witness(CRF, scores[None], np.full((1, 1), stay), decoding.state_len, 0, firsts)
    by_crf = testimony(crf, backbone, edits)
    kept = (by_crf > _LEAST_LOG_ODDS) | votes[:, 1:].any(axis=1)
    edits, votes, by_crf = edits[kept], votes[kept], by_crf[kept].clip(-20, 20)
    by_events = testimony(event_witness(placed, pore), backbone, edits)
    by_events -= BASE_BONUS * (edits[:, COUNT] - edits[:, END] + edits[:, FIRST])
    log_odds = 0.8 * by_crf + 0.2 * by_events.clip(-12, 12)
    columns = [
        by_crf / 4,
        by_events.clip(-12, 12) / 4,
        np.arcsinh(by_events / 4),
        np.log1p(votes[:, 0]) / 2,
        sweep(FLAT, backbone, edits, log_odds.astype(np.float64))[0] * 2,
        len(edits) / len(backbone) - 1,
        10 * float(np.abs(placed.alignment.residuals).mean()) - 1,
        math.log(len(stretch.signal) / len(backbone) / 10) * 3,
        math.log(len(backbone) / 500) / 2,
        *_shapes(placed, edits).T,
    ]
    for index, opinion in enumerate(opinions, 1):
        columns += opinion.features(edits, votes[:, index] > 0, log_odds)
    features = np.zeros((len(edits), FEATURES), np.float32)
    for index, column in enumerate(columns):
        features[:, index] = column
    return Evidence(backbone, steps, bounds, edits, features)


def _shapes(placed: Placed, edits: Ints) -> Floats:
    log_dwells = np.log(np.diff(placed.alignment.bounds))
    misses = np.abs(placed.alignment.residuals)
    return np.asarray(_describe(placed.bases, edits, log_dwells - log_dwells.mean(), misses))


@kernel
def _describe(
    backbone: Codes, edits: Ints, log_dwells: NDArray[np.float64], misses: Floats
) -> Floats:
    """Each edit's size, what it does to the sequence, and how the signal fits where it lies."""
    # The stretch's own 3-mers stand in for its genome's, so that no species is favoured.
    seen = np.full((16, 4), 4.0)
    for at in range(2, len(backbone)):
        seen[4 * backbone[at - 2] + backbone[at - 1], backbone[at]] += 1
    surprise = np.log(4 * seen / seen.sum(axis=1).reshape(16, 1))
    rows, bases = (
        np.zeros((len(edits), _SHAPE_FEATURES), np.float32),
        np.empty(LONGEST + 10, np.int64),
    )
    for index in range(len(edits)):
        edit, row = edits[index], rows[index]
        first, end, count = edit[FIRST], edit[END], edit[COUNT]
        for sign, length in ((1, count), (-1, end - first)):
            for at in range(5):
                bases[at], bases[5 + length + at] = backbone[first - 5 + at], backbone[end + at]
            for at in range(length):
                bases[5 + at] = added_base(edit, at) if sign > 0 else backbone[first + at]
            run = 0
            for at in range(1, length + 10):
                run = run + 1 if bases[at] == bases[at - 1] else 0
                if at >= 5:
                    row[bases[at]] += sign / 2
                    row[4] += sign * surprise[4 * bases[at - 2] + bases[at - 1], bases[at]]
                    for repeats in range(min(run, 5)):
                        row[5 + repeats] += sign / 2
        row[10], row[11] = np.log1p(count), np.log1p(end - first)
        row[12], row[13] = (count - end + first) / 2, abs(count - end + first) / 2
        row[14], row[15] = count == 0, end == first
        row[16] = -2
        for at in range(first - 2, end + 3):
            row[16] = max(row[16], log_dwells[at])
            row[17] += 2 * log_dwells[at] / (end - first + 5)
            row[18] += 5 * min(misses[at], 0.6) / (end - first + 5)
    return rows
