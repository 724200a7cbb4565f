"""Which of the input's reads a job takes. The others are not decoded, and are not counted."""

import hashlib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from porecall.errors import UsageError
from porecall.read_ids import digest
from porecall.steps.id_list import read_id_list


@dataclass(frozen=True)
class Selection:
    #: "I/N": the I-th of N shares of the reads, counted from 0.
    shard: str | None = None
    #: The ids of the reads to take, or a file that lists them.
    read_ids: str | Path | Collection[str] | None = None
    max_reads: int | None = None


class Selector:
    def __init__(self, selection: Selection) -> None:
        self.max_reads = selection.max_reads
        if self.max_reads is not None and self.max_reads < 1:
            raise UsageError("--max-reads must be 1 or more")
        self._index, self._shards = (0, 1) if selection.shard is None else _shard(selection.shard)
        self._listed: set[str] | None = None
        self.files: list[Path] = []
        if isinstance(selection.read_ids, str | Path):
            self.files.append(Path(selection.read_ids))
            self._listed = read_id_list(self.files[0])
        elif selection.read_ids is not None:
            self._listed = {read_id.lower() for read_id in selection.read_ids}
        #: For the readers. None if every read is wanted.
        self.keep = self._wants if self._shards > 1 or self._listed is not None else None

    def _wants(self, read_id: str) -> bool:
        read_id = read_id.lower()
        if self._listed is not None and read_id not in self._listed:
            return False
        return int.from_bytes(digest(read_id), "big") % self._shards == self._index

    def settings(self) -> dict[str, Any]:
        """What a resumed job must have kept the same."""
        ids = "\n".join(sorted(self._listed or ())).encode(errors="backslashreplace")
        return {
            "--shard": self._shards > 1 and f"{self._index}/{self._shards}",
            "the checksum of --read-ids": (ids and hashlib.sha256(ids).hexdigest()[:12]) or None,
            "--max-reads": self.max_reads,
        }

    def share_of(self, reads: int) -> int:
        """About how many of so many reads are wanted."""
        listed = reads if self._listed is None else min(reads, len(self._listed))
        return -(-listed // self._shards)

    def at_most(self, reads: int) -> int:
        return min(reads, self.max_reads or reads)

    def missing(self, was_met: Callable[[str], bool]) -> list[str]:
        """The listed reads of this shard that the input lacked."""
        wanted = filter(self._wants, self._listed or ())
        return sorted(one for one in wanted if not (was_met(one) or was_met(one.upper())))


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", str(text))
    if not found or int(found[1]) >= int(found[2]):
        raise UsageError(f"--shard takes I/N with I from 0 to N-1, such as 0/4, and not {text!r}")
    return int(found[1]), int(found[2])
