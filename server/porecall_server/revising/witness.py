"""Asks a witness how much likelier each edit makes what it saw.

A witness is a hidden Markov model that spends its positions (a CRF's steps, pieces of signal, or
another call's bases) on the backbone's bases. ahead[i] holds the weight of spelling i bases, and
behind[i] that of the rest, each for a band of positions. An edit changes only the few bases whose
k-mers it touches, so only their rows are computed again, and joined to the two.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from porecall_server.arrays import Codes, Floats, Ints
from porecall_server.decoders.crf_beam import move_weight
from porecall_server.kernels.vector import (
    LANES,
    Vector,
    borrowing,
    fill,
    kernel,
    load,
    maximum,
    multiply_add,
    store,
    sum_of_lanes,
)
from porecall_server.revising.lattice import COUNT, END, FIRST, LONGEST, MARGIN, added_base

CRF, EVENTS, CALL = range(3)
BAND = 2 * LANES
#: A row is this many zeros and then its band, so that a shifted band reads zeros on both sides.
_ROW = 2 * BAND
#: No position falls below this share of its row, so no edit is impossible and no number subnormal.
_FLOOR = 1e-12
#: The bases at each end whose k-mers are incomplete.
_EDGE = 5


class Witness(NamedTuple):
    kind: int
    #: CRF: [1, steps, moves], as `weigh_paths` leaves them.
    #: EVENTS: [5, spans, positions], as `event_witness` makes it.
    #: CALL: [4, spans, positions], the weight of each base spending a span that ends there.
    table: Floats
    #: CRF: [[the weight of staying]]. EVENTS: the pore's table.
    values: Floats
    #: A base's k-mer has this many bases before it and after it.
    before: int
    after: int
    #: The position where each row's band starts. They never fall, and every band is in the table.
    firsts: Ints


@borrowing
def _kmer(witness: Witness, bases: Codes, at: int) -> int:
    kmer = 0
    for index in range(at - witness.before, at + witness.after + 1):
        kmer = 4 * kmer + bases[index]
    return kmer


@borrowing
def _weights(witness: Witness, kmer: int, span: int, position: int) -> Vector:
    """Of one base spending `span` positions, and ending at each of 16 from `position` on."""
    table, values = witness.table, witness.values
    plane, at = table.shape[1] * table.shape[2], span * table.shape[2] + position
    if witness.kind == CALL:
        return load(table, kmer * plane + at)
    # Student's t, for the event's level and for its noise.
    precision = np.float32(1) / values[kmer, 1]
    miss = load(table, at) - values[kmer, 0]
    level = multiply_add(miss * miss, load(table, at + plane) * precision, 1.0)
    miss = load(table, at + 2 * plane) - values[kmer, 2]
    noise = multiply_add(miss * miss, load(table, at + 3 * plane), 1.0)
    return load(table, at + 4 * plane) * np.sqrt(precision) / (level * level * level * noise)


@borrowing
def _crf_weight(witness: Witness, kmer: int, position: int) -> np.float32:
    """Position p is the end of step p - 1."""
    if not 0 < position <= witness.table.shape[1]:
        return np.float32(0)
    shift = 2 * witness.before
    p, q = kmer >> shift, (kmer & (1 << shift) - 1) >> 2
    return np.float32(
        move_weight(witness.table[0], position - 1, p, q, kmer & 3) / witness.values[0, 0]
    )


@borrowing
def _normalise(rows: Floats, row: int, low: Vector, high: Vector) -> float:
    total = sum_of_lanes(low + high) + np.float32(1e-30)
    store(rows, row * _ROW + BAND, maximum(low / total, _FLOOR))
    store(rows, row * _ROW + BAND + LANES, maximum(high / total, _FLOOR))
    return float(total)


@borrowing
def _advance(witness: Witness, kmer: int, rows: Floats, row: int, old: int, new: int) -> float:
    """Fill row + 1, whose band starts at `new`, from `row`. Give what it was divided by."""
    shift, at = min(new - old, BAND), row * _ROW + BAND
    low = high = fill(0.0)
    if witness.kind == CRF:
        waiting = np.float32(0)
        for k in range(shift):
            waiting += rows[row, BAND + k]
        for k in range(BAND):
            rows[row + 1, BAND + k] = waiting * _crf_weight(witness, kmer, new + k)
            if shift + k < BAND:
                waiting += rows[row, BAND + shift + k]
        low, high = load(rows, at + _ROW), load(rows, at + _ROW + LANES)
    else:
        for span in range(int(witness.kind == EVENTS), witness.table.shape[1]):
            source = at + shift - span
            low = multiply_add(load(rows, source), _weights(witness, kmer, span, new), low)
            weights = _weights(witness, kmer, span, new + LANES)
            high = multiply_add(load(rows, source + LANES), weights, high)
    return float(_normalise(rows, row + 1, low, high))


@borrowing
def _retreat(witness: Witness, kmer: int, rows: Floats, row: int, spare: Floats) -> None:
    """Fill `row` from row + 1."""
    new = witness.firsts[row + 1]
    shift, at = min(new - witness.firsts[row], BAND), (row + 1) * _ROW + BAND
    low = high = fill(0.0)
    if witness.kind == CRF:
        onward = np.float32(0)
        for k in range(BAND + shift - 1, 0, -1):
            if k >= shift:
                weight = _crf_weight(witness, kmer, new + k - shift)
                onward += rows[row + 1, BAND + k - shift] * weight
            if k <= BAND:
                rows[row, BAND + k - 1] = onward
        low, high = load(rows, at - _ROW), load(rows, at - _ROW + LANES)
    else:
        for span in range(int(witness.kind == EVENTS), witness.table.shape[1]):
            for half in (0, LANES):
                weights = _weights(witness, kmer, span, new + half)
                store(spare, BAND + half, load(rows, at + half) * weights)
            low = low + load(spare, BAND - shift + span)
            high = high + load(spare, BAND - shift + span + LANES)
    _normalise(rows, row, low, high)


@borrowing
def _joined(ahead: Floats, row: int, behind: Floats, other: int) -> float:
    a, b = row * _ROW + BAND, other * _ROW + BAND
    high = load(ahead, a + LANES) * load(behind, b + LANES)
    return float(sum_of_lanes(multiply_add(load(ahead, a), load(behind, b), high)))


@kernel
def hear(witness: Witness, backbone: Codes) -> tuple[Floats, Floats, NDArray[np.float64]]:
    """Give `ahead`, `behind`, and the logarithm of all that each row of `ahead` was divided by."""
    count, firsts = len(backbone), witness.firsts
    ahead, behind = np.zeros((2, count + 2, _ROW), np.float32)
    ahead[:, BAND:] = behind[:, BAND:] = 1
    logs, spare = np.zeros(count + 1), np.zeros(2 * _ROW, np.float32)
    for at in range(_EDGE, count - _EDGE + 1):
        total = _advance(
            witness, _kmer(witness, backbone, at), ahead, at, firsts[at], firsts[at + 1]
        )
        logs[at + 1] = logs[at] + np.log(total)
    for at in range(count - _EDGE, _EDGE - 1, -1):
        _retreat(witness, _kmer(witness, backbone, at), behind, at, spare)
    return ahead, behind, logs


def likeliest_positions(witness: Witness, ahead: Floats, behind: Floats) -> Ints:
    """Where the witness stands after each number of bases."""
    return np.asarray(witness.firsts + (ahead[:-1, BAND:] * behind[:-1, BAND:]).argmax(axis=1))


@kernel
def log_ratios(
    witness: Witness,
    backbone: Codes,
    edits: Ints,
    ahead: Floats,
    behind: Floats,
    logs: NDArray[np.float64],
) -> Floats:
    """For each edit: log(likelihood with it) - log(likelihood of the backbone)."""
    ratios, firsts = np.empty(len(edits), np.float32), witness.firsts
    bases = np.empty(LONGEST + 2 * MARGIN, np.uint8)
    rows = np.zeros((len(bases) + 2, _ROW), np.float32)
    for index in range(len(edits)):
        edit = edits[index]
        first, end, count = edit[FIRST], edit[END], edit[COUNT]
        for at in range(MARGIN):
            bases[at], bases[MARGIN + count + at] = (
                backbone[first - MARGIN + at],
                backbone[end + at],
            )
        for at in range(count):
            bases[MARGIN + at] = added_base(edit, at)
        # At least one row, so that even a deletion ends on the band that it is joined to.
        before = max(witness.before, 1)
        start, stop, changed = first - witness.after, end + before, witness.after + count + before
        for half in (BAND, BAND + LANES):
            store(rows, half, load(ahead, start * _ROW + half))
        old, product, logarithm = firsts[start], 1.0, logs[start] - logs[stop]
        for row in range(changed):
            new = firsts[start + ((row + 1) * (stop - start) + changed // 2) // changed]
            kmer = _kmer(witness, bases, MARGIN - witness.after + row)
            product *= _advance(witness, kmer, rows, row, old, new)
            old = new
            if row % 8 == 7:
                product, logarithm = 1.0, logarithm + np.log(product)
        product *= _joined(rows, changed, behind, stop) / _joined(ahead, stop, behind, stop)
        ratios[index] = logarithm + np.log(product)
    return ratios
