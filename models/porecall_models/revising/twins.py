"""Makes better and worse calls from one call, as other callers might have given."""

import numpy as np
from numpy.typing import NDArray

from porecall.revising.stretches import Draft
from porecall_models.columns import align
from porecall_server.base_codes import LETTERS

#: The shares of substituted, inserted and deleted bases among R9.4.1 callers' errors.
_ERROR_KINDS = 0.35, 0.2, 0.45
_MOST_ADDED_ERRORS = 0.1


def mended(draft: Draft, truth: bytes, random: np.random.Generator) -> Draft:
    """A better caller's call: some of the errors are gone, and it is surer throughout."""
    columns, share = align(draft.bases, truth, "truth"), random.uniform(0.2, 0.95)
    # Errors that lie close together stand or fall together.
    clusters = (np.convolve(~columns.right, np.ones(5), "same") == 0).cumsum()
    mend = random.random(clusters[-1] + 1)[clusters] < share
    kept = np.where(mend, columns.in_truth, columns.in_call)
    call_at = columns.call_at.clip(0, len(draft.bases) - 1)[kept]
    true = np.frombuffer(truth, np.uint8).take(columns.truth_at[kept], mode="clip")
    bases = np.where(mend[kept], true, np.frombuffer(draft.bases, np.uint8)[call_at])
    return _with(draft, bases, call_at, -10 * np.log10(1 - share) * random.uniform(0.3, 1.2))


def spoilt(draft: Draft, random: np.random.Generator) -> Draft:
    """A worse caller's call, with errors added at random."""
    rate, count = random.uniform(0, _MOST_ADDED_ERRORS), len(draft.bases)
    kinds = random.choice(4, count, p=[1 - rate, *(rate * np.array(_ERROR_KINDS))])
    call_at = np.arange(count).repeat(np.array([1, 1, 2, 0])[kinds])
    new = (kinds[call_at] == 1) | (np.diff(call_at, prepend=-1) == 0)
    bases = np.frombuffer(draft.bases, np.uint8)[call_at]
    bases[new] = random.choice(LETTERS[:4], int(new.sum()))
    return _with(draft, bases, call_at, -30 * rate * random.random())


def _with(draft: Draft, bases: NDArray[np.uint8], call_at: NDArray[np.int64], gain: float) -> Draft:
    qualities = np.frombuffer(draft.qualities, np.uint8)
    qualities = (qualities[call_at] + gain + 0.5).clip(1, 50) if draft.qualities else qualities
    return Draft(bases.tobytes(), qualities.astype(np.uint8).tobytes(), draft.starts[call_at])
