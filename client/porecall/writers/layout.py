"""The names of the files in an output folder, which are MinKNOW's."""

import functools
import re
from datetime import timezone

from porecall.reads import Barcode, Run

_MAX_WORD_LENGTH = 60
_EXTENSIONS = {"bam": "bam", "sam": "sam", "fastq": "fastq.gz"}
_PART = re.compile(r"((?:[\w-][\w.-]*/){4,5}[\w-][\w.-]*_)(\d{1,9})\.[a-z.]+", re.ASCII)


def _word(text: str, absent: str) -> str:
    """Run metadata as part of a name that is safe on every system."""
    return re.sub(r"[^\w.-]|^[.-]|\.\Z", "_", text[:_MAX_WORD_LENGTH], flags=re.ASCII) or absent


def label(barcode: Barcode | None) -> str:
    """The name of a barcode's folder."""
    return _word(barcode.shown_name, "") if barcode else ""


@functools.lru_cache(4096)
def series(run: Run, kind: str, passes: bool, barcode: Barcode | None) -> str:
    """How the paths of such calls start, within the output folder. A number follows."""
    return _start(run, kind, "pass" if passes else "fail", label(barcode))


def any_series(run: Run, kind: str) -> list[str]:
    """Patterns that match every series of a run."""
    return [_start(run, kind, grade, name) for grade in ("pass", "fail") for name in ("", "*")]


def _start(run: Run, kind: str, grade: str, barcode: str) -> str:
    cell, protocol = _word(run.flow_cell_id, "unknown"), _word(run.run_id[:8], "unknown")
    started = run.protocol_start.astimezone(timezone.utc).strftime("%Y%m%d_%H%M")
    return (
        f"{_word(run.experiment_id, 'no_group')}/{_word(run.sample_id, 'no_sample')}/"
        f"{started}_{_word(run.position, '0')}_{cell}_{protocol}/{kind}_{grade}/"
        + (f"{barcode}/{cell}_{grade}_{barcode}_" if barcode else f"{cell}_{grade}_")
        + f"{protocol}_{_word(run.acquisition_id[:8], 'unknown')}_"
    )


def part_name(prefix: str, number: int, kind: str) -> str:
    return f"{prefix}{number}.{_EXTENSIONS[kind]}"


def split_part_name(name: str) -> tuple[str, int] | None:
    """The series and the number, if this is the name of a part."""
    match = _PART.fullmatch(name)
    return (match[1], int(match[2])) if match else None


def run_folder(series: str) -> str:
    return "/".join(series.split("/")[:3])


def label_of(series: str) -> str:
    return "".join(series.split("/")[4:-1])
