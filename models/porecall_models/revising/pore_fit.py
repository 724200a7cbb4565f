"""Fits the pore network to the events of labelled signal."""

from collections.abc import Sequence

import numpy as np
import torch

from porecall_models.dataset import Stretch
from porecall_models.networks.dense import Dense
from porecall_server.base_codes import kmer_codes
from porecall_server.revising.events import BRIEF, describe_events, drift_of, noise_of, usual_noise
from porecall_server.revising.placing import FLANK_BASES, KMER_BASES, one_hot

_BATCH_EVENTS, _LEARNING_RATE = 1024, 0.01
_USUAL_LOG_VARIANCE = -4.0


def fit_pore(pore: Dense, stretches: Sequence[Stretch], steps: int, seed: int) -> None:
    kmers = np.concatenate([kmer_codes(one.bases, KMER_BASES, FLANK_BASES) for one in stretches])
    events = torch.from_numpy(np.concatenate([_events(one) for one in stretches]))
    random = np.random.default_rng(seed)
    pore.shortcut.bias[1] = _USUAL_LOG_VARIANCE
    optimiser = torch.optim.AdamW(pore.requires_grad_().parameters(), betas=(0.9, 0.98), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        batch = random.integers(len(kmers), size=_BATCH_EVENTS)
        level, log_variance, noise = pore(torch.from_numpy(one_hot(kmers[batch]))).T
        seen_level, seen_noise, samples = events[batch].T
        # Student's t with five degrees of freedom, since some labels are wrong.
        variance = log_variance.exp() * (1 + BRIEF / samples)
        misfit = 3 * torch.log1p((level - seen_level) ** 2 / (5 * variance)) + variance.log() / 2
        optimiser.zero_grad()
        (misfit + 4 * (noise - seen_noise) ** 2 * (samples > 3)).mean().backward()
        optimiser.step()
    pore.requires_grad_(False).zero_grad()


def _events(stretch: Stretch) -> np.ndarray:
    """Each base's level, its noise against the read's usual noise, and its length."""
    source = stretch.source
    signal = (stretch.signal - np.float32(source.fitted_shift)) / np.float32(source.fitted_scale)
    means, squares, samples = describe_events(signal, np.append(0, stretch.dwells.cumsum()))
    noise = noise_of(squares, samples) - usual_noise(squares, samples)
    return np.column_stack([means - drift_of(stretch.residuals), noise, samples]).astype(np.float32)
