"""Makes minimap2 indexes with its map-ont preset, through mappy."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from porecall.errors import PorecallError, UsageError

#: minimap2's --eqx, for `extra_flags`: CIGARs then tell matches from mismatches.
EQX = 0x4000000


def open_index(**options: Any) -> Any:
    """Takes the options of `mappy.Aligner`."""
    try:
        import mappy
    except ImportError:
        raise UsageError("aligning needs mappy: install porecall with its [align] extra") from None
    if not (index := mappy.Aligner(preset="map-ont", **options)):
        raise PorecallError("minimap2 could not index the reference")
    return index


def index_contigs(contigs: Iterable[tuple[object, str]], **options: Any) -> Any:
    """Takes names and bases. minimap2 would take any file for a genome, so it is given none."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reference.fasta")
        with path.open("w", encoding="utf-8") as file:
            for name, bases in contigs:
                file.writelines((f">{name}\n", bases, "\n"))
        return open_index(fn_idx_in=str(path), **options)
