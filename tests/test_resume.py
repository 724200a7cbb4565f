"""Stopping a job and running it again."""

import csv
import os
import random
import shutil
from dataclasses import replace

import pysam
import pytest
from hypothesis import given
from hypothesis import strategies as st

import porecall
from dorado_models import R10_HAC, write_dorado_model
from faults import FAULTS, results, run_campaign
from porecall import job
from porecall.journal import Journal
from porecall.read_ids import IdSet, digest
from porecall.readers import read_file
from porecall.writers.destinations import File
from porecall_export.dorado import import_model
from processes import Server, client
from real_data import ROOT
from signal_files import RUN, noise_reads, write_blow5, write_fast5, write_pod5

OTHER_RUN = replace(RUN, run_id="other-run", acquisition_id="other", sample_id="sample_2")


@pytest.fixture(autouse=True)
def _in_own_folder_committing_every_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "_COMMIT_S", 0)
    (tmp_path / "in").mkdir()
    write_pod5(tmp_path / "in" / "a.pod5", noise_reads([900, 20, 1500, 800]))
    write_blow5(tmp_path / "in" / "b.blow5", noise_reads([700, 2500, 600], seed=1))


@pytest.fixture(scope="module")
def caller(server):
    with porecall.Basecaller(server=server.address) as caller:
        yield caller


def stop_after(count, caller, name, **options):
    """Interrupt a job as it delivers a read, which is then not yet committed."""

    def interrupt(totals, expected):
        if totals.reads > count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        caller.call_files("in", name, progress=interrupt, **options)


def names(path):
    with pysam.AlignmentFile(path, check_sq=False) as file:
        groups = {group["ID"] for group in file.header["RG"]}
        records = list(file.fetch(until_eof=True))
    assert {record.get_tag("RG") for record in records} <= groups
    return [record.query_name for record in records]


@pytest.mark.parametrize("name", ["a.bam", "a.sam", "a.fastq", "a.fastq.gz", "a.fasta", "folder/"])
def test_a_job_stopped_after_every_read_ends_as_an_undisturbed_one(tmp_path, caller, name):
    for place in "calm", "rough":
        (tmp_path / place).mkdir()
    expected = caller.call_files("in", f"calm/{name}", summary="calm/summary.txt")
    for _ in range(6):
        stop_after(1, caller, f"rough/{name}", summary="rough/summary.txt")
        assert not list(tmp_path.glob("rough/summary.txt"))
    called = []
    options = {"summary": "rough/summary.txt", "progress": lambda *_: called.append(1)}
    assert caller.call_files("in", f"rough/{name}", **options) == expected
    assert (len(called), expected.reads, expected.written) == (1, 7, 6)
    assert results(tmp_path / "rough", name) == results(tmp_path / "calm", name)


@pytest.mark.parametrize("name", ["a.bam", "folder/"])
def test_a_crash_at_any_step_of_finishing_or_mending_a_header_loses_nothing(
    tmp_path, caller, monkeypatch, name
):
    """Every sync and rename of a job that finishes, gains a run and finishes again is a step."""
    monkeypatch.setattr(job, "_COMMIT_S", 99)
    late = write_pod5(tmp_path / "c.pod5", noise_reads([900], OTHER_RUN, seed=2))
    steps = [0]

    def crashing(real):
        def step(*arguments):
            steps[0] -= 1
            if steps[0] == 0:
                raise KeyboardInterrupt
            return real(*arguments)

        return step

    def run(place, crash_at):
        steps[0] = crash_at
        (tmp_path / place).mkdir()
        (tmp_path / "in" / "c.pod5").unlink(missing_ok=True)
        for _ in range(2):
            try:
                caller.call_files("in", f"{place}/{name}", summary=f"{place}/summary.txt")
            except KeyboardInterrupt:
                caller.call_files("in", f"{place}/{name}", summary=f"{place}/summary.txt")
            shutil.copy2(late, "in")
        assert (
            len([read for path in (tmp_path / place).rglob("*.bam") for read in names(path)]) == 7
        )
        records, summary = results(tmp_path / place, name)
        return sorted(records), summary

    monkeypatch.setattr(os, "fsync", crashing(lambda descriptor: None))
    monkeypatch.setattr(os, "replace", crashing(os.replace))
    monkeypatch.setattr(File, "abandon", lambda self, _: self._file.close())  # As a kill would.
    expected, count = run("calm", 0), -steps[0]
    assert count > 20
    for step in range(1, count + 1):
        assert run(f"crash{step}", step) == expected, step


@pytest.mark.parametrize("victim", ["a.bam.partial", "summary.txt.partial", ".a.bam.journal"])
def test_any_damage_to_unfinished_files_costs_only_time(tmp_path, caller, victim):
    caller.call_files("in", "a.bam", summary="summary.txt")
    expected, rng = results(tmp_path, "a.bam"), random.Random(0)
    for _ in range(15):
        for name in "a.bam", "summary.txt":
            (tmp_path / name).unlink()
        stop_after(5, caller, "a.bam", summary="summary.txt")
        data = (tmp_path / victim).read_bytes()
        at = rng.randrange(len(data))
        rest = rng.choice([b"", bytes(len(data)), bytes([data[at] ^ 1]) + data[at + 1 :]])
        (tmp_path / victim).write_bytes(data[:at] + rest)
        caller.call_files("in", "a.bam", summary="summary.txt")
        assert results(tmp_path, "a.bam") == expected


def test_finished_output_is_left_alone_by_the_same_command_and_refused_to_another(tmp_path, server):
    command = "in", "--server", server.address, "-o", "a.bam"
    client(*command)
    before = [(path, path.stat().st_mtime_ns) for path in tmp_path.iterdir()]
    log = client(*command, "--retry-for", 9).stderr
    assert "nothing new" in log
    assert "7 reads: 6 written" in log
    log = client(*command, "--emit-moves", status=2).stderr
    assert "a.bam exists, and --emit-moves was not given for it, but is given now" in log
    assert [(path, path.stat().st_mtime_ns) for path in tmp_path.iterdir()] == before
    assert "nothing new" not in client(*command, "--force").stderr


def test_output_that_someone_else_has_changed_or_removed_is_not_taken_for_done(tmp_path, caller):
    caller.call_files("in", "a.fastq")
    whole = (tmp_path / "a.fastq").read_bytes()
    (tmp_path / "a.fastq").write_bytes(whole + b"precious")
    with pytest.raises(porecall.UsageError, match="has been changed since; give --force"):
        caller.call_files("in", "a.fastq")
    (tmp_path / "a.fastq").unlink()
    caller.call_files("in", "a.fastq")
    assert (tmp_path / "a.fastq").read_bytes() == whole


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("in", {"summary": "s.txt"}, "--summary was not given"),
        ("in/a.pod5", {}, "its input also had .*/in;"),
        (["in", "in/a.pod5"], {}, "its input did not have .*a.pod5"),
    ],
)
def test_changed_options_are_refused_by_name(caller, inputs, options, message):
    stop_after(2, caller, "a.bam")
    with pytest.raises(porecall.UsageError, match=f"a.bam is unfinished, and {message}"):
        caller.call_files(inputs, "a.bam", **options)
    assert caller.call_files(inputs, "a.bam", force=True, **options).ok


def test_force_does_not_throw_away_the_same_jobs_progress(tmp_path, caller):
    (tmp_path / "a.bam").write_text("old")
    stop_after(5, caller, "a.bam", force=True)
    called = []
    caller.call_files("in", "a.bam", force=True, progress=lambda *_: called.append(1))
    assert (len(called), len(names("a.bam"))) == (2, 6)


def test_a_resumed_job_keeps_its_model_and_refuses_a_changed_one(tmp_path, store, caller):
    for name in "kept.sam", "refused.sam":
        stop_after(2, caller, name)
    folder, newer = shutil.copytree(store, tmp_path / "store"), R10_HAC.replace("5.0.0", "5.2.0")
    for name in newer, R10_HAC:
        write_dorado_model(tmp_path / name, seed=1)
    import_model(tmp_path / newer, folder)
    write_pod5(tmp_path / "in" / "c.pod5", noise_reads([900], OTHER_RUN, seed=2))
    with Server("--models", folder) as server:
        client("in", "--server", server.address, "-o", "kept.sam")
        assert len(names("kept.sam")) == 7
        assert newer not in (tmp_path / "kept.sam").read_text()
        import_model(tmp_path / R10_HAC, folder)
        log = client("in", "--server", server.address, "-o", "refused.sam", status=2).stderr
    assert f"its model, {R10_HAC}, has another fingerprint now" in log


def test_running_again_adds_the_reads_of_mended_files_once(tmp_path, caller):
    reads = noise_reads([900] * 5, OTHER_RUN, seed=2)
    whole = {
        tmp_path / "in" / "b.blow5": (tmp_path / "in" / "b.blow5").read_bytes(),
        tmp_path / "in" / "c.pod5": write_pod5(tmp_path / "c.pod5", reads).read_bytes(),
    }
    for path, data in whole.items():
        path.write_bytes(data[:-300])
    write_pod5(tmp_path / "in" / "d.pod5", [replace(noise_reads([900], seed=3)[0], pa_scale=0)])
    for _ in range(2):
        totals = caller.call_files("in", "a.bam", summary="s.txt")
        assert (totals.reads, totals.failed.total(), len(totals.bad_files)) == (7, 1, 2)
    for path, data in whole.items():
        path.write_bytes(data)
    write_pod5(tmp_path / "d.pod5", noise_reads([900], seed=3)).replace("in/d.pod5")
    totals = caller.call_files("in", "a.bam", summary="s.txt")
    assert (totals.ok, totals.reads, totals.filtered) == (True, 13, {"too short": 1})
    assert len(set(names("a.bam"))) == len(names("a.bam")) == totals.written == 12
    rows = csv.DictReader((tmp_path / "s.txt").read_text().splitlines(), delimiter="\t")
    assert sorted(row["state"] for row in rows) == ["failed", "filtered", *["written"] * 12]


def test_a_file_that_goes_away_half_called_is_reported(tmp_path, caller):
    stop_after(2, caller, "a.bam")
    (tmp_path / "in" / "a.pod5").unlink()
    (message,) = caller.call_files("in", "a.bam").bad_files
    assert "a.pod5: the file went away after 2 of its reads" in message


def test_a_read_id_met_twice_is_written_once_and_counted(tmp_path, caller):
    shutil.copy("in/a.pod5", "in/copy.pod5")
    stop_after(8, caller, "a.bam")
    totals = caller.call_files("in", "a.bam")
    assert (totals.ok, totals.filtered["its read id was met before"]) == (True, 4)
    assert len(set(names("a.bam"))) == len(names("a.bam")) == 6


@pytest.mark.parametrize("name", ["a.bam", "folder/"])
def test_two_clients_cannot_share_an_output(server, caller, name):
    logs = []

    def intrude(totals, expected):
        if totals.reads == 1:
            logs.append(client("in", "--server", server.address, "-o", name, "--force", status=2))

    assert caller.call_files("in", name, progress=intrude).written == 6
    assert f"another client is writing {name}" in logs[0].stderr


def test_a_folder_has_minknows_layout_whatever_the_metadata_says(tmp_path, caller):
    text = "../..\t/é\n"
    odd = replace(RUN, run_id=text, acquisition_id="..", sample_id="..", experiment_id="/etc")
    write_pod5(tmp_path / "in" / "c.pod5", noise_reads([900], replace(odd, flow_cell_id=text), 2))
    caller.call_files("in", "out/", emit="fastq")
    caller.call_files("in", "bam/")
    safe, usual = sorted(path.relative_to(tmp_path).parts for path in tmp_path.glob("out/**/*.gz"))
    run_folder = "experiment_1", "sample_1", "20240506_0708_0_FAX00001_5f0c1c52"
    assert usual == ("out", *run_folder, "fastq_pass", "FAX00001_pass_5f0c1c52_9b1e44c0_0.fastq.gz")
    assert (len(safe), safe[:3]) == (6, ("out", "_etc", "__"))
    assert sorted(len(names(path)) for path in tmp_path.glob("bam/*/*/*/bam_pass/*.bam")) == [1, 6]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bam", "in", "out"]


def test_a_folders_finished_files_may_be_moved_away_but_are_never_overwritten(tmp_path, caller):
    caller.call_files("in", "out/")
    (first,) = tmp_path.glob("out/**/*.bam")
    first.rename("first.bam")
    write_pod5(tmp_path / "in" / "c.pod5", noise_reads([900], seed=2))
    assert caller.call_files("in", "out/").written == 7
    (second,) = tmp_path.glob("out/**/*.bam")
    assert (second.name[-6:], len(names(second))) == ("_1.bam", 1)
    (tmp_path / "out" / "porecall.journal").unlink()
    with pytest.raises(porecall.UsageError, match="exists; give --force"):
        caller.call_files("in", "out/")


def test_a_folder_loses_no_file_before_force_has_a_new_one(tmp_path, caller):
    caller.call_files("in", "out/")
    (first,) = tmp_path.glob("out/**/*.bam")
    (stranger := first.with_name(first.name.replace("_0.", "_7."))).write_text("precious")
    caller.call_files("in", "out/")
    stop_after(3, caller, "out/", force=True)
    assert (len(names(first)), stranger.read_text()) == (6, "precious")
    caller.call_files("in", "out/", force=True)
    assert list(tmp_path.glob("out/**/*.bam*")) == [first]


def test_input_that_is_reached_another_way_or_renamed_is_counted_once(tmp_path, caller):
    stop_after(2, caller, "a.bam", summary="s.txt")
    (tmp_path / "link").symlink_to("in")
    (tmp_path / "in" / "a.pod5").rename("in/renamed.pod5")
    for name in "link", f"../{tmp_path.name}/in":
        totals = caller.call_files(name, "a.bam", summary="s.txt")
        assert (totals.ok, totals.reads, len(names("a.bam"))) == (True, 7, 6)
    assert (tmp_path / "s.txt").read_text().count("\n") == 1 + 7


@pytest.mark.parametrize(
    ("name", "lost", "summary", "message"),
    [
        ("a.bam", ".a.bam.journal", "s.txt", "with no journal"),
        ("a.bam", "s.txt.partial", "s.txt", "s.txt.partial is missing"),
        ("out/", "s.txt.partial", "s.txt", "s.txt.partial is missing"),
        ("a.bam", "nothing", os.devnull, "--summary was"),
    ],
)
def test_unfinished_work_is_not_thrown_away_unasked(tmp_path, caller, name, lost, summary, message):
    stop_after(3, caller, name, summary="s.txt")
    (tmp_path / lost).unlink(missing_ok=True)
    for _ in range(2):
        with pytest.raises(porecall.UsageError, match=message):
            caller.call_files("in", name, summary=summary)
    assert caller.call_files("in", name, summary=summary, force=True).written == 6


def test_an_output_cannot_be_a_link_to_signal(tmp_path, caller):
    (tmp_path / "a.bam").symlink_to("in/a.pod5")
    with pytest.raises(porecall.UsageError, match="a signal file"):
        caller.call_files("in", "a.bam", force=True)


def test_a_journal_of_a_later_release_is_refused(tmp_path, caller):
    stop_after(2, caller, "a.bam")
    journal = tmp_path / ".a.bam.journal"
    journal.write_bytes(journal.read_bytes().replace(b"journal 1", b"journal 2"))
    with pytest.raises(porecall.UsageError, match="format version 2; upgrade"):
        caller.call_files("in", "a.bam")


def test_a_journal_of_format_1_still_opens(tmp_path):
    stored = shutil.copy(ROOT / "tests" / "stored" / "journal-1", tmp_path)
    journal = Journal(tmp_path / stored, "a.bam")
    journal.close()
    (state,) = journal.commits[-1].entries.files.values()
    assert (len(journal.commits), state.position, state.totals.filtered) == (4, 3, {"too short": 1})
    assert journal.commits[0].groups[0].run == RUN


@pytest.mark.parametrize(
    ("write", "name"), [(write_pod5, "a.pod5"), (write_blow5, "a.blow5"), (write_fast5, "a.fast5")]
)
def test_every_reader_can_skip_reads(tmp_path, write, name):
    path = write(tmp_path / name, noise_reads([9] * (2100 if write is write_pod5 else 3)))
    ids = [read.read_id for read in read_file(path)]
    for skip in 1, min(1000, len(ids)), len(ids) - 1, len(ids):
        assert [read.read_id for read in read_file(path, skip)] == ids[skip:]


@given(st.sets(st.text()), st.sets(st.text()))
def test_a_set_of_ids_holds_just_what_was_added_also_when_reloaded(added, others):
    ids = IdSet()
    for read_id in added:
        ids.add(digest(read_id))
    for each in ids, IdSet(ids.take_new()):
        assert {read_id for read_id in added | others if digest(read_id) in each} == added


def test_a_short_campaign_of_faults(tmp_path):
    (folder := tmp_path / "campaign").mkdir()
    done = run_campaign(folder, len(FAULTS), seed=1, jobs=[("a.bam", False)])
    assert done.keys() == set(FAULTS)
