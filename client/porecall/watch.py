"""Follows MinKNOW's folders, and hands over each signal file once it is whole.

It looks again and again rather than asking to be told, because network shares tell nobody.
"""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from porecall.errors import UsageError
from porecall.job import Round
from porecall.ledger import file_version
from porecall.readers import looks_whole
from porecall.readers.finding import search

log = logging.getLogger(__name__)

#: MinKNOW may hold a file open for an hour, and a run may pause for longer.
IDLE_S = 3 * 3600
#: After `final_summary`, how long to wait for files that are missing or not whole.
LATE_FILES_S = 60
_SCAN_S = 0.5
#: How long a file must stand unchanged. Longer where its format has no mark at its end.
_SETTLE_S = {".pod5": 0.4, ".blow5": 0.4, ".fast5": 3.0, ".slow5": 3.0}
#: Where sync tools keep files that they are still writing, and file servers keep snapshots.
_HIDDEN_FOLDER = re.compile(r"\..*")
_SIGNAL_FOLDER = re.compile(r"(pod5|fast5|[sb]low5)(_pass|_fail|_skip)?", re.IGNORECASE)
_POD5_COUNT = re.compile(r"^pod5_files_in_final_dest\s*=\s*(\d+)\s*$", re.MULTILINE)


@dataclass
class _Sighting:
    version: tuple[int, int]
    since_s: float
    next_check_s: float = 0.0
    is_handed_over: bool = False


class Watch:
    """It ends when nothing has changed for `idle_s`. Without that, a folder of runs never does."""

    def __init__(self, folders: Sequence[Path], idle_s: float | None = None) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise UsageError(f"--watch needs folders, and {folder} is not one")
        self._folders = [folder.resolve() for folder in folders]
        self._given, self._idle_s = folders, idle_s
        self._files: dict[Path, _Sighting] = {}
        self._errors: set[str] = set()
        self._changed_s = time.monotonic()

    def __iter__(self) -> Iterator[Round]:
        log.info("watching %s", ", ".join(map(str, self._given)))
        try:
            yield from self._follow()
        except (KeyboardInterrupt, SystemExit):
            for path in (path for path, seen in self._files.items() if not seen.is_handed_over):
                log.warning("%s is not whole yet, and has not been called", path)
            raise
        # What is not whole or cannot be read by now is bad.
        faults = sorted(f"cannot read {message}" for message in self._errors)
        yield Round(list(self._files), not faults, faults)

    def _follow(self) -> Iterator[Round]:
        ended_s = None
        while True:
            start_s = time.monotonic()
            # Look for the summary first: the scan that follows then sees every file before it.
            runs = [self._run_folder(folder) for folder in self._folders]
            summaries = [
                next(run.glob("final_summary*.txt"), None) if run else None for run in runs
            ]
            was_clean, is_clean = not self._errors, self._scan()
            scan_s = time.monotonic() - start_s
            if is_clean and not was_clean:
                tried = [path for path, seen in self._files.items() if seen.is_handed_over]
                yield Round(tried, is_everything=False, is_retry=True)
            if ready := self._ready():
                yield Round(ready, is_everything=False)
                continue
            now_s = time.monotonic()
            if all(summaries):
                ended_s = ended_s or now_s
                lacking = sum(map(self._lacking, self._folders, filter(None, summaries)))
                waiting = lacking or not all(s.is_handed_over for s in self._files.values())
                is_late = now_s - max(ended_s, self._changed_s) > LATE_FILES_S
                if is_late or (is_clean and not waiting):
                    log.info("the run has ended")
                    if lacking:
                        log.warning(
                            "its final_summary counts %d more POD5 files than came", lacking
                        )
                    break
            idle_s = self._idle_s or (IDLE_S if all(runs) else None)
            if idle_s and now_s - self._changed_s > idle_s:
                log.info("nothing has changed for %g s, so the watch ends", idle_s)
                break
            time.sleep(max(_SCAN_S, 4 * scan_s))

    def _scan(self) -> bool:
        """Note what has changed. Give whether every folder could be read."""
        errors: list[OSError] = []
        found = list(search(self._given, errors.append, _HIDDEN_FOLDER))
        now_s, before = time.monotonic(), self._files
        self._files = dict(before) if errors else {}
        for path in found:
            version, seen = file_version(path), before.get(path)
            if not seen or seen.version != version:
                seen, self._changed_s = _Sighting(version, now_s), now_s
            self._files[path] = seen
        messages = {f"{error.filename}: {error.strerror}" for error in errors}
        for message in messages - self._errors:
            log.warning("cannot read %s; it will be tried again", message)
        self._errors = messages
        return not errors

    def _ready(self) -> list[Path]:
        ready, now_s = [], time.monotonic()
        for path, seen in self._files.items():
            still_s = now_s - seen.since_s
            if seen.is_handed_over or still_s < _SETTLE_S[path.suffix.lower()]:
                continue
            # A lock or a share's cache may hide a file for a while, with no change to be seen.
            if still_s < seen.next_check_s:
                continue
            seen.next_check_s = still_s + min(still_s / 4, 30)
            if still_s > IDLE_S or looks_whole(path):
                seen.is_handed_over = True
                ready.append(path)
        return ready

    def _run_folder(self, folder: Path) -> Path | None:
        """The folder of the one run that `folder` is or lies in. None for a folder of runs."""
        try:
            names = [path.name for path in folder.iterdir()]
        except OSError:
            return None
        if not any(name.startswith("final_summary") for name in names):
            for inner in folder, folder.parent:
                if _SIGNAL_FOLDER.fullmatch(inner.name):
                    return inner.parent
        marks = (
            _SIGNAL_FOLDER.fullmatch(name)
            or name.startswith("final_summary")
            or Path(name).suffix.lower() in _SETTLE_S
            for name in names
        )
        return folder if any(marks) else None

    def _lacking(self, folder: Path, summary: Path) -> int:
        """How many POD5 files the run has written that are not here yet, as in a copy."""
        if folder not in (summary.parent, summary.parent / "pod5"):
            return 0
        try:
            stated = _POD5_COUNT.search(summary.read_text(errors="replace"))
        except OSError:
            return 0
        here = sum(path.suffix.lower() == ".pod5" for path in self._files)
        return max(0, int(stated[1]) - here) if stated else 0
