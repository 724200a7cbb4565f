"""The server, as a client written from the .proto file meets it."""

import json
import queue
import shutil
import signal
from collections import Counter

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from dorado_models import R10_HAC
from measuring import stand_in
from porecall.v1 import basecaller_pb2 as pb
from porecall.v1.basecaller_pb2_grpc import BasecallerStub
from porecall.wire import Fault
from porecall_server.engine import run_batch
from processes import Server, run, wait_until

R9 = "porecall_r9.4.1@v2"


def connect(server):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.address, options)


def segment(number, samples=600, **fields):
    signal = np.random.default_rng(number).normal(500, 70, samples).astype("<i2").tobytes()
    return pb.Segment(**{"id": number, "signal": signal, "shift": 500, "scale": 70} | fields)


def request(segments, model=R10_HAC, **route):
    return pb.BasecallRequest(route=pb.Route(model=model, **route), segments=segments)


def call(server, *requests):
    with connect(server) as channel:
        responses = BasecallerStub(channel).Basecall(iter(requests), timeout=120)
        replies = [reply for response in responses for reply in response.replies]
    assert sorted(reply.id for reply in replies) == sorted(
        s.id for r in requests for s in r.segments
    )
    return {reply.id: reply for reply in replies}


def test_health_reflection_and_the_list_of_models(server):
    with connect(server) as channel:
        for service in "", "porecall.v1.Basecaller":
            asked = health_pb2.HealthCheckRequest(service=service)
            status = health_pb2_grpc.HealthStub(channel).Check(asked).status
            assert status == health_pb2.HealthCheckResponse.SERVING
        described = ProtoReflectionDescriptorDatabase(channel)
        assert "porecall.v1.Basecaller" in described.get_services()
        assert described.FindFileContainingSymbol("porecall.v1.Segment").package == "porecall.v1"
        listed = BasecallerStub(channel).ListModels(pb.ListModelsRequest())
    cards = {model.name: json.loads(model.card_json) for model in listed.models}
    assert (cards[R10_HAC]["stride"], cards[R9]["chemistry"]) == (6, "dna_r9.4.1_e8")


def test_segments_of_any_length_and_model_are_called_as_they_are_alone(server):
    lengths = [1, 5, 6, 7, 599, 1200, 100_000]
    segments = [segment(number, samples) for number, samples in enumerate(lengths)]
    together = call(server, request(segments), request([segment(99)], R9), request([]))
    for one, samples in zip(segments, lengths, strict=True):
        got = together[one.id].call
        assert len(got.moves) == -(-samples // 6)
        assert len(got.bases) == len(got.qualities) == sum(got.moves) > 0
        assert 1 <= min(got.qualities) <= max(got.qualities) <= 50
        assert call(server, request([one]))[one.id].call == got
    assert together[99].call.bases


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"signal": b""}, "from 1 to 100000 samples"),
        ({"samples": 100_001}, "from 1 to 100000 samples"),
        ({"signal": b"odd"}, "odd number of bytes"),
        ({"scale": 0}, "out of range"),
        ({"scale": -70}, "out of range"),
        ({"shift": float("nan")}, "out of range"),
    ],
)
def test_a_bad_segment_gets_its_own_error_and_disturbs_no_other(server, fields, message):
    replies = call(server, request([segment(0), segment(1, **fields), segment(2)]))
    error = replies[1].error
    assert (error.code, error.retryable) == (pb.Error.CODE_INVALID, False)
    assert message in error.message
    assert replies[0].call.bases
    assert replies[2].call.bases


def test_a_model_is_a_name_with_a_fingerprint_and_never_a_path(server, store):
    replies = call(
        server,
        request([segment(0)], "nothing"),
        request([segment(1)], str(store / f"{R10_HAC}.onnx")),
        request([segment(2)], fingerprint="another"),
        request([segment(3)]),
    )
    assert [replies[n].error.code for n in range(3)] == [pb.Error.CODE_MODEL] * 3
    assert "fingerprint" in replies[2].error.message
    assert replies[3].call.bases


@pytest.mark.parametrize(
    ("data", "status", "message"),
    [
        (b"\xff" * 9, "INVALID_ARGUMENT", "malformed request"),
        (request([pb.Segment()] * 4097).SerializeToString(), "INVALID_ARGUMENT", "4096 segments"),
        (bytes(5 << 20), "RESOURCE_EXHAUSTED", "larger than max"),
    ],
    ids=["not protobuf", "too many", "too large"],
)
def test_a_malformed_or_oversized_request_ends_only_its_stream(server, data, status, message):
    with connect(server) as channel, pytest.raises(grpc.RpcError) as caught:
        list(channel.stream_stream("/porecall.v1.Basecaller/Basecall")(iter([data]), timeout=60))
    assert caught.value.code().name == status
    assert message in caught.value.details()
    assert call(server, request([segment(0)]))[0].call.bases


def test_fuzzed_requests_are_answered_or_refused(server):
    whole, ends = request([segment(1, 20), segment(2, 9)]).SerializeToString(), Counter()
    rng = np.random.default_rng(0)
    with connect(server) as channel:
        method = channel.stream_stream("/porecall.v1.Basecaller/Basecall")
        for _ in range(300):
            data = bytearray(whole)
            for at in rng.integers(len(data), size=3):
                data[at] = rng.integers(256)
            try:
                ends["answered"] += len(list(method(iter([bytes(data)]), timeout=60)))
            except grpc.RpcError as error:
                ends[error.code().name] += 1
    assert ends.keys() == {"answered", "INVALID_ARGUMENT"}


def test_a_damaged_model_fails_only_its_own_requests_until_it_is_mended(tmp_path, store):
    path = shutil.copytree(store, tmp_path / "store") / f"{R10_HAC}.onnx"
    whole = path.read_bytes()
    path.write_bytes(whole[:50_000] + bytes(8) + whole[50_008:])
    (path.parent / "cut.onnx").write_bytes(whole[:9999])
    with Server("--models", path.parent) as server:
        work = request([segment(0)]), request([segment(1)], "cut"), request([segment(2)], R9)
        replies = call(server, *work)
        assert "checksum" in replies[0].error.message
        assert "cut.onnx: it is damaged" in replies[1].error.message
        assert replies[2].call.bases
        path.write_bytes(whole)
        assert call(server, work[0])[0].call.bases


def test_a_store_that_cannot_be_read_is_named_as_the_cause(tmp_path):
    (store := tmp_path / "store").mkdir()
    with Server("--models", store, "--threads", 1) as server, connect(server) as channel:
        store.rmdir()
        store.touch()
        with pytest.raises(grpc.RpcError, match="cannot read its folder of models: Not a dir"):
            BasecallerStub(channel).ListModels(pb.ListModelsRequest(), timeout=60)


def test_new_clients_are_answered_while_many_wait_for_a_model_to_load():
    with stand_in("--load-s", 600, "--threads", 1) as server, connect(server) as channel:
        stub = BasecallerStub(channel)
        # More than any machine's default pool has threads.
        waiting = [stub.Basecall(iter([request([segment(0)], R9)])) for _ in range(40)]
        wait_until(lambda: server.metric("porecall_clients") == len(waiting))
        for _ in range(3):
            assert stub.ListModels(pb.ListModelsRequest(), timeout=20).models


def test_a_batch_that_fails_is_halved_until_only_the_cause_does():
    class Cramped:
        card = pb.Model(name="cramped")

        def run(self, items):
            if len(items) > 3 or 5 in items:
                raise MemoryError
            return [-item for item in items]

    answers = run_batch(Cramped(), range(12))
    assert isinstance(answers.pop(5), Fault)
    assert answers == [-item for item in range(12) if item != 5]


def test_metrics_count_the_work(server):
    names = "samples_total", "bases_total", "errors_total", "batch_fill_ratio_count"
    before = np.array([server.metric(f"porecall_{name}") for name in names])
    replies = call(server, request([segment(0), segment(1, scale=0)]))
    after = np.array([server.metric(f"porecall_{name}") for name in names])
    assert list(after - before) == [600, len(replies[0].call.bases), 1, 1]
    assert server.metric("porecall_queue_wait_seconds_sum") > 0
    for stage in "receive", "network", "decode", "send":
        assert server.metric("porecall_stage_seconds_total", stage=stage) > 0


def test_a_client_that_never_reads_holds_a_bounded_queue_and_frees_it_on_leaving(store):
    flood = request([segment(number, 50_000) for number in range(10)])
    with Server("--models", store, "--queue-samples", 1_000_000, "--max-streams", 2) as server:
        options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
        with grpc.insecure_channel(server.address, options) as channel:
            sent = []
            stuck = BasecallerStub(channel).Basecall(sent.append(1) or flood for _ in range(200))
            wait_until(lambda: server.metric("porecall_samples_total") >= 1_000_000)
            wait_until(lambda: not server.metric("porecall_queue_samples"))
            for _ in range(20):
                assert call(server, request([segment(0)]))[0].call.bases
            assert len(sent) < 12

            more = queue.SimpleQueue()
            second = BasecallerStub(channel).Basecall(iter(more.get, None))
            second.initial_metadata()
            with pytest.raises(grpc.RpcError, match="limit of 2 streams"):
                call(server, request([segment(0)]))
            more.put(None)
            stuck.cancel()
        wait_until(lambda: not server.metric("porecall_clients"))
        assert not server.metric("porecall_queue_samples")


def test_live_work_is_refused_under_overload_and_bulk_work_waits(store):
    with Server("--models", store, "--queue-samples", 1000, "--threads", 1) as server:
        work = [[segment(10 * r + s, 50_000) for s in range(4)] for r in range(6)]
        assert all(reply.call.bases for reply in call(server, *map(request, work)).values())
        live = call(server, *(request(part, priority=pb.PRIORITY_LIVE) for part in work))
    refusals = [reply.error for reply in live.values() if reply.HasField("error")]
    assert 0 < len(refusals) < len(live)
    assert {(error.code, error.retryable) for error in refusals} == {
        (pb.Error.CODE_OVERLOADED, True)
    }


def test_sigterm_answers_accepted_work_then_ends_open_streams_and_exits_0(store):
    with Server("--models", store, "--threads", 1) as server, connect(server) as channel:
        requests = queue.SimpleQueue()
        requests.put(request([segment(number, 100_000) for number in range(20)]))
        responses = BasecallerStub(channel).Basecall(iter(requests.get, None), timeout=120)
        answered = list(next(responses).replies)
        assert len(answered) < 20
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(grpc.RpcError, match="the server is stopping"):
            answered.extend(reply for response in responses for reply in response.replies)
        requests.put(None)
        assert sorted(reply.id for reply in answered if reply.call.bases) == list(range(20))
        assert server.process.wait(60) == 0


def test_a_second_server_cannot_share_a_port(server):
    result = run("basecall-server", "--listen", server.address, status=1)
    assert result.stderr.splitlines()[-1].startswith(f"error: cannot listen on {server.address}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--listen", "127.0.0.1:port"], "not an address"),
        (["--metrics", "9090"], "only a port; write HOST:PORT, as in localhost:9090"),
        (["--tls", "--insecure"], "cannot go with"),
        (["--tls-key", "key.pem"], "need --tls-cert"),
        (["--models", "nowhere"], "not a folder"),
        (["--default-model", "nothing"], "no model named 'nothing'"),
        (["--threads", "0"], "above zero"),
    ],
)
def test_wrong_usage_of_the_server_gets_one_line(arguments, message):
    (line,) = run("basecall-server", *arguments, status=2).stderr.splitlines()
    assert message in line


def test_a_default_model_may_be_a_shorthand(store):
    defaults = "--default-model", "HAC@v5", "--default-model", "causalcall"
    with Server("--models", store, "--threads", 1, *defaults) as server, connect(server) as channel:
        models = BasecallerStub(channel).ListModels(pb.ListModelsRequest(), timeout=60).models
    assert {model.name for model in models if model.is_default} == {R10_HAC, "causalcall_r9.4.1@v2"}
