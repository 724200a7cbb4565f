"""The one-pass reviser: a basecalling network, a model of the pore, and a judge of edits."""

import copy
from typing import Any

import torch
from torch import nn

from porecall_models.config import OnePassConfig
from porecall_models.networks.dense import Dense, new_pore
from porecall_models.networks.lstm_crf import LstmCrf
from porecall_server.revising.evidence import CALL_RATIO_UNIT, FEATURES, OWN_CALL_FEATURE


class OnePass(nn.Module):
    """The judge is trained last, on what the other two say."""

    def __init__(self, config: OnePassConfig) -> None:
        super().__init__()
        self.caller = LstmCrf(config.caller).requires_grad_(False)
        self.pore = new_pore()
        self.judge = Dense(FEATURES, config.judge_width, 1)

    def start_from(self, basecaller: dict[str, Any], gain: float, offset: float) -> None:
        """Take a basecaller's weights, which expect signal on the levels' scale · gain + offset."""
        self.caller.load_state_dict(basecaller)
        first = self.caller.features
        assert first.bias is not None
        first.bias.add_(offset * first.weight.sum((1, 2)))
        first.weight.mul_(gain)

    def cautious_judge(self, caution: float) -> Dense:
        judge = copy.deepcopy(self.judge)
        judge.shortcut.weight.data[0, OWN_CALL_FEATURE] += caution * CALL_RATIO_UNIT
        return judge

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        return self.caller.forward(signal)
