"""Makes minimap2 indexes, through mappy."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from porecall.errors import UsageError

#: minimap2's --eqx, for `extra_flags`: CIGARs then tell matches from mismatches.
EQX = 0x4000000


def open_index(name: object = "the reference", preset: str = "map-ont", **options: Any) -> Any:
    """Takes the options of `mappy.Aligner`. `name` is for the user."""
    try:
        import mappy
    except ImportError:
        raise UsageError("aligning needs mappy: install porecall with its [align] extra") from None
    if not (index := mappy.Aligner(preset=preset, **options)):
        raise UsageError(f"minimap2 cannot load {name}")
    return index


def index_contigs(contigs: Iterable[tuple[object, str]], **options: Any) -> Any:
    """Takes names and bases. minimap2 would take any file for a genome, so it is given none."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reference.fasta")
        with path.open("w", encoding="utf-8") as file:
            for name, bases in contigs:
                file.writelines((f">{name}\n", bases, "\n"))
        return open_index(fn_idx_in=str(path), **options)
