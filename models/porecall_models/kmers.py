"""The signal level that a table expects of each k-mer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from porecall.errors import UsageError
from porecall_server.base_codes import kmer_codes


@dataclass(frozen=True, eq=False)
class LevelTable:
    #: One for each k-mer in alphabetical order, with mean 0 and deviation 1.
    levels: NDArray[np.float32]
    length: int
    #: The place in a k-mer of the base that moves the level most.
    centre: int

    @classmethod
    def standardised(cls, levels: NDArray[np.floating]) -> "LevelTable":
        length = len(levels).bit_length() // 2
        cube = levels.reshape([4] * length)
        effects = [
            np.moveaxis(cube, axis, 0).reshape(4, -1).mean(1).std() for axis in range(length)
        ]
        standard = ((levels - levels.mean()) / levels.std()).astype(np.float32)
        return cls(standard, length, int(np.argmax(effects)))

    @classmethod
    def read(cls, path: Path) -> "LevelTable":
        """Take each line that starts with a k-mer and its level, whatever separates them."""
        rows = {}
        for line in path.read_text("utf-8-sig", "replace").splitlines():
            fields = line.upper().replace(",", " ").replace(";", " ").replace('"', " ").split()
            if len(fields) > 1 and not fields[0].strip("ACGT"):
                try:
                    rows[fields[0]] = float(fields[1])
                except ValueError:
                    continue
        levels = np.array([rows[kmer] for kmer in sorted(rows)])
        whole = {4 ** len(kmer) for kmer in rows} == {len(rows)}
        if not (whole and np.isfinite(levels).all() and levels.std() > 0):
            raise UsageError(f"{path} is not a level table: it needs every k-mer, with its level")
        return cls.standardised(levels)

    def levels_of(self, bases: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self.levels[kmer_codes(bases, self.length, self.centre)]
