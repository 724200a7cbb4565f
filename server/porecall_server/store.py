"""Finds model files: the bundled ones, and those in the user's store."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import platformdirs

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall.shorthand import cards_named
from porecall_server.model_file import read_card

_PACKAGE = Path(__file__).resolve().parent
#: Where the wheel has them, and where a source tree does.
_BUNDLED = _PACKAGE / "bundled", _PACKAGE.parent.parent / "models" / "bundled"


def default_store() -> Path:
    chosen = os.environ.get("PORECALL_MODELS")
    return (
        Path(chosen).expanduser() if chosen else platformdirs.user_data_path("porecall") / "models"
    )


@dataclass(frozen=True)
class StoredModel:
    """A model as its card describes it. Its weights are checked only when it is loaded."""

    name: str
    path: Path
    bundled: bool = False
    card: ModelCard | None = None
    digest: str = ""
    #: Why there is no card.
    fault: str = ""


class Store:
    def __init__(self, folder: Path, extra_files: tuple[Path, ...] = ()) -> None:
        self.folder = folder
        self._extra_files = extra_files

    def scan(self) -> dict[str, StoredModel]:
        """The models there are now, by the name in their card. Later places take precedence."""
        own = map(describe, [*_model_files(self.folder), *self._extra_files])
        return {model.name: model for model in [*bundled_models(), *own]}

    def full_names(self, texts: Sequence[str]) -> list[str]:
        """A shorthand gives each chemistry's newest model. What means none is left as it is."""
        cards, names = [model.card for model in self.scan().values() if model.card], []
        for text in texts:
            named = cards_named(text, cards)
            named = [card for card in named if card.task == "basecall"] or named
            named.sort(key=lambda card: card.version)
            names += list({card.chemistry: card.name for card in named}.values()) or [text]
        return list(dict.fromkeys(names))


def bundled_models() -> list[StoredModel]:
    folder = next((folder for folder in _BUNDLED if folder.is_dir()), _BUNDLED[0])
    return [describe(path, bundled=True) for path in _model_files(folder)]


def _model_files(folder: Path) -> list[Path]:
    if not folder.exists():
        return []
    named = (path for path in folder.iterdir() if path.suffix.lower() == ".onnx")
    return sorted(path for path in named if not path.name.startswith("."))


def describe(path: Path, bundled: bool = False) -> StoredModel:
    try:
        status = path.stat()
        card, digest = _cached_card(path, status.st_ino, status.st_size, status.st_mtime_ns)
    except (OSError, ModelError) as error:
        return StoredModel(path.stem, path, bundled, fault=str(error))
    return StoredModel(card.name, path, bundled, card, digest)


@lru_cache(maxsize=1024)
def _cached_card(path: Path, *_version: int) -> tuple[ModelCard, str]:
    return read_card(path)
