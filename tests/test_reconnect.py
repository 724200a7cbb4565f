"""A client whose server dies, freezes, stalls or stays away."""

import signal
import threading
from dataclasses import replace

import psutil
import pytest

import porecall
from measuring import stand_in
from porecall import stream
from processes import client, fastq_records, start, wait_until
from signal_files import noise_reads, write_pod5
from stand_in import POISON

#: Steps take many reads at once, so that little would be owed after the first outcome.
BARE = porecall.Steps(trim=False, split=False)


def bases(outcomes):
    return [call.bases for outcome in outcomes for call in outcome.calls]


def test_a_private_server_that_dies_is_started_again(r9_reads, caplog):
    reads, others = [one.read for one in r9_reads], set(psutil.Process().children())
    with porecall.Basecaller(threads=1, batchsize=1) as caller:
        expected, outcomes = bases(caller.call(reads, steps=BARE)), caller.call(reads, steps=BARE)
        first = next(outcomes)
        (child,) = set(psutil.Process().children()) - others
        child.kill()
        assert bases([first, *outcomes]) == expected
    assert "lost the private server" in caplog.text
    assert set(psutil.Process().children()) <= others


def test_past_its_deadline_the_client_exits_1_and_the_same_command_resumes(tmp_path, store):
    reads = noise_reads([20_000] * 60)
    path, calls = write_pod5(tmp_path / "a.pod5", reads), tmp_path / "a.fastq"
    with stand_in("--models", store, "--rate", 1e5, "--threads", 1) as server:
        command = path, "--server", server.address, "-o", calls, "--retry-for", 1
        process = start("basecall-client", *command)
        wait_until(lambda: server.metric("porecall_samples_total") > 100_000)
    log = process.communicate(timeout=120)[1]
    assert (process.returncode, calls.exists()) == (1, False)
    assert f"warning: lost the server at {server.address}" in log
    assert f"error: gave up on the server at {server.address}" in log
    with stand_in("--models", store, listen=server.address):
        assert "resuming after" in client(*command).stderr
    assert [record[0] for record in fastq_records(calls)] == [read.read_id for read in reads]


def test_every_read_arrives_through_a_tiny_queue_and_an_engine_that_stalls(store, caplog):
    reads = noise_reads([30_000] * 50)
    with (
        stand_in(
            "--models", store, "--stall-s", 15, "--queue-samples", 1000, "--threads", 1
        ) as server,
        porecall.Basecaller(server=server.address) as caller,
    ):
        assert len(bases(caller.call(reads, steps=BARE))) == 50
    assert "lost" not in caplog.text


def test_a_frozen_server_is_given_up_and_asked_again(store, monkeypatch, caplog):
    monkeypatch.setattr(stream, "STUCK_S", 1)
    reads = noise_reads([30_000] * 30)
    with (
        stand_in("--models", store, "--batchsize", 2, "--threads", 1) as server,
        porecall.Basecaller(server=server.address) as caller,
    ):
        expected, outcomes = bases(caller.call(reads, steps=BARE)), caller.call(reads, steps=BARE)
        first = next(outcomes)
        server.process.send_signal(signal.SIGSTOP)
        threading.Timer(3, server.process.send_signal, [signal.SIGCONT]).start()
        assert bases([first, *outcomes]) == expected
    assert "it gave no answer in 1 s" in caplog.text


def test_a_segment_that_crashes_the_server_fails_only_its_read(store):
    reads = noise_reads([3000] * 5)
    reads[2] = replace(reads[2], signal=reads[2].signal.copy())
    reads[2].signal[1500] = POISON
    arguments = "--models", store, "--fragile", "--threads", 1
    servers = [stand_in(*arguments)]

    def restart_five_times():
        for _ in range(5):
            servers[-1].process.wait(120)
            servers.append(stand_in(*arguments, listen=servers[0].address))

    (keeper := threading.Thread(target=restart_five_times)).start()
    try:
        with porecall.Basecaller(server=servers[0].address, retry_s=60) as caller:
            records = [outcome.records[0] for outcome in caller.call(reads, steps=BARE)]
        keeper.join()
        assert servers[-1].process.poll() is None
    finally:
        servers[-1].process.kill()
    assert [record.state.value for record in records] == ["written"] * 2 + ["failed"] + [
        "written"
    ] * 2
    assert "the server crashed" in records[2].reason


def test_a_replica_with_other_weights_stops_the_job(tmp_path, store, dorado_folder):
    from porecall_export.dorado import import_model

    reads = noise_reads([30_000] * 30)
    import_model(dorado_folder, tmp_path, write_pod5(tmp_path / "a.pod5", reads[:1]))
    with stand_in("--models", store, "--batchsize", 2, "--threads", 1) as first:
        outcomes = (caller := porecall.Basecaller(server=first.address)).call(reads, steps=BARE)
        next(outcomes)
    other = stand_in("--models", tmp_path, listen=first.address)
    with other, caller, pytest.raises(porecall.ModelError, match="another fingerprint"):
        list(outcomes)
