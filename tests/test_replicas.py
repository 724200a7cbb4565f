"""One client with several servers. Every server here listens on loopback only."""

import itertools
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

import porecall
from dorado_models import R10_HAC
from measuring import stand_in
from porecall import discovery
from porecall.access import remote_server
from porecall.connection import Connection
from porecall_server.state import State
from processes import Server, client, fastq_records
from proxy import Proxy
from signal_files import noise_reads, write_pod5

RAW = porecall.Steps(trim=False, split=False)
READS = noise_reads([9000] * 60)


def records(outcomes):
    calls = ((one.read.read_id, one.calls[0]) for one in outcomes)
    return [(name, c.bases, c.qualities.tobytes(), c.starts.tobytes()) for name, c in calls]


def called(server):
    return server.metric("porecall_samples_total")


def listed(*servers):
    return ",".join(server.address for server in servers)


@contextmanager
def counting(*servers):
    """Gives a list that afterwards holds the samples that each has called meanwhile."""
    counts = [called(server) for server in servers]
    yield counts
    counts[:] = [called(server) - before for server, before in zip(servers, counts, strict=True)]


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    state = State(tmp_path_factory.mktemp("replicas") / "state")
    state.prepare()
    return state


@pytest.fixture(scope="module")
def replica(state):
    """Starts one of the replicas, which share their certificate and tokens."""
    with ExitStack() as stack:

        def start(models, rate, batchsize=2):
            options = "--rate", rate, "--threads", 1, "--batchsize", batchsize
            server = stand_in("--tls", "--state", state.folder, "--models", models, *options)
            return stack.enter_context(server)

        yield start


@pytest.fixture(scope="module")
def fast(replica, store):
    return replica(store, 3e5)


@pytest.fixture(scope="module")
def slow(replica, store):
    return replica(store, 1e5)


@pytest.fixture(scope="module")
def stranger(replica, tmp_path_factory, dorado_folder):
    """Its model has the same name as the others', and another fingerprint."""
    from porecall_export.dorado import import_model

    folder = tmp_path_factory.mktemp("stranger")
    import_model(dorado_folder, folder, write_pod5(folder / "a.pod5", READS[:3]))
    return replica(folder, 1e9, batchsize=1)


@pytest.fixture(scope="module")
def connect(state):
    return lambda server: porecall.Basecaller(server=server, access=state.folder, retry_s=60)


@pytest.fixture(scope="module")
def expected(connect, fast):
    with connect(fast.address) as caller:
        return records(caller.call(READS, steps=RAW))


def test_a_replica_killed_one_added_and_a_rolling_restart_change_no_record(r9_reads, monkeypatch):
    reads, hosts, look_up = [one.read for one in r9_reads[:10]], [], socket.getaddrinfo

    def headless_service(host, *more, **options):
        found = list(hosts) if host == "replicas.test" else [host]
        return [entry for each in found for entry in look_up(each, *more, **options)]

    def start(host, port):
        server = Server("--threads", 1, "--batchsize", 2, listen=f"{host}:{port}")
        hosts.append(host)
        return stack.enter_context(server)

    def until_at_work(*servers):
        deadline_s = time.monotonic() + 120
        while not all(map(called, servers)):
            assert time.monotonic() < deadline_s
            yield from reads
            time.sleep(0.5)

    def disturbed():
        """The client has a full window in flight whenever it asks for the next read."""
        second = start("127.0.0.2", port)
        yield from until_at_work(first, second)
        second.process.kill()
        yield from reads
        third = start("127.0.0.3", port)
        yield from until_at_work(third)
        for server in first, third:
            server.process.terminate()
            yield from reads
            assert server.process.wait(60) == 0
            yield from until_at_work(start(*server.address.split(":")))

    monkeypatch.setattr(discovery, "_FOUND_PAUSE_S", 1)
    monkeypatch.setattr(socket, "getaddrinfo", headless_service)
    with ExitStack() as stack:
        first = start("127.0.0.1", 0)
        port = first.address.split(":")[1]
        with porecall.Basecaller(server=first.address) as caller:
            undisturbed = records(caller.call(reads, steps=RAW))
        hosts.append("127.0.0.4")  # Nothing ever listens there.
        with porecall.Basecaller(server=f"replicas.test:{port}", retry_s=0) as caller:
            got = records(caller.call(disturbed(), steps=RAW))
    assert len(got) >= 7 * len(reads)
    assert got == undisturbed * (len(got) // len(reads))


def test_listed_replicas_share_the_work_by_their_speed(tmp_path, state, fast, slow, expected):
    path, calls = write_pod5(tmp_path / "a.pod5", READS), tmp_path / "a.fastq"
    with socket.socket() as unused, counting(fast, slow) as samples:
        unused.bind(("127.0.0.1", 0))
        absent = f"127.0.0.1:{unused.getsockname()[1]}"
        options = "--access", state.folder, "--no-trim", "--disable-read-splitting"
        log = client(path, "--server", f"{listed(slow, fast)}, {absent},", "-o", calls, *options)
    assert [record[:2] for record in fastq_records(calls)] == [one[:2] for one in expected]
    assert samples[0] > 1.5 * samples[1] > 0
    assert "has 2 replicas" in log.stderr
    assert f"warning: going on without {absent}: nothing is listening" in log.stderr


def test_replicas_behind_a_load_balancer_are_found_and_each_gets_one_stream(
    connect, fast, slow, expected
):
    def until_at_work(server):
        for read in itertools.islice(itertools.cycle(READS), 20 * len(READS)):
            if called(server) > before:
                return
            yield read

    with closing(Proxy(fast)) as balancer, connect(balancer.address) as caller:
        before = called(slow)
        outcomes = caller.call(itertools.chain(until_at_work(slow), READS[:20]), steps=RAW)
        got = [next(outcomes)]
        balancer.servers = fast, slow
        for outcome in outcomes:
            got.append(outcome)
            if len(got) % 10 == 0:
                assert fast.metric("porecall_clients") <= 1
    assert called(slow) > before
    assert records(got[-20:]) == expected[:20]


def test_a_dead_replica_behind_a_load_balancer_does_not_hide_a_live_one(connect, fast):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = SimpleNamespace(address=f"127.0.0.1:{unused.getsockname()[1]}")
        with closing(Proxy(fast, dead)) as balancer, connect(balancer.address) as caller:
            assert caller.models()


def test_the_work_of_a_frozen_replica_is_taken_over_before_it_is_missed(
    connect, fast, slow, expected, caplog
):
    with connect(listed(fast, slow)) as caller:
        outcomes = caller.call(READS, steps=RAW)
        got = list(itertools.islice(outcomes, 20))
        slow.process.send_signal(signal.SIGSTOP)
        try:
            got += outcomes
        finally:
            slow.process.send_signal(signal.SIGCONT)
    assert records(got) == expected
    assert "lost" not in caplog.text


def test_a_replica_with_other_weights_calls_nothing_and_stops_nothing(
    connect, fast, stranger, expected, caplog
):
    with (
        closing(Proxy(fast)) as way,
        connect(listed(stranger, way)) as caller,
        counting(stranger) as samples,
    ):
        outcomes = caller.call(READS, steps=RAW)
        got = list(itertools.islice(outcomes, 20))
        way.servers = []  # For a while, only the stranger can be reached.
        way.cut()
        threading.Timer(1, setattr, [way, "servers", [fast]]).start()
        got += outcomes
    assert (records(got), samples) == (expected, [0])
    assert f"going on without {stranger.address}" in caplog.text
    assert "another fingerprint" in caplog.text


def test_a_resumed_job_finds_its_own_fingerprint_among_the_replicas(state, fast, stranger):
    def fingerprint(server, wanted=None):
        with closing(Connection(remote_server(server, state.folder, False))) as connection:
            offers = connection.catalogue(wanted and {R10_HAC: wanted}).offers
        (found,) = (offer.fingerprint for offer in offers if offer.card.name == R10_HAC)
        return found

    usual, other = fingerprint(fast.address), fingerprint(stranger.address)
    assert usual != other
    assert fingerprint(listed(stranger, fast)) == usual
    assert fingerprint(listed(stranger, fast), other) == other


def test_a_replica_that_no_access_file_vouches_for_gets_no_work(
    connect, fast, server, expected, caplog
):
    with counting(server) as samples, connect(listed(server, fast)) as caller:
        assert records(caller.call(READS[:20], steps=RAW)) == expected[:20]
    assert samples == [0]
    assert f"going on without {server.address}: it does not use TLS" in caplog.text
