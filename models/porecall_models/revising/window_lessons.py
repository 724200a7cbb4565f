"""Teaches NanoReviser's two models the label of each called base."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from porecall.card import ModelCard
from porecall.errors import UsageError
from porecall.segments import SegmentCall
from porecall.wire import Fault
from porecall_models.columns import align
from porecall_models.config import Config, NanoReviserConfig
from porecall_models.networks import Network
from porecall_models.networks.nanoreviser import NanoReviser
from porecall_models.revising.pairs import Pair
from porecall_server.base_codes import encode
from porecall_server.revising.placing import tabulate
from porecall_server.revising.windows import INSERTED, MISSING, about, event_rows
from porecall_server.tasks.revise import WindowTask


def labels_of(call: bytes, truth: bytes) -> NDArray[np.int64]:
    """[bases, 2]: both models' labels. Of a run of missing bases, only the first is named."""
    columns, true = align(call, truth, "truth"), encode(truth).astype(np.int64)
    labels = np.column_stack([np.full(len(call), INSERTED), encode(call) % 4])
    both = columns.in_call & columns.in_truth
    labels[columns.call_at[both]] = true[columns.truth_at[both], None]
    gap = ~columns.in_call & np.roll(columns.right, 1) & (columns.call_at > 0)
    labels[columns.call_at[gap] - 1, 0] = MISSING
    labels[columns.call_at[gap] - 1, 1] = true[columns.truth_at[gap]]
    return labels


class WindowLessons:
    def __init__(
        self,
        network: NanoReviser,
        config: Config,
        card: ModelCard,
        training: Sequence[Pair],
        validation: Sequence[Pair],
    ) -> None:
        assert isinstance(config.network, NanoReviserConfig)
        self._shape, self._training = config.network, config.training
        self._task = task = WindowTask(card, tabulate(network.pore.run))
        events, labels = [], []
        for pair in training:
            if not isinstance(prepared := task.prepare(pair.stretch), Fault):
                events.append(event_rows(prepared.placed, pair.stretch.call.sites))
                labels.append(labels_of(pair.stretch.call.bases, pair.truth.bases))
        if not events:
            raise UsageError("none of the calls fits its signal")
        self._events, self._labels = np.concatenate(events), np.concatenate(labels)
        self._validation = [task.prepare(pair.stretch) for pair in validation]
        self.examples = len(self._labels)

    def loss(self, network: Network, step: int) -> tuple[torch.Tensor, float, torch.Tensor]:
        assert isinstance(network, NanoReviser)
        random, device = np.random.default_rng([self._training.seed, step]), _device(network)
        centres = random.integers(self.examples, size=self._training.batch_chunks)
        windows = about(self._events, centres, self._shape.window_events)
        labels = torch.from_numpy(self._labels[centres]).to(device)
        loss = torch.zeros((), device=device)
        for model, wanted in zip((network.first, network.second), labels.T, strict=True):
            logits, features = model(torch.from_numpy(windows).to(device))
            spread = functional.mse_loss(features, model.centres[wanted])
            loss = (
                loss + functional.cross_entropy(logits, wanted) + self._shape.centre_loss * spread
            )
        return loss, float(loss.detach()), torch.ones_like(loss)

    @torch.no_grad()
    def revise_validation(self, network: Network) -> list[SegmentCall | Fault]:
        answers: list[SegmentCall | Fault] = []
        for one in self._validation:
            if isinstance(one, Fault):
                answers.append(one)
                continue
            events = torch.from_numpy(self._task.inputs(one)["events"]).to(_device(network))
            answers.append(self._task.answer(one, {"scores": network(events).cpu().numpy()}))
        return answers


def _device(network: Network) -> torch.device:
    return next(network.parameters()).device
