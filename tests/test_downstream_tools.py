"""Runs the field's own tools on our output, and checks the values that they report."""

import csv
import gzip
import json
import statistics
from dataclasses import replace

import pytest

from outcomes import CARD, called_outcomes, uncalled, write_all
from porecall.reads import State
from porecall.writers import Header
from signal_files import RUN
from tools import run_tool

LENGTHS = list(range(400, 2400, 100))
AWKWARD_RUN = replace(RUN, run_id="", sample_id='"my\tsample é', experiment_id="a=b c\n")
CALLED = called_outcomes(LENGTHS, AWKWARD_RUN)
CALLS = {outcome.read.read_id: outcome.records[0].call for outcome in CALLED}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("downstream")
    outcomes = [
        uncalled(State.FAILED, '"bad"\nread'),
        *CALLED,
        uncalled(State.FILTERED, "short", 2),
    ]
    header = Header(((AWKWARD_RUN, CARD),), "basecall-client 'a\tb'")
    write_all(
        outcomes, folder / "calls.bam", header, emit_moves=True, summary=folder / "summary.txt"
    )
    write_all(outcomes, folder / "calls.sam", header, emit_moves=True)
    write_all(outcomes, folder / "tags.fastq", header, fastq_tags=True)
    for name in ("calls.fastq.gz", "calls.fasta"):
        write_all(outcomes, folder / name, header)
    (folder / "genome.fasta").write_text(f">genome\n{''.join(c.bases for c in CALLS.values())}\n")
    return folder


def fields(sam):
    """Each line's fields. A float is rounded, since BAM holds it in 32 bits."""
    return [
        [round(float(f[5:]), 2) if f[2:5] == ":f:" else f for f in line.split("\t")]
        for line in sam.splitlines()
    ]


def test_samtools_finds_the_same_in_bam_as_in_sam(folder):
    run_tool("samtools", "quickcheck", "-u", folder / "calls.bam")
    for name in ("calls.bam", "calls.sam"):
        result = run_tool("samtools", "view", "--no-PG", "-h", folder / name)
        assert not result.stderr
        assert fields(result.stdout) == fields((folder / "calls.sam").read_text())


def test_samtools_turns_bam_into_the_same_fastq(folder):
    theirs = run_tool("samtools", "fastq", folder / "calls.bam").stdout.splitlines()
    ours = gzip.decompress((folder / "calls.fastq.gz").read_bytes()).decode().splitlines()
    assert len(theirs) == 4 * len(LENGTHS)
    assert theirs == [line.partition(" ")[0] for line in ours]


@pytest.mark.parametrize("name", ["calls.fastq.gz", "calls.fasta"])
def test_minimap2_maps_every_read_to_its_place(folder, name):
    paf = run_tool("minimap2", "-cx", "map-ont", folder / "genome.fasta", folder / name).stdout
    assert [(hit[0], int(hit[7]), int(hit[9])) for hit in fields(paf)] == [
        (read_id, sum(LENGTHS[:i]), LENGTHS[i]) for i, read_id in enumerate(CALLS)
    ]


def test_minimap2_carries_fastq_tags_into_sam(folder):
    sam = run_tool("minimap2", "-ay", folder / "genome.fasta", folder / "tags.fastq").stdout
    found = run_tool("samtools", "view", "-e", "[ch] == 3 && [ns] == 6010", input=sam).stdout
    assert [record[0] for record in fields(found)] == [CALLED[2].read.read_id]


@pytest.mark.parametrize(
    ("flag", "name"),
    [("--ubam", "calls.bam"), ("--fastq_rich", "calls.fastq.gz"), ("--summary", "summary.txt")],
)
def test_nanoplot_reports_our_reads(folder, tmp_path, flag, name):
    options = "--raw", "--tsv_stats", "--no_static", "--threads", 1, "--outdir", tmp_path
    run_tool("NanoPlot", flag, folder / name, *options)
    stats = dict(fields((tmp_path / "NanoStats.txt").read_text()))
    assert float(stats["number_of_reads"]) == len(LENGTHS)
    assert float(stats["number_of_bases"]) == sum(LENGTHS)
    with gzip.open(tmp_path / "NanoPlot-data.tsv.gz", "rt") as file:
        rows = sorted(csv.DictReader(file, delimiter="\t"), key=lambda row: int(row["lengths"]))
    # From bases, NanoPlot also counts the start of a read, which our mean leaves out.
    assert [float(row["quals"]) for row in rows] == pytest.approx(
        [call.mean_quality for call in CALLS.values()], abs=1e-4 if flag == "--summary" else 0.6
    )
    if flag != "--ubam":
        assert [int(row["channelIDs"]) for row in rows] == [o.read.channel for o in CALLED]
        assert [row["start_time"] for row in rows] == [
            f"0 days 00:00:{2 * i:02}" for i in range(len(LENGTHS))
        ]
    if flag == "--summary":
        durations = [float(row["duration"]) for row in rows]
        assert durations == pytest.approx([(length + 1) / 500 for length in LENGTHS])


def test_pycoqc_reports_our_reads(folder, tmp_path):
    outputs = "--json_outfile", tmp_path / "qc.json", "--html_outfile", tmp_path / "qc.html"
    run_tool("pycoQC", "--summary_file", folder / "summary.txt", *outputs)
    report = json.loads((tmp_path / "qc.json").read_text())["All Reads"]
    assert report["run"]["active_channels"] == len(LENGTHS)
    calls = report["basecall"]
    assert (calls["reads_number"], calls["bases_number"]) == (len(LENGTHS), sum(LENGTHS))
    median = statistics.median(call.mean_quality for call in CALLS.values())
    assert calls["qual_score_percentiles"][50] == pytest.approx(median, abs=1e-3)
    assert (tmp_path / "qc.html").stat().st_size
