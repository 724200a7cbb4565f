"""Hands the scheduler's batches to worker threads, and their answers back to each client."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from porecall.wire import Cause, Fault, Item
from porecall_server import metrics
from porecall_server.engine import Model, run_batch
from porecall_server.scheduler import LEAST_SAMPLES, Job, Scheduler, charge

#: How long a part-filled batch waits for more, when a worker is idle.
_BATCH_WAIT_S = 0.005


class Account:
    """What the server owes one stream."""

    def __init__(self) -> None:
        self.name = metrics.CLIENT.get()
        #: Queued, running, or answered and not yet sent.
        self.owed_samples = 0
        #: Each reply's id, its answer, and the samples that sending it settles.
        self.replies: list[tuple[int, Any, int]] = []
        self.has_replies = asyncio.Event()
        self.has_room = asyncio.Event()

    def reply(self, number: int, answer: Any, samples: int) -> None:
        if isinstance(answer, Fault):
            metrics.ERRORS.labels(Cause(answer.cause).name.lower()).inc()
        self.replies.append((number, answer, samples))
        self.has_replies.set()

    def refuse(self, number: int, fault: Fault) -> None:
        self.owed_samples += LEAST_SAMPLES
        self.reply(number, fault, LEAST_SAMPLES)


class Dispatcher:
    """Used only from the event loop's thread."""

    def __init__(self, workers: int) -> None:
        self.scheduler = Scheduler[Account, Model](_BATCH_WAIT_S)
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="worker")
        self._idle_workers = workers
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        metrics.QUEUE_DEPTH.set_function(self.scheduler.queued_samples)

    def submit(self, account: Account, number: int, item: Item, model: Model, live: bool) -> None:
        """Queue an item. `dispatch` must follow."""
        job = Job(account, number, item, charge(item), self._loop.time())
        account.owed_samples += job.samples
        self.scheduler.append(job, model, live)

    def dispatch(self) -> None:
        if self._timer:
            self._timer.cancel()
        now_s = self._loop.time()
        while self._idle_workers and (
            batch := self.scheduler.next_batch(now_s, self._idle_workers)
        ):
            self._start(*batch)
        if self._idle_workers and (due_s := self.scheduler.next_due_s()) is not None:
            self._timer = self._loop.call_at(due_s, self.dispatch)

    def _start(self, model: Model, jobs: list[Job[Account]]) -> None:
        name = model.card.name
        metrics.BATCH_FILL.labels(name).observe(sum(j.samples for j in jobs) / model.batch_samples)
        metrics.QUEUE_WAIT.observe(self._loop.time() - min(job.queued_at_s for job in jobs))

        def finish(done: asyncio.Future[list[Any]]) -> None:
            self._idle_workers += 1
            self.dispatch()
            for job, answer in zip(jobs, done.result(), strict=True):
                job.client.reply(job.number, answer, job.samples)
                if not isinstance(answer, Fault):
                    metrics.SAMPLES.labels(name, job.client.name).inc(len(job.item.signal))
                    metrics.BASES.labels(name, job.client.name).inc(
                        len(getattr(answer, "bases", ""))
                    )

        self._idle_workers -= 1
        items = [job.item for job in jobs]
        self._loop.run_in_executor(self._pool, run_batch, model, items).add_done_callback(finish)
