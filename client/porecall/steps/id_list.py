"""Reads the ids that --read-ids names: a list, a sequencing summary or any table of reads."""

import re
from collections.abc import Iterable
from pathlib import Path

from porecall.errors import UsageError
from porecall.steps.tables import open_lines, read_table

_WORD = re.compile(r"[^\s,;|\"'\ufeff\u200b@>\[\]{}]+")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_BROKEN_UUID = re.compile(r"[0-9a-z]{6,10}(?:-[0-9a-z]{0,14}){3,4}")


def read_id_list(path: Path) -> set[str]:
    """The ids in lower case. A table's parent_read_id counts too, since that is what is called."""
    with open_lines(path) as (head, lines):
        rows = read_table(head, lines, "read_id", ["parent_read_id"])
        if rows is None:
            ids = _listed(lines, path)
        else:
            ids = {cell.lower() for _, row in rows for cell in row.values()} - {"", "-"}
    if not ids:
        raise UsageError(f"{path} holds no read ids")
    return ids


def _listed(lines: Iterable[str], path: Path) -> set[str]:
    """Every UUID, among which other words are titles and notes; or else each line's first word."""
    uuids, others = set[str](), set[str]()
    broken = ""
    for number, line in enumerate(lines, 1):
        words = _WORD.findall(line.partition("#")[0].lower())
        if found := list(filter(_UUID.fullmatch, words)):
            uuids.update(found)
        elif words:
            others.add(words[0])
            if not broken and _BROKEN_UUID.fullmatch(words[0]):
                broken = f"{path}, line {number}: {words[0]!r} is not a whole read id"
    if uuids and broken:
        raise UsageError(broken)
    return uuids or others
