"""Dense networks with two hidden layers, and the one of them that models the pore."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from porecall_server.arrays import Floats
from porecall_server.revising.placing import KMER_BASES, PORE_VALUES

_PORE_WIDTH = 96


class Dense(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, width), nn.Linear(width, width)
        self.last, self.shortcut = nn.Linear(width, outputs), nn.Linear(inputs, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = functional.silu(self.second(functional.silu(self.first(x))))
        return torch.add(self.last(hidden), self.shortcut(x))

    @torch.no_grad()
    def run(self, rows: Floats) -> Floats:
        return np.asarray(self(torch.from_numpy(rows).to(self.last.weight.device)).cpu())


def new_pore() -> Dense:
    """Maps a k-mer to its level, and the logarithms of that level's variance and of its noise."""
    return Dense(4 * KMER_BASES, _PORE_WIDTH, PORE_VALUES).requires_grad_(False)
