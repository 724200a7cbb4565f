"""A backbone of bases with edits to choose among: where edits come from, and their consensus.

An edit is a row of four integers: it replaces backbone[first:end] by `count` bases, which `added`
holds in base four. A path takes any edits that lie `GAP` or more bases apart, and weighs the
product of their odds.
"""

import numpy as np

from porecall_server.arrays import Codes, Doubles, Floats, Ints
from porecall_server.decoders.crf_beam import move_weight
from porecall_server.kernels.vector import inlined, kernel

FIRST, END, COUNT, ADDED = range(4)
GAP = 3
LONGEST = 14
#: No edit comes nearer than this to an end of the backbone.
MARGIN = 9
_MOST_SHIFT = 6
#: A missing run is voted on base by base, up to this length.
_RUN = 6
_DELETE = 4


@inlined
def added_base(edit: Ints, index: int) -> int:
    return int(edit[ADDED] >> 2 * (edit[COUNT] - 1 - index) & 3)


@inlined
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
    new, chances = np.empty((draws, LONGEST + 16), np.uint8), np.empty(4, np.float32)
    state, left, count = (
        np.full(draws, path[0]),
        np.ones(draws, np.int64),
        np.zeros(draws, np.int64),
    )
    random, weighed = np.uint64(1), -1
    for t in range(1, steps):
        weighed, total, still = -1, np.float32(0), np.float32(0)
        for draw in range(draws):
            now = state[draw]
            # Most draws share a state, whose chances are then worked out once.
            if now != weighed:
                weighed, p, q = now, now // quarter, now % quarter
                total = still = stay * behind[t + 1, now]
                for base in range(4):
                    total += move_weight(weights, t, p, q, base) * behind[t + 1, 4 * q + base]
                    chances[base] = total
            # Knuth's linear congruence, of which only the high bits are good.
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            pick = np.float32(np.int64(random >> np.uint64(40))) * np.float32(2.0**-24) * total
            base = int(pick >= chances[0]) + int(pick >= chances[1]) + int(pick >= chances[2])
            moved = pick >= still
            state[draw] = (4 * now + base) & (states - 1) if moved else now
            new[draw, min(count[draw], new.shape[1] - 1)] = base
            count[draw] += moved
            if state[draw] == path[t]:
                detoured = now != path[t - 1] or moved != moves[t]
                if detoured and count[draw] < new.shape[1]:
                    size = _note(
                        edits, size, backbone, left[draw], spelt[t], new[draw, : count[draw]]
                    )
                left[draw], count[draw] = spelt[t], 0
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


@inlined
def _log_sum(a: float, b: float) -> float:
    return float(max(a, b) + np.log1p(np.exp(-abs(a - b))))


@kernel
def posteriors(edits: Ints, log_odds: Doubles) -> tuple[Doubles, float]:
    """Each edit's share of all paths' weight, and the logarithm of that weight."""
    if not len(edits):
        return np.empty(0), 0.0
    places = edits[:, END].max() + GAP + 1
    ahead, behind = np.full(places, -1e300), np.zeros(places)
    ahead[0], index = 0.0, 0
    for at in range(places - 1):
        ahead[at + 1] = _log_sum(ahead[at + 1], ahead[at])
        while index < len(edits) and edits[index, FIRST] == at:
            onward = edits[index, END] + GAP
            ahead[onward] = _log_sum(ahead[onward], ahead[at] + log_odds[index])
            index += 1
    shares = np.empty(len(edits))
    for at in range(places - 2, -1, -1):
        behind[at] = behind[at + 1]
        while index and edits[index - 1, FIRST] == at:
            index -= 1
            through = log_odds[index] + behind[edits[index, END] + GAP]
            behind[at] = _log_sum(behind[at], through)
            shares[index] = np.exp(ahead[at] + through - ahead[-1])
    return shares, ahead[-1]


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
