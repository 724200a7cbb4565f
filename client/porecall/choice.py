"""Chooses a model for each run's reads, from their metadata and what the user asked for."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from porecall.chemistry import chemistry_of, could_fit, describe, other_callers, states_chemistry
from porecall.connection import Catalogue, Offer
from porecall.errors import ModelError, PorecallError, UsageError
from porecall.reads import Run
from porecall.shorthand import cards_named

log = logging.getLogger(__name__)

#: The order of preference where no model is named.
_TIERS = "hac", "sup", "default"


class NoModel(UsageError):
    """No model fits a run. It fails that run's reads, and stops a job that has no others."""


class ModelChoice:
    """`refresh` asks the server anew, in case a model that is lacking has been added since."""

    def __init__(
        self,
        catalogue: Catalogue,
        wanted: str | None,
        ignore_chemistry: bool,
        refresh: Callable[[], Catalogue] | None = None,
    ) -> None:
        self._refresh = refresh
        catalogue = _for_task(catalogue, "basecall")
        self._wanted = wanted
        self._ignore_chemistry = ignore_chemistry
        self._candidates = _named(catalogue, wanted) if wanted else catalogue.offers
        self._offers = {offer.card.name: offer for offer in catalogue.offers}
        self._announced: set[str] = set()
        if not wanted:
            for fault in catalogue.faults.values():
                log.warning("%s", fault)

    def keep(self, name: str) -> Offer:
        """Go on with a model that a job chose earlier, whatever has been added since."""
        offer = self._offers[name]
        others = (o for o in self._candidates if o.card.chemistry != offer.card.chemistry)
        self._candidates = [offer, *others]
        return offer

    def for_run(self, run: Run) -> Offer:
        try:
            offer = self._choose(run)
        except NoModel:
            if not self._refresh:
                raise
            with suppress(PorecallError):
                catalogue = _for_task(self._refresh(), "basecall")
                known = {o.card.chemistry for o in self._candidates}
                offers = _named(catalogue, self._wanted) if self._wanted else catalogue.offers
                added = (offer for offer in offers if offer.card.chemistry not in known)
                self._candidates = [*self._candidates, *added]
            offer = self._choose(run)
        if offer.card.name not in self._announced:
            self._announced.add(offer.card.name)
            log.info("model %s for %s", offer.card.name, describe(run))
            if not self._wanted and not offer.is_default and offer.card.tier not in ("hac", "sup"):
                log.info(
                    "Oxford Nanopore's hac model is slower and more accurate; get it with %s",
                    _download("hac", offer.card.chemistry),
                )
        return offer

    def _choose(self, run: Run) -> Offer:
        usual = [offer for offer in self._candidates if offer.card.chemistry == chemistry_of(run)]
        if usual:
            return min(usual, key=_preference)
        if not self._wanted:
            if chemistry := chemistry_of(run):
                tier = "sup" if "apk" in chemistry else "hac"
                raise NoModel(
                    f"there is no model for {describe(run)}; get one with "
                    f"{_download(tier, chemistry)}, or add one with `basecall-models import`"
                )
            if states_chemistry(run):
                raise NoModel(
                    f"there is no model for {describe(run)}, and none can be imported; "
                    f"{other_callers(run)}; --model with --ignore-chemistry forces one of ours"
                )
            raise NoModel(f"the reads are of {describe(run)}; choose a model with --model")
        fitting = [offer for offer in self._candidates if could_fit(offer.card, run)]
        if not fitting and not self._ignore_chemistry:
            card = min(self._candidates, key=_preference).card
            raise NoModel(
                f"{card.name} is for {card.chemistry} at {card.sample_rate_hz} Hz, and the reads "
                f"are of {describe(run)}; choose another model, or add --ignore-chemistry"
            )
        left = fitting or self._candidates
        if len({offer.card.chemistry for offer in left}) > 1:
            raise NoModel(f"the reads are of {describe(run)}; name one of {_names(left)} in full")
        return min(left, key=_preference)


def choose_reviser(catalogue: Catalogue, wanted: str | None, chemistry: str) -> Offer:
    revisers = _for_task(catalogue, "revise")
    named = _named(revisers, wanted) if wanted else revisers.offers
    if not (fitting := [offer for offer in named if offer.card.chemistry == chemistry]):
        others = ", ".join(sorted({offer.card.chemistry for offer in named}))
        raise NoModel(
            f"{f'{wanted} is no' if wanted else 'there is no'} reviser for {chemistry}"
            + (f", only for {others}" if others else "")
        )
    return min(fitting, key=_preference)


def _download(tier: str, chemistry: str) -> str:
    return f"`basecall-models download {tier} --chemistry {chemistry}`"


def _for_task(catalogue: Catalogue, task: str) -> Catalogue:
    return replace(catalogue, offers=tuple(o for o in catalogue.offers if o.card.task == task))


def _named(catalogue: Catalogue, wanted: str) -> Sequence[Offer]:
    """The models that a full name or a shorthand such as hac@v5 can mean."""
    if wanted in catalogue.faults:
        raise ModelError(catalogue.faults[wanted])
    offers = catalogue.offers
    names = {card.name for card in cards_named(wanted, [offer.card for offer in offers])}
    if not (found := [offer for offer in offers if offer.card.name in names]):
        raise UsageError(
            f"there is no model {wanted!r}; the models are: {_names(offers) or 'none'}; "
            "add one with `basecall-models download` or `basecall-models import`"
        )
    return found


def _preference(offer: Offer) -> tuple[bool, int, list[int], str]:
    card = offer.card
    tier = _TIERS.index(card.tier) if card.tier in _TIERS else len(_TIERS)
    return not offer.is_default, tier, [-part for part in card.version], card.name


def _names(offers: Sequence[Offer]) -> str:
    return ", ".join(sorted(offer.card.name for offer in offers))
