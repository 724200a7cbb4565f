"""The way of reads through a server: each run's models, and the RPCs and steps in their order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from porecall.card import ModelCard
from porecall.choice import ModelChoice, NoModel
from porecall.connection import Connection, Offer
from porecall.journal import Group
from porecall.modifications.stage import Modifier
from porecall.pipeline import Choose, call_reads
from porecall.readers import Survey, read_file, survey
from porecall.readers.runs import Keep
from porecall.reads import Outcome, Read, Run
from porecall.revising.reviser import Reviser
from porecall.revising.wire import ReviseRpc
from porecall.steps.chain import Chain
from porecall.stream import Stream
from porecall.wire import BasecallRpc, Rpc

_UNFORESEEN = "its file changed while it was being called"


class Calling:
    is_of_calls = False

    def __init__(
        self,
        connection: Connection,
        retry_s: float,
        window_samples: int,
        choice: ModelChoice,
        chain: Chain,
        reviser: Reviser | None,
        modifier: Modifier | None,
    ) -> None:
        self._connection, self._retry_s = connection, retry_s
        # A read waits for one RPC after another, so they share the window.
        self._window_samples = -(-window_samples // (1 + bool(reviser) + bool(modifier)))
        self._choice, self._modifier = choice, modifier
        self.chain = chain
        self.reviser = reviser
        #: Each run's basecaller, or why it has none.
        self._models: dict[Run, Offer | str] = {}
        self._modifiers: dict[str, list[str]] = {}

    def survey(self, path: Path) -> Survey:
        return survey(path)

    def read(self, path: Path, skip: int, keep: Keep | None) -> Iterator[Read]:
        return read_file(path, skip, keep)

    def group(self, run: Run, kept: Group | None = None) -> tuple[Group, ModelCard]:
        """Choose a run's models, or go on with those that a job `kept`. Raises NoModel.

        Gives what the journal keeps of them, and the card that the run's calls will bear.
        """
        try:
            offer = self._choice.keep(kept.model) if kept else self._choice.for_run(run)
            group, card = Group(run, offer.card.name, offer.fingerprint), offer.card
            if self.reviser:
                models = self.reviser.models(offer, kept.reviser if kept else "")
                name, fingerprint = models.reviser.card.name, models.reviser.fingerprint
                group = replace(group, reviser=name, reviser_fingerprint=fingerprint)
                card = models.card
            if self._modifier:
                offers = self._modifier.models(offer, list(kept.modifiers) if kept else ())
                group = replace(group, modifiers={o.card.name: o.fingerprint for o in offers})
        except NoModel as error:
            self._models[run] = str(error)
            raise
        self._models[run], self._modifiers[card.name] = offer, list(group.modifiers)
        return group, card

    def modifiers(self, model: ModelCard) -> Sequence[str]:
        """The names of the modified-base models that go with a basecaller."""
        return self._modifiers.get(model.name, ())

    def call(self, reads: Iterable[Read]) -> Iterator[Outcome]:
        """Yield one outcome for each read, in order. `group` must have seen their runs."""
        return self._call(reads, lambda run: self._models.get(run, _UNFORESEEN))

    def choose_and_call(self, reads: Iterable[Read]) -> Iterator[Outcome]:
        """Likewise, choosing as runs are met. If no model fits the first, raise."""

        def choose(run: Run) -> Offer | str:
            if run not in self._models:
                try:
                    self.group(run)
                except NoModel:
                    if len(self._models) == 1:
                        raise
            return self._models[run]

        return self._call(reads, choose)

    def _call(self, reads: Iterable[Read], choose: Choose) -> Iterator[Outcome]:
        connection, retry_s, window = self._connection, self._retry_s, self._window_samples
        with ExitStack() as stack:

            def stream(rpc: Rpc[Any, Any]) -> Stream[Any, Any]:
                return stack.enter_context(closing(Stream(connection, rpc, retry_s)))

            outcomes = self.chain.split(call_reads(reads, choose, stream(BasecallRpc()), window))
            if self.reviser:
                outcomes = self.reviser.revise(outcomes, choose, stream(ReviseRpc()), window)
            if self._modifier:
                outcomes = self._modifier.call(outcomes, choose, connection, retry_s, window)
            yield from self.chain.finish(outcomes)
