"""Changes bases in labelled signal, and its current to match, so that no sequence can be learnt."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from porecall_models.dataset import Stretch
from porecall_models.networks.dense import new_pore
from porecall_models.revising.pore_fit import fit_pore
from porecall_server.arrays import Codes, Floats
from porecall_server.base_codes import kmer_codes
from porecall_server.revising.placing import FLANK_BASES, KMER_BASES, tabulate

_MOST_PORE_STEPS, _BASES_A_STEP = 10_000, 250
#: The current takes about a sample to go from one level to the next.
_STEP_SHAPE = 0.12, 0.76, 0.12


class Mutator:
    def __init__(self, stretches: Sequence[Stretch], mean_share: float, seed: int) -> None:
        steps = min(sum(len(one.bases) for one in stretches) // _BASES_A_STEP, _MOST_PORE_STEPS)
        torch.manual_seed(seed)
        fit_pore(pore := new_pore(), stretches, steps, seed)
        self._pore, self._mean_share = tabulate(pore.run), mean_share

    def mutate(
        self,
        signal: Floats,
        bases: Codes,
        positions: NDArray[np.int32],
        random: np.random.Generator,
    ) -> None:
        """Change one chunk in place. A quarter of chunks stay as they are."""
        share = self._mean_share * random.uniform(-1, 3) * 8 / 9
        old = self._pore[kmer_codes(bases, KMER_BASES, FLANK_BASES)]
        chosen = random.random(len(bases)) < share
        bases[chosen] = (bases[chosen] + random.integers(1, 4, int(chosen.sum()))) % 4
        new = self._pore[kmer_codes(bases, KMER_BASES, FLANK_BASES)]
        level, _, noise = (new - old)[positions].T
        means = np.bincount(positions, signal)[positions] / np.bincount(positions)[positions]
        signal += (signal - means) * np.expm1(noise)
        signal += np.convolve(np.pad(level, 1, "edge"), _STEP_SHAPE, "valid")
