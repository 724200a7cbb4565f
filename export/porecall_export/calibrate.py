"""Fixes a model's int8 ranges, by watching its floating-point graph work on sample signal."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import onnx
from numpy.typing import NDArray

from porecall.api import read_files
from porecall.card import ModelCard
from porecall.chemistry import could_fit, describe
from porecall.errors import ModelError, UsageError
from porecall.reads import Read, Run
from porecall.segments import Uncallable, prepare
from porecall_server.lowering.int8 import tensors_to_calibrate
from porecall_server.runtime import open_session
from porecall_server.tasks.basecall import network_input

_READS = 32
_STEPS_A_READ = 400
_HEADROOM = 1.2
#: Every channel gets at least this share of its tensor's range.
_LEAST_SHARE = 1 / 4

Floats = NDArray[np.float32]


def synthetic_reads(sample_rate_hz: int) -> Iterator[Read]:
    """Noisy steps with about the levels and dwell times of DNA, the same on every call."""
    random = np.random.default_rng(0)
    for index in range(_READS):
        # Neighbouring levels share bases, and real ones have no long tails.
        levels = np.convolve(random.normal(0, 1, 3000), [0.5**0.5] * 2).clip(-2.2, 2.2)
        current_pa = np.repeat(93 + 22 * levels, 2 + random.geometric(0.12, len(levels)))
        current_pa += random.normal(0, random.uniform(1, 3), len(current_pa))
        filtered_pa = np.convolve(current_pa, [0.5, 0.5], "valid")
        signal = np.rint(filtered_pa / 0.18).astype(np.int16)
        yield Read(f"synthetic{index}", signal, Run(sample_rate_hz), 0.0, 0.18)


def fitting_reads(path: Path, card: ModelCard) -> Iterator[Read]:
    for read in read_files(path):
        if not could_fit(card, read.run):
            raise UsageError(
                f"{card.name} is for {card.chemistry}, and the calibration reads in "
                f"{read.file_name} are of {describe(read.run)}"
            )
        yield read


def calibrate(
    network: onnx.ModelProto, card: ModelCard, reads: Iterable[Read] | None = None
) -> ModelCard:
    """Give the card with its int8 ranges set, from the reads or else from synthetic signal."""
    axes = tensors_to_calibrate(network.graph)
    probe = onnx.ModelProto()
    probe.CopyFrom(network)
    probe.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in axes)
    reads = synthetic_reads(card.sample_rate_hz) if reads is None else reads
    inputs = list(islice(_middles(reads, card), _READS))
    if not inputs:
        raise UsageError("none of the calibration reads can be called")
    extremes: dict[str, list[Floats]] = {name: [] for name in axes}
    try:
        session = open_session(probe)
        for feed in inputs:
            for name, values in zip(axes, session.run(list(axes), feed), strict=True):
                others = 0, 3 - axes[name]
                extremes[name] += values.min(axis=others), values.max(axis=others)
    except Exception as error:  # ONNX Runtime's errors have no common base of their own.
        raise ModelError(f"the layers of {card.name} do not fit together: {error}") from None
    ranges = {
        name: _with_headroom(np.min(seen, axis=0), np.max(seen, axis=0))
        for name, seen in extremes.items()
    }
    return msgspec.structs.replace(card, int8_ranges=ranges)


def _middles(reads: Iterable[Read], card: ModelCard) -> Iterator[dict[str, Floats]]:
    for read in reads:
        try:
            prepared = prepare(read, card)
        except Uncallable:
            continue
        start = max(prepared.first_sample, (len(read.signal) - _STEPS_A_READ * card.stride) // 2)
        signal = read.signal[start : start + _STEPS_A_READ * card.stride]
        yield network_input(signal, prepared.shift, prepared.scale, card.stride)


def _with_headroom(low: Floats, high: Floats) -> list[tuple[float, float]]:
    """Widen each channel's extremes, since other signal will stir it more than this sample did.

    Clipping costs far more identity than coarse rounding. No channel goes past the extremes of
    the whole tensor, which are often the bounds of an activation.
    """
    least, most = min(low.min(), 0), max(high.max(), 1e-3)
    low = np.clip(_HEADROOM * low, least, least * _LEAST_SHARE)
    high = np.clip(_HEADROOM * high, most * _LEAST_SHARE, most)
    return [(round(a, 5), round(b, 5)) for a, b in zip(low.tolist(), high.tolist(), strict=True)]
