"""--shard, --read-ids and --max-reads."""

from pathlib import Path

import pytest

import porecall
from porecall import Selection, Steps, UsageError, job
from porecall.journal import Group
from porecall.readers import read_file
from porecall.steps.selection import Selector
from processes import client, fastq_records
from signal_files import noise_reads, write_blow5, write_fast5, write_pod5

READS = noise_reads([900] * 36)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    write_pod5(tmp_path / "in" / "a.pod5", READS[:12])
    write_blow5(tmp_path / "in" / "b.blow5", READS[12:24])
    write_fast5(tmp_path / "in" / "c.fast5", READS[24:])


@pytest.fixture(scope="module")
def caller(server):
    with porecall.Basecaller(server=server.address) as caller:
        yield caller


def with_stops(caller, output, monkeypatch, **options):
    """Stop the job after every second read, until it ends."""
    monkeypatch.setattr(job, "_COMMIT_S", 0)

    def interrupt(totals, expected):
        if totals.reads > 2:
            raise KeyboardInterrupt

    while True:
        try:
            return caller.call_files("in", output, progress=interrupt, **options)
        except KeyboardInterrupt:
            continue


def test_three_shards_hold_exactly_the_unsharded_records(tmp_path, caller, server, monkeypatch):
    caller.call_files("in", "all.fastq")
    client("in", "--server", server.address, "--shard", "0/3", "-o", "0.fastq")
    with_stops(caller, "1.fastq", monkeypatch, select=Selection("1/3"))
    regrouped = write_pod5(tmp_path / "regrouped.pod5", READS[::-1])
    caller.call_files(regrouped, "2.fastq", select=Selection("2/3"))
    shards = [fastq_records(f"{index}.fastq") for index in range(3)]
    assert all(shards)
    assert sorted(record for shard in shards for record in shard) == sorted(
        fastq_records("all.fastq")
    )


def test_a_reads_shard_never_changes_and_ignores_letter_case():
    ids = [f"{number:08x}-0000-4000-8000-00000000abcd" for number in range(12)]
    shards = [1, 2, 1, 2, 2, 0, 0, 1, 2, 1, 2, 1]
    for form in str.lower, str.upper:
        keeps = [Selector(Selection(f"{index}/3")).keep for index in range(3)]
        assert [[keep(form(one)) for keep in keeps].index(True) for one in ids] == shards


def test_the_signal_of_other_shards_is_not_decoded(monkeypatch):
    decoded = []
    monkeypatch.setattr("lib_pod5.decompress_signal", lambda *_: decoded.append(1))
    kept = list(read_file("in/a.pod5", 0, Selector(Selection("0/3")).keep))
    assert 0 < len(decoded) == len(kept) < 12


@pytest.mark.parametrize("text", ["3/3", "1", "-1/2", "0/0", "a/b", "", "/4"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(UsageError, match="I from 0 to N-1"):
        Selector(Selection(text))


def test_listed_reads_are_taken_and_absent_ones_are_reported(tmp_path, caller, caplog):
    wanted = [read.read_id for read in READS[::7]]
    absent = "ffffffff-0000-4000-8000-00000000abcd"
    (tmp_path / "ids.txt").write_text("\r\n".join([*map(str.upper, wanted), absent]))
    totals = caller.call_files("in", "a.fastq", select=Selection(read_ids="ids.txt"))
    assert totals.reads == len(wanted)
    assert sorted(record[0] for record in fastq_records("a.fastq")) == sorted(wanted)
    assert f"lacks 1 of --read-ids, such as '{absent}'" in caplog.text
    (tmp_path / "ids.txt").write_text(wanted[0])
    with pytest.raises(UsageError, match="--read-ids was"):
        caller.call_files("in", "a.fastq", select=Selection(read_ids="ids.txt"))


def test_max_reads_holds_across_stops_and_reruns(caller, monkeypatch):
    select = Selection(max_reads=15)
    assert with_stops(caller, "a.fastq", monkeypatch, select=select).reads == 15
    assert caller.call_files("in", "a.fastq", select=select).reads == 15
    caller.call_files("in", "all.fastq")
    assert fastq_records("a.fastq") == fastq_records("all.fastq")[:15]


def test_a_job_from_back_then_goes_on_with_a_dorado_folder(dorado_folder, monkeypatch):
    """Its import had another card, and so another fingerprint."""
    monkeypatch.setattr(job, "_COMMIT_S", 0)
    with porecall.Basecaller(dorado_folder) as caller:
        with monkeypatch.context() as released:
            released.setattr(Steps, "settings", lambda self: {})
            released.setattr("porecall.calling.Group", lambda run, name, _: Group(run, name, "old"))
            with pytest.raises(ZeroDivisionError):
                caller.call_files("in", "a.bam", progress=lambda totals, _: 1 / (3 - totals.reads))
        assert caller.call_files("in", "a.bam").reads == 36


def test_a_job_from_before_the_steps_goes_on_without_them(caller, monkeypatch):
    chains = []
    monkeypatch.setattr(job, "_COMMIT_S", 0)
    with monkeypatch.context() as released:
        released.setattr(Steps, "settings", lambda self: {})
        with pytest.raises(ZeroDivisionError):
            caller.call_files("in", "a.sam", progress=lambda totals, _: 1 / (3 - totals.reads))
    Path("genome.fa").write_text(">a\nACGT\n")
    with pytest.raises(UsageError, match="--reference was not given"):
        caller.call_files("in", "a.sam", steps=Steps(reference="genome.fa"))
    real = porecall.api.Chain
    monkeypatch.setattr("porecall.api.Chain", lambda steps: chains.append(steps) or real(steps))
    assert caller.call_files("in", "a.sam").reads == 36
    assert chains == [Steps(trim=False, split=False)]
