"""Lays an evaluation out as tables, which the terminal and the page both show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from porecall.report.markup import printable
from porecall_models.evaluation.results import CallSet, Evaluation

MISSING = "-"
CONSENSUS_CLASSES = {
    "homopolymer_insertion": "Homopolymer insertion",
    "homopolymer_deletion": "Homopolymer deletion",
    "dcm": "Dcm motif",
    "other_insertion": "Other insertion",
    "other_deletion": "Other deletion",
    "substitution": "Substitution",
}
ERROR_KINDS = {"mismatch": "Mismatches", "insertion": "Insertions", "deletion": "Deletions"}
_COUNT, _PERCENT = "{:,.0f}", "{:.2f}%"


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    note: str
    #: A label, and then one cell for each call set.
    rows: list[list[str]]


def tables(evaluation: Evaluation) -> Iterator[Table]:
    sets = evaluation.call_sets

    def table(key: str, title: str, note: str, *rows: tuple[str, str, str]) -> Table:
        cells = ([label, *(_cell(one, at, form) for one in sets)] for label, at, form in rows)
        return Table(key, title, note, [row for row in cells if set(row[1:]) != {MISSING}])

    yield table(
        "identity",
        "Usual identity",
        "Matches over alignment columns, in each read's longest alignment. Unmapped reads are 0.",
        ("Median, all reads", "accuracy.median_identity_percent", _PERCENT),
        ("Median, mapped", "accuracy.median_mapped_identity_percent", _PERCENT),
        ("Pooled, mapped", "accuracy.pooled_identity_percent", _PERCENT),
    )
    yield table(
        "rates",
        "The Causalcall paper's rates",
        "Each over reference bases, so this identity overlooks insertions.",
        ("Paper's identity", "accuracy.paper_identity_percent", _PERCENT),
        *((label, f"accuracy.{kind}_percent", _PERCENT) for kind, label in ERROR_KINDS.items()),
        ("Total error", "accuracy.total_error_percent", _PERCENT),
    )
    yield table(
        "yield",
        "Yield",
        "Matched bases count every aligned part of a read.",
        ("Reads", "totals.reads", _COUNT),
        ("Mapped reads", "totals.mapped_reads", _COUNT),
        ("Bases", "totals.bases", _COUNT),
        ("Matched bases", "totals.matched_bases", _COUNT),
        ("Read N50", "totals.read_n50", _COUNT),
        ("Bases a second", "totals.bases_per_second", _COUNT),
    )
    if sets[0].shared_errors:
        yield table(
            "shared",
            "Shared errors",
            "The share of errors that every call set makes at the same site of the same read.",
            ("Reads compared", "shared_errors.compared_reads", _COUNT),
            *(
                (label, f"shared_errors.{kind}.shared_percent", _PERCENT)
                for kind, label in ERROR_KINDS.items()
            ),
        )
    if revision := sets[-1].revision:
        yield table(
            "revised-reads",
            "Revised reads",
            "Against the first call set. A read that is lost, or no longer maps, is worse.",
            ("Reads compared", "revision.compared_reads", _COUNT),
            ("Worse reads", "revision.worse_reads", _COUNT),
            ("Share worse", "revision.worse_percent", _PERCENT),
        )
        for where in ("everywhere", "methylated") if revision.methylated else ("everywhere",):
            yield table(
                f"revised-{where}",
                "Revised errors" + " at methylated sites" * (where == "methylated"),
                "In sites. An error that only moves is both mended and made.",
                *(
                    (f"{label} {count}", f"revision.{where}.{kind}.{count}", _COUNT)
                    for kind, label in (ERROR_KINDS | {"total": "Errors"}).items()
                    for count in ("before", "after", "mended", "made")
                ),
                ("Fewer errors", f"revision.{where}.total.fewer_percent", _PERCENT),
            )
    if consensus := sets[0].consensus:
        yield table(
            "consensus",
            "Consensus",
            f"Racon, up to {consensus.rounds} rounds, where depth is {consensus.min_depth} or more."
            " Errors are in bases.",
            ("Identity", "consensus.identity_percent", "{:.3f}%"),
            ("Bases deep enough", "consensus.deep_bases", _COUNT),
            ("Bases scored", "consensus.scored_bases", _COUNT),
            ("Mean depth", "consensus.mean_depth", "{:.1f}"),
            *((label, f"consensus.errors.{at}", _COUNT) for at, label in CONSENSUS_CLASSES.items()),
        )
    for unit in ("base", "read"):
        if rows := list(_quality_rows(sets, f"quality.by_{unit}")):
            note = (
                f"The Phred value observed in each well-filled bin (and how many {unit}s it has)."
            )
            yield Table(f"quality-by-{unit}", f"Quality by {unit}", note, rows)


def _cell(call_set: CallSet, path: str, form: str) -> str:
    value = attrgetter(path.partition(".")[0])(call_set) and attrgetter(path)(call_set)
    return MISSING if value is None else form.format(value)


def _quality_rows(sets: Sequence[CallSet], path: str) -> Iterator[list[str]]:
    cells = [
        {
            one.phred: f"{one.observed:.1f} ({one.count:,})"
            for one in (attrgetter(path)(call_set).bins if call_set.quality else ())
            if one.well_filled
        }
        for call_set in sets
    ]
    if any(cells):
        gap = f"{path}.largest_gap_phred"
        yield ["Largest gap", *(_cell(s, gap, "{:.1f}") if s.quality else MISSING for s in sets)]
    for phred in sorted(set().union(*cells)):
        yield [f"Predicted Q{phred}", *(column.get(phred, MISSING) for column in cells)]


def terminal_text(evaluation: Evaluation) -> str:
    names = [printable(one.name) for one in evaluation.call_sets]
    shown = list(tables(evaluation))
    rows = [row for table in shown for row in (*table.rows, [table.title, *names])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(label: str, cells: Sequence[str]) -> str:
        padded = map(str.rjust, cells, widths[1:])
        return "  ".join([label.ljust(widths[0] + 2), *padded]) + "\n"

    return "\n".join(
        line(table.title, names)
        + "".join(line(f"  {label}", cells) for label, *cells in table.rows)
        + f"  {table.note}\n"
        for table in shown
    )
