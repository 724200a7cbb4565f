"""Sorts the errors of a consensus into the six classes of the Causalcall paper."""

import re

import numpy as np
from numpy.typing import NDArray

from porecall_models.evaluation.mapping import DELETION, INSERTION, MISMATCH, Alignment
from porecall_server.base_codes import encode

#: In the order of ConsensusErrors' fields.
CLASSES = range(6)
_RUN_INSERTION, _RUN_DELETION, _DCM, _INSERTION, _DELETION, _SUBSTITUTION = CLASSES
_SHORTEST_HOMOPOLYMER = 3
#: E. coli's Dcm methylates the second C, which changes the signal.
_DCM_MOTIF = re.compile("CC[AT]GG")


def classify_errors(
    alignment: Alignment, query: str, reference: str
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give each wrong column's position and class, for a forward alignment. Dcm comes first.

    A gap in a run of one base could lie anywhere along it, so the whole run decides its class.
    """
    codes = encode(reference)
    in_motif, after_motif_base = np.zeros((2, len(codes)), np.bool_)
    for motif in _DCM_MOTIF.finditer(reference):
        in_motif[motif.start() : motif.end()] = True
        after_motif_base[motif.start() + 1 : motif.end()] = True
    runs = np.cumsum(np.diff(codes, prepend=codes[0]) != 0)
    in_homopolymer = (np.bincount(runs) >= _SHORTEST_HOMOPOLYMER)[runs]
    run_meets_motif = (np.bincount(runs, in_motif) > 0)[runs]

    wrong = np.isin(alignment.columns, (INSERTION, DELETION, MISMATCH))
    kinds, positions = alignment.columns[wrong], alignment.positions[wrong]
    # An alignment ends on a pair of bases, so every gap has a base of each sequence on each side.
    called = encode(query)[alignment.query_start + alignment.query_offsets[wrong]]
    inserted, deleted = kinds == INSERTION, kinds == DELETION
    extends_previous = inserted & (called == codes[positions - 1])
    in_run = deleted | extends_previous | (inserted & (called == codes[positions]))
    run_at = positions - extends_previous
    dcm = np.select(
        [in_run, inserted],
        [run_meets_motif[run_at], after_motif_base[positions]],
        in_motif[positions],
    )
    homopolymer = in_run & in_homopolymer[run_at]
    return positions, np.select(
        [dcm, homopolymer & inserted, homopolymer, inserted, deleted],
        [_DCM, _RUN_INSERTION, _RUN_DELETION, _INSERTION, _DELETION],
        _SUBSTITUTION,
    )
