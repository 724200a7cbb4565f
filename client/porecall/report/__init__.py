"""The page that --report writes. Evaluation's page is built from the same markup and plots."""

import os
from collections.abc import Sequence
from pathlib import Path


def write_report(
    rows: Path, page: Path, title: str, command_line: str, bad_files: Sequence[str]
) -> None:
    """`rows` is a sequencing summary, gzipped or not. The page is put in place whole."""
    from porecall.report.sections import run_page
    from porecall.report.tally import tally

    text = run_page(tally(rows), title, command_line, bad_files)
    page = page.resolve()
    page.parent.mkdir(parents=True, exist_ok=True)
    unfinished = page.with_name(f".{page.name}.{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(page)
    finally:
        unfinished.unlink(missing_ok=True)
