"""`basecall-server --check`: whether each model calls rightly on this device, and how fast."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice

from msgspec import structs

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall.segments import Segment, SegmentCall, prepare
from porecall.wire import Route
from porecall_server.agreement import edit_distance, synthetic_reads
from porecall_server.engine import CpuModel, Engine
from porecall_server.model_file import read_model
from porecall_server.store import StoredModel

#: Samples a second from every channel of a flow cell, at 5 kHz.
_MINION, _PROMETHION = 512 * 5000, 3000 * 5000
#: Synthetic signal has many near ties: sound models agree with fp32 at 98% in fp16, and at 92% in
#: int8. Unrelated calls agree at about half of their bases.
_LEAST_AGREEMENT = {"fp32": 0.995, "fp16": 0.92, "int8": 0.85}
#: Segments to compare, and to time, as shares of a full one. Long reads are cut like the second.
_COMPARED, _TIMED = (1, 0.83, 0.61, 0.37, 0.13, 0.03), (1, 0.95, 0.9, 0.8)
_TIMING_S = 2.0
_COLUMNS = "{:<{width}}  {:<9}  {:>9}  {:>8}  {:>11}  {:>6}  {:>10}  {}"


def check(engine: Engine, names: Sequence[str]) -> bool:
    """Print a line for each of these models, or else for each in the store."""
    stored = engine.store.scan()
    for name in names:
        engine.load(Route(name, ""))
    names = names or list(stored)
    width = max(map(len, names))
    print(f"Device: {engine.device}; CPU threads: {engine.workers['cpu']}")
    titles = "RUNS ON", "WITH FP32", "BATCHED", "M SAMPLES/S", "MINION", "PROMETHION", "RESULT"
    print(_COLUMNS.format("MODEL", *titles, width=width), flush=True)
    failures = 0
    for name in names:
        try:
            cells = _examine(engine, stored[name])
        except Exception as error:  # Whatever a device raises is a finding.
            cells = [*"------", f"FAILED: {' '.join(str(error).split())}"]
        failures += cells[-1] != "ok"
        print(_COLUMNS.format(name, *cells, width=width), flush=True)
    print(f"{failures} of {len(names)} models failed" if failures else "All models passed")
    return not failures


def _examine(engine: Engine, stored: StoredModel) -> list[str]:
    model = engine.load(Route(stored.name, ""))
    precision = engine.precision(model.card)
    place = f"{model.pool} {precision}"
    if model.card.task != "basecall":  # Loading has run it on an example.
        return [place, *"-----", "ok"]
    segments, filling = (_segments(model.card, shares) for shares in (_COMPARED, _TIMED))
    file = read_model(stored.path)
    exact = CpuModel(replace(file, card=structs.replace(file.card, precision="fp32")), 1, 1)
    expected = [exact.run([segment])[0] for segment in segments]
    alone = [model.run([segment])[0] for segment in segments]
    count = max(1, model.batch_samples * len(filling) // sum(len(s.signal) for s in filling))
    batch = list(islice(cycle(filling), count))
    batched = model.run([*segments, *batch[len(segments) :]])[: len(segments)]
    agreements = _agreement(expected, alone), _agreement(alone, batched)
    # Samples that two segments of a read would share count once.
    samples = sum(max(len(segment.signal) - model.card.overlap_samples, 0) for segment in batch)
    rate = samples * runs_a_second(lambda: model.run(batch), engine.workers[model.pool], _TIMING_S)
    least = _LEAST_AGREEMENT[precision]
    return [
        place,
        *(f"{agreement:.2%}" for agreement in agreements),
        f"{rate / 1e6:.2f}",
        f"{rate / _MINION:.2f}",
        f"{rate / _PROMETHION:.3f}",
        "ok" if min(agreements) >= least else f"FAILED: agreement must reach {least:.1%}",
    ]


def _segments(card: ModelCard, shares: Sequence[float]) -> list[Segment]:
    segments = []
    for share, read in zip(shares, synthetic_reads(card.sample_rate_hz), strict=False):
        prepared = prepare(read, card)
        signal = read.signal[: max(1, int(share * card.segment_samples))]
        segments.append(Segment(signal, prepared.shift, prepared.scale))
    return segments


def _agreement(expected: Sequence[SegmentCall], found: Sequence[SegmentCall]) -> float:
    pairs = [(a.bases, b.bases) for a, b in zip(expected, found, strict=True)]
    bases = sum(max(map(len, pair)) for pair in pairs)
    if not bases:
        raise ModelError("it calls no bases")
    return 1 - sum(edit_distance(*pair) for pair in pairs) / bases


def runs_a_second(run: Callable[[], object], threads: int, seconds: float) -> float:
    """Keep each thread busy for about so long, and for at least one run."""
    start_s = time.perf_counter()

    def repeat(_: int) -> int:
        runs = 0
        while not runs or time.perf_counter() - start_s < seconds:
            run()
            runs += 1
        return runs

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(repeat, range(threads))) / (time.perf_counter() - start_s)
