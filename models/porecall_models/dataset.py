"""A training dataset: stretches of raw signal, their true bases, and where each base starts.

It is one NumPy archive, without pickles. Chunks are drawn from the stretches while training.
"""

import hashlib
import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from porecall.errors import UsageError
from porecall_server.base_codes import spell

FORMAT_VERSION = 1
#: Under 1% of real R9.4.1 signal is in reads that are scaled further off than this.
_USUAL_GAIN_ERROR, _USUAL_OFFSET_ERROR = 0.15, 0.3


class Source(msgspec.Struct, frozen=True):
    """The read that a stretch was cut from."""

    read_id: str
    run: str
    file_name: str
    contig: str
    #: A basecaller's network sees (signal - shift) / scale.
    shift: float
    scale: float
    #: The same pair fitted to the true bases' levels, which makes different reads comparable.
    fitted_shift: float
    fitted_scale: float
    #: The part of the contig to which the read maps. Both are 0 where that is not known.
    contig_start: int = 0
    contig_end: int = 0

    @property
    def gain(self) -> float:
        """A basecaller sees a level of this read as level · gain + offset."""
        return self.fitted_scale / self.scale

    @property
    def offset(self) -> float:
        return (self.fitted_shift - self.shift) / self.scale


@dataclass(frozen=True, eq=False)
class Stretch:
    source: Source
    signal: NDArray[np.int16]
    #: 0 to 3 for A, C, G and T.
    bases: NDArray[np.uint8]
    #: How many samples each base lasts. They sum to the signal's length.
    dwells: NDArray[np.int32]
    #: How far each base's mean signal is from its level, in the levels' standard deviations.
    residuals: NDArray[np.float16]

    @property
    def sequence(self) -> str:
        return spell(self.bases).decode()


class _Versioned(msgspec.Struct):
    format_version: int


class _Index(_Versioned):
    chemistry: str
    sample_rate_hz: int
    sources: list[Source]
    base_counts: list[int]
    training_stretches: int


@dataclass(frozen=True, eq=False)
class Dataset:
    chemistry: str
    sample_rate_hz: int
    training: Sequence[Stretch]
    validation: Sequence[Stretch]

    def usual_scaling(self) -> tuple[float, float]:
        """The gain and offset of the median read."""
        sources = [stretch.source for stretch in self.training]
        gain, offset = np.median([(one.gain, one.offset) for one in sources], axis=0)
        return float(gain), float(offset)

    def usual_validation(self) -> Sequence[Stretch]:
        """Less the reads whose scaling is skewed, as by a long open pore, unless all are.

        They are rare, but one of them among a few held-out reads would bend the quality curve.
        """
        gain, offset = self.usual_scaling()
        usual = [
            stretch
            for stretch in self.validation
            if abs(math.log(stretch.source.gain / gain)) < _USUAL_GAIN_ERROR
            and abs(stretch.source.offset - offset) < _USUAL_OFFSET_ERROR
        ]
        return usual or self.validation

    def fitted(self) -> "Dataset":
        """The same, with each read scaled by its fitted levels as a usual read is by itself."""
        gain, offset = self.usual_scaling()

        def refit(stretch: Stretch) -> Stretch:
            old = stretch.source
            scale = old.fitted_scale / gain
            source = msgspec.structs.replace(
                old, shift=old.fitted_shift - offset * scale, scale=scale
            )
            return replace(stretch, source=source)

        training, validation = ([*map(refit, part)] for part in (self.training, self.validation))
        return replace(self, training=training, validation=validation)

    def digest(self) -> str:
        """Covers what training draws from."""
        digest = hashlib.sha256()
        for stretch in self.training:
            for array in (stretch.signal, stretch.bases, stretch.dwells):
                digest.update(array.tobytes())
        return digest.hexdigest()


def write_dataset(path: Path, dataset: Dataset) -> None:
    stretches = [*dataset.training, *dataset.validation]
    index = _Index(
        FORMAT_VERSION,
        dataset.chemistry,
        dataset.sample_rate_hz,
        [stretch.source for stretch in stretches],
        [len(stretch.bases) for stretch in stretches],
        len(dataset.training),
    )
    arrays = {
        name: np.concatenate([getattr(stretch, name) for stretch in stretches] or [[]])
        for name in ("signal", "bases", "dwells", "residuals")
    }
    with path.open("wb") as file:
        text = np.frombuffer(msgspec.json.encode(index), np.uint8)
        np.savez(file, allow_pickle=False, index=text, **arrays)


def read_dataset(path: Path) -> Dataset:
    if not path.is_file():
        raise UsageError(f"there is no dataset file {path}; make one with basecall-train prepare")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            text = archive["index"].tobytes()
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version != FORMAT_VERSION:
                raise UsageError(
                    f"the dataset {path} has format version {version}, and this porecall reads "
                    f"version {FORMAT_VERSION}; upgrade porecall"
                )
            index = msgspec.json.decode(text, type=_Index)
            ends = np.cumsum(index.base_counts, dtype=np.int64)
            bases, dwells, residuals = (
                np.split(archive[name], ends)[:-1] for name in ("bases", "dwells", "residuals")
            )
            sample_ends = np.cumsum([part.sum() for part in dwells], dtype=np.int64)
            signals = np.split(archive["signal"], sample_ends)[:-1]
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, msgspec.DecodeError):
        raise UsageError(f"{path} is damaged, or not from basecall-train prepare") from None
    parts = zip(index.sources, signals, bases, dwells, residuals, strict=True)
    stretches, split = [Stretch(*part) for part in parts], index.training_stretches
    return Dataset(index.chemistry, index.sample_rate_hz, stretches[:split], stretches[split:])
