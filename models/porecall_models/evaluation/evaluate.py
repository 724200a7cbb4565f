"""The whole evaluation: map each call set once, and hand every read to each measure."""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from porecall import __version__
from porecall.errors import PorecallError, UsageError
from porecall.readers.sequence_files import Entry, read_entries
from porecall.revising.sites import Sites
from porecall_models.evaluation.changes import ChangeTally
from porecall_models.evaluation.consensus import ConsensusOptions, score_consensus
from porecall_models.evaluation.mapping import Mapper
from porecall_models.evaluation.pileup import Pileup
from porecall_models.evaluation.quality import QualityTally
from porecall_models.evaluation.racon import find_racon
from porecall_models.evaluation.read_metrics import ReadTally
from porecall_models.evaluation.results import FORMAT_VERSION, CallSet, Evaluation
from porecall_models.evaluation.shared_errors import ErrorSites

log = logging.getLogger(__name__)


def evaluate_calls(calls: Path | str, reference: Path | str, *, threads: int = 1) -> CallSet:
    """Score one file of calls. See `.accuracy.median_identity_percent` and `.totals`."""
    return evaluate([Path(calls)], Path(reference), threads=threads).call_sets[0]


def evaluate(
    calls: Sequence[Path],
    reference: Path,
    *,
    consensus: ConsensusOptions | None = None,
    seconds: Sequence[float] = (),
    threads: int = 1,
    revised: bool = False,
    methylated: Sequence[str] = (),
) -> Evaluation:
    """`seconds`, if given, says how long each call set took to call.

    With `revised`, each later set is compared with the first, also on the `methylated` sites.
    """
    if revised and len(calls) < 2:
        raise UsageError("give the calls before revising, and then the revised ones")
    marked = Sites(methylated, reference) if methylated else None
    if seconds and len(seconds) != len(calls):
        raise UsageError(f"give one time for each call set: {len(calls)}, not {len(seconds)}")
    if consensus:
        find_racon()
    streams = [_opened(path) for path in calls]
    call_sets = []
    with _scratch() as (scratch, database):
        mapper = Mapper.of_file(reference, threads)
        sites = ErrorSites(database, len(calls)) if len(calls) > 1 else None
        changes = ChangeTally(database, mapper, reference, marked) if revised else None
        for index, (path, name) in enumerate(zip(calls, _names(calls), strict=True)):
            reads, qualities = ReadTally(), QualityTally()
            pileup = Pileup(database) if consensus else None
            for read in mapper.map_reads(_each_once(streams[index], path, database), threads):
                reads.add(read)
                qualities.add(read)
                if sites:
                    sites.add(index, read)
                if changes:
                    changes.add(index, read)
                if pileup:
                    pileup.add(read)
            totals = reads.totals(seconds[index] if seconds else None)
            result = CallSet(name, _text(path), totals, reads.accuracy(), qualities.quality())
            if pileup and consensus:
                scores = score_consensus(pileup, mapper, consensus, scratch, threads)
                result = replace(result, consensus=scores)
            call_sets.append(
                replace(result, revision=changes.take()) if changes and index else result
            )
        if sites:
            pairs = zip(call_sets, sites.compare(), strict=True)
            call_sets = [replace(result, shared_errors=shared) for result, shared in pairs]
    evaluation = Evaluation(FORMAT_VERSION, __version__, _text(reference), call_sets)
    _check(evaluation)
    return evaluation


@contextmanager
def _scratch() -> Iterator[tuple[Path, sqlite3.Connection]]:
    with tempfile.TemporaryDirectory(prefix="basecall-eval-") as folder:
        try:
            with closing(sqlite3.connect(Path(folder, "reads.sqlite"))) as database:
                database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                yield Path(folder), database
        except sqlite3.OperationalError as error:
            raise PorecallError(f"{folder}: {error}; set TMPDIR to a roomier disk") from error


def _opened(path: Path) -> Iterator[Entry]:
    """Read the first call now, so that a wrong file is reported before any slow work."""
    entries = read_entries(path)
    if first := next(entries, None):
        return chain([first], entries)
    raise UsageError(f"{path} holds no calls")


def _each_once(
    entries: Iterator[Entry], path: Path, database: sqlite3.Connection
) -> Iterator[Entry]:
    database.execute("CREATE TABLE IF NOT EXISTS names (name PRIMARY KEY) WITHOUT ROWID")
    database.execute("DELETE FROM names")
    for entry in entries:
        if not database.execute("INSERT OR IGNORE INTO names VALUES (?)", (entry.name,)).rowcount:
            raise UsageError(f"{path}: two reads are named {entry.name!r}, and would count twice")
        yield entry


def _names(paths: Sequence[Path]) -> list[str]:
    names = [path.name for path in paths]
    return [_text(path.name if names.count(path.name) == 1 else path) for path in paths]


def _text(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _check(evaluation: Evaluation) -> None:
    """Refuse an evaluation of nothing, and say why any figure is missing or suspect."""
    call_sets, reference = evaluation.call_sets, evaluation.reference
    if not any(one.totals.mapped_reads for one in call_sets):
        reads = sum(one.totals.reads for one in call_sets)
        raise UsageError(f"none of the {reads:,} reads maps to {reference}; is it their reference?")
    for one in call_sets:
        mapped, reads = one.totals.mapped_reads, one.totals.reads
        if 2 * mapped < reads:
            log.warning("%s: only %d of %d reads map to %s", one.name, mapped, reads, reference)
        if one.consensus and not one.consensus.deep_bases:
            log.warning(
                "%s: no consensus, as no base is %d reads deep", one.name, one.consensus.min_depth
            )
    if (shared := call_sets[0].shared_errors) and not shared.compared_reads:
        log.warning("no shared errors, as no read has one name and one place in every call set")
