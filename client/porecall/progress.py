"""A progress bar on a terminal, and now and then a line in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from porecall.job import Progress
from porecall.totals import Totals

log = logging.getLogger(__name__)

_LOG_EVERY_S = 60


def rate(samples: int, seconds: float) -> str:
    return f"{samples / max(seconds, 1e-3):,.0f} samples/s"


@contextmanager
def show_progress() -> Iterator[Progress]:
    start_s = logged_s = time.monotonic()

    def log_line(totals: Totals, expected: int | None) -> None:
        nonlocal logged_s
        if (now_s := time.monotonic()) - logged_s >= _LOG_EVERY_S:
            logged_s, of = now_s, f" of {expected:,}" if expected else ""
            log.info("%s reads, %s", f"{totals.reads:,}{of}", rate(totals.samples, now_s - start_s))

    if not sys.stderr.isatty():
        yield log_line
        return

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
    task = bar.add_task("starting", total=None)

    def move_bar(totals: Totals, expected: int | None) -> None:
        speed = rate(totals.samples, time.monotonic() - start_s)
        bar.update(task, completed=totals.reads, total=expected, description=speed)

    with bar:
        yield move_bar
