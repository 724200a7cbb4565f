"""A progress bar on a terminal, and now and then a line in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from porecall.job import Progress
from porecall.totals import Totals

if TYPE_CHECKING:
    import rich.progress

log = logging.getLogger(__name__)

_LOG_EVERY_S = 60


@contextmanager
def show_progress(start_s: float) -> Iterator[Progress]:
    """`start_s` is when the command began, on the monotonic clock."""
    logged_s, latest = start_s, Totals()

    def rate() -> str:
        return f"{latest.samples / (time.monotonic() - start_s):,.0f} samples/s"

    def show(totals: Totals, expected: int | None) -> None:
        nonlocal logged_s, latest
        latest = totals
        if bar:
            bar.update(bar.task_ids[0], completed=totals.reads, total=expected, description=rate())
        elif time.monotonic() - logged_s >= _LOG_EVERY_S:
            logged_s, of = time.monotonic(), f" of {expected:,}" if expected else ""
            log.info("%s reads, %s", f"{totals.reads:,}{of}", rate())

    with _bar() if sys.stderr.isatty() else nullcontext() as bar:
        yield show
    if latest.samples:
        log.info(
            "%s samples in %.1f s: %s", f"{latest.samples:,}", time.monotonic() - start_s, rate()
        )


def _bar() -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("reads, {task.description}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("starting", total=None)
    return bar
