"""Fixed-scale int8 arithmetic, shared by the lowering and the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Grid:
    """How a tensor is held in uint8: value = (byte - zero_point) * step."""

    #: One for each channel, or one for all. Steps are folded into the next layer's weights.
    step: NDArray[np.float32]
    zero_point: int

    @classmethod
    def covering(cls, ranges: Sequence[tuple[float, float]]) -> "Grid":
        """The finest grid that reaches both ends of every channel's range."""
        low, high = np.array(ranges).T
        zero_points = np.arange(1, 255)[:, None]
        steps = np.maximum(-low / zero_points, high / (255 - zero_points))
        best = int(steps.sum(axis=1).argmin())
        return cls(steps[best].astype(np.float32), best + 1)


#: An LSTM's output lies within ±1, so it needs no calibration.
HIDDEN_GRID = Grid(np.array([1 / 127], np.float32), 128)


def quantise_weights(weights: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Round [outputs, inputs] weights to ±127, with one scale for each output."""
    scales = np.maximum(np.abs(weights).max(axis=1), np.float32(1e-12)) / np.float32(127)
    return np.rint(weights / scales[:, None]).astype(np.int8), scales
