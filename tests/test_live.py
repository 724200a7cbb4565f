"""Live work beside bulk work, under overload, and with a server that stops answering."""

import signal
from collections import Counter
from contextlib import closing

import pytest

import porecall
from measuring import stand_in
from porecall.access import remote_server
from porecall.choice import ModelChoice
from porecall.connection import Connection
from porecall.live import LiveCaller
from signal_files import RUN, noise_reads

#: Samples a second. The engine sleeps for a batch's time, so it is never faster.
RATE = 500_000


@pytest.fixture(scope="module")
def paced(store):
    with stand_in("--models", store, "--rate", RATE, "--threads", 1, "--batchsize", 200) as server:
        yield server


@pytest.fixture
def open_live(paced):
    with closing(Connection(remote_server(paced.address, None, False))) as connection:
        model = ModelChoice(connection.catalogue(), None, False).for_run(RUN)
        yield lambda timeout_s: closing(LiveCaller(connection, model, timeout_s))


def reasons(caller, reads):
    outcomes = [outcome for some in caller.call(reads) for outcome in some]
    assert sorted(one.read.read_id for one in outcomes) == sorted(read.read_id for read in reads)
    return Counter(outcome.records[0].reason for outcome in outcomes)


def test_bulk_batches_are_short_only_while_a_live_client_is_connected(paced, open_live):
    reads = noise_reads([5000] * 100)

    def mean_batch_s():
        before = paced.metric("porecall_batch_fill_ratio_count")
        with porecall.Basecaller(server=paced.address) as bulk:
            assert all(outcome.calls for outcome in bulk.call(reads))
        return 5000 * 100 / RATE / (paced.metric("porecall_batch_fill_ratio_count") - before)

    with open_live(60):
        assert mean_batch_s() < 0.1
    assert mean_batch_s() > 0.1


def test_overload_is_reported_and_leaves_no_backlog(paced, open_live, caplog):
    reads = noise_reads([4000] * 300 + [10, 30_000])
    with open_live(60) as caller:
        for _ in range(2):
            counts = reasons(caller, reads)
            assert counts.keys() == {"", "the server is busy", "too short"}
            assert counts[""] < 150
            assert not paced.metric("porecall_queue_samples")
        assert reasons(caller, reads[:1]) == {"": 1}
    assert "live segments were not called: the server is busy" in caplog.text


def test_reads_that_a_frozen_server_holds_are_given_up_and_later_ones_are_called(paced, open_live):
    early, later = noise_reads([4000] * 3), noise_reads([4000] * 2, seed=1)
    with open_live(2) as caller:
        paced.process.send_signal(signal.SIGSTOP)
        try:
            assert reasons(caller, early) == {"the server gave no answer in 2 s": 3}
        finally:
            paced.process.send_signal(signal.SIGCONT)
        assert reasons(caller, later) == {"": 2}
