"""BAM, SAM and FASTQ as the input."""

import csv
import gzip
from dataclasses import replace

import pysam
import pytest

import porecall
from outcomes import called_outcomes, write_all
from porecall import Selection, Steps, UsageError, process_calls
from porecall.readers.sequence_files import reverse_complement
from processes import client
from real_data import DATA, needs_real_data
from test_sam_output import GENOME, changed, methylated, records

UNTRIMMED = Steps(trim=False)
#: The ligation kit's adapter, and the native kit's first barcode between its flanks.
ADAPTER = "TTTTTTTTCCTGTACTTCGTTCAGTTACGTATTGCT"
BARCODE = "AAGGTTAA" + "CACAAAGACACCGACAACTTTCTT" + "CAGCACCT"
MINKNOW = "runid=r1 read=7 ch=12 start_time=2024-05-06T07:08:09Z flow_cell_id=F1 own=word"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fastq(name, bases, comment=MINKNOW, quality="5"):
    return f"@{name} {comment}\n{bases}\n+\n{quality * len(bases)}\n"


def called(path, reads, **options):
    outcomes = called_outcomes([len(read) for read in reads])
    made = (
        changed(outcome, {"bases": bases, "modifications": methylated(bases)})
        for outcome, bases in zip(outcomes, reads, strict=True)
    )
    return write_all(made, path, emit_moves=True, **options)


@pytest.mark.parametrize("name", ["in.bam", "in.SAM", "in.fq.gz"])
def test_calls_pass_through_with_their_tags_and_read_groups(tmp_path, name):
    reads = [GENOME[:300], GENOME[500:620]]
    called(tmp_path / name, reads)
    assert process_calls(name, "out.bam", steps=UNTRIMMED).written == 2
    header, lines = records("out.bam")
    expected_header, expected = records(called(tmp_path / "expected.bam", reads))
    for line, wanted in zip(lines, expected, strict=True):
        assert (line.seq, line.qual) == (wanted.seq, wanted.qual)
        assert {tag: line.get_tag(tag) for tag, _ in wanted.tags} == dict(wanted.tags)
    assert header["RG"][0].items() <= expected_header["RG"][0].items()
    assert header["PG"][-1].get("PP") == (None if "fq" in name else "basecaller")


def test_barcodes_are_found_and_trimmed_with_moves_and_modifications_in_step(tmp_path):
    whole = ADAPTER + BARCODE + GENOME[:900]
    called(tmp_path / "in.bam", [whole, GENOME[1000:1900]])
    log = client("in.bam", "--kit-name", "sqk-nbd114-24", "-o", "out/").stderr
    assert "1 barcode01\n  1 unclassified" in log
    (path,) = tmp_path.glob("out/**/bam_pass/barcode01/*.bam")
    header, (line,) = records(path)
    cut = len(ADAPTER + BARCODE)
    assert (line.seq, line.get_tag("ts")) == (GENOME[:900], 10 + 10 * cut)
    assert sum(line.get_tag("mv")[1:]) == line.get_tag("MN") == 900
    expected = methylated(whole)[0].slice(cut, len(whole))
    assert [place for place, _ in line.modified_bases["C", 0, "h"]] == expected.positions.tolist()
    assert line.get_tag("RG") == header["RG"][1]["ID"]
    assert line.get_tag("RG").endswith("_SQK-NBD114-24_barcode01")


@pytest.mark.parametrize("name", ["sorted.bam", "sorted.fastq"])
def test_sorted_and_trimmed_calls_keep_their_barcodes_and_take_new_aliases(tmp_path, name):
    (tmp_path / "in.fastq").write_text(fastq("a", BARCODE + GENOME[:900]) + fastq("b", GENOME[:99]))
    for alias in "first", "second":
        (tmp_path / f"{alias}.csv").write_text(f"barcode,alias\nbarcode01,{alias}\n")
    steps = Steps(kit_name="SQK-NBD114-24", sample_sheet="first.csv")
    process_calls("in.fastq", name, steps=steps)
    assert process_calls(name, "out/").barcodes["first"] == 1
    again = process_calls(name, "again.bam", steps=replace(steps, sample_sheet="second.csv"))
    assert again.barcodes == {"second": 1, "unclassified": 1}
    header, lines = records("again.bam")
    assert [line.get_tag("RG") for line in lines] == ["r1_unknown_second", "r1_unknown"]
    assert len(header["RG"]) == 2
    other = process_calls("again.bam", "other.bam", steps=Steps(kit_name="SQK-RBK114-24"))
    assert other.barcodes == {"unclassified": 2}


def test_two_samples_that_share_a_read_groups_id_stay_apart(tmp_path):
    for name in "ab":
        record = f"{name}\t4\t*\t0\t0\t*\t*\t0\t0\tACGTAC\t555555\tRG:Z:A\n"
        (tmp_path / f"{name}.sam").write_text(f"@RG\tID:A\tSM:{name}\n{record}")
    process_calls(["a.sam", "b.sam"], "out.bam")
    header, lines = records("out.bam")
    samples = {group["ID"]: group["SM"] for group in header["RG"]}
    assert [samples[line.get_tag("RG")] for line in lines] == ["a", "b"]


def test_part_of_a_split_read_keeps_its_parent(tmp_path):
    (tmp_path / "in.fastq").write_text(fastq("a", GENOME[:99], "sample_id=s 1 parent_read_id=p"))
    process_calls("in.fastq", "out.bam", summary="summary.txt")
    assert records("out.bam")[1][0].get_tag("pi") == "p"
    (row,) = csv.DictReader((tmp_path / "summary.txt").read_text().splitlines(), delimiter="\t")
    assert (row["parent_read_id"], row["sample_id"]) == ("p", "s 1")


def test_a_reference_that_has_changed_is_refused(tmp_path):
    (tmp_path / "in.fastq").write_text(fastq("a", GENOME[:900]))
    contigs = f">a\n{GENOME[:3000]}\n", f">b\n{GENOME[3000:6000]}\n"
    (tmp_path / "genome.fa").write_text("".join(contigs))
    process_calls("in.fastq", "out.bam", steps=Steps(reference="genome.fa"))
    (tmp_path / "genome.fa").write_text("".join(contigs[::-1]))
    with pytest.raises(UsageError, match="--reference was"):
        process_calls("in.fastq", "out.bam", steps=Steps(reference="genome.fa"))


def test_no_probability_or_length_is_made_up_for_modified_bases(tmp_path):
    (tmp_path / "in.sam").write_text(
        "a\t4\t*\t0\t0\t*\t*\t0\t0\tACGTAC\t555555\tMM:Z:C+m,1;\n"
        "b\t0\tone\t1\t0\t5H6M\t*\t0\t0\tACGTAC\t555555\tMM:Z:C+m,1;\tML:B:C,9\n"
    )
    process_calls("in.sam", "out.bam")
    assert [{tag for tag, _ in line.tags if tag[0] == "M"} for line in records("out.bam")[1]] == [
        {"MM", "MN"},
        set(),
    ]


def test_a_fastq_keeps_its_words_and_each_run_gets_a_read_group(tmp_path):
    text = fastq("a", GENOME[:99]) + fastq("b", GENOME[:80], MINKNOW.replace("r1", "r2"))
    (tmp_path / "in.fastq").write_text(text + fastq("c", "ACGTN", "").replace("c \n", "c\n"))
    process_calls("in.fastq", "out.fastq", summary="summary.txt")
    assert (tmp_path / "out.fastq").read_text() == (tmp_path / "in.fastq").read_text()
    rows = list(csv.DictReader((tmp_path / "summary.txt").read_text().splitlines(), delimiter="\t"))
    assert [(row["run_id"], row["channel"]) for row in rows] == [
        ("r1", "12"),
        ("r2", "12"),
        ("unknown", "0"),
    ]
    process_calls("in.fastq", "out.bam")
    header, lines = records("out.bam")
    assert [dict(line.tags).get("RG") for line in lines] == [*(g["ID"] for g in header["RG"]), None]


def test_aligned_input_is_turned_back_and_counted_once(tmp_path, caplog):
    (tmp_path / "genome.fa").write_text(f">one\n{GENOME}\n")
    reads = [reverse_complement(GENOME[:900]), GENOME[4000:6000] + GENOME[1000:2000]]
    called(tmp_path / "in.bam", reads)
    steps = Steps(trim=False, reference="genome.fa")
    assert process_calls("in.bam", "aligned.bam", steps=steps).mapped == 2
    assert [line.flag for line in records("aligned.bam")[1]] == [16, 0, 2048]
    process_calls("aligned.bam", "back.bam", steps=UNTRIMMED)
    assert "alignments are not kept" in caplog.text
    assert [dict(line.tags) | {"": line.seq} for line in records("back.bam")[1]] == [
        dict(line.tags) | {"": line.seq} for line in records("in.bam")[1]
    ]


def test_tags_that_do_not_fit_are_left_out_and_others_are_kept(tmp_path, caplog):
    tags = "MM:Z:C+m?,9;\tML:B:C,1\tmv:B:c,5,1\tXa:A:q\tXb:B:f,0.5\tXc:i:4000000000\tch:Z:x"
    (tmp_path / "in.sam").write_text(f"a\t4\t*\t0\t0\t*\t*\t0\t0\tACGTAC\t555555\t{tags}\n")
    process_calls("in.sam", "out.bam")
    (line,) = records("out.bam")[1]
    assert line.to_string().split("\t")[11:] == [*tags.split("\t")[3:], "qs:f:20"]
    assert "MM counts past the end" in caplog.text
    assert "mv is left out" in caplog.text


@pytest.mark.parametrize("name", ["in.bam", "in.fastq.gz"])
@pytest.mark.parametrize("lost_bytes", [28, 9000])
def test_a_file_that_is_cut_short_gives_its_whole_reads(tmp_path, name, lost_bytes):
    path = write_all(called_outcomes([3000] * 60), tmp_path / name)
    # A gzip file may end with any member, so there the cut must fall within one.
    path.write_bytes(path.read_bytes()[: -lost_bytes + ("gz" in name)])
    totals = process_calls(name, "out.fastq")
    assert len(totals.bad_files) == 1
    assert totals.written > (55 if lost_bytes == 28 else 30)


def test_a_folder_of_calls_is_searched_only_for_a_purpose_and_resumes(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "a.fastq.gz").write_bytes(gzip.compress(fastq("a", GENOME[:99]).encode()))
    assert "to take calls as input, name them" in client("run", "-o", "a.bam", status=2).stderr
    command = "run", "--min-qscore", 10, "-o", "run/sorted/"
    client(*command)
    (tmp_path / "run" / "b.fastq").write_text(fastq("b", GENOME[:99], quality="%"))
    assert "2 reads: 1 written (99 bases), 1 filtered" in client(*command).stderr
    assert sorted(path.parent.name for path in tmp_path.rglob("*.bam")) == ["bam_fail", "bam_pass"]


def test_mistakes_are_refused_before_any_work(tmp_path, r9_file):
    (tmp_path / "in.fastq").write_text(fastq("a", "ACGT"))
    (tmp_path / "ids.txt").write_text("a\n")
    for arguments, message in (
        (("-o", "in.fastq", "--force"), "both an input and an output"),
        ((r9_file, "-o", "a.bam"), "give one kind"),
        (("--model", "hac", "-o", "a.bam"), "--model needs signal"),
        (("--reference", "in.fastq", "-o", "a.fastq"), "cannot hold alignments"),
        (("-l", "ids.txt", "--summary", "ids.txt", "--force"), "both an input and an output"),
        (("--report", "report.txt"), "ends in .html"),
    ):
        assert message in client("in.fastq", *arguments, status=2).stderr
    with pytest.raises(UsageError, match="needs signal"):
        process_calls("in.fastq", "a.bam", steps=porecall.Steps(modified_bases="6mA"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids.txt", "in.fastq"]


@needs_real_data
def test_dorados_own_bam_passes_through():
    path = DATA / "r10" / "4khz" / "human_canonical.dorado_hac_v4.0.0.bam"
    process_calls(path, "out.bam", steps=UNTRIMMED, select=Selection(max_reads=9))
    with pysam.AlignmentFile(path, check_sq=False) as file:
        expected = [line for line in file if not line.flag & 0x900][:9]
    for line, wanted in zip(records("out.bam")[1], expected, strict=True):
        assert line.seq == wanted.get_forward_sequence()
        for tag, value in wanted.tags:
            if tag in ("qs", "du"):
                assert line.get_tag(tag) == pytest.approx(value, abs=1e-3)
            elif line.has_tag(tag) or not wanted.is_mapped:
                assert line.get_tag(tag) == value
