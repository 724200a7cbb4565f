"""A basecalling model on the GPUs: it splits a batch into passes, and sizes them by measuring."""

import logging
import math
import time
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numba import cuda

from porecall.card import CrfDecoding, ModelCard
from porecall.segments import Segment, SegmentCall
from porecall_server import metrics
from porecall_server.decoders import crf_cuda
from porecall_server.gpu.worker import (
    LANES,
    MOST_ROWS,
    MOST_SAMPLES,
    MOST_SCORES,
    MOST_STEPS,
    Form,
    Gpu,
    Lane,
)
from porecall_server.lowering.fp16 import Fp16Graph
from porecall_server.model_file import ModelFile
from porecall_server.tasks.basecall import calibrated

log = logging.getLogger(__name__)

#: A pass is padded to a multiple of this share of a full segment, so that few shapes occur.
_LENGTHS = 8
#: With their padding, the segments of long reads then fill two passes.
_PASSES_A_BATCH = 1.75
#: For each GPU: a batch in each lane, one queued, and one whose answers are on their way.
WINDOW_SAMPLES = int((LANES + 2) * _PASSES_A_BATCH * MOST_SAMPLES)
#: A smaller pass answers sooner, so it is taken unless it is slower than this.
_NEARLY_AS_FAST = 0.95
_THREADS = 256


@cuda.jit(cache=True)
def normalise(samples: Any, bounds: Any, scalings: Any, unit: int, signal: Any, valid: Any) -> None:
    """One block a row: scale its samples, pad with zeros, and mark the whole units that it has."""
    row = cuda.blockIdx.x
    count = bounds[row + 1] - bounds[row]
    whole = (count + unit - 1) // unit * unit
    for at in range(cuda.threadIdx.x, signal.shape[2], cuda.blockDim.x):
        value = np.float32(0)
        if at < count:
            value = np.float32(samples[bounds[row] + at]) - scalings[2 * row]
            value /= scalings[2 * row + 1]
        signal[row, 0, at] = value
        valid[row, 0, at] = np.float32(at < whole)


class _Network:
    """A model on one GPU."""

    def __init__(self, gpu: Gpu, graph: Fp16Graph, card: ModelCard) -> None:
        assert isinstance(card.decoding, CrfDecoding)
        self.gpu, self._card, self._decoding = gpu, card, card.decoding
        self._unit = graph.unit_samples
        self._full_steps = self._padded_steps(card.segment_samples)
        #: The steps that a pass holds, padding included.
        self.pass_steps = self._full_steps
        with gpu.device.current:
            self._session = gpu.device.open_session(graph.model)

    def size_passes(self, segments: int | None) -> None:
        """Take this many full segments a pass if they fit, or else the number that runs fastest.

        It tries the largest first, since the arena can reuse a large block and cannot join two.
        """
        noise = np.random.default_rng(0).integers(-200, 200, self._card.segment_samples, np.int16)
        rows, best_rate = self._most_rows(segments or MOST_ROWS), 0.0
        while rows:
            try:
                trial = [Segment(noise, 0.0, 100.0)] * rows
                rate = rows / min(self._pass(trial)[1] for _ in range(1 if segments else 2))
            except Exception:  # ONNX Runtime has no class for a lack of memory.
                if rows == 1:
                    raise
            else:
                if rate < _NEARLY_AS_FAST * best_rate:
                    return
                self.pass_steps, best_rate = rows * self._full_steps, max(rate, best_rate)
                if segments:
                    return
            rows //= 2

    def _most_rows(self, wanted: int) -> int:
        steps = min(
            MOST_STEPS,
            MOST_SAMPLES // self._card.stride,
            MOST_SCORES // self._decoding.scores_per_step,
        )
        return self._fitting(min(wanted, steps // self._full_steps), self._full_steps)

    def _fitting(self, rows: int, steps: int) -> int:
        """As many of the rows as the workspace holds, and at least one."""
        counts = range(2, min(rows, MOST_ROWS) + 1)
        return 1 + bisect(counts, False, key=lambda n: not self.gpu.holds(self._forms(n, steps)))

    def run(self, segments: Sequence[Segment]) -> list[SegmentCall]:
        order = sorted(range(len(segments)), key=lambda at: -len(segments[at].signal))
        calls: dict[int, SegmentCall] = {}
        while len(calls) < len(order):
            steps = self._padded_steps(len(segments[order[len(calls)]].signal))
            rows = self._fitting(self.pass_steps // steps, steps)
            places = order[len(calls) : len(calls) + rows]
            try:
                found, _ = self._pass([segments[at] for at in places])
            except Exception:
                # A model loaded since has taken some of the arena, so this would happen again.
                if len(places) * steps > self.pass_steps // 2 >= self._full_steps:
                    self.pass_steps //= 2
                    log.warning("halving the passes of %s on %s", self._card.name, self.gpu)
                raise
            calls.update(zip(places, found, strict=True))
        return [calls[at] for at in range(len(segments))]

    def _padded_steps(self, samples: int) -> int:
        full = math.ceil(self._card.segment_samples / self._unit)
        parts = math.ceil(math.ceil(samples / self._unit) * _LENGTHS / full)
        return math.ceil(parts * full / _LENGTHS) * self._unit // self._card.stride

    def _forms(self, rows: int, steps: int) -> list[Form]:
        signal = (rows, 1, steps * self._card.stride), np.float16
        scores = (steps, rows, self._decoding.scores_per_step), np.float16
        return [signal, signal, scores, *crf_cuda.scratch_forms(self._decoding, rows, steps)]

    def _pass(self, segments: Sequence[Segment]) -> tuple[list[SegmentCall], float]:
        """Call segments of which the first is the longest. Also give the seconds of computing."""
        rows, stride = len(segments), self._card.stride
        counts = np.array([len(segment.signal) for segment in segments], np.int32)
        steps = -(-counts // stride)
        step_bounds = np.append(0, steps.cumsum())
        with self.gpu.lane() as lane:
            samples = lane.samples.upload([segment.signal for segment in segments])
            sample_bounds = lane.sample_bounds.upload([np.append(0, counts.cumsum())])
            scalings = lane.scalings.upload([np.ravel([(s.shift, s.scale) for s in segments])])
            bounds = lane.step_bounds.upload([step_bounds])
            outputs = lane.letters.device, lane.errors.device
            forms = self._forms(rows, self._padded_steps(int(counts[0])))
            signal, valid, scores, *scratch = self.gpu.carve(forms)
            with self.gpu.computing:
                start_s = time.perf_counter()
                with metrics.timing("network"):
                    prepare = normalise[rows, _THREADS, lane.stream]
                    prepare(samples, sample_bounds, scalings, self._unit, signal, valid)
                    self._score(lane, signal, valid, steps, scores)
                with metrics.timing("decode"):
                    crf_cuda.decode(self._decoding, scores, bounds, scratch, *outputs, lane.stream)
                    lane.stream.synchronize()
                seconds = time.perf_counter() - start_s
            total = int(step_bounds[-1])
            letters, errors = lane.letters.download(total), lane.errors.download(total)
            lane.stream.synchronize()
            return list(self._unpack(letters, errors, step_bounds)), seconds

    def _score(self, lane: Lane, signal: Any, valid: Any, steps: Any, scores: Any) -> None:
        device, binding = self.gpu.device, self._session.io_binding()

        def place(array: Any) -> tuple[Any, ...]:
            return device.kind, device.number, np.float16, list(array.shape), device.address(array)

        binding.bind_input("signal", *place(signal))
        binding.bind_input("valid", *place(valid))
        binding.bind_cpu_input("steps", steps)  # cuDNN takes lengths from the host.
        binding.bind_output("scores", *place(scores))
        # ONNX Runtime computes on a stream of its own, and has finished when it returns.
        lane.stream.synchronize()
        self._session.run_with_iobinding(binding)

    def _unpack(self, letters: Any, errors: Any, step_bounds: Any) -> Iterator[SegmentCall]:
        moved = letters != 0
        starts = np.flatnonzero(moved)
        bases, moves = letters[starts].tobytes(), moved.tobytes()
        qualities = calibrated(errors[starts], self._card.quality)
        bounds = zip(
            np.searchsorted(starts, step_bounds).tolist(), step_bounds.tolist(), strict=True
        )
        for (base, step), (end_base, end_step) in pairwise(bounds):
            yield SegmentCall(bases[base:end_base], qualities[base:end_base], moves[step:end_step])


class GpuModel:
    pool = "cuda"

    def __init__(self, file: ModelFile, gpus: Sequence[Gpu], pass_segments: int | None) -> None:
        self.card = file.card
        graph = Fp16Graph(file.network, file.card.stride)
        self.networks = [_Network(gpu, graph, file.card) for gpu in gpus]
        for network in self.networks:
            network.size_passes(pass_segments)
        self.pass_samples = min(network.pass_steps for network in self.networks) * self.card.stride
        self.batch_samples = int(_PASSES_A_BATCH * self.pass_samples)
        #: An LSTM's steps run one after another, so a smaller batch would be done hardly sooner.
        self.least_batch_samples = self.pass_samples // 2

    def run(self, items: Sequence[Segment]) -> list[SegmentCall]:
        least_busy = max(self.networks, key=lambda network: network.gpu.idle_lanes.qsize())
        return least_busy.run(items)
