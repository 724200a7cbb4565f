"""Hands the scheduler's batches to worker threads, and their answers back to each client."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from porecall.segments import SegmentCall
from porecall.wire import Cause, Fault, Item
from porecall_server import metrics
from porecall_server.engine import Model, run_batch
from porecall_server.scheduler import LEAST_SAMPLES, Job, Scheduler

#: How long a part-filled batch waits for more, when a worker is idle.
_BATCH_WAIT_S = 0.005
#: How long a bulk batch and a live one should take, while any live client is connected.
_BULK_BATCH_S, _LIVE_BATCH_S = 0.08, 0.16
#: Live work that would make the backlog longer than this is refused. A sequencer gives a new
#: chunk every 0.8 to 1 s.
_LIVE_BACKLOG_S = 0.6
#: A batch that is quicker than this is too small to show that a model has become slower.
_TELLING_BATCH_S = 0.04
_BUSY = Fault(Cause.OVERLOADED, "the server is busy", retryable=True)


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

    def refuse(self, number: int, fault: Fault) -> None:
        _count(fault)
        self.owed_samples += LEAST_SAMPLES
        self.replies.append((number, fault, LEAST_SAMPLES))
        self.has_replies.set()


class _Pool:
    """The workers of one kind of device, and the work that waits for them."""

    def __init__(self, name: str, workers: int, scheduler: Scheduler[Account, Model]) -> None:
        self.scheduler = scheduler
        self.threads = ThreadPoolExecutor(workers, thread_name_prefix=f"{name}-worker")
        self.workers = self.idle_workers = workers


class Dispatcher:
    """Used only from the event loop's thread. `workers` has the number in each pool."""

    def __init__(self, workers: Mapping[str, int], live_samples: int) -> None:
        self._pools = {
            name: _Pool(name, count, Scheduler(_BATCH_WAIT_S, self._batch_samples))
            for name, count in workers.items()
        }
        #: The most live work that may wait, however fast its model is.
        self._live_samples = live_samples
        self._live_accounts: set[Account] = set()
        #: The samples a second of one worker, from the latest batches.
        self._speeds: WeakKeyDictionary[Model, float] = WeakKeyDictionary()
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        schedulers = [pool.scheduler for pool in self._pools.values()]
        metrics.QUEUE_DEPTH.set_function(lambda: sum(one.queued_samples() for one in schedulers))

    def submit(
        self,
        account: Account,
        items: Sequence[tuple[int, Item | Fault]],
        model: Model,
        live: bool,
        has_room: bool,
    ) -> None:
        """Queue a request's items. Live work is refused if it would wait, or lacks `has_room`."""
        pool, now_s = self._pools[model.pool], self._loop.time()
        room = math.inf
        if live:
            self._live_accounts.add(account)
            room = self._live_room(pool, model) if has_room else 0
        jobs, taken = [], 0
        for number, item in items:
            if isinstance(item, Fault):
                account.refuse(number, item)
            elif taken >= room:
                account.refuse(number, _BUSY)
            else:
                samples = max(len(item.signal), LEAST_SAMPLES)
                jobs.append(Job(account, number, item, samples, now_s))
                taken += samples
        account.owed_samples += taken
        pool.scheduler.extend(jobs, model, live)
        self._dispatch()

    def remove(self, account: Account) -> None:
        self._live_accounts.discard(account)
        for pool in self._pools.values():
            pool.scheduler.remove(account)

    def _live_room(self, pool: _Pool, model: Model) -> float:
        waiting = pool.scheduler.live_samples()
        room: float = self._live_samples - sum(waiting.values())
        if speed := self._speeds.get(model):
            busy_s = sum(samples / self._speeds.get(m, math.inf) for m, samples in waiting.items())
            room = min(room, (_LIVE_BACKLOG_S * pool.workers - busy_s) * speed)
        return room

    def _batch_samples(self, model: Model, live: bool) -> int:
        """A batch cannot be interrupted, so live work may have to wait for all of one."""
        if not self._live_accounts:
            return model.batch_samples
        samples = self._speeds.get(model, 0) * (_LIVE_BATCH_S if live else _BULK_BATCH_S)
        if live and not samples:
            return model.batch_samples
        return min(model.batch_samples, max(int(samples), model.least_batch_samples))

    def _dispatch(self) -> None:
        if self._timer:
            self._timer.cancel()
        now_s, due_s = self._loop.time(), math.inf
        for pool in self._pools.values():
            while pool.idle_workers and (
                batch := pool.scheduler.next_batch(now_s, pool.idle_workers)
            ):
                self._start(pool, *batch)
            if pool.idle_workers:
                due_s = min(due_s, pool.scheduler.next_due_s() or math.inf)
        self._timer = self._loop.call_at(due_s, self._dispatch) if due_s < math.inf else None

    def _start(self, pool: _Pool, model: Model, jobs: list[Job[Account]]) -> None:
        samples = sum(map(attrgetter("samples"), jobs))
        metrics.BATCH_FILL.labels(model.card.name).observe(samples / model.batch_samples)
        metrics.QUEUE_WAIT.observe(self._loop.time() - min(map(attrgetter("queued_at_s"), jobs)))

        def work() -> None:
            start_s = time.perf_counter()
            answers = run_batch(model, [job.item for job in jobs])
            self._loop.call_soon_threadsafe(finish, answers, time.perf_counter() - start_s)

        def finish(answers: list[Any], took_s: float) -> None:
            speed = max(samples, model.least_batch_samples) / max(took_s, 1e-6)
            known = self._speeds.get(model, speed)
            if speed >= known or took_s >= _TELLING_BATCH_S:
                self._speeds[model] = (known + speed) / 2
            pool.idle_workers += 1
            self._dispatch()
            _reply(model.card.name, jobs, answers)

        pool.idle_workers -= 1
        pool.threads.submit(work)


def _reply(model: str, jobs: list[Job[Account]], answers: list[Any]) -> None:
    results = defaultdict(list)
    for pair in zip(jobs, answers, strict=True):
        results[pair[0].client].append(pair)
    for account, pairs in results.items():
        samples = bases = 0
        for job, answer in pairs:
            account.replies.append((job.number, answer, job.samples))
            if isinstance(answer, Fault):
                _count(answer)
            else:
                samples += len(job.item.signal)
                bases += len(answer.bases) if isinstance(answer, SegmentCall) else 0
        account.has_replies.set()
        metrics.SAMPLES.labels(model, account.name).inc(samples)
        metrics.BASES.labels(model, account.name).inc(bases)


def _count(fault: Fault) -> None:
    metrics.ERRORS.labels(Cause(fault.cause).name.lower()).inc()
