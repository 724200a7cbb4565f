"""Writes whole outcomes to the calls and the summary, and commits all their files together."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from porecall.card import ModelCard
from porecall.errors import UsageError
from porecall.reads import LOW_QUALITY, Barcode, Outcome, Run, State
from porecall.writers import layout
from porecall.writers.destinations import File, Folder, refusing
from porecall.writers.entry import Entry
from porecall.writers.formats import FORMATS, Format
from porecall.writers.header import Header, ReadGroups
from porecall.writers.options import CALLS, ROWS, SINGLES, Plan
from porecall.writers.piece import Extent, Piece
from porecall.writers.recovery import OutputState, is_complete, next_numbers, reclaim
from porecall.writers.summary import Summary

#: A folder's files are finished when the oldest has been open this long, times `Output.slack`.
_PART_S = 60
_PIECES_WITHOUT_SLACK = 10
#: They are also finished when there are this many: enough for 384 barcodes, passing and failing,
#: unless the process may not open that many files.
_MAX_OPEN_PARTS = 800 if sys.platform == "win32" else min(800, os.sysconf("SC_OPEN_MAX") * 4 // 5)


class Output:
    """Made by `open_output`. One thread at a time may use it."""

    def __init__(
        self,
        chosen: Plan,
        header: Header,
        history: Sequence[OutputState],
        record: Callable[[OutputState], None],
    ) -> None:
        self._plan, self._record = chosen, record
        self._folder = chosen.calls if isinstance(chosen.calls, Folder) else None
        self._header, self._summary = header, Summary(header)
        #: The read groups of each run's folder, and the encoder of each series in it. A single
        #: file has `CALLS` for both.
        self._groups: dict[str, list[tuple[Run, ModelCard]]] = {}
        self._encoders: dict[str, Format] = {}
        self._numbers = next_numbers(history)
        self._state = history[-1] if history else OutputState()
        #: The open pieces by their keys, and which of them each series is going to.
        self._pieces: dict[str, Piece] = {}
        self._current: dict[str, str] = {}
        self._is_open = False
        self._parts_since_s = 0.0
        #: Whether it was finished already, and has not been touched since.
        self.untouched = bool(history) and is_complete(chosen, self._state)
        self.add_groups(header.groups, are_known=bool(history))

    def add_groups(self, groups: Iterable[tuple[Run, ModelCard]], are_known: bool = False) -> None:
        """Allow outcomes of these runs. A header that is written already is mended at the end."""
        for run, model in groups:
            if not are_known:
                self._refuse_strangers(layout.any_series(run, self._plan.format))
            folder = layout.run_folder(self._series(run, True, None))
            self._groups.setdefault(folder, []).append((run, model))
            for series, encoder in self._encoders.items():
                if layout.run_folder(series) == folder:
                    encoder.groups.add(run, model)

    def open(self) -> None:
        """Create the files, or cut them back to the last commit. Writing does this by itself."""
        if self._is_open:
            return
        self._is_open, self.untouched = True, False
        keys = [] if self._folder else [CALLS]
        for key in dict.fromkeys([*keys, *self._plan.tables, *self._state.extents]):
            if key in SINGLES or reclaim(self._plan, self._state, key):
                self._open_piece(key)
        self._parts_since_s = time.monotonic()

    def write(self, outcome: Outcome) -> None:
        self.open()
        for record in outcome.records:
            entry = Entry(outcome.read, record)
            passes = record.state is State.WRITTEN
            if passes or (self._folder and record.reason == LOW_QUALITY):
                assert record.call is not None
                series = self._series(outcome.read.run, passes, record.barcode)
                encoded = self._encoder(series).record(entry, record.call)
                self._piece_for(series).add(encoded)
            for key in self._plan.tables:
                # The report counts the input's reads, as the log does.
                parent = entry.source if key == ROWS else entry.parent
                self._pieces[key].add(self._summary.row(entry, parent))

    @property
    def slack(self) -> float:
        """Commits and parts come this many times more seldom, so that barcodes add no syncs."""
        return max(1.0, len(self._pieces) / _PIECES_WITHOUT_SLACK)

    @property
    def is_crowded(self) -> bool:
        """Whether a commit is due, so that fewer files are open."""
        return len(self._pieces) > _MAX_OPEN_PARTS

    def commit(self, finish_parts: bool = False) -> None:
        """Put all outcomes so far on disk, and then on record. This waits for the disk."""
        if not self._is_open:
            self._record(self._state)
            return
        is_old = time.monotonic() - self._parts_since_s > _PART_S * self.slack
        is_due = finish_parts or self.is_crowded or is_old
        self._seal([key for key in self._pieces if key not in SINGLES] if is_due else [])

    def finish(self) -> None:
        if self.untouched:
            self.commit()
            return
        self.open()
        # The calls come last, so that once they bear their name, everything is finished.
        self._seal(sorted(self._pieces, key=lambda key: key == CALLS), finished=True)

    def abandon(self) -> None:
        """Leave the files unfinished, at the last commit."""
        for piece in self._pieces.values():
            piece.destination.abandon(piece.extent.length)

    def _seal(self, keys: list[str], finished: bool = False) -> None:
        """Sync the data, then record it, and only then give the pieces of `keys` their names."""
        for piece in self._pieces.values():
            piece.flush()
        ending = [series for series, key in self._current.items() if key in keys]
        for series in ending:
            self._mend_header(self._current.pop(series), series)
        runs = (run for groups in self._groups.values() for run, _ in groups)
        patterns = (one for run in runs for one in layout.any_series(run, self._plan.format))
        self._remove_strangers(set(patterns) if finished else ending)
        self._put_on_record(OutputState(self._extents(), tuple(keys), finished))
        for key in keys:
            self._pieces[key].finish()
            del self._pieces[key]

    def _mend_header(self, key: str, series: str) -> None:
        piece, groups = self._pieces[key], len(self._groups_of(series))
        if piece.groups < groups and (header := self._encoder(series).header()):
            # Whichever file a crash leaves in place, one of the two records fits it.
            self._put_on_record(OutputState(self._extents()))
            extent = piece.stage_header(header, groups)
            self._record(OutputState(self._extents() | {key: extent}))
            piece.use_header(extent)

    def _extents(self) -> dict[str, Extent]:
        return {key: piece.extent for key, piece in self._pieces.items()}

    def _put_on_record(self, state: OutputState) -> None:
        self._record(state)
        self._state = state

    def _series(self, run: Run, passes: bool, barcode: Barcode | None) -> str:
        return layout.series(run, self._plan.format, passes, barcode) if self._folder else CALLS

    def _groups_of(self, series: str) -> list[tuple[Run, ModelCard]]:
        return self._groups.get(layout.run_folder(series), [])

    def _encoder(self, series: str) -> Format:
        if series not in self._encoders:

            def barcodes(run: Run) -> Iterator[Barcode]:
                for barcode in self._header.barcodes(run):
                    if series == CALLS or layout.label(barcode) == layout.label_of(series):
                        yield barcode

            groups = ReadGroups(
                replace(self._header, groups=tuple(self._groups_of(series))), barcodes
            )
            options = self._plan.options
            encoder = FORMATS[self._plan.format](groups, options.emit_moves, options.fastq_tags)
            self._encoders[series] = encoder
        return self._encoders[series]

    def _piece_for(self, series: str) -> Piece:
        if series not in self._current:
            if not self._current:
                self._parts_since_s = time.monotonic()
            self._refuse_strangers([series])
            self._numbers[series] = (number := self._numbers.get(series, 0)) + 1
            self._open_piece(layout.part_name(series, number, self._plan.format))
        piece = self._pieces[self._current[series]]
        if not isinstance(piece.destination, File):
            self._mend_header(CALLS, series)  # Refuses now what could never be mended.
        return piece

    def _open_piece(self, key: str) -> None:
        destination, extent = self._plan.destination(key), self._state.extents.get(key)
        if extent and key in SINGLES:
            reclaim(self._plan, self._state, key)
        with refusing(destination.name):
            destination.open(extent.length if extent else 0)
        # As Dorado does, leave BAM uncompressed in a pipe.
        in_pipe = self._plan.format_is_implied and stat.S_ISFIFO(destination.status().st_mode)
        piece = Piece(
            destination,
            self._plan.is_framed(key),
            not in_pipe or key != CALLS,
            extent or Extent(),
        )
        self._pieces[key] = piece
        if key in self._plan.tables:
            header, groups = self._summary.header(), 0
        else:
            series = (layout.split_part_name(key) or [CALLS])[0]
            self._current[series] = key
            header, groups = self._encoder(series).header(), len(self._groups_of(series))
        if not extent:
            piece.start(header, groups)

    def _strangers(self, patterns: Iterable[str]) -> list[Path]:
        """The files that bear these series' names, and that no commit accounts for."""
        strangers = []
        for pattern in patterns:
            for name, path in self._folder.files_starting(pattern) if self._folder else ():
                series, number = layout.split_part_name(name.removesuffix(".partial")) or ("", 0)
                if fnmatchcase(series, pattern) and number >= self._numbers.get(series, 0):
                    strangers.append(path)
        return strangers

    def _refuse_strangers(self, patterns: Iterable[str]) -> None:
        for path in self._strangers(patterns):
            if path.suffix != ".partial" and not self._plan.options.force:
                raise UsageError(f"{path} exists; give --force to replace that run's calls")

    def _remove_strangers(self, patterns: Iterable[str]) -> None:
        for path in self._strangers(patterns):
            if path.suffix == ".partial" or self._plan.options.force:
                path.unlink()
                with suppress(OSError):
                    path.parent.rmdir()  # Only if it is empty now.


@contextmanager
def open_output(
    chosen: Plan,
    header: Header,
    history: Sequence[OutputState] = (),
    record: Callable[[OutputState], None] = lambda state: None,
) -> Iterator[Output]:
    """Leaving normally finishes the files. After an error they stay partial, at the last commit.

    `record` is given each commit's state. With those as `history`, the output goes on.
    """
    if not history:
        chosen.check()
    output = Output(chosen, header, history, record)
    try:
        if header.groups and not output.untouched:
            output.open()
        yield output
        output.finish()
    except BaseException:
        output.abandon()
        raise
