"""Barcodes, modifications and alignments as they are written, checked by htslib."""

import csv
import subprocess
from dataclasses import replace

import numpy as np
import pysam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outcomes import HEADER, called_outcomes, write_all
from porecall import modification_tags, sam_tags
from porecall.errors import UsageError
from porecall.readers.sequence_files import reverse_complement
from porecall.reads import (
    LOW_QUALITY,
    UNCLASSIFIED,
    Alignment,
    Barcode,
    Modifications,
    Outcome,
    State,
)
from porecall.steps.alignment import Aligner
from porecall.writers.header import Contigs
from signal_files import RUN
from tools import tool

RNG = np.random.default_rng(5)
GENOME = "".join(RNG.choice(list("ACGT"), 12_000))
REPEAT = GENOME[9000:10_500]
ONE = Barcode("barcode01", "SQK-NBD114-24", "CACAAAGACACCGACAACTTTCTT")
TWO = Barcode("barcode02", "SQK-NBD114-24", "ACAGACGACTACAAACGGAATCGA", "liver")
BARCODED = replace(HEADER, barcodes=lambda run: (ONE, TWO), has_barcodes=True)


def changed(outcome, call=None, **fields):
    (record,) = outcome.records
    record = replace(record, call=replace(record.call, **call or {}), **fields)
    return Outcome(outcome.read, (record,))


def methylated(bases):
    """Each C's probabilities follow from its place, so that one that has moved shows."""
    places = np.array([at for at, base in enumerate(bases) if base == "C" and at % 3], np.int64)
    rows = np.stack([places % 100, places % 151], axis=1).astype(np.uint8)
    return (Modifications("C", ("h", "m"), places, rows),)


def records(path):
    with pysam.AlignmentFile(path, check_sq=False) as file:
        return file.header.to_dict(), list(file.fetch(until_eof=True))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "genome.fa"
    path.write_text(f">one\r\n{GENOME.lower()}\r\n>odd,name\n{REPEAT[:700]}A{REPEAT[700:]}\n")
    return path


@pytest.mark.parametrize("name", ["a.bam", "a.sam"])
def test_every_kind_of_alignment_keeps_its_moves_and_modifications(tmp_path, reference, name):
    reads = [
        GENOME[100:1500],
        "TTTTGGGG" * 5 + reverse_complement(GENOME[2000:2900] + GENOME[2910:3500]),
        GENOME[4000:6000] + reverse_complement(GENOME[7000:8000]),
        REPEAT,
        "ACGTTGCA" * 40,
    ]
    outcomes = [
        changed(outcome, {"bases": bases, "modifications": methylated(bases)})
        for outcome, bases in zip(
            called_outcomes([len(read) for read in reads]), reads, strict=True
        )
    ]
    aligner = Aligner(reference)
    header = replace(HEADER, contigs=Contigs(aligner.contigs))
    summary = tmp_path / "summary.txt"
    write_all(aligner(outcomes), tmp_path / name, header, emit_moves=True, summary=summary)

    found, lines = records(tmp_path / name)
    assert [(sq["SN"], sq["LN"]) for sq in found["SQ"]] == [("one", 12_000), ("odd%2Cname", 1501)]
    assert [line.flag for line in lines] == [0, 16, 0, 2064, 0, 256, 4]
    by_name = {outcome.read.read_id: bases for outcome, bases in zip(outcomes, reads, strict=True)}
    for line in lines:
        if line.is_secondary:
            assert (line.seq, line.has_tag("MM"), line.has_tag("mv")) == (None, False, False)
            continue
        whole, part = by_name[line.query_name], line.get_forward_sequence()
        first = whole.index(part)
        stride, *moves = line.get_tag("mv")
        assert sum(moves) == line.get_tag("MN") == len(part)
        assert (line.get_tag("ts"), len(moves)) == (10 + 10 * first, 10 * len(part) // stride)
        expected = methylated(whole)[0].slice(first, first + len(part))
        assert sorted(line.modified_bases_forward["C", 0, "m"]) == list(
            zip(expected.positions, expected.probabilities[:, 1], strict=True)
        )
        if line.is_mapped:
            assert (
                line.get_reference_sequence() == GENOME[line.reference_start : line.reference_end]
            )
            assert line.infer_read_length() == len(whole)
    assert lines[2].get_tag("SA").startswith(f"one,{lines[3].reference_start + 1},-,")
    rows = list(csv.DictReader(summary.read_text().splitlines(), delimiter="\t"))
    assert [row["alignment_direction"] for row in rows] == list("+-++*")
    subprocess.run(
        [tool("samtools"), "sort", "--write-index", "-o", tmp_path / "s.bam", tmp_path / name],
        check=True,
    )
    with pysam.AlignmentFile(tmp_path / "s.bam") as file:
        assert [line.flag for line in file.fetch("one", 2500, 2600)] == [16]


def test_bam_takes_a_cigar_of_over_65535_operations(tmp_path):
    cigar = np.tile(np.array([1 << 4, 1 << 4 | 1], np.uint32), 40_000)
    alignment = Alignment("big", 20_000, 60_000, 0, 80_000, False, False, 60, cigar, 0, "0", 1.0)
    outcome = changed(called_outcomes([80_001])[0], alignments=(alignment,))
    write_all([outcome], tmp_path / "a.bam", replace(HEADER, contigs=Contigs({"big": 10**6})))
    (line,) = records(tmp_path / "a.bam")[1]
    assert line.cigarstring == "1M1I" * 40_000 + "1S"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", "", "holds no sequence"),
        ("a table\tof something\n", "", "not FASTA"),
        (">a\nACGT\n>a\nACGT\n", "", "two contigs are named 'a'"),
        (">a\nACGT\n", "-x ont", "--mm2-opts.*map-ont"),
        (">a\nACGT\n", "-k 40", "28 at most"),
        (">a\nACGT\n", "--eqx", "--mm2-opts: unrecognized"),
    ],
)
def test_a_bad_reference_or_option_is_named(tmp_path, text, options, message):
    (tmp_path / "a.fa").write_text(text)
    with pytest.raises(UsageError, match=message):
        Aligner(tmp_path / "a.fa", options)


def sorted_by_barcode():
    first, second, third, fourth = called_outcomes([50, 60, 70, 80])
    return [
        changed(first, barcode=ONE),
        changed(second, barcode=TWO),
        changed(third, barcode=UNCLASSIFIED),
        changed(fourth, barcode=TWO, state=State.FILTERED, reason=LOW_QUALITY),
    ]


def test_a_barcode_has_a_tag_and_a_read_group(tmp_path):
    header, lines = records(write_all(sorted_by_barcode(), tmp_path / "a.bam", BARCODED))
    groups = {group["ID"]: group for group in header["RG"]}
    assert [dict(line.tags).get("BC") for line in lines] == [
        "SQK-NBD114-24_barcode01",
        "liver",
        None,
    ]
    assert [groups[line.get_tag("RG")].get("al") for line in lines] == ["barcode01", "liver", None]
    group = groups[lines[1].get_tag("RG")]
    assert (group["SM"], group["BC"], group["bk"]) == ("barcode02", TWO.sequence, TWO.kit)


def test_a_folder_has_passing_and_failing_files_for_each_barcode(tmp_path):
    write_all(sorted_by_barcode(), f"{tmp_path}/", BARCODED)
    found = {"/".join(path.parts[-3:-1]): path for path in tmp_path.rglob("*.bam")}
    assert {
        name: [line.query_length for line in records(path)[1]] for name, path in found.items()
    } == {
        "bam_pass/barcode01": [50],
        "bam_pass/liver": [60],
        "bam_pass/unclassified": [70],
        "bam_fail/liver": [80],
    }
    assert found["bam_fail/liver"].name.startswith(f"{RUN.flow_cell_id}_fail_liver_")
    assert [group.get("al") for group in records(found["bam_pass/liver"])[0]["RG"]] == [
        None,
        "liver",
    ]


def test_calling_a_run_anew_leaves_none_of_its_old_barcode_files(tmp_path):
    write_all(sorted_by_barcode(), f"{tmp_path}/", BARCODED)
    with pytest.raises(UsageError, match="give --force"):
        write_all(called_outcomes([50]), f"{tmp_path}/")
    write_all(called_outcomes([50]), f"{tmp_path}/", force=True)
    assert [path.parent.name for path in tmp_path.rglob("*.bam")] == ["bam_pass"]


def test_hundreds_of_barcodes_make_one_file_each(tmp_path):
    barcodes = [Barcode(f"b{number}") for number in range(150)]
    outcomes = called_outcomes([20] * 450)
    outcomes = [changed(one, barcode=barcodes[at % 150]) for at, one in enumerate(outcomes)]
    write_all(outcomes, f"{tmp_path}/", replace(BARCODED, barcodes=lambda run: barcodes))
    assert len(list(tmp_path.rglob("*.bam"))) == 150


@settings(max_examples=60)
@given(st.text("ACGTN", max_size=400), st.data())
def test_modifications_survive_slicing_and_their_tags(bases, data):
    start = data.draw(st.integers(0, len(bases)))
    end = data.draw(st.integers(start, len(bases)))
    sliced, part = methylated(bases)[0].slice(start, end), bases[start:end]
    text = sam_tags.spell(modification_tags.to_tags(part, [sliced]))
    groups = modification_tags.from_tags(part, sam_tags.parse(text.split("\t")))
    assert [group.codes for group in groups] == [("h",), ("m",)]
    for column, group in enumerate(groups):
        assert group.positions.tolist() == sliced.positions.tolist()
        assert group.probabilities[:, 0].tolist() == sliced.probabilities[:, column].tolist()
