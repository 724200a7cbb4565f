"""Fixed-scale int8 arithmetic, shared by the lowering and the kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Grid:
    """How a tensor is held in uint8: value = (byte - zero_point) * step."""

    step: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Grid":
        step = (high - low) / 255
        return cls(step, round(-low / step))


#: An LSTM's output lies within ±1, so it needs no calibration.
HIDDEN_GRID = Grid(1 / 127, 128)


def quantise_weights(weights: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Round [outputs, inputs] weights to ±127, with one scale for each output."""
    scales = np.maximum(np.abs(weights).max(axis=1), np.float32(1e-12)) / np.float32(127)
    return np.rint(weights / scales[:, None]).astype(np.int8), scales
