"""Modified bases through a real server: choosing models, the stage, the RPC and real reads."""

from contextlib import closing
from dataclasses import replace

import grpc
import numpy as np
import pysam
import pytest

from modification_models import DNA, FAMILIES, RNA, called_read, write_model
from porecall.access import remote_server
from porecall.choice import NoModel
from porecall.connection import Connection, Offer
from porecall.errors import ModelError, UsageError
from porecall.modifications.stage import Modifier
from porecall.reads import Outcome, Record, State
from porecall.v1 import basecaller_pb2 as pb
from porecall.v1.basecaller_pb2_grpc import BasecallerStub
from porecall_export.dorado import import_model
from processes import Server, client, run
from real_data import DATA, needs_real_data

CALLER = Offer(called_read(20)[1].model, "")


@pytest.fixture(scope="module")
def modifying_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modifying")
    for family in "conv_lstm", "v2", "v2 all", "v3 all", "v3 rna":
        import_model(write_model(folder, FAMILIES[family], size=18, gain=0.3), folder / "store")
    (folder / "store" / f"{DNA}_5mC@v1.onnx").write_text("damaged")
    with Server("--models", folder / "store", "--threads", 2) as running:
        yield running


@pytest.fixture(scope="module")
def connection(modifying_server):
    with closing(Connection(remote_server(modifying_server.address, None, False))) as opened:
        yield opened


def outcome(bases, seed=0):
    read, call = called_read(bases, seed=seed)
    return Outcome(read, (Record(read.read_id, State.WRITTEN, call),))


def modifier(connection, names):
    return Modifier(names, connection.catalogue(), connection.catalogue)


def modified(connection, names, outcomes, window_samples=30_000):
    return list(
        modifier(connection, names).call(outcomes, lambda _: CALLER, connection, 5, window_samples)
    )


def contents(call):
    return [(m.base, m.positions.tolist(), m.probabilities.tolist()) for m in call.modifications]


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["5mCG_5hmCG"], ["5mCG_5hmCG@v3"]),
        (["5MCG_5HMCG@latest"], ["5mCG_5hmCG@v3"]),
        (["5mCG_5hmCG@v1.0"], ["5mCG_5hmCG@v1"]),
        ([f"{DNA}_5mCG_5hmCG@v1"], ["5mCG_5hmCG@v1"]),
        (["4mC_5mC, 6mA"], ["6mA@v3", "4mC_5mC@v3"]),
    ],
)
def test_names_choose_among_the_basecallers_models(connection, names, chosen):
    offers = modifier(connection, names).models(CALLER)
    assert [offer.card.name for offer in offers] == [f"{DNA}_{name}" for name in chosen]


def test_a_resumed_job_keeps_its_model(connection):
    kept = f"{DNA}_5mCG_5hmCG@v1"
    (offer,) = modifier(connection, ["5mCG_5hmCG"]).models(CALLER, [kept])
    assert offer.card.name == kept


@pytest.mark.parametrize(
    ("names", "kind", "complaint"),
    [
        (["4mC_5mC", "6mA", "5mCG_5hmCG"], UsageError, "both call modifications of C"),
        ([f"{RNA}_m6A_DRACH@v1"], NoModel, f"belongs to {RNA}"),
        (["m6A_DRACH"], NoModel, f"only 4mC_5mC@v3, .*download {DNA},m6A_DRACH"),
        (["6mA@v2"], NoModel, "no modified-base model '6mA@v2'"),
        ([" ,"], UsageError, "name is empty"),
        (["5mC"], ModelError, "damaged"),
    ],
)
def test_models_that_cannot_be_used_are_refused(connection, names, kind, complaint):
    with pytest.raises(kind, match=complaint):
        modifier(connection, names).models(CALLER)


def test_a_call_gets_the_same_whatever_reads_and_models_are_with_it(connection):
    outcomes = [outcome(bases, seed) for seed, bases in enumerate((5, 9000, 300, 40, 1500))]
    empty = Outcome(outcomes[0].read, (Record("empty", State.FILTERED, reason="too short"),))
    together = modified(connection, ["5mCG_5hmCG", "6mA"], [empty, *outcomes])
    assert together[0] is empty
    for given, done in zip(outcomes, together[1:], strict=True):
        alone = [
            modified(connection, [name], [given])[0].calls[0] for name in ("6mA", "5mCG_5hmCG")
        ]
        assert contents(done.calls[0]) == contents(alone[0]) + contents(alone[1])
        assert len(alone[1].modifications[0].positions) == given.calls[0].bases.count("CG")


def test_each_part_of_a_split_read_is_called_from_its_own_signal(connection):
    whole = outcome(900)
    parts = [whole.calls[0].slice(*span) for span in ((0, 300), (350, 900))]
    records = [Record("part", State.WRITTEN, part) for part in parts]
    lost = Record("lost", State.FILTERED, reason="too short")
    split = replace(whole, records=(records[0], lost, records[1]))
    (done,) = modified(connection, ["5mCG_5hmCG@v1"], [split])
    assert done.records[1] is lost
    for part, call in zip(parts, done.calls, strict=True):
        first, end = part.first_sample, part.end_sample
        moved = replace(part, starts=part.starts - first, first_sample=0, end_sample=end - first)
        read = replace(whole.read, signal=whole.read.signal[first:end])
        alone = Outcome(read, (Record("part", State.WRITTEN, moved),))
        assert contents(call) == contents(
            modified(connection, ["5mCG_5hmCG@v1"], [alone])[0].calls[0]
        )


def test_only_an_all_context_model_leaves_out_unlikely_sites(connection, monkeypatch):
    def found(threshold):
        monkeypatch.setattr("porecall.modifications.stage._LEAST_PROBABILITY", threshold)
        (done,) = modified(connection, ["6mA", "5mCG_5hmCG"], [outcome(600)])
        return done.calls[0].modifications

    every_a, every_cg = found(0)
    threshold = int(np.median(every_a.probabilities)) + 1
    some_a, cg = found(threshold / 256)
    assert len(every_a.positions) == outcome(600).calls[0].bases.count("A")
    assert (
        some_a.positions.tolist()
        == every_a.positions[every_a.probabilities[:, 0] >= threshold].tolist()
    )
    assert cg.positions.tolist() == every_cg.positions.tolist()
    assert (some_a.rest_unmodified, cg.rest_unmodified) == (True, False)


def test_a_call_keeps_its_bases_when_its_modifications_cannot_be_had(connection, caplog):
    good = outcome(100)
    unscalable = replace(good, read=replace(good.read, pa_offset=1e9))
    bad, after = modified(connection, ["5mCG_5hmCG"], [unscalable, good])
    assert (bad.calls, after.records[0].reason) == (good.calls, "")
    assert "out of range" in bad.records[0].reason
    assert "lacks modified bases" in caplog.text


def test_the_server_refuses_each_bad_excerpt_alone(modifying_server):
    def numbers(*values):
        return np.array(values, "<u4").tobytes()

    good = {
        "bases": b"ACGN\xff",
        "starts": numbers(0, 0, 10, 20, 3000),
        "sites": numbers(0, 2999),
        "gauge_bases": b"AC",
        "gauge_signal": bytes(4),
    }
    changes = [
        {"bases": b"", "starts": b""},
        {"starts": numbers(0, 10)},
        {"starts": numbers(0, 20, 10, 30, 40)},
        {"starts": numbers(0, 10, 20, 30, 3001)},
        {"sites": b""},
        {"sites": b"abc"},
        {"sites": numbers(5, 5)},
        {"sites": numbers(3000)},
        {"sites": numbers(*range(1500))},
        {"sites": numbers(*range(0, 3000, 3))},
        {"gauge_signal": bytes(3)},
        {"gauge_bases": b"", "gauge_signal": b""},
        {},
    ]
    request = pb.ModificationsRequest(route=pb.Route(model=FAMILIES["conv_lstm"].name))
    for number, change in enumerate(changes):
        segment = pb.Segment(id=number, signal=bytes(6000), shift=0, scale=1)
        request.excerpts.add(segment=segment, **good | change)
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(modifying_server.address, options) as channel:
        responses = BasecallerStub(channel).CallModifications(iter([request]), timeout=120)
        replies = sorted((each for r in responses for each in r.replies), key=lambda each: each.id)
    assert [each.error.code for each in replies[:-1]] == [pb.Error.CODE_INVALID] * (
        len(changes) - 1
    )
    assert len(replies[-1].probabilities) == 2 * 2


@needs_real_data
def test_methylated_and_unmodified_human_reads_are_told_apart(tmp_path):
    env, caller = {"PORECALL_MODELS": str(tmp_path)}, "dna_r10.4.1_e8.2_400bps_hac@v4.0.0"
    folders = (DATA / "ont_models" / name for name in (caller, f"{caller}_5mCG_5hmCG@v2"))
    assert "@v2 runs in int8" in run("basecall-models", "import", *folders, env=env).stderr
    output = tmp_path / "calls.bam"
    inputs = (DATA / "r10" / "4khz" / f"human_{name}.pod5" for name in ("5mC", "canonical"))
    client(*inputs, "--modified-bases", "5mCG_5hmCG", "-o", output, env=env)
    called = {"human_5mC.pod5": [], "human_canonical.pod5": []}
    with pysam.AlignmentFile(output, check_sq=False) as file:
        for record in file:
            sites = zip(
                *(record.modified_bases.get(("C", 0, code), ()) for code in "hm"), strict=True
            )
            called[record.get_tag("fn")] += [h + m >= 128 for (_, h), (_, m) in sites]
    assert np.mean(called["human_5mC.pod5"]) > 0.9
    assert np.mean(called["human_canonical.pod5"]) < 0.05
