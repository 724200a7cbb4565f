"""A job with two models, on replicas that have one each. Every server is on loopback."""

import shutil
import threading
from contextlib import closing

import pytest

import porecall
from dorado_models import R10_HAC
from modification_models import FAMILIES, write_model
from porecall.connection import Connection
from porecall_export.dorado import import_model
from processes import Server
from proxy import Proxy
from signal_files import noise_reads, write_pod5

READS = noise_reads([3000] * 6)
STEPS = porecall.Steps(trim=False, split=False, modified_bases=["5mCG_5hmCG"])


def records(outcomes):
    calls = [outcome.calls[0] for outcome in outcomes]
    assert any(len(call.modifications[0].positions) for call in calls)
    return [(call.bases, call.modifications[0].probabilities.tolist()) for call in calls]


def told(caplog, words):
    return sum(words in message for message in caplog.messages)


@pytest.fixture(scope="module")
def modifying_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modifying")
    import_model(write_model(folder, FAMILIES["v2"], size=18, gain=0.3), folder / "store")
    return folder / "store"


@pytest.fixture(scope="module")
def modifying(modifying_store):
    """It lacks the basecaller, which `server` has."""
    with Server("--models", modifying_store, "--threads", 1) as running:
        yield running


@pytest.fixture(scope="module")
def both(tmp_path_factory, store, modifying_store):
    folder = tmp_path_factory.mktemp("both")
    for source in store, modifying_store:
        shutil.copytree(source, folder, dirs_exist_ok=True)
    with Server("--models", folder, "--threads", 1) as running:
        yield running


@pytest.fixture(scope="module")
def expected(both):
    with porecall.Basecaller(server=both.address) as caller:
        return records(caller.call(READS, steps=STEPS))


def test_models_on_different_replicas_give_what_one_server_does(
    server, modifying, expected, caplog
):
    with porecall.Basecaller(server=f"{server.address},{modifying.address}") as caller:
        for _ in range(3):
            assert records(caller.call(READS * 30, steps=STEPS)) == expected * 30
    assert told(caplog, f"without {modifying.address}: the server has no model named") == 1


def test_a_job_gives_up_when_the_only_replica_with_one_of_its_models_is_gone(
    server, modifying, caplog
):
    with (
        closing(Proxy(modifying)) as way,
        porecall.Basecaller(server=f"{server.address},{way.address}", retry_s=1) as caller,
    ):
        records(caller.call(READS, steps=STEPS))
        way.servers = []
        way.cut()
        with pytest.raises(porecall.ServerError, match=r"gave up on .* no model named .*5mCG"):
            list(caller.call(READS * 10, steps=STEPS))
    assert told(caplog, "trying again") == 1


def test_a_model_that_turns_up_after_the_basecaller_was_chosen_is_found(
    server, modifying, expected
):
    with (
        closing(Proxy(server)) as way,
        porecall.Basecaller(server=f"{server.address},{way.address}") as caller,
    ):
        with pytest.raises(porecall.UsageError, match="no modified-base model"):
            next(caller.call(READS, steps=STEPS))
        way.servers = [modifying]
        assert records(caller.call(READS, steps=STEPS)) == expected


def test_a_loss_that_two_streams_meet_is_told_once(both, expected, caplog):
    def interrupted():
        yield from READS * 60  # More than a window, so both streams are open.
        way.servers = []
        way.cut()
        threading.Timer(1, setattr, [way, "servers", [both]]).start()
        yield from READS

    caplog.set_level("INFO")
    with closing(Proxy(both)) as way, porecall.Basecaller(server=way.address) as caller:
        assert records(caller.call(interrupted(), steps=STEPS)) == expected * 61
    assert (told(caplog, "lost"), told(caplog, "is back")) == (1, 1)


def test_a_resumed_job_keeps_its_weights_though_their_replica_leaves_as_it_starts(
    tmp_path, dorado_folder, server, monkeypatch
):
    (inputs := tmp_path / "in").mkdir()
    import_model(dorado_folder, tmp_path / "other", write_pod5(inputs / "a.pod5", READS[:3]))
    with porecall.Basecaller(server=server.address) as caller:
        caller.call_files(inputs, tmp_path / "calls.sam")
    write_pod5(inputs / "b.pod5", READS[3:])

    def ask_and_lose(connection, wanted=None):
        catalogue = ask(connection, wanted)
        way.servers = []
        way.cut()
        return catalogue

    ask = Connection.catalogue
    monkeypatch.setattr(Connection, "catalogue", ask_and_lose)
    with (
        Server("--models", tmp_path / "other", "--threads", 1) as other,
        closing(Proxy(server)) as way,
        porecall.Basecaller(server=f"{way.address},{other.address}", retry_s=1) as caller,
    ):
        with pytest.raises(porecall.ServerError, match=f"{R10_HAC} has another fingerprint"):
            caller.call_files(inputs, tmp_path / "calls.sam")
        assert other.metric("porecall_samples_total") == 0


def test_force_does_not_undo_a_job_while_the_replica_with_its_model_is_away(
    tmp_path, server, modifying
):
    def interrupt(totals, expected):
        if totals.reads == 4:
            raise KeyboardInterrupt

    def run(**options):
        with porecall.Basecaller(server=f"{server.address},{way.address}") as caller:
            return caller.call_files(reads, tmp_path / "a.bam", steps=STEPS, force=True, **options)

    reads = write_pod5(tmp_path / "a.pod5", READS)
    with closing(Proxy(modifying)) as way:
        with pytest.raises(KeyboardInterrupt):
            run(progress=interrupt)
        way.servers = []
        with pytest.raises(porecall.ServerError, match=r"own \S+5mCG\S+ run it again when"):
            run()
        way.servers = [modifying]
        assert run().written == len(READS)
