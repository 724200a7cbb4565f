"""One job on files: choose their models, call the reads that are still owed, and commit."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from porecall.card import ModelCard
from porecall.choice import NoModel
from porecall.errors import BadFileError, ServerError
from porecall.journal import Commit, Group
from porecall.ledger import DUPLICATE
from porecall.readers import survey
from porecall.readers.finding import FAST5_FORMATS, format_of
from porecall.readers.runs import BRIEF_FILES, Keep, Survey
from porecall.reads import NO_RUN, Outcome, Read, Run
from porecall.resuming import Past
from porecall.revising.reviser import Reviser
from porecall.steps.chain import Chain
from porecall.steps.selection import Selector
from porecall.totals import Totals, counted
from porecall.writers import Header, Output, open_output
from porecall.writers.header import Contigs
from porecall.writers.options import ROWS, Plan
from porecall.writers.recovery import OutputState

log = logging.getLogger(__name__)

_COMMIT_S = 1.0
#: Failed reads past this many are named only in the summary.
_MAX_LOGGED_READS = 20
_LEFTOVERS = Path(os.path.realpath("/<calls with no read>"))

#: Is told the totals since this start, and how many reads to expect, if that is known.
Progress = Callable[[Totals, int | None], None]


class Source(Protocol):
    """Where calls come from: `Calling` or `ExistingCalls`."""

    chain: Chain
    reviser: Reviser | None
    #: Whether the input holds calls, and no signal.
    is_of_calls: bool

    def survey(self, path: Path) -> Survey: ...

    def read(self, path: Path, skip: int, keep: Keep | None) -> Iterator[Read]: ...

    def group(self, run: Run, kept: Group | None = None) -> tuple[Group, ModelCard]: ...

    def modifiers(self, model: ModelCard) -> Sequence[str]: ...

    def call(self, reads: Iterable[Read]) -> Iterator[Outcome]: ...


@dataclass(frozen=True)
class Round:
    """Files to call now. A job has one round, or as many as a watch brings."""

    files: Sequence[Path]
    #: Whether these are all of the input, so that any other file has gone.
    is_everything: bool = True
    #: Why parts of the input could not be looked at. They count as bad files.
    faults: Sequence[str] = ()
    #: Whether what has failed may now work, as when a network share is back.
    is_retry: bool = False


@dataclass(frozen=True)
class _End:
    path: str
    fault: str


class FileJob:
    def __init__(
        self, past: Past, source: Source, selector: Selector, progress: Progress | None
    ) -> None:
        self._past, self._ledger = past, past.ledger
        self._source, self._selector, self._progress = source, selector, progress
        groups = [(group.run, source.group(group.run, group)[1]) for group in past.groups]
        self._known_runs = {run for run, _ in groups}
        #: The calls that have no read are accounted for as if they were one more file.
        self._leftovers: list[Path] = []
        if source.reviser and source.reviser.call_files and not selector.max_reads:
            groups.append((NO_RUN, source.reviser.leftover_card))
            self._leftovers.append(_LEFTOVERS)
        chain = source.chain
        self._header = Header(
            tuple(groups),
            past.start.command_line,
            Contigs(chain.aligner.contigs if chain.aligner else {}),
            chain.barcodes,
            source.modifiers,
            chain.steps.finds_barcodes or source.is_of_calls,
            source.is_of_calls,
        )
        self._new_groups: list[Group] = []
        self._recorded = past.states[-1] if past.states else OutputState()
        self._refusals: set[str] = set()
        self._recent = Totals()
        self._expected_reads: int | None = 0
        #: For each read being called, its file; and among those, where each file ends.
        self._origins: deque[str | _End] = deque()

    def run(self, rounds: Iterable[Round], chosen: Plan) -> Totals:
        faults: list[str] = []
        with open_output(chosen, self._header, self._past.states, self._record) as output:
            if self._past.states and not output.untouched:
                log.info("resuming after %s", counted(self._ledger.totals().reads, "read"))
            try:
                for each in rounds:
                    self._run_round(each, output)
                    faults += each.faults
                    if not self._room():
                        break
                if self._source.reviser and self._leftovers:
                    self._write_leftovers(self._source.reviser, output)
            except (KeyboardInterrupt, SystemExit, ServerError):
                for line in self._ledger.totals().lines():
                    log.info("so far: %s", line.strip())
                raise
            if output.untouched:
                log.info("%s is finished already, and there is nothing new", chosen.calls.name)
        totals = Totals.sum([self._ledger.totals(), Totals(bad_files=faults)])
        if self._room() and (missing := self._selector.missing(self._ledger.was_met)):
            log.warning("the input lacks %d of --read-ids, such as %r", len(missing), missing[0])
        if chosen.report:
            self._write_report(chosen, chosen.report.final, totals)
        return totals

    def _write_report(self, chosen: Plan, page: Path, totals: Totals) -> None:
        """Every time, since a stop may have come between finishing the output and this."""
        from porecall.report import write_report

        rows = Path(chosen.tables[ROWS].name)
        write_report(rows, page, page.stem, self._past.start.command_line, totals.bad_files)
        if not self._past.journal:
            rows.unlink()

    def _room(self) -> float:
        """How many more reads --max-reads allows."""
        if not self._selector.max_reads:
            return math.inf
        totals = self._ledger.totals()
        return max(self._selector.max_reads - totals.reads + totals.filtered[DUPLICATE], 0)

    def _run_round(self, this: Round, output: Output) -> None:
        if this.is_retry:
            self._ledger.allow_retries()
        real = {path: Path(os.path.realpath(path)) for path in this.files}
        skips = self._begin(real)
        present = [*real.values(), *self._leftovers]
        for message in self._ledger.settle_absent(present) if this.is_everything else this.faults:
            log.error("%s", message)
        is_partial = self._add_groups(skips, real, output, must_fit=this.is_everything)
        if skips and self._source.reviser:
            self._source.reviser.load_calls()
        if skips and not output.untouched:
            output.open()
            output.commit()
        reads = self._reads(skips, real)
        if is_partial:
            reads = self._with_late_groups(reads, output)
        self._deliver_all(self._source.call(reads), output)
        if not this.is_everything:
            output.commit(finish_parts=True)

    def _write_leftovers(self, reviser: Reviser, output: Output) -> None:
        def wanted() -> Iterator[Outcome]:
            for outcome in reviser.leftovers(self._ledger.is_settled):
                if not self._selector.keep or self._selector.keep(outcome.read.read_id):
                    self._origins.append(str(_LEFTOVERS))
                    yield outcome

        if self._ledger.begin(_LEFTOVERS) is not None:
            self._deliver_all(self._source.chain.finish(wanted()), output)
            self._ledger.end(str(_LEFTOVERS), reviser.fault)

    def _begin(self, real: dict[Path, Path]) -> dict[Path, int]:
        """Find the files with work left, and how many reads to skip in each."""
        paths = list(real)
        # Second tries come last, so that they cannot take up all the time between frequent stops.
        # Under --max-reads, other reads would then take their places.
        if not self._selector.max_reads:
            paths.sort(key=lambda path: self._ledger.is_retry(real[path]))
        skips = {path: self._ledger.begin(real[path]) for path in paths}
        return {path: skip for path, skip in skips.items() if skip is not None}

    def _add_groups(
        self, skips: dict[Path, int], real: dict[Path, Path], output: Output, must_fit: bool
    ) -> bool:
        """Survey the files, and choose their runs' models. Tell whether the survey was partial."""
        # A stream's header cannot be mended, and every shard must number its read groups alike.
        is_brief = (
            bool(self._past.journal)
            and not self._selector.keep
            and all(format_of(path.name) in FAST5_FORMATS for path in skips)
        )
        found = self._survey(skips, real, is_brief)
        try:
            groups = self._choose(found.runs, must_fit)
        except NoModel:
            if not found.is_partial:
                raise
            found = self._survey(skips, real, is_brief=False)
            groups = self._choose(found.runs, must_fit)
        output.add_groups(groups)
        if self._expected_reads is None or found.reads is None:
            self._expected_reads = None
        else:
            self._expected_reads = self._selector.at_most(self._expected_reads + found.reads)
        return found.is_partial

    def _survey(self, skips: dict[Path, int], real: dict[Path, Path], is_brief: bool) -> Survey:
        """The runs and the reads that are left. This takes the bad files out of `skips`.

        It stops and never samples, so runs get their read groups in the same order either way.
        """
        runs: dict[Run, None] = {}
        counts: list[int | None] = []
        single_files, is_partial = 0, False
        for path, skip in list(skips.items()):
            if is_partial := is_partial or (is_brief and single_files == BRIEF_FILES):
                counts.append(1 if format_of(path.name) == "fast5" else None)
                continue
            try:
                found = survey(path, is_brief) if is_brief else self._source.survey(path)
            except BadFileError as error:
                log.error("%s", error)
                self._ledger.end(str(real[path]), str(error))
                del skips[path]
                continue
            runs |= dict.fromkeys(found.runs)
            counts.append(found.reads and max(self._selector.share_of(found.reads) - skip, 0))
            single_files += found.reads == 1
            is_partial = found.is_partial
        return Survey(
            tuple(runs), None if None in counts else sum(filter(None, counts)), is_partial
        )

    def _choose(self, runs: Iterable[Run], must_fit: bool) -> list[tuple[Run, ModelCard]]:
        """Give the new read groups."""
        groups, refusals = [], {}
        for run in runs:
            if run in self._known_runs:
                continue
            try:
                group, card = self._source.group(run)
            except NoModel as error:
                refusals[str(error)] = error
            else:
                groups.append((run, card))
                self._known_runs.add(run)
                self._new_groups.append(group)
        for refusal in refusals.values():
            if must_fit and not self._known_runs:
                raise refusal
            if str(refusal) not in self._refusals:
                self._refusals.add(str(refusal))
                log.warning("some reads will fail: %s", refusal)
        return groups

    def _reads(self, skips: dict[Path, int], real: dict[Path, Path]) -> Iterator[Read]:
        room = self._room()
        for path, skip in skips.items():
            name, fault = str(real[path]), ""
            try:
                for read in self._source.read(path, skip, self._selector.keep):
                    is_settled = self._ledger.is_settled(read.read_id)
                    if (room := room - (not is_settled)) < 0:
                        return
                    self._origins.append(name)
                    # A fault keeps it from being called. The ledger says what becomes of it.
                    yield replace(read, fault=DUPLICATE) if is_settled else read
            except BadFileError as error:
                log.error("%s", fault := str(error))
            self._origins.append(_End(name, fault))
            self._end_files()

    def _with_late_groups(self, reads: Iterable[Read], output: Output) -> Iterator[Read]:
        met: set[Run] = set()
        for read in reads:
            if read.run not in met:
                met.add(read.run)
                output.add_groups(self._choose([read.run], must_fit=False))
            yield read

    def _end_files(self) -> None:
        while self._origins and isinstance(end := self._origins[0], _End):
            self._origins.popleft()
            self._ledger.end(end.path, end.fault)

    def _deliver_all(self, outcomes: Iterable[Outcome], output: Output) -> None:
        committed_s = time.monotonic()
        try:
            for outcome in outcomes:
                self._deliver(outcome, output)
                if time.monotonic() - committed_s >= _COMMIT_S * output.slack or output.is_crowded:
                    output.commit()
                    committed_s = time.monotonic()
        except ServerError:
            output.commit()
            raise

    def _deliver(self, outcome: Outcome, output: Output) -> None:
        news = self._ledger.enter(str(self._origins.popleft()), outcome)
        self._end_files()
        self._recent.add(news or outcome)
        if news:
            read = news.read
            if output.untouched:
                log.warning("adding reads to output that was finished, from %s", read.file_name)
            if read.existing and read.run not in self._known_runs:
                output.add_groups(self._choose([read.run], must_fit=False))
            output.write(news)
            if news.has_failed and self._recent.failed.total() <= _MAX_LOGGED_READS:
                log.warning(
                    "read %r in %s: %s", read.read_id, read.file_name, news.records[0].reason
                )
        if self._recent.reads > (self._expected_reads or 0):  # Files had more than was guessed.
            self._expected_reads = None
        if self._progress:
            self._progress(self._recent, self._expected_reads)

    def _record(self, state: OutputState) -> None:
        entries, groups, self._new_groups = self._ledger.take_entries(), self._new_groups, []
        if self._past.journal and (entries.files or groups or state != self._recorded):
            self._past.journal.append(Commit(state, groups, entries))
        self._recorded = state
