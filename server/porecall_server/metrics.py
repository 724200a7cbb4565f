"""The server's Prometheus metrics. docs/server.md lists them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = 0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120

#: The name of the token that the current call bore.
CLIENT = ContextVar("client", default="anonymous")
#: Set from when the server listens until it starts to drain.
SERVING = threading.Event()

SAMPLES = Counter("porecall_samples", "Samples of signal called", ["model", "client"])
BASES = Counter("porecall_bases", "Bases called, overlaps included", ["model", "client"])
BATCH_FILL = Histogram(
    "porecall_batch_fill_ratio",
    "A batch's samples over the most that it may hold",
    ["model"],
    buckets=(0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1),
)
QUEUE_DEPTH = Gauge("porecall_queue_samples", "Samples waiting for a batch")
QUEUE_WAIT = Histogram(
    "porecall_queue_wait_seconds", "How long each batch's oldest segment waited", buckets=_SECONDS
)
STAGE_TIME = Counter("porecall_stage_seconds", "Time spent, summed over threads", ["stage"])
CLIENTS = Gauge("porecall_clients", "Open streams", ["client"])
ERRORS = Counter("porecall_errors", "Segments and streams refused or failed", ["cause"])
# Prometheus sees no increase in a series that starts with its first fault.
for _cause in "invalid", "model", "overloaded", "misfit", "other", "token", "full", "malformed":
    ERRORS.labels(_cause)


@contextmanager
def timing(stage: str) -> Iterator[None]:
    start_s = time.perf_counter()
    yield
    STAGE_TIME.labels(stage).inc(time.perf_counter() - start_s)
