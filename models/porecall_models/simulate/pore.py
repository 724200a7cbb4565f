"""The pore model: what current each k-mer gives, and for how long."""

from functools import cache, cached_property
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from porecall.errors import UsageError

VERSION = 1
BUNDLED_PORE = Path(__file__).with_name("r9.4.1.json")
#: A base's k-mer starts this many bases before it, so that the base has the most say in the level.
BASES_BEFORE = 2
KMER_BASES = 6


class Pore(msgspec.Struct, frozen=True, dict=True):
    """Currents are scaled so that levels have mean 0 and deviation 1. K-mers go alphabetically."""

    version: int
    origin: str
    levels: list[float]
    #: The deviation of samples about their own base's level.
    noise: list[float]
    #: The deviation of one base's level about its k-mer's.
    level_deviation: float
    #: How many of the fitted bases lasted 0, 1, 2... samples.
    dwell_counts: list[int]

    def __post_init__(self) -> None:
        if self.version != VERSION:
            raise ValueError(f"its version is {self.version}, and this release reads {VERSION}")
        if not len(self.levels) == len(self.noise) == 4**KMER_BASES:
            raise ValueError(f"it needs {4**KMER_BASES} levels and as many noise values")
        if min(self.dwell_counts, default=0) < 0 or not any(self.dwell_counts[1:]):
            raise ValueError("its dwell counts are not a histogram")

    @cached_property
    def tables(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return np.array(self.levels, np.float32), np.array(self.noise, np.float32)

    @cached_property
    def dwell_shares_below(self) -> NDArray[np.float64]:
        counts = np.cumsum(self.dwell_counts, dtype=np.float64)
        return np.asarray(counts / counts[-1])


def load_pore(path: Path) -> Pore:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Pore)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a level table: {error}") from error


@cache
def bundled_pore() -> Pore:
    return load_pore(BUNDLED_PORE)
