"""Reads tables as people type them and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from porecall.errors import UsageError

#: How many lines are searched for the header.
_HEAD_LINES = 100
_SEPARATORS = ",\t;| "
_MAX_LINE_LENGTH = 1 << 26
_PADDING = " \t\r\n\xa0\u200b\ufeff'\""

#: A line's number, and its cell for each of the wanted columns that the table has.
Row = tuple[int, dict[str, str]]


@contextmanager
def open_lines(path: Path) -> Iterator[tuple[list[str], Iterator[str]]]:
    """The first lines of a text file, and all of its lines."""
    try:
        with path.open("rb") as raw:
            file = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), errors="replace")
            lines = iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
            head = []
            for line in islice(lines, _HEAD_LINES):
                if "\0" in line:
                    raise UsageError(f"{path} is not plain text; unpack it, or save it as CSV")
                head.append(line)
            yield head, chain(head, lines)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from error
    except csv.Error as error:
        raise UsageError(f"{path} is not a table: {error}") from error


def read_table(
    head: Sequence[str], lines: Iterable[str], needed: str, others: Collection[str]
) -> Iterator[Row] | None:
    """The rows under the header, or None if no line of the head has the needed column.

    The header is the line that names most of the columns, whatever their case and punctuation.
    """
    wanted = {_bare(name): name for name in (needed, *others)}
    best: tuple[int, str, list[str]] | None = None
    most = 0
    for separator in _SEPARATORS:
        if separator == " " and best and len(best[2]) > 1:  # Its spaces are within its cells.
            break
        for number, line in enumerate(head):
            cells = line.split() if separator == " " else _cells(line, separator)
            names = [wanted.get(_bare(cell), "") for cell in cells]
            count = len(set(names) - {""})
            # Words with spaces between them may be a title, so they must name two columns.
            if needed in names and count > max(most, separator == " "):
                best, most = (number, separator, names), count
    return _rows(lines, *best) if best else None


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _rows(lines: Iterable[str], header: int, separator: str, names: list[str]) -> Iterator[Row]:
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise csv.Error(f"two columns are named {twice}")
    places = {name: place for place, name in enumerate(names) if name}
    reader = csv.reader(islice(lines, header + 1, None), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        number = header + 1 + reader.line_num
        if not cells or cells[0].lstrip().startswith("#"):
            continue
        if any("\n" in cells[place].strip() for place in places.values() if place < len(cells)):
            raise csv.Error(f"a quotation mark is left open before line {number}")
        cells += [""] * (len(names) - len(cells))
        row = {name: cells[place].strip(_PADDING) for name, place in places.items()}
        name, cell = next(iter(row.items()))
        is_header_again = len(cell) < 2 * len(name) and _bare(cell) == _bare(name)
        if any(row.values()) and not is_header_again:
            yield number, row
