"""Following MinKNOW's folders while they are written."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pysam
import pytest

import porecall
from porecall import watch
from processes import Server, client, start, wait_until
from signal_files import RUN, noise_reads, write_blow5, write_fast5, write_pod5


@pytest.fixture
def watching(server, monkeypatch):
    """Starts a watch on a thread, and gives the future of its totals."""
    monkeypatch.setattr(watch, "_SCAN_S", 0.05)
    monkeypatch.setattr(watch, "_SETTLE_S", dict.fromkeys(watch._SETTLE_S, 0.05))
    with porecall.Basecaller(server=server.address) as caller, ThreadPoolExecutor() as pool:
        yield lambda *paths, **options: pool.submit(
            caller.call_files, *paths, watch=True, **{"idle_s": 60} | options
        )


def called(folder):
    files = (pysam.AlignmentFile(path, check_sq=False) for path in folder.rglob("*.bam"))
    return sorted(record.query_name for file in files for record in file)


def ids(reads):
    return sorted(read.read_id for read in reads)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_pod5, "a.pod5"),
        (write_blow5, "a.blow5"),
        (write_blow5, "a.slow5"),
        (write_fast5, "a.fast5"),
    ],
)
def test_a_file_that_is_empty_then_partial_then_whole_is_called_once(
    tmp_path, watching, caplog, write, name
):
    reads, folder = noise_reads([2000] * 4), tmp_path / "run" / "pod5"
    folder.mkdir(parents=True)
    whole = write(tmp_path / name, reads).read_bytes()
    totals = watching(folder, f"{tmp_path}/out/")
    for content in b"", whole[:100], whole[:-2000], whole[:-2000].ljust(len(whole), b"\0"):
        (folder / name).write_bytes(content)
        time.sleep(0.4)
    assert not called(tmp_path / "out")
    (folder / name).write_bytes(whole)
    wait_until(lambda: called(tmp_path / "out"))
    (folder.parent / "final_summary_a.txt").touch()
    assert (totals.result().ok, totals.result().reads) == (True, 4)
    assert called(tmp_path / "out") == ids(reads)
    assert not [record for record in caplog.records if record.levelname != "INFO"]


def test_files_that_come_with_or_after_the_final_summary_are_called(tmp_path, watching):
    reads, folder = noise_reads([900] * 3), tmp_path / "run" / "pod5"
    folder.mkdir(parents=True)
    write_pod5(folder / "0.pod5", reads[:1])
    totals = watching(folder.parent, tmp_path / "calls.bam")
    wait_until((tmp_path / "calls.bam.partial").exists)
    write_pod5(tmp_path / "1.pod5", reads[1:2]).rename(folder / "1.pod5")
    (folder.parent / "final_summary_a.txt").write_text("a=b\r\npod5_files_in_final_dest=3\r\n")
    time.sleep(1)
    write_pod5(tmp_path / "2.pod5", reads[2:]).rename(folder / "2.pod5")
    assert totals.result().ok
    assert called(tmp_path) == ids(reads)


def test_an_idle_run_ends_and_only_then_is_a_cut_file_bad(tmp_path, watching):
    (folder := tmp_path / "pod5").mkdir()
    whole = write_pod5(folder / "0.pod5", noise_reads([900])).read_bytes()
    (folder / "1.pod5").write_bytes(whole[:-9])
    totals = watching(folder, tmp_path / "calls.bam", idle_s=1).result()
    assert (totals.written, len(totals.bad_files)) == (1, 1)


@pytest.mark.parametrize("name", ["out/", "calls.bam"])
def test_runs_come_and_go_in_a_data_folder(tmp_path, server, name):
    (data := tmp_path / "data").mkdir()
    command, reads = (data, "--server", server.address, "-o", f"{tmp_path}/{name}"), []
    process = start("basecall-client", *command, "--watch", "--summary", tmp_path / "s.txt")
    table = tmp_path / "s.txt.partial"
    try:
        for number in range(2):
            run = replace(RUN, run_id=f"run{number}", acquisition_id=f"a{number}")
            reads.extend(noise_reads([900] * 2, run, number))
            (folder := data / "experiment" / "sample" / f"run{number}" / "pod5").mkdir(parents=True)
            write_pod5(folder / "0.pod5", reads[-2:])
            (folder.parent / "final_summary_a.txt").touch()
            wait_until(lambda: table.exists() and reads[-1].read_id in table.read_text())
            if name == "out/":
                wait_until(lambda: called(tmp_path) == ids(reads))
            time.sleep(1)
            (folder / "0.pod5").unlink()
        write_pod5(data / "experiment" / "again.pod5", reads[:1])
        assert process.poll() is None
    finally:
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert "5 reads: 4 written" in client(*command, "--summary", tmp_path / "s.txt").stderr
    assert called(tmp_path) == ids(reads)
    headers = (pysam.AlignmentFile(path, check_sq=False).header for path in tmp_path.rglob("*.bam"))
    assert sum(len(header["RG"]) for header in headers) == 2


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_share_that_drops_out_is_waited_for_and_in_the_end_reported(
    tmp_path, watching, caplog, comes_back
):
    share, away = tmp_path / "share", tmp_path / "away"
    (share / "pod5").mkdir(parents=True)
    for number in range(2):
        write_pod5(share / "pod5" / f"{number}.pod5", noise_reads([900_000] * 4, seed=number))

    def drop_out(totals, expected):
        if totals.reads == 1:
            share.rename(away)

    totals = watching(
        share, tmp_path / "calls.bam", idle_s=60 if comes_back else 1, progress=drop_out
    )
    wait_until(lambda: "it will be tried again" in caplog.text)
    if comes_back:
        (away / "final_summary_a.txt").touch()
        away.rename(share)
    bad_files = totals.result().bad_files
    assert (totals.result().written, len(bad_files)) == ((8, 0) if comes_back else (4, 2))


def test_a_model_added_later_calls_new_files_at_once_and_failed_ones_at_the_next_start(
    tmp_path, store
):
    reads, table = noise_reads([900] * 2), tmp_path / "s.txt.partial"
    for name in "models", "data/a/b/pod5":
        (folder := tmp_path / name).mkdir(parents=True)
    write_pod5(folder / "0.pod5", reads[:1])
    (folder / "cut.pod5").write_bytes(b"cut")
    with Server("--models", tmp_path / "models") as server:
        flags = "--watch", "--server", server.address, "-o", "out/", "--summary", "s.txt"
        for count in 1, 2:
            process = start("basecall-client", "data", *flags, cwd=tmp_path)
            try:
                wait_until(lambda: table.exists() and "no model" in table.read_text())
                shutil.copytree(store, tmp_path / "models", dirs_exist_ok=True)
                if count == 1:
                    write_pod5(folder / "1.pod5", reads[1:])
                wait_until(lambda count=count: len(called(tmp_path / "out")) == count)
                time.sleep(1)
            finally:
                process.send_signal(signal.SIGTERM)
                log = process.communicate(timeout=60)[1]
            assert f"so far: 2 reads: {count} written" in log
            assert "cut.pod5 is not whole yet" in log
