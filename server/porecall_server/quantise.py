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


def quantise_weights(
    weights: NDArray[np.float32], taps: int = 1
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Round [outputs, taps * channels] weights to ±127, with one scale for each output.

    A convolution's neighbouring taps see nearly the same value, so each tap's rounding error is
    carried over to the next, where it largely cancels.
    """
    largest = np.maximum(np.abs(weights).max(axis=1), np.float32(1e-12))
    scales = largest / np.float32(127 if taps == 1 else 126)
    exact = (weights / scales[:, None]).reshape(len(weights), taps, -1)
    levels = (
        np.diff(np.rint(exact.cumsum(axis=1)), axis=1, prepend=0) if taps > 1 else np.rint(exact)
    )
    return levels.astype(np.int8).reshape(weights.shape), scales
