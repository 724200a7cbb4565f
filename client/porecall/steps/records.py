"""Applies a step to the written records of a batch of outcomes, and leaves the rest alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from porecall.reads import Call, Outcome, Read, Record, State


class Written(NamedTuple):
    read: Read
    record: Record
    call: Call


def rewrite(
    outcomes: Sequence[Outcome], step: Callable[[list[Written]], Sequence[tuple[Record, ...]]]
) -> list[Outcome]:
    """`step` gives the records that take the place of each written one."""
    written = [
        Written(outcome.read, record, record.call)
        for outcome in outcomes
        for record in outcome.records
        if record.state is State.WRITTEN and record.call
    ]
    results, rewritten = iter(step(written) if written else ()), []
    for outcome in outcomes:
        records: tuple[Record, ...] = ()
        for record in outcome.records:
            records += next(results) if record.state is State.WRITTEN and record.call else (record,)
        same = records == outcome.records
        rewritten.append(outcome if same else replace(outcome, records=records))
    return rewritten
