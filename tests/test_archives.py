"""tar archives of FAST5 give the reads of the loose files, and damage loses nothing else."""

import gzip
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import replace

import pytest

from porecall.errors import BadFileError, UsageError
from porecall.readers import fast5_tar, find_files, read_calls, read_file, survey
from processes import client, fastq_records, wait_until
from real_data import DATA, needs_real_data
from signal_files import write_fast5

#: As MinKNOW's were, it is too long for a plain tar header.
LONG = "DESKTOP_20170101_FNFAB00000_MN00000_sequencing_run_ünïcode_" * 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory, r9_reads):
    """Six single-read files, one of them of another run, and then a multi-read one."""
    folder, reads = tmp_path_factory.mktemp("run"), [one.read for one in r9_reads[:10]]
    reads[5] = replace(reads[5], run=replace(reads[5].run, run_id="b", acquisition_id="b"))
    for at in range(6):
        write_fast5(folder / f"{at}_{LONG}.fast5", reads[at : at + 1], single=True)
    write_fast5(folder / "6.FAST5", reads[6:], vbz=True)
    (folder / "3_notes.txt").write_text("not signal\n" * 300)
    (folder / "._0.fast5").write_text("macOS's attributes")
    return folder


def packed(folder, changes=None, **options):
    files = {path.name: path.read_bytes() for path in sorted(folder.iterdir())} | (changes or {})
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", **options) as archive:
        for name, content in sorted(files.items()):
            (member := tarfile.TarInfo(f"run/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def facts(reads):
    return [{**vars(read), "signal": read.signal.tobytes(), "open_pore_pa": 0} for read in reads]


def loose(folder):
    return facts(read for path in find_files([folder]) for read in read_file(path))


def salvaged(path, data=None, **options):
    """The reads of an archive that must be bad, and the cause."""
    if data is not None:
        path.write_bytes(data)
    reads = []
    with pytest.raises(BadFileError) as caught:
        reads.extend(read_file(path, **options))
    return facts(reads), str(caught.value)


def fast5_members(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return [m for m in archive if m.name.lower().endswith(".fast5") and "._" not in m.name]


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.tar", "--format=gnu"), ("a.TAR.GZ", "-z --format=pax"), ("a.tgz", "-z"), ("b.tgz", "")],
)
def test_an_archive_by_gnu_tar_gives_the_reads_of_its_files(tmp_path, folder, name, options):
    command = ["tar", "-c", *options.split(), "--sort=name", "-f", tmp_path / name, "."]
    subprocess.run(command, cwd=folder, check=True)
    assert facts(read_file(tmp_path / name)) == loose(folder)
    found = survey(tmp_path / name)
    assert (found.reads, len(found.runs)) == (10, 2)


def test_skipping_and_choosing_reads_work_across_damaged_members(tmp_path, folder):
    path = tmp_path / "a.tar"
    whole, _ = salvaged(path, packed(folder, {"2.fast5": b"rubbish"}))
    assert whole == loose(folder)
    ids = [read["read_id"] for read in whole]
    for skip in 1, 4, 8, 10:
        assert salvaged(path, skip=skip)[0] == whole[skip:]
    assert salvaged(path, skip=1, keep=ids[1::2].__contains__)[0] == whole[3::2]


def test_each_member_that_cannot_be_read_is_named(tmp_path, folder, caplog, monkeypatch):
    monkeypatch.setattr(fast5_tar, "_MAX_MEMBER_BYTES", 1 << 20)
    cut = (folder / "6.FAST5").read_bytes()[:5000]
    bad = {"1.fast5": cut, "2.fast5": b"", "3.pod5": b"x", "4.tgz": b"x", "5.fast5": cut * 300}
    with tarfile.open(fileobj=(links := io.BytesIO()), mode="w") as archive:
        for name, target in ("inner.fast5", "run/6.FAST5"), ("outer.fast5", "../elsewhere.fast5"):
            (member := tarfile.TarInfo(name)).type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    reads, cause = salvaged(tmp_path / "joined.tar", packed(folder, bad) + links.getvalue())
    assert reads == loose(folder)
    assert "6 faults, the first: 'run/1.fast5': the file is truncated" in cause
    causes = ["is empty", "unpack this first", "unpack this first", "larger than", "only a link"]
    assert all(a in b for a, b in zip(causes, caplog.messages, strict=True))


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["tar", "tgz"])
def test_an_archive_that_is_cut_short_gives_every_whole_member(tmp_path, folder, compress):
    data, expected = packed(folder), loose(folder)
    fourth = fast5_members(data)[3]
    for end in fourth.offset, fourth.offset + 100, fourth.offset_data + 2000:
        stored = compress(data[:end])
        reads, cause = salvaged(
            tmp_path / "a.tgz", stored[:-4] if compress is not bytes else stored
        )
        assert (reads, "cut short" in cause) == (expected[:3], True)
        assert survey(tmp_path / "a.tgz").reads == 3


@pytest.mark.parametrize("filling", [b"\0", b"x"])
def test_a_damaged_header_loses_only_its_own_member(tmp_path, folder, filling):
    data, expected = bytearray(packed(folder)), loose(folder)
    end = fast5_members(data)[1].offset_data
    data[end - 512 : end] = filling * 512
    reads, cause = salvaged(tmp_path / "a.tar", data)
    assert (reads, "no tar header at byte" in cause) == (expected[:1] + expected[2:], True)


def test_damaged_compression_is_reported_after_all_that_came_before(tmp_path, folder):
    data, expected = packed(folder), loose(folder)
    stored = gzip.compress(data)
    reads, cause = salvaged(tmp_path / "a.tgz", stored[:-8] + bytes(4) + stored[-4:])
    assert (reads, "compression is damaged" in cause) == (expected, True)
    end = fast5_members(data)[4].offset_data + 9000
    reads, cause = salvaged(
        tmp_path / "a.tgz", gzip.compress(data[:end]) + stored[:10] + b"\xff" * 99
    )
    assert (reads, "compression is damaged" in cause) == (expected[:4], True)


def test_a_large_member_goes_through_a_temporary_file_that_outlives_no_client(
    tmp_path, folder, monkeypatch
):
    (path := tmp_path / "a.tar").write_bytes(packed(folder))
    (spool := tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spool))
    monkeypatch.setattr(fast5_tar, "_MAX_HELD_BYTES", 0)
    held = [(len(list(spool.iterdir())), *facts([read])) for read in read_file(path)]
    assert (held, list(spool.iterdir())) == ([(1, read) for read in loose(folder)], [])
    code = (
        "import os, sys; from porecall.readers import fast5_tar, read_file;"
        "fast5_tar._MAX_HELD_BYTES = 0; next(reads := read_file(sys.argv[1]));"
        "os._exit(len(os.listdir(os.environ['TMPDIR'])))"
    )
    variables = os.environ | {"TMPDIR": str(spool)}
    assert subprocess.run([sys.executable, "-c", code, path], env=variables).returncode == 1
    wait_until(lambda: not list(spool.iterdir()), 30)


def test_a_folder_search_takes_only_archives_that_may_hold_fast5(tmp_path, folder):
    (other := tmp_path / "other").mkdir()
    (other / "logs.tgz").write_bytes(gzip.compress(packed(other, {"log.txt": b"x" * 9999})))
    with pytest.raises(UsageError, match="no POD5"):
        find_files([other])
    with pytest.raises(BadFileError, match="holds no FAST5"):
        survey(*find_files([other / "logs.tgz"]))
    (tmp_path / "run.tar").write_bytes(packed(folder))
    (tmp_path / "unfinished.tgz").write_bytes(gzip.compress(packed(folder))[:50])
    assert [path.name for path in find_files([tmp_path])] == ["run.tar", "unfinished.tgz"]


def test_the_client_finishes_a_job_once_the_download_is_whole(tmp_path, folder, server):
    data, archive = gzip.compress(packed(folder)), tmp_path / "run.tar.gz"
    command = archive, "-o", tmp_path / "packed.fastq", "--server", server.address
    archive.write_bytes(data[: len(data) // 2])
    assert "cut short" in client(*command, status=3).stderr
    assert 0 < len(fastq_records(tmp_path / "packed.fastq")) < 10
    archive.write_bytes(data)
    assert "10 reads: 10 written" in client(*command).stderr
    client(folder, "-o", tmp_path / "loose.fastq", "--server", server.address)
    assert (tmp_path / "packed.fastq").read_text() == (tmp_path / "loose.fastq").read_text()


@needs_real_data
def test_real_files_and_their_stored_calls_are_read_from_an_archive(tmp_path):
    files = sorted((DATA / "r9/fast5").glob("*.fast5"))
    with tarfile.open(path := tmp_path / "a.tar", "w") as archive:
        for file in files:
            archive.add(file)
    assert facts(read_file(path)) == facts(read for file in files for read in read_file(file))
    calls = [call.bases for file in files for call in read_calls(file)]
    assert [call.bases for call in read_calls(path)] == calls != []
