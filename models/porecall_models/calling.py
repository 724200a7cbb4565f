"""Calls signal with a PyTorch network, cut, decoded and stitched just as the server would."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch

from porecall.card import ModelCard
from porecall.reads import Call, Read, Run
from porecall.segments import PreparedRead, Segment, SegmentCall, Uncallable, cut, stitch
from porecall_models.networks import Network
from porecall_server.lowering.cpu import Tensors
from porecall_server.tasks.basecall import BasecallTask

#: Maps segments' inputs to their outputs, as the server's `CpuNetwork` does.
Runner = Callable[[Iterable[Tensors]], Iterable[Tensors]]

_BATCH_SEGMENTS = 16


def torch_runner(network: Network) -> Runner:
    device = next(network.parameters()).device

    def run(batch: Iterable[Tensors]) -> Iterator[Tensors]:
        for _, alike in groupby((inputs["signal"] for inputs in batch), np.shape):
            with torch.no_grad():
                scores = network(torch.from_numpy(np.concatenate(list(alike))).to(device))
            yield from ({"scores": one.contiguous().cpu().numpy()} for one in scores.split(1, 1))

    return run


def call_segments(run: Runner, card: ModelCard, segments: Sequence[Segment]) -> list[SegmentCall]:
    task = BasecallTask(card)
    order = sorted(range(len(segments)), key=lambda index: len(segments[index].signal))
    calls = {}
    for first in range(0, len(order), _BATCH_SEGMENTS):
        batch = order[first : first + _BATCH_SEGMENTS]
        outputs = run([task.inputs(segments[index]) for index in batch])
        for index, output in zip(batch, outputs, strict=True):
            calls[index] = task.answer(segments[index], output)
    return [calls[index] for index in range(len(segments))]


def call_read(run: Runner, prepared: PreparedRead) -> Call | None:
    try:
        return stitch(prepared, call_segments(run, prepared.card, prepared.segments()))
    except Uncallable:
        return None


def as_prepared(whole: Segment, card: ModelCard) -> PreparedRead:
    read = Read("", whole.signal, Run(card.sample_rate_hz), 0.0, 1.0)
    lengths = len(whole.signal), card.segment_samples, card.overlap_samples
    spans = cut(*(samples // card.stride for samples in lengths))
    return PreparedRead(read, card, whole.shift, whole.scale, 0, spans)
