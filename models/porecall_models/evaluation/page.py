"""Writes an evaluation as one HTML page that loads nothing and runs no script."""

from collections.abc import Sequence
from operator import attrgetter

from porecall.report import markup
from porecall.report.plots import bar_plot, keyed, line_plot
from porecall_models.evaluation.results import CallSet, Evaluation
from porecall_models.evaluation.tables import CONSENSUS_CLASSES, ERROR_KINDS, Table, tables


def html_page(evaluation: Evaluation) -> str:
    method = (
        f"Against {evaluation.reference}, by porecall {evaluation.porecall_version} with "
        "minimap2's map-ont preset."
    )
    sections = (_section(table, evaluation.call_sets) for table in tables(evaluation))
    return markup.document("Basecall evaluation", markup.tag("p", method), *sections)


def _section(table: Table, sets: Sequence[CallSet]) -> str:
    """The table's heads are also the plot's legend."""
    heads = ["", *(keyed(number, one.name) for number, one in enumerate(sets))]
    figures = markup.table(heads, table.rows)
    return markup.section(table.key, table.title, table.note, figures, _plot(table.key, sets))


def _plot(key: str, sets: Sequence[CallSet]) -> str:
    match key:
        case "identity":
            return _identity_plot(sets)
        case "rates":
            return _kinds_plot(sets, "accuracy.{}_percent", "% of reference bases")
        case "shared":
            return _kinds_plot(sets, "shared_errors.{}.shared_percent", "% of errors shared")
        case "consensus":
            series = [(one.name, _consensus_rates(one)) for one in sets]
            groups = [name.replace("Homo", "Homo- ") for name in CONSENSUS_CLASSES.values()]
            return bar_plot(series, groups, "Errors in 10 kb")
        case "quality-by-base" | "quality-by-read":
            return _quality_plot(sets, f"by_{key.rpartition('-')[2]}.bins")
    return ""


def _identity_plot(sets: Sequence[CallSet]) -> str:
    counts = [one.accuracy.reads_by_identity for one in sets]
    lowest = next(at for at, column in enumerate(zip(*counts, strict=True)) if any(column))
    series = []
    for one, row in zip(sets, counts, strict=True):
        identities = range(lowest, len(row)) if any(row) else ()
        points = [(at, 100 * sum(row[at:]) / one.totals.reads) for at in identities]
        series.append((one.name, points))
    return line_plot(series, "Usual identity, %", "% of all reads that reach it")


def _kinds_plot(sets: Sequence[CallSet], path: str, y_label: str) -> str:
    series = [
        (one.name, [attrgetter(path.format(kind))(one) or 0 for kind in ERROR_KINDS])
        for one in sets
    ]
    return bar_plot(series, list(ERROR_KINDS.values()), y_label)


def _consensus_rates(call_set: CallSet) -> list[float]:
    consensus = call_set.consensus
    assert consensus
    scored = max(consensus.scored_bases, 1)
    return [10_000 * getattr(consensus.errors, name) / scored for name in CONSENSUS_CLASSES]


def _quality_plot(sets: Sequence[CallSet], path: str) -> str:
    series = []
    for one in sets:
        bins = attrgetter(path)(one.quality) if one.quality else ()
        points = [(each.predicted, each.observed) for each in bins if each.well_filled]
        series.append((one.name, points))
    return line_plot(series, "Predicted Phred", "Observed Phred", diagonal=True)
