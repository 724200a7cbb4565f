"""Fixes a model's int8 ranges, by watching its floating-point graph work on sample signal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, islice
from pathlib import Path

import msgspec
import numpy as np
import onnx

from porecall.api import read_files
from porecall.card import ModelCard
from porecall.chemistry import could_fit, describe
from porecall.errors import ModelError, UsageError
from porecall.reads import Read
from porecall.segments import Segment, Uncallable, prepare
from porecall_server.agreement import synthetic_reads
from porecall_server.arrays import Floats
from porecall_server.lowering.cpu import CpuNetwork, Tensors
from porecall_server.lowering.int8 import tensors_to_calibrate
from porecall_server.tasks.basecall import BasecallTask

_READS = 32
_STEPS_A_READ = 400
#: Times the usual segment's peak. Ranges that reached a spike would be too coarse for the bases.
_MOST_PEAK = 2.0
_HEADROOM = 1.2
#: Every channel gets at least this share of its tensor's range.
_LEAST_SHARE = 1 / 4


def fitting_reads(path: Path, card: ModelCard) -> Iterator[Read]:
    for read in read_files(path):
        if not could_fit(card, read.run):
            raise UsageError(
                f"{card.name} is for {card.chemistry}, and the calibration reads in "
                f"{read.file_name} are of {describe(read.run)}"
            )
        yield read


def sample_segments(card: ModelCard, reads: Iterable[Read] | None) -> list[Segment]:
    """The middles of the first reads, or else of synthetic ones, but for those with spikes."""
    reads = synthetic_reads(card.sample_rate_hz) if reads is None else reads
    segments = list(islice(_middles(reads, card), _READS))
    if not segments:
        raise UsageError("none of the calibration reads can be called")
    peaks = [np.abs((each.signal - each.shift) / each.scale).max() for each in segments]
    return list(compress(segments, peaks <= _MOST_PEAK * np.median(peaks)))


def _middles(reads: Iterable[Read], card: ModelCard) -> Iterator[Segment]:
    for read in reads:
        try:
            prepared = prepare(read, card)
        except Uncallable:
            continue
        start = max(prepared.first_sample, (len(read.signal) - _STEPS_A_READ * card.stride) // 2)
        signal = read.signal[start : start + _STEPS_A_READ * card.stride]
        yield Segment(signal, prepared.shift, prepared.scale)


def calibrate(
    network: onnx.ModelProto, card: ModelCard, reads: Iterable[Read] | None = None
) -> ModelCard:
    """Give the card with its int8 ranges set, from the reads or else from synthetic signal."""
    return calibrate_on(network, card, sample_segments(card, reads))


def calibrate_on(
    network: onnx.ModelProto, card: ModelCard, segments: Sequence[Segment]
) -> ModelCard:
    ranges = measure_ranges(network, card.name, map(BasecallTask(card).inputs, segments))
    return msgspec.structs.replace(card, int8_ranges=ranges)


def measure_ranges(
    network: onnx.ModelProto, name: str, feeds: Iterable[Tensors]
) -> dict[str, list[tuple[float, float]]]:
    """Only the layers before the last tensor that needs a range are run."""
    axes = tensors_to_calibrate(network.graph)
    extremes: dict[str, list[Floats]] = {tensor: [] for tensor in axes}
    with running_layers(name):
        for tensors in CpuNetwork(network, {}, list(axes), "fp32")(feeds):
            for tensor, axis in axes.items():
                values, others = tensors[tensor], (0, 3 - axis)
                extremes[tensor] += values.min(axis=others), values.max(axis=others)
    return {
        tensor: _with_headroom(np.min(seen, axis=0), np.max(seen, axis=0))
        for tensor, seen in extremes.items()
    }


@contextmanager
def running_layers(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no common base of their own.
        raise ModelError(f"the layers of {name} do not fit together: {error}") from None


def _with_headroom(low: Floats, high: Floats) -> list[tuple[float, float]]:
    """Widen each channel's extremes, since other signal will stir it more than this sample did.

    Clipping costs far more identity than coarse rounding. No channel goes past the extremes of
    the whole tensor, which are often the bounds of an activation.
    """
    least, most = min(low.min(), 0), max(high.max(), 1e-3)
    low = np.clip(_HEADROOM * low, least, least * _LEAST_SHARE)
    high = np.clip(_HEADROOM * high, most * _LEAST_SHARE, most)
    return [(round(a, 5), round(b, 5)) for a, b in zip(low.tolist(), high.tolist(), strict=True)]
