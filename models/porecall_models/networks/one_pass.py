"""The one-pass reviser: basecalling networks, a model of the pore, and a judge of edits."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
from torch import nn

from porecall_models.config import OnePassConfig
from porecall_models.networks.dense import Dense, new_pore
from porecall_models.networks.lstm_crf import LstmCrf
from porecall_server.revising.evidence import CALL_RATIO_UNIT, FEATURES, OWN_CALL_FEATURE
from porecall_server.revising.paths import FLAT, FRAMES, WORD_BASES, Prior, gene_prior


class OnePass(nn.Module):
    """The judge is trained last, on what the others say."""

    frames: torch.Tensor | None

    def __init__(self, config: OnePassConfig) -> None:
        super().__init__()
        self.caller = LstmCrf(config.caller).requires_grad_(False)
        self.pore = new_pore()
        self.judge = Dense(FEATURES, config.judge_width, 1)
        self.partners = nn.ModuleList(LstmCrf(config.caller) for _ in range(config.partners))
        self.partners.requires_grad_(False)
        frames = torch.ones(4**WORD_BASES, FRAMES) if config.reading_frames else None
        self.register_buffer("frames", frames)

    @property
    def prior(self) -> Prior:
        return FLAT if self.frames is None else gene_prior(self.frames.cpu().numpy())

    @property
    def callers(self) -> list[LstmCrf]:
        return [self.caller, *cast("Iterable[LstmCrf]", self.partners)]

    def start_from(self, basecallers: Sequence[dict[str, Any]], gain: float, offset: float) -> None:
        """Take basecallers' weights, which expect signal on the levels' scale · gain + offset."""
        for caller, weights in zip(self.callers, basecallers, strict=True):
            caller.load_state_dict(weights)
            first = caller.features
            assert first.bias is not None
            first.bias.add_(offset * first.weight.sum((1, 2)))
            first.weight.mul_(gain)

    def cautious_judge(self, caution: float) -> Dense:
        judge = copy.deepcopy(self.judge)
        judge.shortcut.weight.data[0, OWN_CALL_FEATURE] += caution * CALL_RATIO_UNIT
        return judge

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        return torch.stack([caller(signal) for caller in self.callers]).mean(0)
