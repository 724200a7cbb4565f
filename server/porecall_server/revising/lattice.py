"""A backbone of bases with edits to choose among: where edits come from, and their consensus.

An edit is a row of four integers: it replaces backbone[first:end] by `count` bases, which `added`
holds in base four. Edits can be combined if they lie `GAP` or more bases apart.
"""

import numpy as np

from porecall_server.arrays import Codes, Doubles, Floats, Ints
from porecall_server.decoders.crf_beam import move_weight
from porecall_server.kernels.vector import borrowing, kernel

FIRST, END, COUNT, ADDED = range(4)
GAP = 3
LONGEST = 14
#: No edit comes nearer than this to an end of the backbone.
MARGIN = 9
_MOST_SHIFT = 6
#: A missing run is voted on base by base, up to this length.
_RUN = 6
_DELETE = 4


@borrowing
def added_base(edit: Ints, index: int) -> int:
    return int(edit[ADDED] >> 2 * (edit[COUNT] - 1 - index) & 3)


@borrowing
def _note(edits: Ints, size: int, backbone: Codes, first: int, end: int, new: Codes) -> int:
    """Add the shortest, leftmost edit that puts `new` for backbone[first:end]. Give the size."""
    low, high = 0, len(new)
    while low < high and first < end and new[high - 1] == backbone[end - 1]:
        high, end = high - 1, end - 1
    while low < high and first < end and new[low] == backbone[first]:
        low, first = low + 1, first + 1
    count, added = high - low, 0
    if not 0 < max(count, end - first) <= LONGEST or abs(end - first - count) > _MOST_SHIFT:
        return size
    for index in range(low, high):
        added = 4 * added + (new[index] & 3)
    while first and (
        backbone[first - 1] == backbone[end - 1]
        if count == 0
        else first == end and backbone[first - 1] == added & 3
    ):
        if count:
            added = added // 4 + (int(backbone[first - 1]) << 2 * count - 2)
        first, end = first - 1, end - 1
    if first < MARGIN or end > len(backbone) - MARGIN or size == len(edits):
        return size
    edits[size] = first, end, count, added
    return size + 1


@kernel
def sampled_edits(
    weights: Floats, stay: float, behind: Floats, path: Ints, moves: Codes, draws: int
) -> Ints:
    """Draw paths from a CRF's posterior. Each detour from `path` that spells otherwise is an edit.

    The generator always starts alike, so the result depends on the scores alone.
    """
    steps, states = len(weights), behind.shape[1]
    quarter, spelt = states // 4, np.cumsum(moves.astype(np.int64))
    backbone = (path[moves != 0] % 4).astype(np.uint8)
    edits, size = np.empty((draws * (len(backbone) // 3 + 1), 4), np.int64), 0
    new, chances = np.empty((draws, LONGEST + 16), np.uint8), np.empty((states, 5), np.float32)
    state, left = np.full(draws, path[0]), np.ones(draws, np.int64)
    count, differs = np.zeros((2, draws), np.int64)
    random, weighed, room = np.uint64(1), np.zeros(states, np.int64), new.shape[1]
    for t in range(1, steps):
        for draw in range(draws):
            now = state[draw]
            # Most draws share a state, whose chances are then worked out once.
            if weighed[now] != t:
                weighed[now], p, q = t, now // quarter, now & quarter - 1
                total = chances[now, 0] = stay * behind[t + 1, now]
                for base in range(4):
                    total += move_weight(weights, t, p, q, base) * behind[t + 1, 4 * q + base]
                    chances[now, base + 1] = total
            # Knuth's linear congruence, of which only the high bits are good.
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            pick = np.float32(np.int64(random >> np.uint64(40))) * np.float32(2.0**-24)
            pick *= chances[now, 4]
            moved, base = int(pick >= chances[now, 0]), 0
            for option in range(1, 4):
                base += int(pick >= chances[now, option])
            # Arithmetic stands for branches from here on, since no CPU could foresee them.
            state[draw] = now = ((now << 2 * moved) + base) & (states - 1)
            new[draw, min(count[draw], room - 1)] = base
            expected = backbone[min(left[draw] + count[draw], len(backbone) - 1)]
            differs[draw] |= moved & int(base != expected)
            count[draw] += moved
            away = int(now != path[t])
            unlike = differs[draw] | int(left[draw] + count[draw] != spelt[t])
            if unlike > away and count[draw] < room:
                size = _note(edits, size, backbone, left[draw], spelt[t], new[draw, : count[draw]])
            left[draw] += (spelt[t] - left[draw]) * (1 - away)
            count[draw] *= away
            differs[draw] *= away
    return edits[:size]


@kernel
def differences(backbone: Codes, other: Codes, reached: Ints) -> Ints:
    """The edits that turn the backbone into `other`, whose first reached[i] bases match its i."""
    edits, size = np.empty((len(backbone), 4), np.int64), 0
    first = since = -1
    for at in range(len(backbone) - GAP):
        there = reached[at]
        if at < first - GAP + 1 or there < since - GAP + 1 or there + GAP > len(other):
            continue
        agreed = True
        for index in range(GAP):
            agreed &= backbone[at + index] == other[there + index]
        if agreed and (at - first == there - since or (at >= first and there >= since)):
            if first >= 0 and at >= first:
                size = _note(edits, size, backbone, first, at, other[since:there])
            first, since = at + GAP, there + GAP
    return edits[:size]


def pooled(sources: list[Ints]) -> tuple[Ints, Ints]:
    """Each edit once, in order, and the [edits, sources] votes for it."""
    edits = np.concatenate(sources)
    first, end, count, added = edits.T
    keys = ((first * 16 + end - first) * 16 + count << 2 * LONGEST) + added
    _, examples, which = np.unique(keys, return_index=True, return_inverse=True)
    source = np.repeat(np.arange(len(sources)), [len(one) for one in sources])
    votes = np.bincount(which * len(sources) + source, minlength=len(examples) * len(sources))
    return edits[examples], votes.reshape(-1, len(sources))


@kernel
def _vote(backbone: Codes, edits: Ints, shares: Doubles) -> tuple[Doubles, Doubles]:
    """Split edits into single changes, and add up the shares of each.

    Gives [bases, 5] for each base becoming A, C, G, T or nothing, and [bases + 1, run, 4] for the
    bases that are missing before it, nearest first.
    """
    changed, missing = np.zeros((len(backbone), 5)), np.zeros((len(backbone) + 1, _RUN, 4))
    cost = np.zeros((LONGEST + 1, LONGEST + 1), np.int64)
    for index in np.flatnonzero(shares > 1e-3):
        edit, share = edits[index], shares[index]
        first, i, j = edit[FIRST], edit[END] - edit[FIRST], edit[COUNT]
        for a in range(i + 1):
            for b in range(j + 1):
                cost[a, b] = a + b
                if a and b:
                    across = cost[a - 1, b - 1] + (
                        backbone[first + a - 1] != added_base(edit, b - 1)
                    )
                    cost[a, b] = min(across, cost[a - 1, b] + 1, cost[a, b - 1] + 1)
        run = 0
        while i or j:
            base, at = added_base(edit, max(j - 1, 0)) if j else 0, first + i - 1
            if i and j and cost[i, j] == cost[i - 1, j - 1] + (backbone[at] != base):
                changed[at, base] += share * (backbone[at] != base)
                i, j, run = i - 1, j - 1, 0
            elif i and cost[i, j] == cost[i - 1, j] + 1:
                changed[at, _DELETE] += share
                i, run = i - 1, 0
            else:
                missing[at + 1, min(run, _RUN - 1), base] += share * (run < _RUN)
                j, run = j - 1, run + 1
    return changed, missing


@kernel
def consensus(backbone: Codes, edits: Ints, shares: Doubles) -> tuple[Codes, Doubles, Ints]:
    """Make each single change that is likelier than not, which leaves the fewest errors.

    Gives the bases, their error rates, and the base of the backbone at which each one stands.
    """
    changed, missing = _vote(backbone, edits, shares)
    room = len(backbone) * (_RUN + 1)
    bases, errors, origins = np.empty(room, np.uint8), np.empty(room), np.empty(room, np.int64)
    size, gap = 0, 0.0
    for at in range(len(backbone)):
        changed[at, backbone[at]] = 1 - changed[at].sum()
        for run in range(_RUN - 1, -2, -1):
            chances = missing[at, run] if run >= 0 else changed[at, :4]
            present = chances[0] + chances[1] + chances[2] + chances[3]
            if present <= 0.5:
                gap += present
                continue
            # A base that may be missing is laid half to each of its neighbours.
            if size:
                errors[size - 1] += gap / 2
            bases[size], origins[size] = np.argmax(chances), at
            errors[size] = 1 - chances[bases[size]] + gap / 2
            size, gap = size + 1, 0.0
    return bases[:size], errors[:size], origins[:size]
