"""Decides whether a job starts afresh or goes on from its journal, and from which commit."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from porecall.connection import Catalogue
from porecall.errors import UsageError
from porecall.journal import Commit, Group, Journal, Start, fingerprints
from porecall.ledger import Ledger
from porecall.writers.destinations import File, refusing
from porecall.writers.options import Plan
from porecall.writers.recovery import (
    OutputState,
    is_complete,
    is_whole,
    take_back_parts,
    why_not_whole,
)

log = logging.getLogger(__name__)

#: Journals from before reads were trimmed and split by default lack these settings.
_BEFORE_STEPS = "--no-trim", "--disable-read-splitting"

#: Is told the fingerprints that are wanted, by name.
AskServer = Callable[[Mapping[str, str]], Catalogue]


@dataclass
class Past:
    """What earlier runs of a job have done. It is empty for a new job."""

    start: Start
    #: None where the calls go to a stream, which cannot be resumed.
    journal: Journal | None
    states: list[OutputState] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)

    @property
    def predates_steps(self) -> bool:
        """Such a job goes on without them, so that its output is all of one kind."""
        return _predates_steps(self.start)


@contextmanager
def open_job(chosen: Plan, start: Start, catalogue: AskServer | None) -> Iterator[Past]:
    """Lock the output, and refuse if it is neither new nor this job's own."""
    name = chosen.calls.name
    if chosen.journal_path is None:
        chosen.check()
        yield Past(start, None)
        return
    with chosen.calls.place():
        with refusing(name):
            journal = Journal(chosen.journal_path, name)
        with closing(journal):
            if kept := _usable_commits(journal, chosen, start, catalogue):
                yield _recall(journal, journal.go_on_after(kept))
            else:
                chosen.check()
                journal.begin(start)
                try:
                    yield Past(start, journal)
                finally:  # Even an empty journal shows that an unfinished file is this job's.
                    journal.is_new &= not _is_unfinished(chosen)


def _is_unfinished(chosen: Plan) -> bool:
    return isinstance(chosen.calls, File) and chosen.calls.partial.exists()


def _recall(journal: Journal, commits: list[Commit]) -> Past:
    assert journal.start
    states = [commit.output for commit in commits]
    groups = [group for commit in commits for group in commit.groups]
    return Past(journal.start, journal, states, groups, Ledger([c.entries for c in commits]))


def _usable_commits(
    journal: Journal, chosen: Plan, start: Start, catalogue: AskServer | None
) -> int:
    commits, name, force = journal.commits, chosen.calls.name, chosen.options.force
    if journal.newer_version and not force:
        raise UsageError(
            f"the journal of {name} has format version {journal.newer_version}; "
            "upgrade porecall, or give --force to start again"
        )
    if not (journal.start and commits and chosen.calls.exists()):
        if _is_unfinished(chosen) and journal.is_new and not force:
            raise UsageError(f"{name}.partial exists, with no journal; give --force to replace it")
        return 0
    states = [commit.output for commit in commits]
    if not (obstacle := _changed_setting(journal.start, start)):
        is_resumable = all(isinstance(table, File) for table in chosen.tables.values())
        if not is_resumable or (force and is_complete(chosen, states[-1])):
            return 0
        kept = len(states)
        while kept and not is_whole(chosen, states[kept - 1]):
            kept -= 1
        if not kept:
            obstacle = why_not_whole(chosen, states)
        elif catalogue and not _has_an_older_import(journal.start):
            obstacle = _changed_model(commits[:kept], catalogue)
        if not obstacle:
            if kept < len(states):
                log.warning(
                    "the end of %s is damaged, so its last reads will be called again", name
                )
                take_back_parts(chosen, states[:kept], states[kept:])
            return kept
    if force:
        return 0
    stands = "exists" if states[-1].finished else "is unfinished"
    raise UsageError(f"{name} {stands}, and {obstacle}; give --force to start it again")


def _changed_setting(before: Start, now: Start) -> str:
    def show(value: object) -> str:
        if isinstance(value, list):
            return ", ".join(map(str, value[:3])) + (", ..." if value[3:] else "")
        return "given" if value is True else str(value) if value else "not given"

    lacking: list[str] = [*_BEFORE_STEPS] if _predates_steps(before) else []
    if lacking and before.settings.get("--reference"):  # It was then only for --methylated.
        lacking.append("the checksum of --reference")
    for option in {**before.settings, **now.settings}:
        if option in lacking:
            continue
        was, value = before.settings.get(option) or None, now.settings.get(option) or None
        if isinstance(was, list) and isinstance(value, list):
            if gone := sorted(set(was) - set(value)):
                return f"its {option} also had {show(gone)}"
            if added := sorted(set(value) - set(was)):
                return f"its {option} did not have {show(added)}"
        elif was != value:
            return f"{option} was {show(was)} for it, but is {show(value)} now"
    return ""


def _predates_steps(start: Start) -> bool:
    return "--no-trim" not in start.settings


def _has_an_older_import(start: Start) -> bool:
    """A Dorado model's folder is imported for each job, and gave another fingerprint back then."""
    model = start.settings.get("--model") or ""
    return _predates_steps(start) and os.sep in model and Path(model).is_dir()


def _changed_model(commits: list[Commit], catalogue: AskServer) -> str:
    used = fingerprints(group for commit in commits for group in commit.groups)
    offered = {offer.card.name: offer.fingerprint for offer in catalogue(used).offers}
    for name, fingerprint in used.items():
        if name not in offered:
            return f"its model, {name}, is no longer there"
        if offered[name] != fingerprint:
            return f"its model, {name}, has another fingerprint now"
    return ""
