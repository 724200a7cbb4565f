"""Finds the modified-base models that a user's names mean for a basecalling model."""

from collections.abc import Sequence

from porecall.card import Modifying
from porecall.choice import NoModel
from porecall.connection import Catalogue, Offer
from porecall.errors import ModelError, UsageError
from porecall.shorthand import can_mean


def section(offer: Offer) -> Modifying:
    assert offer.card.modifying
    return offer.card.modifying


def choose_models(names: Sequence[str], caller: str, catalogue: Catalogue) -> list[Offer]:
    """One model for each name, in the order of their bases."""
    chosen: dict[str, Offer] = {}
    for name in names:
        offer = _choose(name, caller, catalogue)
        base = section(offer).base
        if base in chosen:
            raise UsageError(
                f"{section(chosen[base]).name} and {section(offer).name} both call modifications "
                f"of {base}; give only one model for each base"
            )
        chosen[base] = offer
    return [chosen[base] for base in sorted(chosen)]


def _choose(name: str, caller: str, catalogue: Catalogue) -> Offer:
    text = name.lower()
    offers = [offer for offer in catalogue.offers if offer.card.modifying]
    own = [offer for offer in offers if section(offer).caller == caller]
    if named := next((offer for offer in offers if offer.card.name.lower() == text), None):
        if named not in own:
            raise NoModel(
                f"{named.card.name} belongs to {section(named).caller}, and the reads are called "
                f"by {caller}; choose that with --model, or another modified-base model"
            )
        return named
    if found := [one for one in own if can_mean(text, section(one).name, one.card.version)]:
        return max(found, key=lambda offer: offer.card.version)
    for damaged, fault in catalogue.faults.items():
        if f"{damaged}@".lower().startswith((f"{text}@", f"{caller.lower()}_{text}@")):
            raise ModelError(fault)
    others = ", ".join(sorted(offer.card.name.removeprefix(f"{caller}_") for offer in own))
    wanted = name if text.startswith(("dna_", "rna0")) else f"{caller},{name}"
    raise NoModel(
        f"there is no modified-base model {name!r} for {caller}{others and f', only {others}'}; "
        f"if one is published, `basecall-models download {wanted}` adds it"
    )
