"""Causalcall's temporal convolutional network (Zeng et al., Frontiers in Genetics, 2020)."""

import torch
from torch import nn
from torch.nn import functional

from porecall_models.config import CausalcallConfig
from porecall_models.networks.scores import Scores


class GatedConvolution(nn.Module):
    """A dilated, weight-normalised convolution h, then h · sigmoid(h), on [batch, steps, any]."""

    def __init__(self, inputs: int, dilation: int, config: CausalcallConfig) -> None:
        super().__init__()
        self.dilation = dilation
        reach = (config.taps - 1) * dilation
        after = 0 if config.padding == "causal" else reach // 2
        self.padding = reach - after, after
        shape = config.filters, inputs, config.taps
        self.direction = nn.Parameter(torch.randn(shape) / (inputs * config.taps) ** 0.5)
        self.length = nn.Parameter(torch.ones(config.filters))
        self.bias = nn.Parameter(torch.zeros(config.filters))

    @property
    def weight(self) -> torch.Tensor:
        norms = torch.linalg.vector_norm(self.direction, dim=(1, 2))
        weight: torch.Tensor = self.direction * (self.length / norms)[:, None, None]
        return weight

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # As an image one pixel high with its channels last, which a CPU convolves fastest.
        image = functional.pad(x, (0, 0, *self.padding)).transpose(1, 2)[:, :, None]
        weight = self.weight[:, :, None].contiguous(memory_format=torch.channels_last)
        image = functional.conv2d(image, weight, self.bias, dilation=(1, self.dilation))
        return functional.silu(image[:, :, 0].transpose(1, 2))


class Block(nn.Module):
    def __init__(self, inputs: int, dilation: int, config: CausalcallConfig) -> None:
        super().__init__()
        self.first = GatedConvolution(inputs, dilation, config)
        self.second = GatedConvolution(config.filters, dilation, config)
        self.shortcut = None if inputs == config.filters else nn.Linear(inputs, config.filters)
        if inputs == 1:  # Sharp filters, with thresholds all over the signal's range.
            nn.init.constant_(self.first.length, 4.0)
            nn.init.normal_(self.first.bias, std=1.5)
        else:
            nn.init.constant_(self.second.length, 0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kept = x if self.shortcut is None else self.shortcut(x)
        return functional.relu(self.second(self.first(x)) + kept)


class Causalcall(nn.Module):
    def __init__(self, config: CausalcallConfig) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            Block(config.filters if index else 1, dilation, config)
            for index, dilation in enumerate(config.dilations)
        )
        self.dense = nn.Linear(config.filters, config.dense_units)
        self.scores = Scores(config.dense_units, 5)
        # It starts by calling mostly blanks, as it will end.
        self.scores.weight.data *= 0.1
        nn.init.zeros_(self.scores.bias)
        self.scores.raise_score(0, 3.6)

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        x = signal.transpose(1, 2)
        for block in self.blocks:
            x = block(x)
        scores: torch.Tensor = self.scores(functional.relu(self.dense(x)))
        return scores.transpose(0, 1)
