"""A call laid along its signal, and the stretches of it that are revised."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from porecall.segments import Segment


@dataclass(frozen=True, eq=False)
class Draft:
    bases: bytes
    #: One Phred value a base, or empty.
    qualities: bytes
    #: Roughly where each base starts in the signal. They never fall.
    starts: NDArray[np.int64]
    #: One flag a base, set on methylated sites, or empty.
    sites: bytes = b""

    def part(self, first: int, end: int) -> "Draft":
        kept = slice(first, end)
        return Draft(self.bases[kept], self.qualities[kept], self.starts[kept], self.sites[kept])

    def within(self, first_sample: int, end_sample: int) -> "Draft":
        """The bases that start in these samples, counted from the first of them."""
        part = self.part(*self.starts.searchsorted((first_sample, end_sample)))
        return replace(part, starts=part.starts - first_sample)


@dataclass(frozen=True, eq=False)
class Stretch:
    segment: Segment
    call: Draft
    #: Our own call of the same signal, where `call` is another caller's.
    second_opinion: Draft | None = None

    @property
    def signal(self) -> NDArray[np.int16]:
        return self.segment.signal


def moves_near(wanted: NDArray[np.int64], steps: int) -> NDArray[np.uint8] | None:
    """Give each base a step of its own, near the one it wants. None if there are too few steps."""
    if len(wanted) > steps:
        return None
    order = np.arange(len(wanted))
    free = np.maximum.accumulate(wanted - order).clip(0, steps - len(wanted))
    moves = np.zeros(steps, np.uint8)
    moves[free + order] = 1
    return moves
