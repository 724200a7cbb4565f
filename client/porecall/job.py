"""One job on files: choose their models, call the reads that are still owed, and commit."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from porecall.card import ModelCard
from porecall.choice import ModelChoice, NoModel
from porecall.connection import Offer
from porecall.errors import BadFileError, ServerError
from porecall.journal import Commit, Group
from porecall.ledger import DUPLICATE
from porecall.pipeline import Choose
from porecall.readers import read_file, survey
from porecall.reads import NO_RUN, Outcome, Read, Run
from porecall.resuming import Past
from porecall.revising.reviser import Reviser
from porecall.totals import Totals
from porecall.writers import Header, Output, OutputOptions, open_output
from porecall.writers.recovery import OutputState

log = logging.getLogger(__name__)

_COMMIT_S = 1.0
#: Failed reads past this many are named only in the summary.
_MAX_LOGGED_READS = 20
_LEFTOVERS = Path(os.path.realpath("/<calls with no read>"))

#: Is told the totals since this start, and how many reads to expect, if that is known.
Progress = Callable[[Totals, int | None], None]
Call = Callable[[Iterable[Read], Choose], Iterator[Outcome]]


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
        self,
        past: Past,
        choice: ModelChoice,
        call: Call,
        progress: Progress | None,
        reviser: Reviser | None = None,
    ) -> None:
        self._past, self._ledger = past, past.ledger
        self._choice, self._call, self._progress = choice, call, progress
        known = {group.run: choice.keep(group.model) for group in past.groups}
        self._reviser = reviser
        groups = [(g.run, self._group(g.run, known[g.run], g.reviser)[1]) for g in past.groups]
        #: The calls that have no read are accounted for as if they were one more file.
        self._leftovers: list[Path] = []
        if reviser and reviser.call_files:
            groups.append((NO_RUN, reviser.leftover_card))
            self._leftovers.append(_LEFTOVERS)
        self._header = Header(tuple(groups), past.start.command_line)
        self._models: dict[Run, Offer | str] = dict(known)
        self._new_groups: list[Group] = []
        self._recorded = past.states[-1] if past.states else OutputState()
        self._refusals: set[str] = set()
        self._recent = Totals()
        self._expected_reads: int | None = 0
        #: For each read being called, its file; and among those, where each file ends.
        self._sources: deque[str | _End] = deque()

    def run(self, rounds: Iterable[Round], options: OutputOptions) -> Totals:
        faults: list[str] = []
        with open_output(options, self._header, self._past.states, self._record) as output:
            if self._past.states and not output.untouched:
                log.info("resuming after %s reads", f"{self._ledger.totals().reads:,}")
            try:
                for each in rounds:
                    self._run_round(each, output)
                    faults += each.faults
                if self._reviser and self._leftovers:
                    self._write_leftovers(self._reviser, output)
            except (KeyboardInterrupt, SystemExit, ServerError):
                for line in self._ledger.totals().lines():
                    log.info("so far: %s", line.strip())
                raise
            if output.untouched:
                log.info("%s is finished already, and there is nothing new", options.path)
        return Totals.sum([self._ledger.totals(), Totals(bad_files=faults)])

    def _run_round(self, this: Round, output: Output) -> None:
        if this.is_retry:
            self._ledger.allow_retries()
        skips, runs = self._survey(this.files)
        present = (Path(os.path.realpath(path)) for path in [*this.files, *self._leftovers])
        for message in self._ledger.settle_absent(present) if this.is_everything else this.faults:
            log.error("%s", message)
        output.add_groups(self._choose(runs, must_fit=this.is_everything))
        if skips and self._reviser:
            self._reviser.load_calls()
        if skips and not output.untouched:
            output.open()
            output.commit()
        committed_s = time.monotonic()
        changed = "its file changed while it was being called"
        try:
            for outcome in self._call(self._reads(skips), lambda r: self._models.get(r, changed)):
                self._deliver(outcome, output)
                if time.monotonic() - committed_s >= _COMMIT_S or output.is_crowded:
                    output.commit()
                    committed_s = time.monotonic()
        except ServerError:
            output.commit()
            raise
        if not this.is_everything:
            output.commit(finish_parts=True)

    def _write_leftovers(self, reviser: Reviser, output: Output) -> None:
        if self._ledger.begin(_LEFTOVERS) is None:
            return
        committed_s = time.monotonic()
        for outcome in reviser.leftovers(self._ledger.is_settled):
            self._sources.append(str(_LEFTOVERS))
            self._deliver(outcome, output)
            if time.monotonic() - committed_s >= _COMMIT_S:
                output.commit()
                committed_s = time.monotonic()
        self._ledger.end(str(_LEFTOVERS), reviser.fault)

    def _group(self, run: Run, offer: Offer, reviser: str = "") -> tuple[Group, ModelCard]:
        """What the journal keeps of a run's models, and the card that its calls will bear."""
        group = Group(run, offer.card.name, offer.fingerprint)
        if not self._reviser:
            return group, offer.card
        models = self._reviser.models(offer, reviser)
        name, fingerprint = models.reviser.card.name, models.reviser.fingerprint
        return replace(group, reviser=name, reviser_fingerprint=fingerprint), models.card

    def _survey(self, files: Iterable[Path]) -> tuple[dict[Path, int], dict[Run, None]]:
        """Find the files with work left, how many reads to skip in each, and their runs."""
        skips: dict[Path, int] = {}
        runs: dict[Run, None] = {}
        real = {path: Path(os.path.realpath(path)) for path in files}
        # Second tries come last, so that they cannot take up all the time between frequent stops.
        for path in sorted(real, key=lambda path: self._ledger.is_retry(real[path])):
            if (skip := self._ledger.begin(real[path])) is None:
                continue
            try:
                found = survey(path)
            except BadFileError as error:
                log.error("%s", error)
                self._ledger.end(str(real[path]), str(error))
                continue
            skips[path] = skip
            runs |= dict.fromkeys(found.runs)
            if self._expected_reads is None or found.reads is None:
                self._expected_reads = None
            else:
                self._expected_reads += found.reads - skip
        return skips, runs

    def _choose(self, runs: Iterable[Run], must_fit: bool) -> list[tuple[Run, ModelCard]]:
        """Give the new read groups."""
        groups, refusals = [], {}
        for run in runs:
            if isinstance(self._models.get(run), Offer):
                continue
            try:
                self._models[run] = offer = self._choice.for_run(run)
                group, card = self._group(run, offer)
            except NoModel as error:
                self._models[run], refusals[str(error)] = str(error), error
            else:
                groups.append((run, card))
                self._new_groups.append(group)
        for refusal in refusals.values():
            if must_fit and not any(isinstance(model, Offer) for model in self._models.values()):
                raise refusal
            if str(refusal) not in self._refusals:
                self._refusals.add(str(refusal))
                log.warning("some reads will fail: %s", refusal)
        return groups

    def _reads(self, skips: dict[Path, int]) -> Iterator[Read]:
        for path, skip in skips.items():
            name, fault = os.path.realpath(path), ""
            try:
                for read in read_file(path, skip):
                    self._sources.append(name)
                    # A fault keeps it from being called. The ledger says what becomes of it.
                    is_settled = self._ledger.is_settled(read.read_id)
                    yield replace(read, fault=DUPLICATE) if is_settled else read
            except BadFileError as error:
                log.error("%s", fault := str(error))
            self._sources.append(_End(name, fault))
            self._end_files()

    def _end_files(self) -> None:
        while self._sources and isinstance(end := self._sources[0], _End):
            self._sources.popleft()
            self._ledger.end(end.path, end.fault)

    def _deliver(self, outcome: Outcome, output: Output) -> None:
        news = self._ledger.enter(str(self._sources.popleft()), outcome)
        self._end_files()
        self._recent.add(news or outcome)
        if news:
            if output.untouched:
                log.warning(
                    "adding reads to output that was finished, from %s", news.read.file_name
                )
            output.write(news)
            if news.has_failed and self._recent.failed.total() <= _MAX_LOGGED_READS:
                read = news.read
                log.warning(
                    "read %r in %s: %s", read.read_id, read.file_name, news.records[0].reason
                )
        if self._progress:
            self._progress(self._recent, self._expected_reads)

    def _record(self, state: OutputState) -> None:
        entries, groups, self._new_groups = self._ledger.take_entries(), self._new_groups, []
        if self._past.journal and (entries.files or groups or state != self._recorded):
            self._past.journal.append(Commit(state, groups, entries))
        self._recorded = state
