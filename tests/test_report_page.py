"""The report's page, from summaries. Figures are checked against plain loops over the rows."""

import gzip
import html
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser import chromium, inspect
from porecall.errors import PorecallError
from porecall.report import write_report
from porecall.report.flow_cells import FLOW_CELLS
from processes import client
from summaries import simulated_rows, write_rows

NASTY = "<img src=x onerror=alert(1)> &amp; </title></style> ü"
ROW = {
    "run_id": "run",
    "sample_id": "unknown",
    "channel": 1,
    "start_time": 10.0,
    "sequence_length_template": 100,
    "mean_qscore_template": 12.5,
    "state": "written",
    "reason": "-",
}
FAILED = {"state": "failed", "reason": "damaged", "sequence_length_template": 0}


def summary(path, rows):
    rows = [
        {"read_id": f"r{at}", "parent_read_id": row.get("read_id", f"r{at}")} | ROW | row
        for at, row in enumerate(rows)
    ]
    names = list(dict.fromkeys(["read_id", "parent_read_id", *ROW, *(n for r in rows for n in r)]))
    lines = [names, *([str(row.get(name, "-")) for name in names] for row in rows)]
    path.write_text("".join("\t".join(line) + "\n" for line in lines), "utf-8")
    return path


def report(rows, bad_files=(), title="run"):
    write_report(rows, page := rows.with_name("page.html"), title, f"client {title}", bad_files)
    return page.read_text("utf-8")


def cells(page, key):
    """The rows of a section's table, by their labels."""
    body = re.search(f'<section id="{key}".*?<tbody>(.*?)</tbody>', page)[1]
    rows = (re.findall("<t[hd].*?>(.*?)</t[hd]>", row[4:]) for row in body.split("</tr>")[:-1])
    plain = ([html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in rows)
    return {label: rest for label, *rest in plain}


def sections(page):
    return re.findall('<section id="(.*?)"', page)


def n50(lengths):
    held, half = 0, sum(lengths) / 2
    for length in sorted(lengths, reverse=True):
        if (held := held + length) >= half:
            return length
    raise AssertionError


def test_the_figures_of_a_large_gzipped_summary_are_exact(tmp_path):
    table = simulated_rows(110_000)
    text = write_rows(tmp_path / "plain", [table]).read_bytes()
    (rows := tmp_path / "rows").write_bytes(
        b"".join(gzip.compress(text[at : at + 65_000], 0) for at in range(0, len(text), 65_000))
    )
    page = report(rows)
    assert page == report(tmp_path / "plain")
    column = table.to_pydict()
    kept = [at for at, state in enumerate(column["state"]) if state == "written"]
    written = {name: [values[at] for at in kept] for name, values in column.items()}
    lengths = written["sequence_length_template"]
    assert f"N50</dt><dd>{n50(lengths):,}<" in page
    assert f"Longest</dt><dd>{max(lengths):,}<" in page
    assert cells(page, "account")["Written"][:3:2] == [f"{len(kept):,}", f"{sum(lengths):,}"]
    assert cells(page, "account")["All"][0] == "110,000"
    good = sum(quality >= 20 for quality in written["mean_qscore_template"])
    assert cells(page, "quality")["Q20 or more"] == [f"{good:,}", "0"]
    for key, name in ("barcodes", "barcode_arrangement"), ("alignment", "alignment_genome"):
        counts = {k.replace("*", "Not mapped"): f"{n:,}" for k, n in Counter(written[name]).items()}
        assert {label: row[0] for label, row in cells(page, key).items()} == counts
    assert f"{len(set(written['channel']))} of 512 MinION channels" in page


@settings(max_examples=40)
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "run_id": st.sampled_from("abcdefghijklmn"),
                "sequence_length_template": st.integers(1, 9) | st.integers(1, 3 * 10**8),
                "mean_qscore_template": st.sampled_from([0, 1, 9.999999, 50]),
                "channel": st.sampled_from([-1, 0, 1, 126, 127, 2**32]),
                "start_time": st.sampled_from([0, 0.5, 4000, 3e8, 1.7e9]),
                "alignment_genome": st.sampled_from("*c"),
                "alignment_identity": st.sampled_from([0, 0.85, 1]),
            }
        ),
        min_size=1,
    )
)
def test_any_rows_give_a_page_with_the_right_n50(tmp_path_factory, rows):
    page = report(summary(tmp_path_factory.mktemp("any") / "rows", rows))
    lengths = [row["sequence_length_template"] for row in rows]
    assert f"N50</dt><dd>{n50(lengths):,}<" in page
    assert not re.search(r"\b(nan|inf)\b", page)
    mapped = re.search('<section id="alignment".*?</section>', page)[0]
    drawn = sum(map(int, re.findall(r"<title>\S+ to \S+: (\d+)", mapped)))
    assert drawn == sum(row["alignment_genome"] == "c" for row in rows)


def test_split_duplicated_and_mended_reads_are_each_counted_once(tmp_path):
    part = {"parent_read_id": "whole"}
    rows = [
        FAILED | {"read_id": "whole"},
        FAILED | {"read_id": "lost"},
        FAILED | {"read_id": "mended"},
        {"read_id": "good"},
        part | {"read_id": "left"},
        part | FAILED | {"read_id": "right", "reason": "refused"},
        {"read_id": "whole", "state": "filtered", "reason": "met before"},
        {"read_id": "mended", "reason": "no signal"},
    ]
    page = report(summary(tmp_path / "rows", rows), ["a.pod5: cut short"])
    assert {label: row[0] for label, row in cells(page, "account").items()} == {
        "Written": "2",
        "Written unchanged: no signal": "1",
        "Filtered: met before": "1",
        "Failed: damaged": "1",
        "Failed: refused": "1",
        "All": "6",
    }
    assert "The input had 5 reads. Splitting 1 of them made 6 in all." in page
    assert "2 reads failed. 1 file could not be read to the end." in page
    assert "<li>a.pod5: cut short</li>" in page


def test_endless_reasons_are_counted_together(tmp_path):
    rows = [FAILED | {"reason": f"fault {at}"} for at in range(500)]
    account = cells(report(summary(tmp_path / "rows", rows)), "account")
    assert (account["Failed: other reasons"][0], account["All"][0]) == ("400", "500")


def test_only_what_the_rows_hold_is_shown(tmp_path):
    def shown(*rows):
        return sections(report(summary(tmp_path / "rows", rows)))

    assert shown() == ["account"]
    assert shown(FAILED) == ["account", "channels"]
    assert "0 of 512 MinION" in (tmp_path / "page.html").read_text()
    fastq = {"channel": 0, "start_time": 0, "barcode_arrangement": "-", "alias": "-"}
    assert shown(fastq) == ["account", "yield", "lengths", "quality"]
    assert "<polyline" not in (tmp_path / "page.html").read_text()


def test_times_from_1970_count_from_the_runs_first_read(tmp_path):
    def plots(origin_s, *others):
        rows = [{"start_time": origin_s + 1 + 600 * at} for at in range(100)]
        page = report(summary(tmp_path / "rows", [*rows, *others]))
        return re.findall("<polyline.*?>", page)

    assert plots(1_700_000_040, {"start_time": 0}) == plots(0, {"start_time": 3e8}) != []


def test_a_summary_that_is_cut_short_leaves_the_old_page(tmp_path):
    page = report(rows := summary(tmp_path / "rows", [{}, {}]))
    rows.write_bytes(rows.read_bytes()[:-20])
    with pytest.raises(PorecallError, match="cannot make the report"):
        report(rows)
    assert (tmp_path / "page.html").read_text() == page
    assert len(list(tmp_path.iterdir())) == 2


def test_channels_lie_where_nanoplot_has_them():
    known = [
        {1: (0, 0), 13: (1, 0), 37: (2, 12), 115: (9, 0), 126: (9, 11)},
        {1: (15, 0), 33: (0, 0), 481: (0, 4), 456: (8, 4), 128: (7, 31), 89: (15, 31)},
        {1: (0, 0), 11: (1, 0), 251: (0, 10), 3000: (24, 119)},
    ]
    for cell, places in zip(FLOW_CELLS, known, strict=True):
        assert {channel: cell.place(channel - 1) for channel in places} == places
        assert len(set(map(cell.place, range(cell.channels)))) == cell.channels


def test_the_clients_own_summary_gives_the_totals_of_its_log(tmp_path, server, r9_file):
    rows = tmp_path / "summary.tsv"
    options = "-o", tmp_path / "calls.bam", "--summary", rows, "--server", server.address
    totals = re.search(r"(\d+) written \((\S+) bases", client(r9_file, *options).stderr)
    assert cells(report(rows), "account")["Written"][:3:2] == list(totals.groups())


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    tables = [
        simulated_rows(3000 - size // 2, channels=size, run=NASTY * 3 + str(size))
        for size in (126, 512, 3000)
    ]
    rows = write_rows(tmp_path_factory.mktemp("page") / "rows", tables)
    text = rows.read_text().replace("barcode01\t-", f"barcode01\t{NASTY}")
    rows.write_text(re.sub("plasmid_1|too short", NASTY, text))
    report(rows, [f"{NASTY}\udcff\x1b"], NASTY)
    return rows.with_name("page.html")


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1200, "light")])
def test_a_browser_shows_every_plot_and_users_text_stays_text(page, width, scheme):
    seen = inspect(
        page,
        width,
        scheme,
        titles='[page.title, ...texts("h1")]',
        labels='texts("tbody th, li")',
        ink="style(page.body).color",
        plots='all("svg").filter(s => box(s).height > 50).map(s => s.closest("section").id)',
        squares='all(".map").map(map => map.querySelectorAll("rect").length)',
        cut='all(".table").filter(t => t.scrollWidth > t.clientWidth).length',
    )
    assert seen["titles"] == [NASTY] * 2
    shown = {f"Filtered: {NASTY}", f"{NASTY} (barcode01)", NASTY, f"{NASTY}\\udcff\\x1b"}
    assert shown <= set(seen["labels"])
    assert seen["ink"] == {"dark": "rgb(255, 255, 255)", "light": "rgb(0, 0, 0)"}[scheme]
    assert (
        seen["plots"]
        == ["yield"] * 2 + ["lengths"] * 2 + ["quality", "alignment"] + ["channels"] * 3
    )
    assert (sorted(seen["squares"]), seen["cut"]) == ([126, 512, 3000], 0)


def test_it_prints_on_a_few_pages(page):
    chromium(page.parent, f"--print-to-pdf={page.with_suffix('.pdf')}", page.as_uri())
    assert 2 <= len(re.findall(rb"/Type /Page\b", page.with_suffix(".pdf").read_bytes())) <= 5
