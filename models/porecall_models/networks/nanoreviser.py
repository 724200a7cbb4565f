"""NanoReviser (Wang et al., 2020): two models of one shape, each labelling a window's middle."""

import torch
from torch import nn

from porecall_models.config import NanoReviserConfig
from porecall_models.networks.dense import new_pore
from porecall_server.revising.windows import (
    EVENT_SAMPLES,
    FIRST_LABELS,
    READ_FEATURES,
    SECOND_LABELS,
)

_BLOCKS, _TAPS = 3, 3


class Residual(nn.Module):
    def __init__(self, inputs: int, filters: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, filters, _TAPS, padding=_TAPS // 2)
        self.norm = nn.BatchNorm1d(filters)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.norm(self.conv(x)) + x)


class BiLstm(nn.Module):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, units, bidirectional=True)
        self.norm = nn.BatchNorm1d(2 * units)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.lstm(x)[0]
        return torch.reshape(self.norm(x.flatten(0, 1)), x.shape)


class Labeller(nn.Module):
    def __init__(self, config: NanoReviserConfig, labels: int) -> None:
        super().__init__()
        filters, units = config.filters, config.units
        self.signal = nn.Sequential(
            *(Residual(filters if i else 1, filters) for i in range(_BLOCKS))
        )
        self.read = nn.Sequential(BiLstm(READ_FEATURES, units), BiLstm(2 * units, units))
        joined = EVENT_SAMPLES * filters + 2 * units
        self.joint = nn.Sequential(BiLstm(joined, units), BiLstm(2 * units, units))
        self.dropout = nn.Dropout(config.dropout)
        self.dense = nn.Linear(2 * units * config.window_events, config.dense_units)
        self.labels = nn.Linear(config.dense_units, labels)
        #: The centre loss draws each label's dense features towards one point.
        self.centres = nn.Parameter(torch.zeros(labels, config.dense_units))

    def forward(self, events: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """[window, bases, features] in; each base's logits and dense features out."""
        window, bases, _ = events.shape
        samples, read = events.split([EVENT_SAMPLES, READ_FEATURES], 2)
        signal = self.signal(samples.transpose(0, 1).reshape(bases, 1, -1))
        signal = signal.transpose(1, 2).reshape(bases, window, -1).transpose(0, 1)
        joint = self.joint(torch.cat([signal, self.read(read)], 2))
        features = self.dense(self.dropout(joint.transpose(0, 1).flatten(1))).relu()
        return self.labels(features), features


class NanoReviser(nn.Module):
    def __init__(self, config: NanoReviserConfig) -> None:
        super().__init__()
        self.first, self.second = Labeller(config, FIRST_LABELS), Labeller(config, SECOND_LABELS)
        #: Only for aligning a call to its signal.
        self.pore = new_pore()

    def forward(self, events: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.first(events)[0], self.second(events)[0]], 1)[None]
