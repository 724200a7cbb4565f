"""Loads models on demand, and runs one batch through one of them."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import structs

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall.wire import Cause, Fault, Route
from porecall_server import metrics
from porecall_server.gpu.choice import DeviceChoice, suits_gpu
from porecall_server.gpu.opening import open_gpus
from porecall_server.kernels.tile import INSTRUCTION_SET
from porecall_server.model_file import ModelFile, read_model
from porecall_server.resources import usable_memory_bytes
from porecall_server.store import Store, StoredModel, bundled_models
from porecall_server.tasks import open_cpu_network, open_task

if TYPE_CHECKING:
    from porecall_server.gpu.worker import Gpu

log = logging.getLogger(__name__)

_CPU_BATCH_SEGMENTS = 24
#: The vendor's, and the longest in common use.
_USUAL_SEGMENT_SAMPLES = 10_000
#: Past this many loaded models, the least recently used is dropped.
_MAX_LOADED = 16


class Model(Protocol):
    card: ModelCard
    batch_samples: int
    #: A smaller batch than this takes just as long.
    least_batch_samples: int
    #: Which of the engine's `workers` run it.
    pool: str

    def run(self, items: Sequence[Any]) -> list[Any]:
        """Give each item's answer. Several threads call this at once."""


class CpuModel:
    pool = "cpu"
    least_batch_samples = 1

    def __init__(self, file: ModelFile, batch_segments: int, batch_bytes: int) -> None:
        self.card = file.card
        self._task = open_task(file)
        self._network = open_cpu_network(file)
        if not self._network.gains_from_batches:
            batch_segments = 1
        fitting = batch_bytes * file.card.stride // self._network.bytes_per_step
        self.batch_samples = max(1, min(batch_segments * file.card.segment_samples, fitting))
        self.run([self._task.example()])

    def run(self, items: Sequence[Any]) -> list[Any]:
        start_s, decoding_s = time.perf_counter(), 0.0
        # An item that its task refuses has its `Fault` already.
        answers = [self._task.prepare(item) for item in items]
        ready = {at: item for at, item in enumerate(answers) if not isinstance(item, Fault)}
        results = self._network(map(self._task.inputs, ready.values())) if ready else ()
        for (at, item), outputs in zip(ready.items(), results, strict=True):
            decoding_s -= time.perf_counter()
            answers[at] = self._task.answer(item, outputs)
            decoding_s += time.perf_counter()
        metrics.STAGE_TIME.labels("decode").inc(decoding_s)
        metrics.STAGE_TIME.labels("network").inc(time.perf_counter() - start_s - decoding_s)
        return answers


def run_batch(model: Model, items: Sequence[Any]) -> list[Any]:
    """Give an answer or a `Fault` for each item, halving a batch that fails or lacks memory."""
    try:
        return model.run(items)
    except Exception as error:
        if len(items) == 1:
            cause = str(error) or type(error).__name__
            log.warning("%s failed on a segment: %s", model.card.name, cause)
            return [Fault(Cause.OTHER, f"the model failed on this signal: {cause[:200]}")]
    half = len(items) // 2
    return run_batch(model, items[:half]) + run_batch(model, items[half:])


class Engine:
    def __init__(
        self, store: Store, threads: int, batch_segments: int | None, choice: DeviceChoice
    ) -> None:
        self.store = store
        self.batch_segments = batch_segments or _CPU_BATCH_SEGMENTS
        self._pass_segments = batch_segments
        self._batch_bytes = usable_memory_bytes() // 4 // threads
        self._loaded: OrderedDict[tuple[str, str], Model] = OrderedDict()
        self._loading = threading.Lock()
        self._gpus, why_no_gpu = open_gpus(choice, self._prove)
        #: How many batches run at once, in each pool.
        self.workers = {"cpu": threads}
        #: What a client needs in flight. Each worker has a batch running, one queued, and one
        #: whose answers are on their way.
        self.window_samples = 3 * threads * self.batch_segments * _USUAL_SEGMENT_SAMPLES
        self.device = f"CPU with {INSTRUCTION_SET.name}"
        if self._gpus:
            from porecall_server.gpu.model import WINDOW_SAMPLES
            from porecall_server.gpu.worker import LANES

            self.workers["cuda"] = LANES * len(self._gpus)
            self.window_samples += WINDOW_SAMPLES * len(self._gpus)
            self.device = f"{', '.join(map(str, self._gpus))} and {self.device}"
        elif why_no_gpu:
            self.device += f" ({why_no_gpu})"

    def _prove(self, gpus: "Sequence[Gpu]") -> None:
        """Run a bundled model, since CUDA's libraries load and fail only when they are used."""
        from porecall_server.gpu.model import GpuModel

        path = next(each.path for each in bundled_models() if each.card and suits_gpu(each.card))
        file = read_model(path)
        card = structs.replace(file.card, segment_samples=2 * file.card.stride, overlap_samples=0)
        GpuModel(ModelFile(file.network, card, file.digest), gpus, pass_segments=1)

    def precision(self, card: ModelCard) -> str:
        return "fp16" if self._gpus and suits_gpu(card) else card.precision

    def fingerprint(self, stored: StoredModel) -> str:
        assert stored.card
        return f"{stored.digest[:32]}-{self.precision(stored.card)}"

    def loaded(self, route: Route) -> Model | None:
        """The model if it is at hand. One stays usable after its file is replaced."""
        try:
            self._loaded.move_to_end((route.model, route.fingerprint))
            return self._loaded[route.model, route.fingerprint]
        except KeyError:
            return None

    def load(self, route: Route) -> Model:
        """Slow, so for a thread of its own."""
        models = self.store.scan()
        if (stored := models.get(route.model)) is None:
            names = ", ".join(models)
            raise ModelError(f"the server has no model named {route.model[:200]!r}, only {names}")
        if stored.fault:
            raise ModelError(stored.fault)
        if route.fingerprint not in ("", self.fingerprint(stored)):
            raise ModelError(
                f"the server's {stored.name} has another fingerprint than was asked for"
            )
        route = Route(stored.name, self.fingerprint(stored))
        with self._loading:
            if not (model := self.loaded(route)):
                model = self._loaded[route.model, route.fingerprint] = self.open(stored)
                terms = self.precision(model.card), f"{model.batch_samples:,}"
                log.info("loaded %s in %s, for batches of %s samples", stored.name, *terms)
                if len(self._loaded) > _MAX_LOADED:
                    self._loaded.popitem(last=False)
        return model

    def open(self, stored: StoredModel) -> Model:
        file = read_model(stored.path)
        if file.digest != stored.digest:
            raise ModelError(f"{stored.path} changed while it was being loaded")
        try:
            if self.precision(file.card) == "fp16":
                from porecall_server.gpu.model import GpuModel

                return GpuModel(file, self._gpus, self._pass_segments)
            return CpuModel(file, self.batch_segments, self._batch_bytes)
        except Exception as error:  # ONNX Runtime's errors have no common base of their own.
            raise ModelError(f"cannot run the model file {stored.path}: {error}") from None
