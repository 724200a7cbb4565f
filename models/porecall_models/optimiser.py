"""Updates a network's weights: SOAP for its matrices and AdamW for the rest, or AdamW for all.

SOAP (Vyas et al., 2024) is Adam in the eigenbases of a gradient's row and column covariances.
"""

from typing import Any

import torch
from torch import nn

from porecall_models.config import Training

_WARM_UP_STEPS = 200
#: How slowly the gradient's mean, its square and its covariances are forgotten.
_MEAN_KEPT, _SQUARE_KEPT, _COVARIANCE_KEPT = 0.95, 0.99, 0.98
_NEW_BASES_EVERY = 40


def learning_rate(training: Training, step: int) -> float:
    done = step / training.steps
    warm = min((step + 1) / min(_WARM_UP_STEPS, max(0.02 * training.steps, 20)), 1.0)
    fall = 1 - done if training.schedule == "linear" else 0.1 ** ((done > 0.66) + (done > 0.83))
    return float(training.learning_rate * warm * fall)


class Optimiser:
    def __init__(self, network: nn.Module, training: Training) -> None:
        self._training = training
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        matrices = [weight for weight in weights if weight.ndim > 1]
        self._soaped = matrices if training.optimiser == "soap" else []
        self._states: list[dict[str, torch.Tensor]] = [{} for _ in self._soaped]
        groups: list[dict[str, Any]] = [
            {"params": [] if self._soaped else matrices, "weight_decay": training.weight_decay},
            {"params": [weight for weight in weights if weight.ndim == 1]},
        ]
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, step: int) -> None:
        rate = learning_rate(self._training, step)
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._adam.step()
        for weight, state in zip(self._soaped, self._states, strict=True):
            assert weight.grad is not None
            gradient = weight.grad.flatten(1)
            # A tall matrix, such as an LSTM's four gates, is far cheaper as a stack of squares.
            rows, columns = gradient.shape
            blocks = rows // columns if columns >= 32 and rows % columns == 0 else 1
            update = _soap(gradient.reshape(blocks, -1, columns), state, step)
            weight.mul_(1 - rate * self._training.weight_decay)
            weight.sub_(update.reshape_as(weight), alpha=rate)

    def state(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "soap": self._states}

    def restore(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for weight, mine, saved in zip(self._soaped, self._states, state["soap"], strict=True):
            mine.update({name: value.to(weight.device) for name, value in saved.items()})


def _soap(gradient: torch.Tensor, state: dict[str, torch.Tensor], step: int) -> torch.Tensor:
    """Give the update for a [blocks, rows, columns] gradient, and bring `state` up to date."""
    if not state:
        state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    for side, axis, matrix in (("rows", 1, gradient), ("columns", 2, gradient.mT)):
        covariance = f"{side}_covariance"
        if step == 0:
            state[covariance] = matrix @ matrix.mT
            state[side] = torch.linalg.eigh(state[covariance].double())[1].flip(-1).float()
        elif step % 2 == 0:
            state[covariance].lerp_(matrix @ matrix.mT, 1 - _COVARIANCE_KEPT)
        if step and step % (5 if step < _NEW_BASES_EVERY else _NEW_BASES_EVERY) == 0:
            # One step of power iteration, with the largest directions first.
            moved = state[covariance] @ state[side]
            order = (state[side] * moved).sum(1).argsort(dim=1, descending=True, stable=True)
            state["square"] = state["square"].take_along_dim(order.unsqueeze(3 - axis), axis)
            state[side] = torch.linalg.qr(moved.take_along_dim(order[:, None], 2))[0]
    rows, columns = state["rows"], state["columns"]
    mean = rows.mT @ state["mean"].lerp_(gradient, 1 - _MEAN_KEPT) @ columns
    square = state["square"].lerp_((rows.mT @ gradient @ columns).square_(), 1 - _SQUARE_KEPT)
    unbiased: float = (1 - _SQUARE_KEPT ** (step + 1)) ** 0.5 / (1 - _MEAN_KEPT ** (step + 1))
    return rows @ mean.div_(square.sqrt().add_(1e-10)).mul_(unbiased) @ columns.mT
