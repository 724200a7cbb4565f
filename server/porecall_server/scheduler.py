"""Gathers the work of all clients into batches, one model to a batch, fairly between clients.

It does no I/O and reads no clock. Batches need no sorting by length here: the engine groups
their segments by length itself, and pads none of them.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

#: Even the shortest item takes memory and time, so it counts as this many samples.
LEAST_SAMPLES = 200


ClientT = TypeVar("ClientT", bound=Hashable)
ModelT = TypeVar("ModelT")


class Job(msgspec.Struct, Generic[ClientT], frozen=True):
    client: ClientT
    number: int
    item: Any
    samples: int
    queued_at_s: float


@dataclass(eq=False)
class _Lane(Generic[ClientT]):
    """What waits for one model at one priority."""

    queues: dict[ClientT, deque[Job[ClientT]]] = field(default_factory=dict)
    samples: int = 0


class Scheduler(Generic[ClientT, ModelT]):
    """Always serves the waiting client that has had the fewest samples, live work first."""

    def __init__(self, wait_s: float, batch_samples: Callable[[ModelT, bool], int]) -> None:
        """`batch_samples` says how much a batch may hold now, given whether it is live."""
        self._wait_s, self._batch_samples = wait_s, batch_samples
        self._lanes: dict[tuple[ModelT, bool], _Lane[ClientT]] = {}
        self._served: dict[ClientT, int] = {}
        #: How much the least served client had had, when last one was served.
        self._level = 0

    def queued_samples(self) -> int:
        """Any thread may ask."""
        return sum(lane.samples for lane in list(self._lanes.values()))

    def live_samples(self) -> dict[ModelT, int]:
        return {model: lane.samples for (model, live), lane in self._lanes.items() if live}

    def extend(self, jobs: Sequence[Job[ClientT]], model: ModelT, live: bool) -> None:
        """The jobs are all of one client."""
        if not jobs:
            return
        client, lane = jobs[0].client, self._lanes.setdefault((model, live), _Lane())
        lane.queues.setdefault(client, deque()).extend(jobs)
        lane.samples += sum(job.samples for job in jobs)
        # A client earns no credit by being idle.
        self._served[client] = max(self._served.get(client, 0), self._level)

    def remove(self, client: ClientT) -> None:
        self._served.pop(client, None)
        for key, lane in list(self._lanes.items()):
            lane.samples -= sum(job.samples for job in lane.queues.pop(client, ()))
            if not lane.queues:
                del self._lanes[key]

    def next_batch(
        self, now_s: float, idle_workers: int
    ) -> tuple[ModelT, list[Job[ClientT]]] | None:
        """A full batch, or a part-filled one that has waited long enough or is live."""
        ready = [
            (not live, self._served[client], queue[0].queued_at_s, model, live)
            for (model, live), lane in self._lanes.items()
            if live
            or lane.samples >= self._batch_samples(model, live)
            or now_s >= self._due_s(lane)
            for client, queue in lane.queues.items()
        ]
        if not ready:
            return None
        *_, model, live = min(ready, key=lambda entry: entry[:3])
        lane = self._lanes[model, live]
        # Too little work for every idle worker to have a full batch is shared evenly.
        room = min(self._batch_samples(model, live), -(-lane.samples // idle_workers))
        jobs = self._take(lane, room, live)
        if not lane.queues:
            del self._lanes[model, live]
        return model, jobs

    def next_due_s(self) -> float | None:
        """When `next_batch` will have something to give, if nothing more arrives."""
        return min((self._due_s(lane) for lane in self._lanes.values()), default=None)

    def _due_s(self, lane: _Lane[ClientT]) -> float:
        return min(queue[0].queued_at_s for queue in lane.queues.values()) + self._wait_s

    def _take(self, lane: _Lane[ClientT], room: int, live: bool) -> list[Job[ClientT]]:
        turns = [(self._served[client], order, client) for order, client in enumerate(lane.queues)]
        heapq.heapify(turns)
        if not live:
            self._level = max(self._level, turns[0][0])
        jobs: list[Job[ClientT]] = []
        while turns:
            served, order, client = heapq.heappop(turns)
            queue, before = lane.queues[client], served
            turn_ends = turns[0][0] if turns else math.inf
            while queue and served <= turn_ends and (queue[0].samples <= room or not jobs):
                jobs.append(job := queue.popleft())
                room -= job.samples
                served += job.samples
            lane.samples -= served - before
            self._served[client] = served
            if served == before:
                break
            if queue:
                heapq.heappush(turns, (served, order, client))
            else:
                del lane.queues[client]
        return jobs
