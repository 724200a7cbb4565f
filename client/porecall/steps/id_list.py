"""Reads the ids that --read-ids names: a list, a sequencing summary or any table of reads."""

import re
from collections.abc import Iterable
from pathlib import Path

from porecall.errors import UsageError
from porecall.steps.tables import open_lines, read_table

_WORD = re.compile(r"[^\s,;|\"'`*\ufeff\u200b@>\[\]{}]+")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
#: With a suffix, as some programs name the parts of a read.
_UUID_NAME = re.compile(rf"{_UUID.pattern}(?:[_.:/].*)?")
_BROKEN_UUID = re.compile(r"[0-9a-f]{6,10}(?:-[0-9a-z]{0,14}){3,4}")


def read_id_list(path: Path) -> set[str]:
    """The ids in lower case. A table's parent_read_id counts too, since that is what is called."""
    with open_lines(path) as (head, lines):
        rows = read_table(head, lines, "read_id", ["parent_read_id"])
        cells = ((number, cell) for number, row in rows or () for cell in row.values())
        ids = _ids(enumerate(lines, 1) if rows is None else cells, path)
    if not ids:
        raise UsageError(f"{path} holds no read ids")
    return ids


def _ids(texts: Iterable[tuple[int, str]], path: Path) -> set[str]:
    """Every UUID, among which other words are titles and notes; or else each text's first word."""
    uuids, others = set[str](), set[str]()
    broken = ""
    for number, text in texts:
        if _UUID.fullmatch(text := text.strip().lower()):
            uuids.add(text)
        elif words := _WORD.findall(text.partition("#")[0]):
            if found := list(filter(_UUID_NAME.fullmatch, words)):
                uuids.update(found)
                continue
            others.add(words[0])
            if not broken and _BROKEN_UUID.fullmatch(words[0]):
                broken = f"{path}, line {number}: {words[0]!r} is not a whole read id"
    if uuids and broken:
        raise UsageError(broken)
    return uuids or others
