"""Tells a run's chemistry from its flow cell, kit and sample rate.

Product codes are those of Dorado 1.4.0 (`dorado/models/kits.cpp`).
"""

from dataclasses import dataclass

from porecall.card import ModelCard
from porecall.reads import Run

#: Real files stray from the nominal rate: RNA002 runs report 3012 Hz.
RATE_TOLERANCE_HZ = 100


def _codes(prefix: str, names: str) -> frozenset[str]:
    return frozenset(f"{prefix}-{name}" for name in names.split())


_R9_CELLS = _codes("FLO", "FLG001 MIN106 MIN106D MINSP6 PRO001 PRO002 PRO002-ECO PRO002M")
_R10_CELLS = _codes("FLO", "MIN114 FLG114 PRO114 PRO114M MIN114HD FLG114HD PRO114HD")
_R9_KITS = _codes("VSK", "VBK001 VSK001 VSK003 VSK004 PTC001 VMK001 VMK004 VPS001") | _codes(
    "SQK",
    "CS9109 DCS108 DCS109 LRK001 LSK108 LSK109 LSK110 LSK111 LSK109-XL LSK110-XL LSK111-XL LWP001 "
    "PCS108 PCS109 PCS111 PSK004 RAD002 RAD003 RAD004 RAS201 RLI001 ULK001 16S024 MLK111-96-XL "
    "NBD111-24 NBD111-96 PCB109 PCB110 PCB111-24 RBK001 RBK004 RBK110-96 RBK111-24 RBK111-96 "
    "RLB001 LWB001 PBK004 RAB201 RAB204 RPB004",
)
_R10_KITS = _codes(
    "SQK",
    "LSK114 LSK114-XL ULK114 RAD114 PCS114 HTB114-96 NBD114-24 NBD114-96 RBK114-24 RBK114-96 "
    "RPB114-24 MLK114-96-XL 16S114-24 MAB114-24 PCB114-24",
)
#: These flow cells took the R9 kits, but no model here fits their pores.
_OTHER_CELLS = {
    cell: pore
    for pore, names in (
        ("R9.5", "MIN107"),
        ("R10.0", "MIN110"),
        ("R10.3", "MIN111 PRO111 FLG111"),
        ("R10.4", "MIN112 PRO112 PRO112M"),
    )
    for cell in _codes("FLO", names)
}


@dataclass(frozen=True)
class Chemistry:
    name: str
    sample_rate_hz: int
    flow_cells: frozenset[str]
    kits: frozenset[str]


#: Where a flow cell alone fits several, the earliest is the usual one.
CHEMISTRIES = (
    Chemistry("dna_r10.4.1_e8.2_400bps_5khz", 5000, _R10_CELLS, _R10_KITS),
    Chemistry("dna_r10.4.1_e8.2_apk_5khz", 5000, _R10_CELLS, _codes("SQK", "APK114")),
    Chemistry("dna_r10.4.1_e8.2_400bps_4khz", 4000, _R10_CELLS, _R10_KITS),
    Chemistry(
        "dna_r10.4.1_e8.2_260bps", 4000, _R10_CELLS, frozenset(f"{k}-260" for k in _R10_KITS)
    ),
    Chemistry("dna_r9.4.1_e8", 4000, _R9_CELLS, _R9_KITS),
    Chemistry("rna002_70bps", 3000, _R9_CELLS | {"FLO-MIN107"}, _codes("SQK", "RNA001 RNA002")),
    Chemistry(
        "rna004_130bps",
        4000,
        _codes("FLO", "MIN004RA PRO004RA"),
        _codes("SQK", "RNA004 RNA004-XL DRB004-24"),
    ),
)
_KNOWN_CELLS = frozenset(_OTHER_CELLS).union(*(chemistry.flow_cells for chemistry in CHEMISTRIES))
_KNOWN_KITS = frozenset[str]().union(*(chemistry.kits for chemistry in CHEMISTRIES))


def product_code(text: str) -> str:
    return text.strip().upper().replace("_", "-")


def rates_agree(a_hz: int, b_hz: int) -> bool:
    return abs(a_hz - b_hz) <= RATE_TOLERANCE_HZ


def states_chemistry(run: Run) -> bool:
    """Whether the run names a flow cell or a kit that we know."""
    return product_code(run.flow_cell_code) in _KNOWN_CELLS or product_code(run.kit) in _KNOWN_KITS


def possible_chemistries(run: Run) -> list[str]:
    """The chemistries that nothing in the run contradicts, the usual one first."""
    cell, kit = product_code(run.flow_cell_code), product_code(run.kit)
    return [
        chemistry.name
        for chemistry in CHEMISTRIES
        if rates_agree(chemistry.sample_rate_hz, run.sample_rate_hz)
        and (cell in chemistry.flow_cells or cell not in _KNOWN_CELLS)
        and (kit in chemistry.kits or kit not in _KNOWN_KITS)
    ]


def chemistry_of(run: Run) -> str | None:
    return next(iter(possible_chemistries(run)), None) if states_chemistry(run) else None


def could_fit(card: ModelCard, run: Run) -> bool:
    """Whether nothing in the run contradicts the model, whose chemistry may be a user's own."""
    if any(card.chemistry == known.name for known in CHEMISTRIES):
        return card.chemistry in possible_chemistries(run)
    return rates_agree(card.sample_rate_hz, run.sample_rate_hz) and not chemistry_of(run)


def other_callers(run: Run) -> str:
    """What can call a run that has none of `CHEMISTRIES`."""
    if product_code(run.flow_cell_code) in _OTHER_CELLS:
        return "Oxford Nanopore's Guppy can call it, though no Dorado can"
    return (
        "no published model is for that mix of flow cell, kit and rate, so try the version of "
        "Guppy or MinKNOW that was current for the run"
    )


def describe(run: Run) -> str:
    found = (
        f"flow cell {product_code(run.flow_cell_code) or 'not recorded'}, "
        f"kit {product_code(run.kit) or 'not recorded'}, {run.sample_rate_hz} Hz"
    )
    name = chemistry_of(run) or _OTHER_CELLS.get(product_code(run.flow_cell_code))
    return f"{name or 'an unknown chemistry'} ({found})"
