"""Revising as a stage after basecalling: chooses each run's reviser, and finds each read's call."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace as changed

from porecall.card import ModelCard
from porecall.choice import NoModel, choose_reviser
from porecall.connection import Catalogue, Offer
from porecall.errors import UsageError
from porecall.ledger import file_version
from porecall.pipeline import Choose, Work, do_work
from porecall.reads import NO_RUN, Outcome, Read, Record, State
from porecall.revising.calls import CallIndex, find_call_files, plain_id
from porecall.revising.plan import NO_CALL, NO_READ, Plan, as_it_stands, as_work, plan, settled
from porecall.revising.sites import Sites
from porecall.revising.stretches import Stretch
from porecall.segments import SegmentCall
from porecall.stream import Stream

log = logging.getLogger(__name__)

#: These are more accurate than any reviser that was not trained on their calls.
_STRONG_TIERS = "hac", "sup"
#: Stands for another caller in the name of the models that made a record.
_EXISTING = "existing_calls"


@dataclass(frozen=True)
class Revise:
    """What to revise, and with what."""

    #: Files or folders of existing calls. Without any, the reads are basecalled first.
    calls: Sequence[str | Path] = ()
    #: A reviser's name. Without it, the chemistry chooses.
    reviser: str | None = None
    #: dam, dcm, cpg, motifs such as GATC:1, or BED files of sites in `reference`.
    methylated: Sequence[str | Path] = ()
    reference: str | Path | None = None

    def settings(self) -> dict[str, Any]:
        """What a resumed job must have kept the same."""
        sites = [
            str(Path(one).resolve() if Path(one).is_file() else one) for one in self.methylated
        ]
        files = find_call_files(self.calls) if self.calls else []
        return {
            "--revise": True,
            "--calls": [str(Path(path).resolve()) for path in self.calls],
            "the size of --calls": sum(file_version(path)[0] for path in files),
            "--reviser": self.reviser,
            "--methylated": sites,
            "--reference": self.reference and str(Path(self.reference).resolve()),
        }


@dataclass(frozen=True)
class Models:
    reviser: Offer
    #: The reviser's card, under a name that also says whose calls it revised. Output bears this.
    card: ModelCard


class Reviser:
    def __init__(self, options: Revise, catalogue: Catalogue) -> None:
        self._options, self._catalogue = options, catalogue
        self._revisers = [offer.card for offer in catalogue.offers if offer.card.revising]
        if not self._revisers:
            raise NoModel("the server has no reviser; upgrade it")
        #: For the calls that have no read.
        self.leftover_card = changed(self._revisers[0], name=_EXISTING)
        self.call_files = find_call_files(options.calls) if options.calls else []
        self._sites = Sites(options.methylated, options.reference) if options.methylated else None
        #: By the basecaller's name.
        self._models: dict[str, Models] = {}
        self._index: CallIndex | None = None

    def second_opinions(self) -> Catalogue:
        """For existing calls, a chemistry's basecaller is one that a reviser knows, if any."""
        known = {name for card in self._revisers if card.revising for name in card.revising.callers}
        offers = [offer for offer in self._catalogue.offers if offer.card.name in known]
        served = {offer.card.chemistry for offer in offers}
        offers += [offer for offer in self._catalogue.offers if offer.card.chemistry not in served]
        return (
            replace(self._catalogue, offers=tuple(offers)) if self.call_files else self._catalogue
        )

    def models(self, caller: Offer, reviser: str = "") -> Models:
        """Raises NoModel if no reviser suits the basecaller. A resumed job names its `reviser`."""
        if caller.card.name not in self._models:
            self._models[caller.card.name] = self._choose(caller, reviser or self._options.reviser)
        return self._models[caller.card.name]

    def _choose(self, caller: Offer, wanted: str | None) -> Models:
        reviser = choose_reviser(self._catalogue, wanted, caller.card.chemistry)
        name, revising, called_by = reviser.card.name, reviser.card.revising, caller.card.name
        assert revising
        callers = ", ".join(revising.callers)
        if caller.card.tier in _STRONG_TIERS and called_by not in revising.callers:
            raise NoModel(
                f"{name} is for the calls of {callers}, and would not improve {called_by}'s; "
                "drop --revise, or choose another --model"
            )
        if self._sites and not revising.takes_sites:
            raise UsageError(f"{name} was trained without methylated sites; drop --methylated")
        if revising.takes_sites and not self._sites:
            log.warning("%s was trained with methylated sites, and --methylated gives none", name)
        log.info("reviser %s, trained for the calls of %s", name, callers)
        names = [_EXISTING] * bool(self.call_files) + [called_by, name]
        return Models(reviser, changed(reviser.card, name="+".join(names)))

    def load_calls(self) -> CallIndex | None:
        if self.call_files and not self._index:
            self._index = index = CallIndex(self._options.calls)
            for fault in index.bad_files:
                log.error("%s", fault)
            if index.repeats:
                log.warning("%s calls repeat a read, whose first is used", f"{index.repeats:,}")
            if index.without_qualities:
                log.warning(
                    "%s calls have no qualities, so any better than ours may be made worse",
                    f"{index.without_qualities:,}",
                )
        return self._index

    @property
    def fault(self) -> str:
        """Why some of the existing calls could not be read, if so."""
        return "; ".join(self._index.bad_files[:3]) if self._index else ""

    def revise(
        self,
        called: Iterable[Outcome],
        choose: Choose,
        stream: Stream[Stretch, SegmentCall],
        window_samples: int,
    ) -> Iterator[Outcome]:
        works = (self._plan(outcome, choose(outcome.read.run)) for outcome in called)
        return do_work(works, stream, window_samples)

    def _plan(self, called: Outcome, caller: Offer | str) -> Work[Stretch]:
        if isinstance(caller, str):
            return Work(called.read, lambda _: called)
        models = self.models(caller)
        plans = [self._plan_record(called.read, one, models.card) for one in called.records]
        return as_work(called.read, plans, models.reviser)

    def _plan_record(self, read: Read, record: Record, card: ModelCard) -> Plan:
        index = self.load_calls()
        entry = index.take(record.read_id) if index else None
        entry = entry if entry and entry.bases else None
        if record.call and (entry or not index):
            return plan(read, record, entry, card, self._sites)
        if entry:
            return settled(as_it_stands(read, entry, card, record.reason))
        lacking = replace(record, state=State.FILTERED, call=None, reason=NO_CALL)
        return settled(lacking if record.call else record)

    def leftovers(self, is_settled: Callable[[str], bool]) -> Iterator[Outcome]:
        """After the last read: the calls that had none, in this run or an earlier one."""
        index = self.load_calls()
        for entry in index.left() if index else ():
            plain = plain_id(entry.name)
            if entry.bases and not any(map(is_settled, {entry.name, plain, plain.upper()})):
                read = Read(entry.name, np.empty(0, np.int16), NO_RUN, 0.0, 1.0)
                yield Outcome(read, (as_it_stands(read, entry, self.leftover_card, NO_READ),))
