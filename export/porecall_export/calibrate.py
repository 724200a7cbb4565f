"""Fixes a model's int8 ranges, by watching its floating-point graph work on sample signal."""

from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec
import numpy as np
import onnx
from numpy.typing import NDArray

from porecall.card import ModelCard
from porecall.errors import ModelError, UsageError
from porecall.reads import Read, Run
from porecall.segments import Uncallable, prepare
from porecall_server.lowering.int8 import tensors_to_calibrate
from porecall_server.quantise import Grid
from porecall_server.runtime import open_session
from porecall_server.tasks.basecall import network_input

_READS = 32
_STEPS_A_READ = 400
_VALUES_A_READ = 8192


def synthetic_reads(sample_rate_hz: int) -> Iterator[Read]:
    """Noisy steps with about the levels and dwell times of DNA, the same on every call."""
    random = np.random.default_rng(0)
    for index in range(_READS):
        levels_pa = random.normal(random.normal(93, 5), random.uniform(18, 28), 3000)
        current_pa = np.repeat(levels_pa, 2 + random.geometric(0.12, len(levels_pa)))
        current_pa += random.normal(0, random.uniform(2, 5), len(current_pa))
        signal = np.rint(current_pa / 0.18).astype(np.int16)
        yield Read(f"synthetic{index}", signal, Run(sample_rate_hz), 0.0, 0.18)


def calibrate(
    network: onnx.ModelProto, card: ModelCard, reads: Iterable[Read] | None = None
) -> ModelCard:
    """Give the card with its int8 ranges set, from the reads or else from synthetic signal."""
    names = tensors_to_calibrate(network.graph)
    probe = onnx.ModelProto()
    probe.CopyFrom(network)
    probe.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    reads = synthetic_reads(card.sample_rate_hz) if reads is None else reads
    inputs = list(islice(_middles(reads, card), _READS))
    if not inputs:
        raise UsageError("none of the calibration reads can be called")
    random = np.random.default_rng(0)
    try:
        session = open_session(probe)
        seen = [
            [random.choice(values.ravel(), _VALUES_A_READ) for values in session.run(names, feed)]
            for feed in inputs
        ]
    except Exception as error:  # ONNX Runtime's errors have no common base of their own.
        raise ModelError(f"the layers of {card.name} do not fit together: {error}") from None
    by_tensor = np.array(seen).swapaxes(0, 1)
    ranges = {name: _best_range(values.ravel()) for name, values in zip(names, by_tensor, strict=True)}
    return msgspec.structs.replace(card, int8_ranges=ranges)


def _middles(reads: Iterable[Read], card: ModelCard) -> Iterator[dict[str, NDArray[np.float32]]]:
    for read in reads:
        try:
            prepared = prepare(read, card)
        except Uncallable:
            continue
        start = max(prepared.first_sample, (len(read.signal) - _STEPS_A_READ * card.stride) // 2)
        signal = read.signal[start : start + _STEPS_A_READ * card.stride]
        yield network_input(signal, prepared.shift, prepared.scale, card.stride)


def _best_range(values: NDArray[np.float32]) -> tuple[float, float]:
    """The interval with the least squared error, clipping and rounding together."""
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 1e-6)

    def error(interval: tuple[float, float]) -> float:
        clipping = np.mean(np.square(values - np.clip(values, *interval)))
        return float(clipping + Grid.covering(*interval).step ** 2 / 12)

    limits = max(high, -low) * np.linspace(0.1, 1, 37)
    return min(((max(low, -limit), min(high, limit)) for limit in limits.tolist()), key=error)
