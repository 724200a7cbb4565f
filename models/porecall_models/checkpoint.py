"""Saves and loads checkpoints. Loading accepts tensors and plain values only, and runs no code."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from porecall.card import ModelCard, Quality
from porecall.errors import ModelError, UsageError
from porecall.whole_files import write_whole
from porecall_models.config import Config
from porecall_models.networks import Network, build_network

FORMAT_VERSION = 1
#: In a run's folder: all that resuming needs, and the weights that have validated best.
LAST, BEST = "last.ckpt", "best.ckpt"


class Progress(msgspec.Struct, frozen=True):
    """What it takes to go on exactly as an unbroken run would."""

    dataset_digest: str
    best_identity: float
    #: The weights being trained, rather than their average.
    weights: dict[str, Any]
    optimiser: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    chemistry: str
    sample_rate_hz: int
    step: int
    #: The averaged weights.
    weights: dict[str, Any]
    #: Fitted at the last validation.
    quality: Quality = Quality()
    progress: Progress | None = None

    def card(self) -> ModelCard:
        return self.config.card(self.chemistry, self.sample_rate_hz)

    def network(self) -> Network:
        network = build_network(self.config.network)
        network.load_state_dict(self.weights)
        return network.eval()


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    content = vars(checkpoint) | {
        "config": msgspec.to_builtins(checkpoint.config),
        "quality": msgspec.to_builtins(checkpoint.quality),
        "progress": checkpoint.progress and msgspec.structs.asdict(checkpoint.progress),
    }
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **content}, buffer)
    write_whole(path, buffer.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint file, or the best one in a run's folder."""
    path = path / BEST if path.is_dir() else path
    if not path.is_file():
        raise UsageError(f"there is no checkpoint {path}")
    try:
        # PyTorch does not verify the archive's checksums, and damaged weights would load.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
        version = content["format_version"]
        if version == FORMAT_VERSION:
            checkpoint = msgspec.convert(content, Checkpoint)
            checkpoint.network()
            return checkpoint
    except OSError:
        raise
    except Exception:  # Unpickling and PyTorch raise errors of many kinds.
        raise ModelError(f"{path} is damaged, or not a checkpoint from basecall-train") from None
    raise ModelError(
        f"the checkpoint {path} has format version {version}, and this porecall reads version "
        f"{FORMAT_VERSION}; upgrade porecall"
    )


def average_checkpoints(paths: Sequence[Path]) -> Checkpoint:
    """The first checkpoint, with the mean weights of all. They should descend from one run."""
    first, *others = checkpoints = [read_checkpoint(path) for path in paths]
    for path, other in zip(paths[1:], others, strict=True):
        if other.config.network != first.config.network:
            raise UsageError(f"{path} is from another network than {paths[0]}")
    weights = {
        name: torch.stack([one.weights[name] for one in checkpoints]).mean(0)
        for name in first.weights
    }
    return replace(first, weights=weights, progress=None)
