"""NanoReviser's inputs, a window of events about each called base, and its merge rule."""

import numpy as np

from porecall_server.arrays import Codes, Floats, Ints
from porecall_server.revising.events import describe_events
from porecall_server.revising.placing import Placed

#: An event's row: its samples, stretched or thinned to this many; then its base (four flags), its
#: mean, deviation and length, and whether it is methylated.
EVENT_SAMPLES, READ_FEATURES = 10, 8
#: The first model's labels after A, C, G and T: this base is inserted; one is missing after it.
INSERTED, MISSING = 4, 5
FIRST_LABELS, SECOND_LABELS = 6, 4


def event_rows(placed: Placed, sites: bytes) -> Floats:
    bounds = placed.alignment.bounds
    means, squares, dwells = describe_events(placed.signal, bounds)
    taken = bounds[:-1, None] + (2 * np.arange(EVENT_SAMPLES) + 1) * dwells[:, None] // (
        2 * EVENT_SAMPLES
    )
    flags = np.frombuffer(sites or bytes(len(dwells)), np.uint8) > 0
    spread, length = 5 * np.sqrt(squares / dwells), np.log(dwells / 8)
    columns = placed.signal[taken], np.eye(5, 4)[placed.bases], means, spread, length, flags
    return np.column_stack(columns).astype(np.float32)


def about(events: Floats, centres: Ints, window_events: int) -> Floats:
    """[window, centres, features]. Past either end, the outermost event is repeated."""
    offsets = np.arange(window_events) - window_events // 2
    return events.take(offsets[:, None] + centres, axis=0, mode="clip")


def merge(called: Codes, logits: Floats) -> tuple[Codes, Floats, Ints]:
    """Apply both models' labels. Gives bases, error rates, and the called base each stands at."""
    first, second = map(_softmax, np.split(logits, [FIRST_LABELS], axis=1))
    one, two, at = first.argmax(axis=1), second.argmax(axis=1), np.arange(len(called))
    bases = np.where(one == two, two, called)
    right = np.where(bases < 4, first[at, bases % 4] + first[:, MISSING] / 2, 0.25)
    kept = np.column_stack([(one != INSERTED) | (two != called), one == MISSING])
    rights = np.column_stack([right, first[:, MISSING] * second[at, two]])
    return (
        np.column_stack([bases, two])[kept].astype(np.uint8),
        1 - rights[kept],
        np.nonzero(kept)[0],
    )


def _softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
