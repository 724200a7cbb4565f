"""One job on files: survey them, choose their models, call their reads and write the output."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from porecall.choice import ModelChoice, NoModel
from porecall.connection import Offer
from porecall.errors import BadFileError
from porecall.pipeline import Choose
from porecall.readers import read_file, survey
from porecall.reads import Outcome, Read, Run, State
from porecall.totals import Totals
from porecall.writers import Header, OutputOptions, open_output

log = logging.getLogger(__name__)

_COMMIT_S = 1.0
#: Failed reads past this many are named only in the summary.
_MAX_LOGGED_READS = 20

#: Is told the totals so far, and how many reads there are in all, if that is known.
Progress = Callable[[Totals, int | None], None]


class FileJob:
    def __init__(self, files: Sequence[Path]) -> None:
        self.totals = Totals()
        self._files: list[Path] = []
        self._runs: dict[Run, None] = {}
        self._expected_reads: int | None = 0
        for path in files:
            try:
                found = survey(path)
            except BadFileError as error:
                self._note_bad_file(error)
                continue
            self._files.append(path)
            self._runs |= dict.fromkeys(found.runs)
            if self._expected_reads is not None:
                self._expected_reads = (
                    None if found.reads is None else self._expected_reads + found.reads
                )

    def run(
        self,
        choice: ModelChoice,
        call: Callable[[Iterable[Read], Choose], Iterator[Outcome]],
        options: OutputOptions,
        command_line: str,
        progress: Progress | None,
    ) -> Totals:
        models = self._choose(choice)
        groups = tuple((run, m.card) for run, m in models.items() if isinstance(m, Offer))
        changed = "its file changed while it was being called"
        with open_output(options, Header(groups, command_line)) as output:
            committed_s = time.monotonic()
            for outcome in call(self._reads(), lambda run: models.get(run, changed)):
                output.write(outcome)
                self._count(outcome)
                if progress:
                    progress(self.totals, self._expected_reads)
                if time.monotonic() - committed_s >= _COMMIT_S:
                    output.commit()
                    committed_s = time.monotonic()
        return self.totals

    def _choose(self, choice: ModelChoice) -> dict[Run, Offer | str]:
        models: dict[Run, Offer | str] = {}
        for run in self._runs:
            try:
                models[run] = choice.for_run(run)
            except NoModel as error:
                models[run] = str(error)
        refusals = [model for model in models.values() if isinstance(model, str)]
        if refusals and len(refusals) == len(models):
            raise NoModel(refusals[0])
        for refusal in dict.fromkeys(refusals):
            log.warning("some reads will fail: %s", refusal)
        return models

    def _reads(self) -> Iterator[Read]:
        for path in self._files:
            try:
                yield from read_file(path)
            except BadFileError as error:
                self._note_bad_file(error)

    def _note_bad_file(self, error: BadFileError) -> None:
        log.error("%s", error)
        self.totals.bad_files.append(str(error))

    def _count(self, outcome: Outcome) -> None:
        self.totals.add(outcome)
        for record in outcome.records:
            if record.state is State.FAILED and self.totals.failed.total() <= _MAX_LOGGED_READS:
                log.warning(
                    "read %r in %s: %s", record.read_id, outcome.read.file_name, record.reason
                )
