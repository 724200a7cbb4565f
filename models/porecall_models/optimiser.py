"""Updates a network's weights: Muon for its hidden matrices, and AdamW for the rest."""

from typing import Any

import torch
from torch import nn

from porecall_models.config import Training

_WARM_UP_SHARE = 0.02
_MOMENTUM = 0.95
#: Jordan et al.'s quintic, which drives a matrix's singular values towards one.
_QUINTIC = 3.4445, -4.7750, 2.0315


def learning_rate(training: Training, step: int) -> float:
    done = step / training.steps
    warm = min((step + 1) / (_WARM_UP_SHARE * training.steps), 1.0)
    fall = 1 - done if training.schedule == "linear" else 0.1 ** ((done > 0.66) + (done > 0.83))
    return float(training.learning_rate * warm * fall)


class Optimiser:
    """torch.optim.Muon takes no convolutions, and always computes in bfloat16, fast or not."""

    def __init__(self, network: nn.Module, training: Training, dtype: torch.dtype) -> None:
        self._training, self._dtype = training, dtype
        self._matrices: list[torch.Tensor] = []
        decayed, plain = [], []
        for name, weight in network.named_parameters():
            hidden = weight.ndim > 1 and weight.shape[1] > 1 and not name.startswith("scores")
            if hidden and training.optimiser == "muon":
                self._matrices.append(weight)
            else:
                (decayed if weight.ndim > 1 else plain).append(weight)
        self._momenta = [torch.zeros_like(weight) for weight in self._matrices]
        groups = [{"params": decayed}, {"params": plain, "weight_decay": 0.0}]
        self._adam = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=training.weight_decay, fused=True
        )

    @torch.no_grad()
    def step(self, step: int) -> None:
        rate = learning_rate(self._training, step)
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._adam.step()
        for weight, momentum in zip(self._matrices, self._momenta, strict=True):
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = _orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).flatten(1), self._dtype)
            weight.mul_(1 - rate * self._training.weight_decay)
            # This scale gives an update about the size of Adam's, so that one rate suits both.
            weight.add_(update.reshape_as(weight), alpha=-0.2 * rate * max(update.shape) ** 0.5)

    def state(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta}

    def restore(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)


def _orthogonalise(matrix: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if matrix.shape[0] < matrix.shape[1]:
        return _orthogonalise(matrix.T.contiguous(), dtype).T
    x: torch.Tensor = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    a, b, c = _QUINTIC
    for _ in range(5):
        gram = x.T @ x
        x = torch.addmm(x, x, torch.addmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return x
