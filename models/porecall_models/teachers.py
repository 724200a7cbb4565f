"""Networks whose mean scores another network learns from, which it can do better than from labels.

Several networks together err less than any one, and tell how likely every other spelling is.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch

from porecall.errors import UsageError
from porecall_models.checkpoint import read_checkpoint
from porecall_models.config import Config, LstmCrfConfig


class Teachers:
    def __init__(
        self, paths: Sequence[Path], config: Config, chemistry: str, device: torch.device
    ) -> None:
        pupil, checkpoints = config.network, [read_checkpoint(path) for path in paths]
        digest, is_fitted = hashlib.sha256(), config.training.fitted_scaling
        for path, checkpoint in zip(paths, checkpoints, strict=True):
            network = checkpoint.config.network
            if not (isinstance(pupil, LstmCrfConfig) and isinstance(network, LstmCrfConfig)):
                raise UsageError("a --teacher and its pupil must both be lstm_crf networks")
            for name, theirs, ours in (
                ("chemistry", checkpoint.chemistry, chemistry),
                ("stride", network.stride, pupil.stride),
                ("state_len", network.state_len, pupil.state_len),
                ("fitted_scaling", checkpoint.config.training.fitted_scaling, is_fitted),
            ):
                if theirs != ours:
                    raise UsageError(f"the teacher {path} has the {name} {theirs}, and not {ours}")
            for weight in checkpoint.weights.values():
                digest.update(weight.numpy().tobytes())
        self.digest = digest.hexdigest()
        self._networks = [checkpoint.network().to(device) for checkpoint in checkpoints]

    @torch.no_grad()
    def scores(self, signal: torch.Tensor) -> torch.Tensor:
        return torch.stack([network(signal) for network in self._networks]).mean(0)
