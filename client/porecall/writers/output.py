"""Writes whole outcomes to the calls and the summary, and commits the two together."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager

from porecall.reads import Outcome, State
from porecall.writers import bgzf, summary
from porecall.writers.destinations import Stream
from porecall.writers.entry import Entry
from porecall.writers.formats import FORMATS, Format
from porecall.writers.header import Header, ReadGroups
from porecall.writers.options import OutputOptions, is_gzipped, plan, refusing


class _Buffer:
    """Gathers bytes for one destination, and compresses them a block at a time."""

    def __init__(self, destination: Stream, framed: bool, deflate: bool = True) -> None:
        self.destination = destination
        self._framed, self._deflate = framed, deflate
        self._pending = bytearray()

    def add(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= bgzf.BLOCK_BYTES:
            self._drain(len(self._pending) // bgzf.BLOCK_BYTES * bgzf.BLOCK_BYTES)

    def flush(self, last: bool = False) -> None:
        self._drain(len(self._pending))
        if last and self._framed:
            self.destination.write(bgzf.END_MARKER)
        self.destination.sync()

    def _drain(self, size: int) -> None:
        data = self._pending[:size]
        del self._pending[:size]
        self.destination.write(bgzf.compress(data, self._deflate) if self._framed else data)


class Output:
    """Made by `open_output`. One thread at a time may use it."""

    def __init__(self, encoder: Format, calls: _Buffer, table: _Buffer | None) -> None:
        self._encoder, self._calls, self._table = encoder, calls, table
        # The calls come last, so that once they bear their name, everything is finished.
        self._buffers = [table, calls] if table else [calls]
        #: Each destination's length at the last commit.
        self.committed: dict[str, int] = {}
        calls.add(encoder.header())
        if table:
            table.add(summary.HEADER)

    def write(self, outcome: Outcome) -> None:
        for record in outcome.records:
            entry = Entry(outcome.read, record)
            if record.state is State.WRITTEN:
                assert record.call is not None
                self._calls.add(self._encoder.record(entry, record.call))
            if self._table:
                self._table.add(summary.row(entry))

    def commit(self) -> dict[str, int]:
        """Put all outcomes so far on disk, and return each destination's length by its name.

        Cut to that length, a file holds just these outcomes, and more can be appended to it.
        This waits for the disk, so call it every few seconds rather than for every read.
        """
        for buffer in self._buffers:
            buffer.flush()
        self.committed = {b.destination.name: b.destination.length for b in self._buffers}
        return self.committed

    def _finish(self) -> None:
        for buffer in self._buffers:
            buffer.flush(last=True)
        for buffer in self._buffers:
            buffer.destination.finish()


@contextmanager
def open_output(options: OutputOptions, header: Header) -> Iterator[Output]:
    """Leaving normally finishes the files. After an error they stay partial, at the last commit."""
    chosen = plan(options)
    opened: list[Stream] = []
    output = None
    try:
        for destination in filter(None, (chosen.calls, chosen.summary)):
            with refusing(destination.name):
                destination.open()
            opened.append(destination)
        # As Dorado does: SAM for a terminal, and BAM for anything else, uncompressed in a pipe.
        name = chosen.format or ("sam" if chosen.calls.is_terminal() else "bam")
        deflate = bool(chosen.format) or not stat.S_ISFIFO(chosen.calls.status().st_mode)
        output = Output(
            FORMATS[name](ReadGroups(header), options.emit_moves, options.fastq_tags),
            _Buffer(chosen.calls, name == "bam" or is_gzipped(chosen.calls.name), deflate),
            _Buffer(chosen.summary, is_gzipped(chosen.summary.name)) if chosen.summary else None,
        )
        yield output
        output._finish()
    except BaseException:
        for destination in opened:
            destination.abandon(output.committed.get(destination.name, 0) if output else 0)
        raise
