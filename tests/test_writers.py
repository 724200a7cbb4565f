import csv
import gzip
import math
import os
import pty
import re
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pysam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outcomes import CARD, HEADER, called_outcomes, uncalled, write_all
from porecall import __version__
from porecall.errors import PorecallError, UsageError
from porecall.readers import read_file
from porecall.reads import Outcome, Record, State
from porecall.writers import Header, OutputOptions, open_output
from porecall.writers.options import plan
from real_data import DATA, ROOT, needs_real_data
from signal_files import RUN

NAMES = ["a.bam", "a.sam", "a.fastq", "a.FQ.GZ", "a.fasta", "a.Fa"]
GROUP_ID = f"{RUN.run_id}_{CARD.name}"


def load(path):
    """Each record's name, bases and, but for FASTA, qualities, as htslib reads them."""
    if path.name.endswith((".bam", ".sam")):
        return [
            (r.query_name, r.query_sequence, list(r.query_qualities)) for r in alignments(path)[1]
        ]
    with pysam.FastxFile(path) as file:
        return [(r.name, r.sequence, r.quality and list(r.get_quality_array())) for r in file]


def alignments(path):
    with pysam.AlignmentFile(path, check_sq=False) as file:
        header = {kind: lines for kind, lines in file.header.to_dict().items() if lines}
        return header, list(file.fetch(until_eof=True))


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def with_call(outcome, **changes):
    (record,) = outcome.records
    return Outcome(outcome.read, (replace(record, call=replace(record.call, **changes)),))


def client(code, **options):
    """Run code in another process, which has `write_all` and `outcomes`."""
    start = "from outcomes import *; outcomes = called_outcomes([50, 60])\n"
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [sys.executable, "-c", start + code]
    return subprocess.run(command, env=environment, timeout=60, **options)


@pytest.mark.parametrize("name", NAMES)
def test_every_format_holds_the_written_calls_in_order(tmp_path, name):
    called = called_outcomes([5, 6, 200_001, 70])
    outcomes = [*called[:2], uncalled(State.FAILED, "broken"), *called[2:]]
    write_all(outcomes, tmp_path / name)
    has_qualities = name.lower() not in ("a.fasta", "a.fa")
    assert load(tmp_path / name) == [
        (r.read_id, r.call.bases, r.call.qualities.tolist() if has_qualities else None)
        for outcome in called
        for r in outcome.records
    ]
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", NAMES)
def test_an_output_without_records_is_valid(tmp_path, name):
    assert load(write_all([], tmp_path / name)) == []


@pytest.mark.parametrize("name", ["a.bam", "a.sam"])
def test_header_and_tags_follow_dorado(tmp_path, name):
    (outcome,) = called_outcomes([4])
    qualities, starts = np.array([10, 20, 30, 40], np.uint8), np.array([10, 15, 30, 35])
    outcome = with_call(outcome, qualities=qualities, starts=starts, end_sample=48)
    header, (record,) = alignments(write_all([outcome], tmp_path / name, emit_moves=True))
    assert header == {
        "HD": {"VN": "1.6", "SO": "unknown"},
        "PG": [
            {"ID": "basecaller", "PN": "porecall", "VN": __version__, "CL": HEADER.command_line}
        ],
        "RG": [
            {
                "ID": GROUP_ID,
                "PU": "FAX00001",
                "PM": "bench",
                "DT": "2024-05-06T07:08:09.123+00:00",
                "PL": "ONT",
                "DS": f"runid={RUN.run_id} basecall_model={CARD.name} experiment_id=experiment_1 "
                "acquisition_start_time=2024-05-06T07:11:30.456+00:00 model_stride=5",
                "LB": "sample_1",
            }
        ],
    }
    assert (record.flag, record.mapping_quality, record.reference_id) == (4, 0, -1)
    tags = dict(record.get_tags())
    assert list(tags.pop("mv")) == [5, 1, 1, 0, 0, 1, 1, 0]
    assert tags == {
        "qs": pytest.approx(-10 * math.log10(0.1111 / 4), 1e-5),
        "du": pytest.approx(48 / 5000),
        "ns": 48,
        "ts": 10,
        "mx": 1,
        "ch": 1,
        "st": "2024-05-06T07:11:32.456+00:00",
        "rn": 100,
        "fn": "reads.pod5",
        "sm": 93.5,
        "sd": 23.25,
        "sv": "pa",
        "dx": 0,
        "RG": GROUP_ID,
        "po": "not_set",
        "er": "signal_positive",
        "me": outcome.read.minknow_events,
    }


@needs_real_data
def test_tags_that_come_from_the_file_equal_those_that_dorado_wrote(tmp_path):
    reads = list(read_file(DATA / "r10/4khz/human_canonical.pod5"))
    call = called_outcomes([50])[0].records[0].call
    outcomes = [Outcome(read, (Record(read.read_id, State.WRITTEN, call),)) for read in reads]
    header = Header(tuple({(read.run, CARD.name): (read.run, CARD) for read in reads}.values()), "")
    ours = alignments(write_all(outcomes, tmp_path / "a.bam", header))
    theirs = alignments(DATA / "r10/4khz/human_canonical.dorado_hac_v4.0.0.bam")

    def facts(header, records):
        # That Dorado, 0.9.0, took ID and DT from the acquisition. Later ones use the protocol run.
        groups = {tuple(group[key] for key in ("PU", "PM", "LB")) for group in header["RG"]}
        tags = "ch", "mx", "rn", "st"
        return groups, {r.query_name: [r.get_tag(tag) for tag in tags] for r in records}

    assert facts(*ours) == facts(*theirs)


@pytest.mark.parametrize("name", ["a.bam", "a.sam"])
def test_extreme_values_still_give_a_valid_record(tmp_path, name):
    card = msgspec.structs.replace(CARD, stride=200, segment_samples=400, overlap_samples=0)
    (outcome,) = called_outcomes([2])
    outcome = with_call(outcome, model=card, starts=np.array([10, 410]), end_sample=610)
    huge = dict.fromkeys(("number", "channel", "start_sample", "minknow_events"), 2**64 - 1)
    outcome = replace(outcome, read=replace(outcome.read, **huge))
    empty = with_call(outcome, bases="", qualities=np.zeros(0, np.uint8), starts=np.zeros(0, int))
    first, second = alignments(write_all([outcome, empty], tmp_path / name, emit_moves=True))[1]
    assert (list(first.get_tag("mv")), first.get_tag("rn")) == ([200, 1, 0, 1], 2**31 - 1)
    assert second.query_length == 0


def test_part_of_a_read_names_its_parent_and_its_place_in_the_signal(tmp_path):
    (outcome,) = called_outcomes([20])
    call = outcome.records[0].call
    call = replace(call, first_sample=5010, end_sample=5300, starts=call.starts + 5000)
    outcome = Outcome(outcome.read, (Record("child", State.WRITTEN, call, offset_samples=5010),))
    (record,) = alignments(write_all([outcome], tmp_path / "a.bam"))[1]
    tags = dict(record.get_tags())
    assert (record.query_name, tags["pi"], tags["rn"]) == ("child", outcome.read.read_id, -1)
    assert (tags["sp"] + tags["ts"], tags["sp"] + tags["ns"]) == (5010, 5300)
    assert tags["st"] == "2024-05-06T07:11:33.458+00:00"


def test_acquisitions_share_a_read_group_but_samples_do_not(tmp_path):
    runs = [RUN, replace(RUN, acquisition_id="second"), replace(RUN, sample_id="sample_2")]
    outcomes = [outcome for run in runs for outcome in called_outcomes([9], run)]
    header = Header(tuple((run, CARD) for run in runs), "")
    found, records = alignments(write_all(outcomes, tmp_path / "a.bam", header))
    samples = {group["ID"]: group["LB"] for group in found["RG"]}
    assert len(found["RG"]) == 2
    assert [samples[r.get_tag("RG")] for r in records] == ["sample_1", "sample_1", "sample_2"]


def test_fastq_headers_are_minknow_words_by_default(tmp_path):
    (outcome,) = called_outcomes([9])
    name, *words = write_all([outcome], tmp_path / "a.fastq").read_text().split("\n")[0].split(" ")
    assert name == f"@{outcome.read.read_id}"
    assert dict(word.split("=") for word in words) == {
        "runid": RUN.run_id,
        "read": "100",
        "ch": "1",
        "start_time": "2024-05-06T07:11:32.456+00:00",
        "flow_cell_id": "FAX00001",
        "protocol_group_id": "experiment_1",
        "sample_id": "sample_1",
        "parent_read_id": outcome.read.read_id,
        "basecall_model_version_id": CARD.name,
    }


@pytest.mark.parametrize("options", [{"fastq_tags": True}, {"emit_moves": True}])
def test_fastq_tags_are_those_of_sam(tmp_path, options):
    outcomes = called_outcomes([9])
    fastq = write_all(outcomes, tmp_path / "a.fastq", **options).read_text().splitlines()[0]
    sam = write_all(outcomes, tmp_path / "a.sam", emit_moves="emit_moves" in options).read_text()
    assert fastq.split("\t")[1:-3] == sam.splitlines()[-1].split("\t")[11:]
    assert [tag[:2] for tag in fastq.split("\t")[-3:]] == ["PU", "DT", "DS"]


def test_the_summary_accounts_for_every_record(tmp_path):
    written, poor = called_outcomes([100, 30])
    poor = Outcome(poor.read, (replace(poor.records[0], state=State.FILTERED, reason="poor"),))
    outcomes = [written, poor, uncalled(State.FAILED, "bad\tsignal\n")]
    assert len(load(write_all(outcomes, tmp_path / "a.bam", summary=tmp_path / "s.txt"))) == 1
    table = rows(tmp_path / "s.txt")
    keys = "state", "reason", "passes_filtering", "sequence_length_template"
    assert [[row[key] for key in keys] for row in table] == [
        ["written", "-", "TRUE", "100"],
        ["filtered", "poor", "FALSE", "30"],
        ["failed", "bad%09signal%0A", "FALSE", "0"],
    ]
    assert [row["read_id"] for row in table] == [outcome.read.read_id for outcome in outcomes]
    keys = "start_time", "duration", "template_start", "template_duration", "num_events_template"
    assert [float(table[0][key]) for key in keys] == [2, 0.202, 2.002, 0.2, 200]


AWKWARD = "\t\n\r\0 \"'=@+-%é中\x85\u2028\udcff\ud800a"


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*AWKWARD, "x" * 300]), max_size=6).map("".join))
def test_text_from_files_never_breaks_a_header_record_or_table(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("text")
    run = replace(RUN, **{key: text for key, value in vars(RUN).items() if isinstance(value, str)})
    (outcome,) = called_outcomes([9], run)
    read = replace(outcome.read, read_id=text, file_name=text, end_reason=text, pore_type=text)
    outcomes = [Outcome(read, (replace(outcome.records[0], read_id=text, reason=text),))] * 2
    header, summary = Header(((run, CARD),), text), folder / "s.txt"
    names = set()
    for name in ("a.bam", "a.sam", "a.fasta", "a.fastq"):
        first, second = load(
            write_all(outcomes, folder / name, header, summary=summary, force=True)
        )
        names |= {first[0], second[0]}
    assert len(names) == 1
    for name in ("a.bam", "a.sam"):
        found, records = alignments(folder / name)
        assert [len(group) for group in found["RG"]] == [7]
        assert records[0].get_tag("RG") == found["RG"][0]["ID"]
    assert re.fullmatch(r"[ -~\t\n]+", (folder / "a.sam").read_text())
    words = (folder / "a.fastq").read_text().splitlines()[0].split()[1:]
    assert [word.count("=") for word in words] == [1] * 9
    assert len(summary.read_text().splitlines()) == 3
    for row in rows(summary):
        assert len(row) == 22
        assert all(cell == "-" or cell[0] not in "=+-@" for cell in row.values())


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("calls.txt", {}, "cannot tell the format"),
        ("calls.gz", {}, "cannot tell the format"),
        ("calls.bam.gz", {}, "compressed already"),
        ("calls.bam", {"emit": "fastq"}, "contradicts"),
        ("calls.bam", {"fastq_tags": True}, "needs FASTQ"),
        ("old.bam", {}, "old.bam exists; give --force"),
        ("calls.bam", {"summary": "old.bam"}, "old.bam exists"),
        ("calls.bam", {"summary": "./calls.bam"}, "cannot both"),
        ("calls.bam", {"summary": "calls.bam.partial"}, "cannot both"),
        ("calls.bam", {"summary": "link", "force": True}, "cannot both"),
        ("-", {"summary": "-"}, "cannot both"),
        ("calls.bam", {"summary": "reads.POD5", "force": True}, "signal file"),
        ("missing/calls.bam", {}, "no folder"),
        ("old.bam/calls.bam", {}, "Not a directory"),
        ("/proc/calls.bam", {}, "cannot write"),
        ("x" * 250 + ".bam", {}, "too long"),
        ("calls.bam", {"summary": "."}, "is a folder"),
        ("", {}, "is empty"),
    ],
)
def test_wrong_outputs_are_refused_before_any_work(tmp_path, monkeypatch, path, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.bam").write_text("precious")
    (tmp_path / "link").symlink_to("calls.bam")
    with pytest.raises(UsageError, match=cause):
        plan(OutputOptions(path, **options)).check()
    with pytest.raises(UsageError, match=cause):
        write_all([], path, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "old.bam"]
    assert (tmp_path / "old.bam").read_text() == "precious"


def stop_early(options, committed, uncommitted=()):
    states = []
    opened = open_output(plan(options), HEADER, record=states.append)
    with pytest.raises(KeyboardInterrupt), opened as output:  # noqa: PT012
        for outcome in committed:
            output.write(outcome)
            output.commit()
        for outcome in uncommitted:
            output.write(outcome)
        raise KeyboardInterrupt
    return states


def test_force_replaces_a_file_only_with_a_finished_one(tmp_path):
    path = tmp_path / "a.bam"
    path.write_text("precious")
    stop_early(OutputOptions(path, summary=tmp_path / "s.txt", force=True), [])
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "precious")]
    assert len(load(write_all(called_outcomes([9]), path, force=True))) == 1


@pytest.mark.parametrize("name", ["a.bam", "a.sam", "a.fastq.gz"])
def test_an_unfinished_file_stands_at_its_last_commit_and_can_be_extended(tmp_path, name):
    outcomes = called_outcomes([50, 90_000, 300_000])
    path, summary = tmp_path / name, tmp_path / "s.txt"
    options = OutputOptions(path, summary=summary)
    states = stop_early(options, outcomes[:2], outcomes[2:])
    assert {file.name: file.stat().st_size for file in tmp_path.iterdir()} == {
        f"{name}.partial": states[-1].extents["calls"].length,
        "s.txt.partial": states[-1].extents["summary"].length,
    }
    assert len(rows(tmp_path / "s.txt.partial")) == 2
    with open_output(plan(options), HEADER, states) as output:
        output.write(outcomes[2])
    assert [record[0] for record in load(path)] == [outcome.read.read_id for outcome in outcomes]


def test_two_clients_cannot_share_an_output_and_a_dead_one_holds_no_lock(tmp_path):
    die = "with open_output(plan(OutputOptions('a.bam')), HEADER) as o: o.commit(); os._exit(9)"
    assert client(f"import os\n{die}", cwd=tmp_path).returncode == 9
    assert [path.name for path in tmp_path.iterdir()] == ["a.bam.partial"]
    with open_output(plan(OutputOptions(tmp_path / "a.bam")), HEADER) as output:
        output.write(called_outcomes([9])[0])
        output.commit()
        second = client("write_all(outcomes, 'a.bam', force=True)", cwd=tmp_path)
        assert b"UsageError: another client is writing a.bam" in second.stderr
    assert len(load(tmp_path / "a.bam")) == 1


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    path = tmp_path / "a.sam"
    with (
        pytest.raises(PorecallError, match="appeared"),
        open_output(plan(OutputOptions(path)), HEADER),
    ):
        path.write_text("precious")
    assert path.read_text() == "precious"
    assert (tmp_path / "a.sam.partial").read_text().startswith("@HD")


def test_a_full_disk_names_the_file_and_leaves_it_at_its_last_commit(tmp_path):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
with open_output(plan(OutputOptions("a.fastq")), HEADER) as output:
    output.write(outcomes[0])
    output.commit()
    output.write(called_outcomes([9000])[0])
"""
    assert b"File too large: 'a.fastq'" in client(code, cwd=tmp_path).stderr
    (path,) = tmp_path.iterdir()
    assert (path.name, len(path.read_text().splitlines())) == ("a.fastq.partial", 4)


def test_output_goes_through_a_link(tmp_path):
    (tmp_path / "a.bam").symlink_to("stored")
    assert len(load(write_all(called_outcomes([9]), tmp_path / "a.bam"))) == 1
    assert (tmp_path / "a.bam").is_symlink()


def test_devices_and_named_pipes_are_written_in_place(tmp_path):
    write_all(called_outcomes([9]), os.devnull, summary=os.devnull)
    pipe = tmp_path / "a.fastq.gz"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_all(called_outcomes([9]), pipe)
        assert gzip.decompress(reader.read()).count(b"\n") == 4
    assert pipe.is_fifo()


def test_stdout_is_bam_in_a_file_uncompressed_bam_in_a_pipe_and_sam_on_a_terminal(tmp_path):
    with (tmp_path / "a.bam").open("wb") as file:
        client("write_all(outcomes, '/dev/stdout')", stdout=file)
    assert len(load(tmp_path / "a.bam")) == 2
    piped = client("write_all(outcomes, '-')").stdout
    plain = gzip.decompress((tmp_path / "a.bam").read_bytes())
    assert plain[-100:] in piped
    assert gzip.decompress(piped) == plain

    screen, terminal = pty.openpty()
    client("write_all(outcomes, '-')", stdout=terminal)
    assert os.read(screen, 6) == b"@HD\tVN"
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("emit", ["sam", "fastq"])
def test_stdout_takes_the_format_asked_for(tmp_path, capfdbinary, emit):
    outcomes = called_outcomes([50])
    write_all(outcomes, "-", emit=emit)
    assert capfdbinary.readouterr().out == write_all(outcomes, tmp_path / f"a.{emit}").read_bytes()
