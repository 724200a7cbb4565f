"""Loads models on demand, and runs one batch through one of them."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, Protocol

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall.wire import Cause, Fault, Route
from porecall_server import metrics
from porecall_server.kernels.tile import INSTRUCTION_SET
from porecall_server.lowering.cpu import CpuNetwork
from porecall_server.model_file import ModelFile, read_model
from porecall_server.store import Store, StoredModel
from porecall_server.tasks.basecall import BasecallTask

log = logging.getLogger(__name__)

_PRECISION = "int8"
#: Past this many loaded models, the least recently used is dropped.
_MAX_LOADED = 16


class Model(Protocol):
    card: ModelCard
    batch_samples: int

    def run(self, items: Sequence[Any]) -> list[Any]:
        """Give each item's answer. Several threads call this at once."""


def _open_task(file: ModelFile) -> Any:
    if file.card.task == "basecall":
        return BasecallTask(file.card)
    from porecall_server.tasks.revise import open_reviser

    return open_reviser(file.network, file.card)


class CpuModel:
    def __init__(self, file: ModelFile, batch_segments: int, batch_bytes: int) -> None:
        self.card = file.card
        self._task = _open_task(file)
        self._network = CpuNetwork(file.network, file.card.int8_ranges)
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
    def __init__(self, store: Store, batch_segments: int, batch_bytes: int) -> None:
        self.store = store
        self.batch_segments = batch_segments
        self.device = f"CPU, {_PRECISION} with {INSTRUCTION_SET.name}"
        self._batch_bytes = batch_bytes
        self._loaded: OrderedDict[tuple[str, str], Model] = OrderedDict()
        self._loading = threading.Lock()

    def fingerprint(self, stored: StoredModel) -> str:
        return f"{stored.digest[:32]}-{_PRECISION}"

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
                log.info("loaded %s", stored.name)
                if len(self._loaded) > _MAX_LOADED:
                    self._loaded.popitem(last=False)
        return model

    def open(self, stored: StoredModel) -> Model:
        file = read_model(stored.path)
        if file.digest != stored.digest:
            raise ModelError(f"{stored.path} changed while it was being loaded")
        try:
            return CpuModel(file, self.batch_segments, self._batch_bytes)
        except Exception as error:  # ONNX Runtime's errors have no common base of their own.
            raise ModelError(f"cannot run the model file {stored.path}: {error}") from None
