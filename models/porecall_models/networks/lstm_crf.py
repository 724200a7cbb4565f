"""Two convolutions, LSTM layers in alternating directions, and scores for a CRF."""

import torch
from torch import nn
from torch.nn import functional

from porecall_models.config import LstmCrfConfig
from porecall_models.networks.scores import Scores

_FEATURES, _FEATURE_TAPS = 16, 5


class Lstm(nn.Module):
    def __init__(self, width: int, reverse: bool) -> None:
        super().__init__()
        self.reverse = reverse
        self.input_weight = nn.Parameter(torch.empty(4 * width, width))
        self.hidden_weight = nn.Parameter(torch.empty(4 * width, width))
        self.bias = nn.Parameter(torch.zeros(4 * width))
        for gate in self.input_weight.data.chunk(4):
            nn.init.orthogonal_(gate, 2.0)
        for gate in self.hidden_weight.data.chunk(4):
            nn.init.orthogonal_(gate, 0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        state = [x.new_zeros(1, *x.shape[1:])] * 2
        weights = [self.input_weight, self.hidden_weight, self.bias, torch.zeros_like(self.bias)]
        weights = [weight.to(x.dtype) for weight in weights]
        x = x.flip(0) if self.reverse else x
        x = torch.lstm(x, state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)[0]
        return x.flip(0) if self.reverse else x


class LstmCrf(nn.Module):
    def __init__(self, config: LstmCrfConfig) -> None:
        super().__init__()
        width, stride = config.width, config.stride
        self.features = nn.Conv1d(1, _FEATURES, _FEATURE_TAPS, padding=_FEATURE_TAPS // 2)
        self.steps = nn.Conv1d(_FEATURES, width, 3 * stride, stride, padding=stride)
        # The last layer runs backwards: a state names bases that the signal has yet to show.
        self.lstms = nn.ModuleList(
            Lstm(width, (config.layers - index) % 2 == 1) for index in range(config.layers)
        )
        self.scores = Scores(width, 4 ** (config.state_len + 1))
        self.dropout = nn.Dropout(0.0)
        nn.init.normal_(self.features.weight, std=0.7)
        nn.init.zeros_(self.scores.bias)

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        # Both convolutions as matrix products over windows, which a CPU trains much faster.
        stride = self.steps.stride[0]
        windows = functional.pad(signal[:, 0], (_FEATURE_TAPS // 2,) * 2).unfold(
            1, _FEATURE_TAPS, 1
        )
        windows = windows.unflatten(1, (-1, stride)).transpose(0, 1)
        x = functional.silu(
            functional.linear(windows, self.features.weight[:, 0], self.features.bias)
        )
        x = functional.pad(x.flatten(2), (0, 0, 0, 0, 1, 1))
        x = torch.cat([x[:-2], x[1:-1], x[2:]], 2)
        x = functional.linear(
            x, self.steps.weight.transpose(1, 2).flatten(1), self.steps.bias
        ).tanh()
        for lstm in self.lstms:
            # A batch's chunks share a mask: drawing one for each would take a sixth of the time.
            x = lstm(x * self.dropout(torch.ones_like(x[:, :1])) if self.dropout.p else x)
        scores: torch.Tensor = self.scores(x)
        return scores
