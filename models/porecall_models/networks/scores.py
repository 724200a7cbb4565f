"""The last layer of every network."""

import torch
from torch import nn
from torch.nn import functional

#: Scores span several units and hidden values far less, so these weights must grow faster.
_GAIN = 4.0


class Scores(nn.Linear):
    def weights(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Those of the plain linear layer that does the same."""
        return _GAIN * self.weight, _GAIN * self.bias

    def raise_score(self, index: int, amount: float) -> None:
        self.bias.data[index] += amount / _GAIN

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, *self.weights())
