"""Task adapters: each builds a network's inputs from a request, and an answer from its outputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from porecall_server.lowering.cpu import Tensors
    from porecall_server.model_file import ModelFile


class Task(Protocol):
    def example(self) -> Any:
        """A small item that proves a model runs."""

    def prepare(self, item: Any, /) -> Any:
        """What the other two work from, or a `Fault` if the item is refused."""

    def inputs(self, prepared: Any, /) -> Tensors: ...

    def answer(self, prepared: Any, outputs: Tensors, /) -> Any: ...


class Network(Protocol):
    #: If not, a batch would only keep its first answers waiting.
    gains_from_batches: bool
    #: The memory that a batch holds at once, for each step of its items.
    bytes_per_step: int

    def __call__(self, batch: Iterable[Tensors]) -> Iterable[Tensors]:
        """Map each item's inputs to its outputs. Several threads call this at once."""


def open_task(file: ModelFile) -> Task:
    """The adapter for a model. Each is imported only when a model needs it."""
    if file.card.task == "revise":
        from porecall_server.tasks.revise import open_reviser

        return open_reviser(file.network, file.card)
    if file.card.task == "modifications":
        from porecall_server.tasks.modifications import ModificationsTask

        return ModificationsTask(file.network, file.card)
    from porecall_server.tasks.basecall import BasecallTask

    return BasecallTask(file.card)


def open_cpu_network(file: ModelFile) -> Network:
    """In the card's precision."""
    if file.card.task == "modifications" and file.card.precision == "int8":
        from porecall_server.modifications.network import Int8SiteNetwork

        return Int8SiteNetwork(file.network.graph, file.card)
    from porecall_server.lowering.cpu import CpuNetwork

    return CpuNetwork(file.network, file.card.int8_ranges, precision=file.card.precision)
