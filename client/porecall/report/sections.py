"""Lays a tally out as the report's page."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porecall import __version__
from porecall.report.flow_cells import FLOW_CELLS, likeliest
from porecall.report.markup import Html, document, section, table, tag
from porecall.report.plots import COLOURS, Points, histogram, keyed, line_plot, round_step, short
from porecall.report.tally import BLANK, STEPS, Tally
from porecall.totals import counted

Numbers = NDArray[Any]

_STATES = "written", "filtered", "failed"
#: The most that are listed, or drawn.
_MAX_FILES, _MAX_ROWS, _MAX_CONTIGS, _MAX_MAPS = 1000, 1000, 15, 12
#: No run lasts so long. A later start is damaged, or counts from 1970.
_MAX_MINUTES = 30 * 24 * 60


def run_page(tally: Tally, title: str, command_line: str, bad_files: Sequence[str]) -> str:
    parts = [
        tag("p", f"By porecall {__version__}: ", tag("code", command_line)),
        _alarm(tally, bad_files),
        _headline(tally),
        _account(tally, bad_files),
        *(make(tally) for make in (_yield, _lengths, _qualities, _barcodes, _alignment, _channels)),
    ]
    return document(title, *parts)


def _quantile(values: Numbers, weights: Numbers, share: float) -> Any:
    """The first of the values by which that share of the weight has been reached."""
    reached = weights.cumsum()
    return values[reached.searchsorted(share * reached[-1])]


def _n(lengths: Numbers, reads: Numbers, share: float) -> int:
    """N50, for a share of 0.5: reads of this length or more hold that share of the bases."""
    return int(_quantile(lengths[::-1], (lengths * reads)[::-1], share))


def _percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.05 else ">99.9%" if 99.95 <= share < 100 else f"{share:.1f}%"


def _bar(part: float, longest: float, colour: int = 0) -> Html:
    return tag("div", class_=f"bar s{colour}", style=f"width:{100 * part / max(longest, 1):.1f}%")


def _tiles(figures: dict[str, str]) -> Html:
    tiles = (tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items())
    return tag("dl", *tiles, class_="tiles")


def _wide(*parts: str) -> Html:
    return tag("div", *parts, class_="wide")


def _left_out(count: int, most: int, noun: str) -> str:
    return f" Only {most:,} of the {count:,} {noun} are shown." if count > most else ""


def _alarm(tally: Tally, bad_files: Sequence[str]) -> str:
    failed = sum(reads for _, reads, *_ in tally.fates.rows("state", state="failed"))
    faults = [f"{counted(failed, 'read')} failed."] if failed else []
    if bad_files:
        faults.append(f"{counted(len(bad_files), 'file')} could not be read to the end.")
    return tag("p", " ".join(faults), class_="alarm") if faults else ""


def _headline(tally: Tally) -> Html:
    lengths, reads = tally.lengths.columns("bases")
    figures = {"Reads written": f"{reads.sum():,}", "Yield": short(lengths @ reads, "b")}
    steps, counts = tally.qualities.columns("quality_step", state="written")
    if len(steps):
        figures["N50"] = short(_n(lengths, reads, 0.5), "b")
        figures["Median quality"] = f"Q{_quantile(steps, counts, 0.5) / STEPS:.1f}"
    if barcodes := tally.barcodes.rows("barcode"):
        assigned = sum(count for name, count, *_ in barcodes if name != "unclassified")
        figures["With a barcode"] = _percent(assigned, reads.sum())
    if len(tally.contigs.columns("contig")[0]):
        mapped = tally.identities.columns("identity_step")[1].sum()
        figures["Mapped"] = _percent(mapped, reads.sum())
    return _tiles(figures)


def _account(tally: Tally, bad_files: Sequence[str]) -> Html:
    fates = [fate for fate in tally.fates.rows("state reason") if fate[2]]
    total, bases, inputs, split = (sum(fate[at] for fate in fates) for at in (2, 3, 4, 5))
    rows: list[list[str]] = []
    for state, reason, reads, called, *_ in sorted(
        fates, key=lambda f: (_STATES.index(f[0]), -f[2])
    ):
        unrevised = " unchanged" if state == "written" else ""
        label = state.title() + ("" if reason == BLANK else f"{unrevised}: {reason}")
        colour = (0, 1, 5)[_STATES.index(state)]
        figures = f"{reads:,}", _percent(reads, total), f"{called:,}"
        rows.append([label, *figures, _bar(reads, total, colour)])
    rows.append([tag("b", "All"), f"{total:,}", _percent(total, total), f"{bases:,}", _bar(0, 1)])
    note = f"The input had {counted(inputs, 'read')}."
    if split:
        note += f" Splitting {split:,} of them made {total:,} in all."
    parts = [_wide(table(["Outcome", "Reads", "Share", "Bases", ""], rows))]
    if bad_files:
        heading = "Files that could not be read to the end. Their missing reads are not counted."
        heading += _left_out(len(bad_files), _MAX_FILES, "files")
        listed = tag("ul", *(tag("li", message) for message in bad_files[:_MAX_FILES]))
        parts.append(_wide(tag("p", heading), listed))
    return section("account", "Every read", note, *parts)


def _timeline(tally: Tally, run: str) -> list[Numbers] | None:
    """Each minute from the run's start, with its reads, bases and summed qualities."""
    minutes, *sums = tally.minutes.columns("minute", run=run)
    if not len(known := minutes[minutes >= 0]):
        return None
    middle = _quantile(known, sums[0][minutes >= 0], 0.5)
    start = known[known >= middle - _MAX_MINUTES][0] if middle > _MAX_MINUTES else 0
    # The rest still count towards the yield.
    return [
        np.where((minutes < start) | (minutes > start + _MAX_MINUTES), 0, minutes - start),
        *sums,
    ]


def _yield(tally: Tally) -> str:
    runs = sorted(tally.runs.rows("run"), key=lambda run: -run[2])
    if not runs:
        return ""
    samples = dict(row[:2] for row in reversed(tally.runs.rows("run sample")))
    drawn = [(run, _timeline(tally, run)) for run, *_ in runs[:COLOURS]]
    longest = max((int(line[0].max()) + 1 for _, line in drawn if line), default=0)
    unit, unit_minutes = ("Hours", 60) if longest > 180 else ("Minutes", 1)
    yields: list[tuple[str, Points]] = []
    qualities: list[tuple[str, Points]] = []
    for run, line in drawn:
        grown, means = _courses(line, longest, unit_minutes) if line else ([], [])
        yields.append((run, grown))
        qualities.append((run, means))
    rows = []
    for at, (run, *sums) in enumerate(runs[:_MAX_ROWS]):
        name = run if samples[run] == "unknown" else f"{samples[run]} ({run})"
        rows.append([keyed(at, name) if at < COLOURS and drawn[at][1] else name, *_figures(*sums)])
    parts = [_wide(table(["Run", *_FIGURES], rows))]
    note = "The input gives no start times."
    if longest:
        note = "Written reads, by when they began." + _left_out(len(runs), COLOURS, "runs' curves")
        x_label = f"{unit} from the start of the run"
        parts += [
            line_plot(yields, x_label, "Bases so far"),
            line_plot(qualities, x_label, "Mean quality"),
        ]
    return section("yield", "Yield", note + _left_out(len(runs), _MAX_ROWS, "runs"), *parts)


def _courses(line: list[Numbers], longest: int, unit_minutes: int) -> tuple[Points, Points]:
    """The yield so far at up to 500 times, and the mean quality in up to 30 periods."""
    minutes, reads, bases, quality = line
    step = -(-longest // 500)
    grown = np.bincount(minutes // step, bases).cumsum()
    ends = np.arange(1, len(grown) + 1) * step / unit_minutes
    period = -(-longest // 30)
    counts, summed = (np.bincount(minutes // period, column) for column in (reads, quality))
    means = [
        ((at + 0.5) * period / unit_minutes, summed[at] / n) for at, n in enumerate(counts) if n
    ]
    return [(0, 0), *zip(ends.tolist(), grown.tolist(), strict=True)], means


_FIGURES = "Reads", "Yield", "Mean length", "Mean Q"


def _figures(reads: int, bases: int, quality: float) -> list[str]:
    return [f"{reads:,}", short(bases, "b"), f"{bases / reads:,.0f}", f"{quality / reads:.1f}"]


def _edges(low: float, high: float, narrowest: float) -> Numbers:
    """Up to 100 bins of a round width, the last of which holds `high`."""
    width = round_step(max((high - low) / 100, narrowest))
    return np.arange(low // width, high // width + 2) * width


def _binned(values: Numbers, weights: Numbers, edges: Numbers) -> list[float]:
    return list(np.histogram(values, edges, weights=weights)[0])


def _lengths(tally: Tally) -> str:
    lengths, reads = tally.lengths.columns("bases")
    if not len(lengths):
        return ""
    n50, median = _n(lengths, reads, 0.5), _quantile(lengths, reads, 0.5)
    # To the end of the axis, which takes in 99% of the bases.
    tick = round_step(max((most := _n(lengths, reads, 0.01)) / 6, 1))
    edges = _edges(0, (most // tick + 1) * tick - 1, 1)
    figures = {
        "Shortest": lengths[0],
        "Median": median,
        "Mean": round(lengths @ reads / reads.sum()),
        "N90": _n(lengths, reads, 0.9),
        "N50": n50,
        "Longest": lengths[-1],
    }
    note = "Reads of the N50 length or more hold half of the bases."
    if beyond := reads[lengths > edges[-1]].sum():
        note += f" The plots leave out the longest {counted(beyond, 'read')}."
    plots = (
        histogram([_binned(lengths, weights, edges)], list(edges), "Length in bases", name, marker)
        for name, weights, marker in (
            ("Reads", reads, (f"Median {short(median, 'b')}", median)),
            ("Bases", lengths * reads, (f"N50 {short(n50, 'b')}", n50)),
        )
    )
    tiles = _tiles({name: f"{value:,}" for name, value in figures.items()})
    return section("lengths", "Length", note, _wide(tiles), *plots)


def _qualities(tally: Tally) -> str:
    steps, reads = tally.qualities.columns("quality_step")
    if not len(steps):
        return ""
    edges = _edges(0, steps[-1], STEPS / 2)
    by_state = [tally.qualities.columns("quality_step", state=state) for state in _STATES[:2]]
    median = _quantile(steps, reads, 0.5) / STEPS
    plot = histogram(
        [_binned(at, counts, edges) for at, counts in by_state],
        list(edges / STEPS),
        "A read's mean quality",
        "Reads",
        (f"Median of all, Q{median:.1f}", median),
    )
    rows = [
        [
            f"Q{floor} or more" if floor else "Any",
            *(f"{counts[at >= floor * STEPS].sum():,}" for at, counts in by_state),
        ]
        for floor in (0, 7, 10, 12, 15, 20, 25, 30)
    ]
    heads = ["Quality", keyed(0, "Written"), keyed(1, "Filtered")]
    note = "As the model predicts it. Q10 is one error in 10 bases, and Q20 one in 100."
    return section("quality", "Quality", note, plot, table(heads, rows))


def _barcodes(tally: Tally) -> str:
    found = sorted(tally.barcodes.rows("barcode alias"), key=lambda row: row[0] == "unclassified")
    if not found:
        return ""
    most = max(row[2] for row in found)
    rows = [
        [
            name if alias in (BLANK, name) else f"{alias} ({name})",
            *_figures(*sums),
            _bar(sums[0], most),
        ]
        for name, alias, *sums in found[:_MAX_ROWS]
    ]
    note = "Written reads." + _left_out(len(found), _MAX_ROWS, "barcodes")
    return section("barcodes", "Barcodes", note, _wide(table(["Barcode", *_FIGURES, ""], rows)))


def _alignment(tally: Tally) -> str:
    contigs = sorted(tally.contigs.rows("contig"), key=lambda row: -row[1])
    if not contigs:
        return ""
    total = sum(row[1] for row in contigs)
    listed = [row for row in contigs if row[0] != "*"]
    if rest := listed[_MAX_CONTIGS:]:
        others = counted(len(rest), "other"), *(sum(row[at] for row in rest) for at in (1, 2))
        listed[_MAX_CONTIGS:] = [others]
    listed += [("Not mapped", *row[1:]) for row in contigs if row[0] == "*"]
    rows = [[name, f"{n:,}", _percent(n, total), short(bases, "b")] for name, n, bases in listed]
    parts = [table(["Reference", "Reads", "Share", "Yield"], rows)]
    steps, reads = tally.identities.columns("identity_step")
    if len(steps):
        # The top bin takes in 100%.
        edges = _edges(min(steps[0], 90 * STEPS), 100 * STEPS - 1, 1)
        median = _quantile(steps, reads, 0.5) / STEPS
        marker = f"Median {median:.1f}%", median
        counts = [_binned(steps, reads, edges)]
        parts.insert(0, histogram(counts, list(edges / STEPS), "Identity, %", "Reads", marker))
    return section("alignment", "Alignment", "Each written read's primary alignment.", *parts)


def _channels(tally: Tally) -> str:
    runs = sorted(tally.channels.rows("run"), key=lambda run: -run[1])
    maps = []
    for run, _ in runs[:_MAX_MAPS]:
        bases: dict[int, int] = dict(tally.channels.rows("channel", run=run))
        cell = likeliest(bases)
        active = sum(map(bool, bases.values()))
        # Not the highest, or one outstanding channel would fade all the rest.
        full = max(sorted(bases.values())[int(0.98 * (len(bases) - 1))], 1)
        caption = f"{run}: {active:,} of {cell.channels:,} {cell.name} channels gave bases."
        caption += f" Full colour is {short(full, 'b')} or more." if active else ""
        is_wide = cell is FLOW_CELLS[-1]
        figure = tag("figure", cell.picture(bases, full), tag("figcaption", caption))
        maps.append(_wide(figure) if is_wide else figure)
    note = (
        "A stronger colour means more bases written, and an outline none. The kind of flow "
        "cell is judged from the channels." + _left_out(len(runs), _MAX_MAPS, "runs")
    )
    return section("channels", "Channels", note, *maps) if maps else ""
