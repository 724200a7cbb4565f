"""MinKNOW's sample sheet: which barcodes each flow cell carries, and their aliases."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from porecall.errors import UsageError
from porecall.reads import UNCLASSIFIED, Run
from porecall.steps.kits import kit_codes
from porecall.steps.tables import open_lines, read_table

log = logging.getLogger(__name__)

MAX_ROWS = 100_000
#: The columns that say which run a row is for.
_RUN_COLUMNS = ("flow_cell_id", "position_id", "experiment_id")
#: MinKNOW's rule, less what a command would take for an option.
_SAFE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,39}")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_NUMBERED = re.compile(r"(?:barcode|bc|nb|rb|rbk|bp|rlb|tp|16s)?[ _-]?(\d{1,4})(?:[.,]0+|a)?")


def name_fault(name: str) -> str:
    """Why an alias or a barcode's name cannot be a folder and part of a read group, if it can't."""
    if not _SAFE_NAME.fullmatch(name):
        return "must be 1 to 40 letters, digits, _ and -, and not start with -"
    if name.lower() == UNCLASSIFIED.name:
        return "is kept for reads with no barcode"
    return "cannot be a folder on Windows" if _WINDOWS_DEVICE.fullmatch(name) else ""


class SampleSheet:
    """Give it the kit's barcodes with `resolve` before asking for `aliases`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with open_lines(path) as (head, lines):
            rows = read_table(head, lines, "barcode", ("alias", "kit", *_RUN_COLUMNS))
            if rows is None:
                raise UsageError(f"{path}: the sample sheet has no column named barcode")
            self._rows = list(islice(rows, MAX_ROWS + 1))
        if len(self._rows) > MAX_ROWS:
            raise UsageError(f"{path}: a sample sheet may have {MAX_ROWS:,} rows at most")
        if not any(row["barcode"] for _, row in self._rows):
            raise UsageError(f"{path}: the sample sheet lists no barcode")
        self.kits = sorted({kit for _, row in self._rows for kit in kit_codes(row.get("kit", ""))})
        #: For each run that the sheet describes, each barcode's alias or "".
        self._runs = defaultdict[tuple[str, ...], dict[str, str]](dict)

    def resolve(self, barcodes: Sequence[str]) -> None:
        """Check each row against the barcodes' names."""
        known = {_plain(name): name for name in barcodes} | {n.lower(): n for n in barcodes}
        owners: dict[tuple[tuple[str, ...], str], str] = {}
        spellings: dict[str, str] = {}
        run = ("",) * len(_RUN_COLUMNS)
        for number, row in self._rows:
            # A value that is typed once, or a merged cell, stands for the rows below it.
            stated = tuple(row.get(name, "").lower() for name in _RUN_COLUMNS)
            if any(new and new != old for new, old in zip(stated, run, strict=True)):
                run = stated
            typed, alias = row["barcode"], row.get("alias", "")
            if not typed and not alias:
                continue
            where = f"{self._path}, line {number}"
            barcode = known.get(typed.lower()) or known.get(_plain(typed))
            if not barcode:
                raise UsageError(
                    f"{where}: {typed[:60]!r} is not one of the barcodes, "
                    f"{barcodes[0]} to {barcodes[-1]}"
                )
            alias = "" if alias.lower() == barcode.lower() else alias
            if alias:
                if fault := name_fault(alias) or _barcode_like(alias, known):
                    raise UsageError(f"{where}: the alias {alias[:60]!r} {fault}")
                if (owner := owners.setdefault((run, alias.lower()), barcode)) != barcode:
                    raise UsageError(f"{where}: {owner} and {barcode} both have the alias {alias}")
                if (other := spellings.setdefault(alias.lower(), alias)) != alias:
                    raise UsageError(
                        f"{where}: the aliases {other} and {alias} differ only in case"
                    )
            if self._runs[run].setdefault(barcode, alias) != alias:
                raise UsageError(f"{where}: {barcode} is listed twice, with different aliases")

    def aliases(self, run: Run) -> dict[str, str] | None:
        """The barcodes that the run may have, each with its alias or "". None if it cannot tell."""
        own = (run.flow_cell_id, run.position, run.experiment_id)
        pairs = {
            pair
            for stated, aliases in self._runs.items()
            if all(not a or not b or a == b.lower() for a, b in zip(stated, own, strict=True))
            for pair in aliases.items()
        }
        if pairs and len(dict(pairs)) == len({alias or name for name, alias in pairs}) == len(
            pairs
        ):
            return dict(pairs)
        log.warning(
            "%s: %s the reads with %s, so they are sorted as if there were no sheet",
            self._path,
            "rows of several flow cells fit" if pairs else "no row fits",
            ", ".join(f"{name} {value!r}" for name, value in zip(_RUN_COLUMNS, own, strict=True)),
        )
        return None


def _plain(barcode: str) -> str:
    """barcode01 for NB01, BC 1, 1 and the like."""
    match = _NUMBERED.fullmatch(barcode.lower())
    return f"barcode{int(match[1]):02}" if match else barcode.lower()


def _barcode_like(alias: str, known: dict[str, str]) -> str:
    is_like = alias.lower() in known or re.fullmatch(r"barcode\d+", alias.lower())
    return "is the name of another barcode" if is_like else ""
