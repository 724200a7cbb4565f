"""Adds the probabilities of modified bases to calls, with one model after another."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from porecall.choice import NoModel
from porecall.connection import Catalogue, Connection, Offer
from porecall.errors import ServerError, UsageError
from porecall.modifications.excerpts import Excerpt, cut_excerpts
from porecall.modifications.names import choose_models, section
from porecall.modifications.sites import Places
from porecall.modifications.wire import ModificationsRpc
from porecall.pipeline import Choose, Work, do_work
from porecall.reads import Modifications, Outcome, Record, State
from porecall.stream import Stream
from porecall.wire import Fault, Route

log = logging.getLogger(__name__)

#: Dorado's default. An all-context model's site is left out if no modification is this likely.
_LEAST_PROBABILITY = 0.05
_MAX_WARNINGS = 10


class Modifier:
    """Each name is a model's, in full or as 5mCG_5hmCG or 5mCG_5hmCG@v2.

    `refresh` asks the server anew, in case a model that is lacking has been added since.
    """

    def __init__(
        self, names: Sequence[str], catalogue: Catalogue, refresh: Callable[[], Catalogue]
    ) -> None:
        self._names = [part for name in names for part in name.replace(",", " ").split()]
        if not self._names:
            raise UsageError("a modified-base model's name is empty; give one such as 5mCG_5hmCG")
        self._catalogue, self._refresh = catalogue, refresh
        #: By the basecaller's name.
        self._models: dict[str, list[Offer]] = {}
        self._warned: set[str] = set()

    def models(self, caller: Offer, kept: Sequence[str] = ()) -> list[Offer]:
        """Raises NoModel if one is lacking. `kept` names those that a resumed job chose before."""
        name = caller.card.name
        if name not in self._models:
            try:
                self._models[name] = choose_models(kept or self._names, name, self._catalogue)
            except NoModel:
                with suppress(ServerError):
                    self._catalogue = self._refresh()
                self._models[name] = choose_models(kept or self._names, name, self._catalogue)
            for offer in self._models[name]:
                log.info("modified bases by %s", offer.card.name)
        return self._models[name]

    def call(
        self,
        outcomes: Iterable[Outcome],
        choose: Choose,
        connection: Connection,
        retry_s: float,
        window_samples: int,
    ) -> Iterator[Outcome]:
        """Yield each outcome in order. A call that a model fails on is kept, with a reason.

        `choose` gives only basecallers that have their `models`.
        """

        def works(called: Iterable[Outcome], turn: int) -> Iterator[Work[Excerpt]]:
            return (self._plan(outcome, choose(outcome.read.run), turn) for outcome in called)

        share_samples = -(-window_samples // len(self._names))
        with ExitStack() as streams:
            for turn in range(len(self._names)):
                stream = Stream(connection, ModificationsRpc(), retry_s)
                streams.enter_context(closing(stream))
                outcomes = do_work(works(outcomes, turn), stream, share_samples)
            yield from outcomes

    def _plan(self, outcome: Outcome, caller: Offer | str, turn: int) -> Work[Excerpt]:
        read = outcome.read
        if isinstance(caller, str) or not outcome.calls:
            return Work(read, lambda _: outcome)
        model = self.models(caller)[turn]
        cuts = {
            record: cut_excerpts(read, record.call, model.card)
            for record in outcome.records
            if record.call and record.state is State.WRITTEN
        }

        def finish(answers: Sequence[bytes | Fault]) -> Outcome:
            left = iter(answers)
            done = {
                record: self._with(record, model, sites, list(islice(left, len(excerpts))))
                for record, (sites, excerpts) in cuts.items()
            }
            return replace(outcome, records=tuple(done.get(each, each) for each in outcome.records))

        items = [excerpt for _, excerpts in cuts.values() for excerpt in excerpts]
        return Work(read, finish, items, Route(model.card.name, model.fingerprint))

    def _with(
        self, record: Record, model: Offer, sites: Places, answers: Sequence[bytes | Fault]
    ) -> Record:
        modifying, call = section(model), record.call
        assert call
        if fault := next((answer for answer in answers if isinstance(answer, Fault)), None):
            return self._without(record, f"{modifying.name}: {fault.message}")
        joined = b"".join(answer for answer in answers if isinstance(answer, bytes))
        if len(joined) != len(sites) * len(modifying.codes):
            return self._without(record, f"{modifying.name}: the answer does not fit the sites")
        rows = np.frombuffer(joined, np.uint8).reshape(len(sites), len(modifying.codes))
        all_context = len(modifying.motif) == 1
        if all_context:
            likely = rows.max(axis=1) >= int(_LEAST_PROBABILITY * 256)
            sites, rows = sites[likely], rows[likely]
        found = Modifications(modifying.base, modifying.codes, sites, rows, all_context)
        return replace(record, call=replace(call, modifications=(*call.modifications, found)))

    def _without(self, record: Record, cause: str) -> Record:
        if cause not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(cause)
            log.warning("%s, and any like it, lacks modified bases: %s", record.read_id, cause)
        return replace(record, reason=record.reason or f"no modified bases: {cause}")
