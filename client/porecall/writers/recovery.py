"""Compares what commits say of an output with the files that are there after a stop."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from porecall.writers import layout
from porecall.writers.destinations import File
from porecall.writers.options import SINGLES, Plan
from porecall.writers.piece import Extent, ending


@dataclass(frozen=True)
class OutputState:
    """An output at one commit. A key is one of `SINGLES`, or a part's path in the folder."""

    extents: dict[str, Extent] = field(default_factory=dict)
    #: The pieces that take their final names just after this commit.
    sealed: tuple[str, ...] = ()
    finished: bool = False


def is_whole(chosen: Plan, state: OutputState) -> bool:
    """Whether the files hold all that the commit says, so that work can go on from it."""
    return all(
        _has_its_name(chosen, state, key) or extent.is_in(_file(chosen, key).partial)
        for key, extent in state.extents.items()
    )


def is_complete(chosen: Plan, state: OutputState) -> bool:
    return state.finished and all(_has_its_name(chosen, state, key) for key in state.extents)


def reclaim(chosen: Plan, state: OutputState, key: str) -> bool:
    """Make a piece unfinished again so that it can be extended, unless it is a finished part."""
    if _has_its_name(chosen, state, key):
        if key in state.sealed and key not in SINGLES:
            return False
        _file(chosen, key).take_back()
    return True


def why_not_whole(chosen: Plan, history: Sequence[OutputState]) -> str:
    """Where no commit fits the files: what, if anything, keeps the job from starting again."""
    for key in SINGLES:
        if key in history[-1].extents and not (file := _file(chosen, key)).exists():
            return f"its {file.final if history[-1].finished else file.partial} is missing"
    return "it has been changed since" if any(state.sealed for state in history) else ""


def take_back_parts(
    chosen: Plan, kept: Sequence[OutputState], dropped: Sequence[OutputState]
) -> None:
    """Make unfinished again the parts that only dropped commits know of."""
    known = {*SINGLES, *(key for state in kept for key in state.extents)}
    for state in dropped:
        for key in set(state.sealed) - known:
            if state.extents[key].is_in((file := _file(chosen, key)).final):
                file.take_back()


def next_numbers(history: Sequence[OutputState]) -> dict[str, int]:
    """The number of each series' next part."""
    keys = {key for state in history for key in state.extents}
    parts = filter(None, map(layout.split_part_name, keys))
    return {series: number + 1 for series, number in sorted(parts)}


def _file(chosen: Plan, key: str) -> File:
    file = chosen.destination(key)
    assert isinstance(file, File)
    return file


def _has_its_name(chosen: Plan, state: OutputState, key: str) -> bool:
    file, extent = _file(chosen, key), state.extents[key]
    if key in SINGLES:
        return state.finished and extent.is_in(file.final, len(ending(chosen.is_framed(key))))
    # A finished part is the user's, to move away if they like.
    return not file.partial.exists() and (key in state.sealed or extent.is_in(file.final))
