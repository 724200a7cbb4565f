"""The names of the files in an output folder, which are MinKNOW's."""

import functools
import re
from datetime import timezone

from porecall.reads import Run

_MAX_WORD_LENGTH = 60
_EXTENSIONS = {"bam": "bam", "sam": "sam", "fastq": "fastq.gz"}
_PART = re.compile(r"((?:[\w-][\w.-]*/){4}[\w-][\w.-]*_)(\d{1,9})\.[a-z.]+", re.ASCII)


def _word(text: str, absent: str) -> str:
    """Run metadata as part of a name that is safe on every system."""
    return re.sub(r"[^\w.-]|^[.-]|\.\Z", "_", text[:_MAX_WORD_LENGTH], flags=re.ASCII) or absent


@functools.lru_cache(256)
def series(run: Run, kind: str) -> str:
    """How the paths of a run's files start, within the output folder. A number follows."""
    cell, protocol = _word(run.flow_cell_id, "unknown"), _word(run.run_id[:8], "unknown")
    started = run.protocol_start.astimezone(timezone.utc).strftime("%Y%m%d_%H%M")
    return (
        f"{_word(run.experiment_id, 'no_group')}/{_word(run.sample_id, 'no_sample')}/"
        f"{started}_{_word(run.position, '0')}_{cell}_{protocol}/{kind}_pass/"
        f"{cell}_pass_{protocol}_{_word(run.acquisition_id[:8], 'unknown')}_"
    )


def part_name(prefix: str, number: int, kind: str) -> str:
    return f"{prefix}{number}.{_EXTENSIONS[kind]}"


def split_part_name(name: str) -> tuple[str, int] | None:
    """The series and the number, if this is the name of a part."""
    match = _PART.fullmatch(name)
    return (match[1], int(match[2])) if match else None
