"""A job that stops surveying single-read FAST5 files early writes what a whole survey gives."""

import shutil
from dataclasses import replace

import pysam
import pytest

import porecall
from porecall import job, readers
from porecall.errors import UsageError
from processes import client
from signal_files import RUN, noise_reads, write_fast5

#: They share a run id, so the order in which they are met decides their read groups.
SECOND, THIRD = (replace(RUN, sample_id=name) for name in ("second", "third"))
UNSERVED = replace(RUN, flow_cell_code="FLO-MIN004RA", kit="SQK-RNA004", sample_rate_hz=4000)


@pytest.fixture
def caller(server, monkeypatch):
    for module in job, readers:
        monkeypatch.setattr(module, "BRIEF_FILES", 2)
    with porecall.Basecaller(server=server.address) as opened:
        yield opened


def folder_of(runs, folder):
    folder.mkdir()
    for at, (read, run) in enumerate(zip(noise_reads([600] * len(runs)), runs, strict=True)):
        write_fast5(folder / f"{at:03}.fast5", [replace(read, run=run)], single=True)
    return folder


def contents(path):
    with pysam.AlignmentFile(path, check_sq=False) as file:
        return file.header["RG"], [record.to_string() for record in file]


@pytest.mark.parametrize("is_archive", [False, True])
def test_late_runs_and_bad_files_end_as_after_a_whole_survey(
    caller, tmp_path, monkeypatch, is_archive
):
    source = folder_of([RUN, RUN, RUN, THIRD, UNSERVED, RUN, SECOND, THIRD], tmp_path / "in")
    (source / "005.fast5").write_text("damaged")
    source = shutil.make_archive(source, "gztar", source) if is_archive else source
    expected = set()
    brief = caller.call_files(source, tmp_path / "a.bam", progress=lambda _, n: expected.add(n))
    assert expected == {None if is_archive else 8}
    for module in job, readers:
        monkeypatch.setattr(module, "BRIEF_FILES", 100)
    assert caller.call_files(source, tmp_path / "b.bam") == brief
    assert (brief.written, brief.failed.total(), len(brief.bad_files)) == (6, 1, 1)
    assert contents(tmp_path / "a.bam") == contents(tmp_path / "b.bam")
    assert len(contents(tmp_path / "a.bam")[0]) == 3


def test_a_job_stopped_after_a_late_run_resumes_to_the_same_output(caller, tmp_path, monkeypatch):
    def stop(totals, _):
        if totals.reads == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(job, "_COMMIT_S", 0)
    source = folder_of([RUN, RUN, THIRD, RUN, RUN, RUN, RUN, SECOND, THIRD], tmp_path / "in")
    with pytest.raises(KeyboardInterrupt):
        caller.call_files(source, tmp_path / "a.bam", progress=stop)
    caller.call_files(source, tmp_path / "a.bam")
    caller.call_files(source, tmp_path / "b.bam")
    assert contents(tmp_path / "a.bam") == contents(tmp_path / "b.bam")


def test_a_job_is_refused_only_if_no_file_has_a_model(caller, tmp_path):
    with pytest.raises(UsageError, match="no model"):
        caller.call_files(folder_of([UNSERVED] * 4, tmp_path / "none"), tmp_path / "a.bam")
    totals = caller.call_files(
        folder_of([*[UNSERVED] * 4, RUN], tmp_path / "in"), tmp_path / "a.bam"
    )
    assert (totals.written, totals.failed.total()) == (1, 4)


def test_every_shard_has_the_same_read_groups(caller, tmp_path):
    source = folder_of([RUN, RUN, THIRD, SECOND], tmp_path / "in")
    for shard in 0, 1:
        select = porecall.Selection(shard=f"{shard}/2")
        caller.call_files(source, tmp_path / f"{shard}.bam", select=select)
    first, second = (contents(tmp_path / f"{shard}.bam")[0] for shard in (0, 1))
    assert (first, len(first)) == (second, 3)


def test_a_pipe_gets_every_run_in_its_header(server, tmp_path):
    source = folder_of([*[RUN] * (job.BRIEF_FILES + 1), SECOND], tmp_path / "in")
    sam = client(source, "-o", "-", "--emit-sam", "--server", server.address).stdout
    assert sam.count("@RG\t") == 2


def test_calls_of_a_late_run_in_the_output_folder_are_replaced_only_by_force(
    caller, tmp_path, monkeypatch
):
    monkeypatch.setattr(job, "_COMMIT_S", 0)
    source, output = folder_of([RUN, RUN, RUN, SECOND], tmp_path / "in"), f"{tmp_path}/out/"
    caller.call_files(source / "003.fast5", output)
    (tmp_path / "out/porecall.journal").unlink()
    (earlier,) = tmp_path.rglob("*.bam")
    before = earlier.stat().st_ino
    for _ in range(2):
        with pytest.raises(UsageError, match="give --force"):
            caller.call_files(source, output)
    assert earlier.stat().st_ino == before
    assert caller.call_files(source, output, force=True).written == 4
    assert sum(len(contents(path)[1]) for path in tmp_path.rglob("*.bam")) == 4
