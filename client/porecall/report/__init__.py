"""The page that --report writes. Evaluation's page is built from the same markup and plots."""

from collections.abc import Sequence
from pathlib import Path

from porecall.whole_files import write_whole


def write_report(
    rows: Path, page: Path, title: str, command_line: str, bad_files: Sequence[str]
) -> None:
    """`rows` is a sequencing summary, gzipped or not. The page is put in place whole."""
    from porecall.report.sections import run_page
    from porecall.report.tally import tally

    text = run_page(tally(rows), title, command_line, bad_files)
    write_whole(page.resolve(), text.encode())
