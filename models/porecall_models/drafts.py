"""Where labelling gets each read's first call: a file of calls, a checkpoint, or a served model."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from porecall.errors import UsageError
from porecall.readers.sequence_files import read_entries
from porecall.reads import Read
from porecall.segments import Uncallable, prepare
from porecall_models.labelling import Draft

Drafts = Iterator[tuple[Read, Draft | str]]

_UNCALLABLE = "read cannot be called"


def from_files(paths: Sequence[Path], reads: Iterable[Read]) -> Drafts:
    calls = {entry.name.lower(): entry.bases for path in paths for entry in read_entries(path)}
    if not calls:
        raise UsageError(f"{paths[0]} holds no calls")
    for read in reads:
        bases = calls.get(read.read_id.lower())
        yield read, Draft(bases) if bases else "read's id is not among the calls"


def from_checkpoint(path: Path, reads: Iterable[Read]) -> Drafts:
    from porecall_models.calling import call_read, torch_runner
    from porecall_models.checkpoint import read_checkpoint

    checkpoint = read_checkpoint(path)
    run, card = torch_runner(checkpoint.network()), checkpoint.card()
    for read in reads:
        try:
            call = call_read(run, prepare(read, card))
        except Uncallable:
            call = None
        yield read, Draft(call.bases, call.starts) if call else _UNCALLABLE


def from_model(model: str | None, reads: Iterable[Read]) -> Drafts:
    from porecall import Basecaller, Steps

    with Basecaller(model=model) as caller:
        for outcome in caller.call(reads, steps=Steps(trim=False, split=False)):
            record = outcome.records[0]
            call = record.call
            yield outcome.read, Draft(call.bases, call.starts) if call else record.reason
