"""What each kit adds to a molecule: adapters, primers and barcodes, from sequences.json."""

import difflib
import functools
import re
from importlib.resources import files

import msgspec
from msgspec import Struct

from porecall.chemistry import product_code
from porecall.errors import UsageError
from porecall.reads import Barcode


class Primer(Struct, frozen=True):
    stem: str
    #: What follows the stem, in one kit or another.
    tails: tuple[str, ...]
    #: The kits that use it, by the three characters after the dash: LSK for SQK-LSK114.
    families: tuple[str, ...]


class Design(Struct, frozen=True):
    """From the end of a molecule inwards: the outer flank, a barcode, and one of the inner ones."""

    outer: str
    inners: tuple[str, ...]
    both_ends: bool
    #: Barcode 7 is the first of these that has one, as in NB07 or else BC07.
    series: tuple[str, ...] = ()
    #: The first and last barcode of each kit.
    kits: dict[str, tuple[int, int]] = {}


class _Sequences(Struct, frozen=True):
    #: The part that all DNA adapters since R9.4.1 end with, up to the overhanging T.
    adapter: str
    rna_adapter: str
    primers: dict[str, Primer]
    families_without_primers: tuple[str, ...]
    designs: dict[str, Design]
    barcodes: dict[str, str]


SEQUENCES = msgspec.json.decode(
    files("porecall.steps").joinpath("sequences.json").read_bytes(), type=_Sequences
)
BARCODE_KITS = {kit: design for design in SEQUENCES.designs.values() for kit in design.kits}


def kit_codes(text: str) -> list[str]:
    """The codes in text such as "sqk-lsk109 exp-nbd104". MinKNOW also writes SQK-NBD114.24."""
    return [product_code(word).replace(".", "-") for word in re.findall(r"[^\s,;+]+", text)]


@functools.lru_cache(64)
def primers_of(kits: str) -> tuple[Primer, ...]:
    """The primers of some kits, or every primer if none of the kits is known."""
    families = {code[4:7] for code in kit_codes(kits)}
    every = tuple(SEQUENCES.primers.values())
    primers = tuple(primer for primer in every if families.intersection(primer.families))
    return (
        primers if primers or families.intersection(SEQUENCES.families_without_primers) else every
    )


def barcodes_of(kit_names: str) -> tuple[Design, list[Barcode]]:
    """The barcodes of a kit, or of several that are used together."""
    kits = kit_codes(kit_names) or [""]
    for kit in kits:
        if kit not in BARCODE_KITS:
            raise UsageError(_unknown(kit))
        if BARCODE_KITS[kit] != BARCODE_KITS[kits[0]]:
            raise UsageError(f"the barcodes of {kits[0]} and {kit} cannot be looked for together")
    design, barcodes = BARCODE_KITS[kits[0]], dict[int, Barcode]()
    for kit in kits:
        first, last = design.kits[kit]
        for number in range(first, last + 1):
            names = (f"{series}{number:02}" for series in design.series)
            sequence = next(filter(None, map(SEQUENCES.barcodes.get, names)))
            barcodes.setdefault(number, Barcode(f"barcode{number:02}", kit, sequence))
    return design, list(barcodes.values())


def _unknown(kit: str) -> str:
    holding = [name for name in BARCODE_KITS if kit and kit in name]
    if near := holding or difflib.get_close_matches(kit, BARCODE_KITS, n=4):
        return f"unknown barcoding kit {kit!r}; the nearest are {', '.join(near)}"
    return f"unknown barcoding kit {kit!r}; the kits are {', '.join(sorted(BARCODE_KITS))}"
