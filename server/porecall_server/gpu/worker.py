"""A GPU's memory, and the lanes by which threads feed it.

One pass at a time computes, in one workspace. Each of two threads has a lane: a stream and pinned
buffers. So one packs, uploads, downloads and unpacks while the other's pass computes.
"""

import logging
import math
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import cuda
from numpy.typing import NDArray

if TYPE_CHECKING:
    from porecall_server.gpu.device import Device

log = logging.getLogger(__name__)

LANES = 2
#: The most in one pass, padding included.
MOST_SAMPLES, MOST_STEPS, MOST_ROWS = 10_240_000, 2_048_000, 8192
#: ONNX Runtime's CUDA kernels count a tensor's elements in 32 bits.
MOST_SCORES = 2**31 - 1
_DEFAULT_SHARE_OF_FREE = 0.7
#: Of the memory allowed, the part for scores and decoding. The rest is for networks.
_WORKSPACE_SHARE = 0.4
#: Decoding takes a little over 3.25 bytes a score, so a pass could not use more.
_MOST_WORKSPACE_BYTES = int(3.4 * MOST_SCORES)
_ALIGNMENT = 256

#: An array's shape and type.
Form = tuple[tuple[int, ...], type[np.generic]]


def _aligned_bytes(form: Form) -> int:
    return -(-math.prod(form[0]) * np.dtype(form[1]).itemsize // _ALIGNMENT) * _ALIGNMENT


class Mirror:
    """A pinned array, and its twin on the GPU. Copies are queued on the stream, not waited for."""

    def __init__(self, size: int, dtype: type[np.generic], stream: Any) -> None:
        self.host: NDArray[Any] = cuda.pinned_array(size, dtype)
        self.device = cuda.device_array(size, dtype)
        self._stream = stream

    def upload(self, parts: Sequence[NDArray[Any]]) -> Any:
        """Give the parts, joined, on the GPU."""
        size = sum(map(len, parts))
        np.concatenate(parts, out=self.host[:size])
        self.device[:size].copy_to_device(self.host[:size], stream=self._stream)
        return self.device[:size]

    def download(self, size: int) -> NDArray[Any]:
        self.device[:size].copy_to_host(self.host[:size], stream=self._stream)
        return self.host[:size]


class Lane:
    """Segments lie end to end in these buffers, so that no padding crosses the bus."""

    def __init__(self) -> None:
        self.stream = cuda.stream()
        self.samples = Mirror(MOST_SAMPLES, np.int16, self.stream)
        self.sample_bounds = Mirror(MOST_ROWS + 1, np.int32, self.stream)
        self.step_bounds = Mirror(MOST_ROWS + 1, np.int32, self.stream)
        self.scalings = Mirror(2 * MOST_ROWS, np.float32, self.stream)
        self.letters = Mirror(MOST_STEPS, np.uint8, self.stream)
        self.errors = Mirror(MOST_STEPS, np.float32, self.stream)


class Gpu:
    def __init__(self, device: "Device", memory_bytes: int | None) -> None:
        self.device = device
        self.computing = threading.Lock()
        self.idle_lanes: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        with device.current:
            before = device.free_bytes()
            for _ in range(LANES):
                self.idle_lanes.put(Lane())
            free = device.free_bytes()
            self.memory_bytes = min(memory_bytes or int(_DEFAULT_SHARE_OF_FREE * before), before)
            left = self.memory_bytes - (before - free)
            workspace_bytes = min(int(_WORKSPACE_SHARE * left), _MOST_WORKSPACE_BYTES)
            self._workspace = cuda.device_array(workspace_bytes, np.uint8)
            device.limit_networks(left - workspace_bytes)

    def __str__(self) -> str:
        return f"cuda:{self.device.number} ({self.device.name}, {self.memory_bytes / 1e9:.1f} GB)"

    def holds(self, forms: Sequence[Form]) -> bool:
        return bool(sum(map(_aligned_bytes, forms)) <= self._workspace.size)

    def carve(self, forms: Sequence[Form]) -> list[Any]:
        """Arrays in the workspace, for whoever holds `computing`."""
        if not self.holds(forms):
            raise MemoryError(f"{self} has too little memory")
        arrays, start = [], 0
        for shape, dtype in forms:
            flat = self._workspace[start : start + _aligned_bytes((shape, dtype))].view(dtype)
            arrays.append(flat[: math.prod(shape)].reshape(*shape))
            start += _aligned_bytes((shape, dtype))
        return arrays

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        with self.device.current:
            lane = self.idle_lanes.get()
            try:
                yield lane
            finally:
                self._settle(lane)
                self.idle_lanes.put(lane)

    def _settle(self, lane: Lane) -> None:
        """End the process if the GPU is lost, as only a new process can use it again.

        Clients then send their work again. If the server stayed, it would fail every read.
        """
        try:
            lane.stream.synchronize()
        except Exception as error:
            log.error("%s has failed, so the server stops: %s", self, error)
            os._exit(128 + 6)  # As if aborted, so that a client restarts its private server.
