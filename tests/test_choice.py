import msgspec
import pytest

from outcomes import CARD
from porecall.chemistry import chemistry_of
from porecall.choice import ModelChoice
from porecall.connection import Catalogue, Offer
from porecall.errors import UsageError
from porecall.reads import Run

R9, R10, R10_4KHZ = "dna_r9.4.1_e8", "dna_r10.4.1_e8.2_400bps_5khz", "dna_r10.4.1_e8.2_400bps_4khz"
R9_RUN, R10_RUN = Run(4000, "FLO-MIN106", "SQK-LSK109"), Run(5000, "FLO-PRO114M", "SQK-LSK114")


def offer(chemistry, tier, version=(1, 0, 0), is_default=False):
    name = f"{chemistry[4:7]}_{tier}@v{version[0]}.{version[1]}"
    rate = 5000 if chemistry == R10 else 4000
    card = msgspec.structs.replace(
        CARD, name=name, chemistry=chemistry, sample_rate_hz=rate, tier=tier, version=version
    )
    return Offer(card, "fingerprint", is_default)


OFFERS = (
    offer(R9, "fast", (3, 4, 0)),
    offer(R9, "default"),
    offer(R10_4KHZ, "fast", (4, 0, 0)),
    offer(R10, "sup", (5, 2, 0)),
    offer(R10, "hac", (4, 3, 0)),
    offer(R10, "hac", (5, 0, 0)),
)


def choose(run, wanted=None, offers=OFFERS, ignore_chemistry=False):
    catalogue = Catalogue(tuple(offers), {"broken": "it is damaged"}, "CPU", 1)
    return ModelChoice(catalogue, wanted, ignore_chemistry).for_run(run).card.name


@pytest.mark.parametrize(
    ("run", "chemistry"),
    [
        (Run(4000, " flo-min106 "), R9),
        (Run(4000, "FLO_PRO002", "no such kit"), R9),
        (Run(4000, kit="sqk-lsk109"), R9),
        (Run(5050, kit="SQK-NBD114-24"), R10),
        (Run(4000, "FLO-MIN114"), R10_4KHZ),
        (Run(4000, "FLO-MIN114", "SQK-LSK114-260"), "dna_r10.4.1_e8.2_260bps"),
        (Run(3012, "FLO-MIN106", "SQK-RNA002"), "rna002_70bps"),
        (Run(4000, "FLO-MIN111", "SQK-LSK109"), None),
        (Run(6024, "FLO-MIN106"), None),
        (Run(4000), None),
    ],
)
def test_a_flow_cell_or_a_kit_with_the_rate_tells_the_chemistry(run, chemistry):
    assert chemistry_of(run) == chemistry


def test_the_default_is_the_operators_then_hac_then_sup_then_bundled_then_any():
    ranked = [
        offer(R9, "fast", (3, 0, 0), is_default=True),
        offer(R9, "hac", (3, 10, 0)),
        offer(R9, "hac", (3, 3, 0)),
        offer(R9, "sup", (3, 6, 0)),
        offer(R9, "default"),
        offer(R9, "fast", (3, 4, 0)),
    ]
    for first in range(len(ranked)):
        assert choose(R9_RUN, offers=ranked[first:][::-1]) == ranked[first].card.name


@pytest.mark.parametrize(
    ("run", "wanted", "name"),
    [
        (R10_RUN, "HAC", "r10_hac@v5.0"),
        (R10_RUN, "hac@latest", "r10_hac@v5.0"),
        (R10_RUN, "hac@v4.3", "r10_hac@v4.3"),
        (R10_RUN, "R10_sup@v5.2", "r10_sup@v5.2"),
        (R9_RUN, "fast", "r9._fast@v3.4"),
        (Run(5000), "hac", "r10_hac@v5.0"),
        (Run(4000), "r9._fast@v3.4", "r9._fast@v3.4"),
    ],
)
def test_a_name_or_shorthand_picks_the_model(run, wanted, name):
    assert choose(run, wanted) == name


@pytest.mark.parametrize(
    ("run", "wanted", "message"),
    [
        (R9_RUN, "hac", f"is for {R10}.*reads are of {R9}"),
        (Run(4000), "hac", "5000 Hz.*4000 Hz"),
        (Run(4000), None, "choose a model with --model"),
        (Run(4000), "fast", "name one of"),
        (Run(4000, "FLO-MIN004RA"), None, "no model for rna004"),
        (R10_RUN, "hac@v9", "the models are: r10_fast"),
        (R10_RUN, "broken", "it is damaged"),
    ],
)
def test_a_choice_that_cannot_be_made_says_why(run, wanted, message):
    with pytest.raises(UsageError, match=message):
        choose(run, wanted)


def test_ignoring_the_chemistry_allows_a_contradiction():
    assert choose(R9_RUN, "hac", ignore_chemistry=True) == "r10_hac@v5.0"
