"""Task adapters: each builds a network's inputs from a request, and an answer from its outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from porecall_server.model_file import ModelFile


def open_task(file: ModelFile) -> Any:
    """The adapter for a model. Each is imported only when a model needs it."""
    if file.card.task == "revise":
        from porecall_server.tasks.revise import open_reviser

        return open_reviser(file.network, file.card)
    if file.card.task == "modifications":
        from porecall_server.tasks.modifications import ModificationsTask

        return ModificationsTask(file.network, file.card)
    from porecall_server.tasks.basecall import BasecallTask

    return BasecallTask(file.card)


def open_cpu_network(file: ModelFile) -> Any:
    """Maps the inputs of a batch's items to their outputs, in the card's precision."""
    if file.card.task == "modifications" and file.card.precision == "int8":
        from porecall_server.modifications.network import Int8SiteNetwork

        return Int8SiteNetwork(file.network.graph, file.card)
    from porecall_server.lowering.cpu import CpuNetwork

    return CpuNetwork(file.network, file.card.int8_ranges, precision=file.card.precision)
