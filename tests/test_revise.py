"""Revising through the client and a real server, with the bundled reviser."""

import gzip
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import edlib
import h5py
import msgspec
import numpy as np
import pysam
import pytest

import porecall
from planted_errors import write_fasta
from porecall import Revise, Steps
from porecall.readers import read_calls
from porecall.readers.sequence_files import read_entries, reverse_complement
from porecall.reads import Outcome, Record, State
from porecall.revising.anchors import place_call
from porecall.revising.calls import CallIndex
from porecall.revising.plan import MISFIT, NO_CALL, NO_READ, TOO_GOOD
from porecall.revising.reviser import Reviser
from porecall.revising.stretches import Draft, Stretch
from porecall.revising.wire import ReviseRpc
from porecall.segments import Segment, SegmentCall
from porecall.stream import Stream
from porecall.wire import Cause, Route
from porecall_models.simulate.reads import random_genome, simulate_reads
from processes import client, fastq_records
from real_data import DATA, needs_real_data
from signal_files import noise_reads, write_fast5, write_pod5

CALLER, REVISER = "porecall_r9.4.1@v2", "porecall_reviser_r9.4.1@v3"
RAW = Steps(trim=False, split=False)


@pytest.fixture(scope="module")
def caller(server):
    with porecall.Basecaller(server=server.address) as caller:
        yield caller


@pytest.fixture(scope="module")
def sims(r9_reads):
    return [one for one in r9_reads if len(one.bases) > 400][:10]


def spoil(bases, rate=0.15, seed=0):
    draw = random.Random(seed)
    changes = [lambda b: "", lambda b: draw.choice("ACGT"), lambda b: b + draw.choice("ACGT")]
    return "".join(draw.choice(changes)(b) if draw.random() < rate else b for b in bases)


def old_calls(sims):
    return [(one.read.read_id, spoil(one.bases)) for one in sims]


def errors(sims, calls):
    pairs = zip(sims, calls, strict=True)
    return sum(edlib.align(one.bases, bases, "HW")["editDistance"] for one, bases in pairs)


def called(caller, sims, revise=None):
    outcomes = caller.call([one.read for one in sims], revise, RAW)
    return [call for outcome in outcomes for call in outcome.calls]


def spelled(calls):
    return [(call.bases, call.qualities.tobytes(), call.starts.tobytes()) for call in calls]


def test_our_own_calls_lose_errors(caller, sims):
    before, after = called(caller, sims), called(caller, sims, Revise())
    assert all(call.revised for call in after)
    assert errors(sims, [c.bases for c in after]) < 0.95 * errors(sims, [c.bases for c in before])


def test_another_callers_calls_end_better_than_either_call(caller, sims, tmp_path):
    old = old_calls(sims)
    revised = called(caller, sims, Revise([write_fasta(tmp_path / "old.fa", dict(old[::-1]))]))
    left = errors(sims, [call.bases for call in revised])
    assert left < 0.8 * errors(sims, [bases for _, bases in old])
    assert left < 0.9 * errors(sims, [call.bases for call in called(caller, sims)])


def test_a_long_read_is_revised_to_its_ends_and_a_trimmed_call_stays_trimmed(caller, tmp_path):
    one = max(
        simulate_reads(random_genome(200_000), 4, mean_bases=20_000), key=lambda s: len(s.bases)
    )
    assert len(one.read.signal) > 150_000
    kept = one.bases[700:-900]
    calls = write_fasta(tmp_path / "old.fa", {one.read.read_id: spoil(kept)})
    (call,) = called(caller, [one], Revise([calls]))
    assert edlib.align(call.bases, kept)["editDistance"] < 0.1 * len(kept)
    assert abs(call.first_sample - one.starts[700]) < 100
    assert abs(call.end_sample - one.starts[-900]) < 100


def revise_records(caller, read, records):
    offer = next(one for one in caller._catalogue.offers if one.card.name == CALLER)
    with closing(Stream(caller._connection, ReviseRpc())) as stream:
        reviser, outcome = Reviser(Revise(), caller._catalogue), Outcome(read, tuple(records))
        return next(reviser.revise([outcome], lambda _: offer, stream, 1))


@pytest.mark.parametrize(("quality", "is_revised"), [(6, True), (20, False)])
def test_another_models_call_is_revised_only_if_it_expects_more_errors(
    caller, sims, quality, is_revised
):
    (own,) = called(caller, sims[:1])
    model = msgspec.structs.replace(own.model, name="other")
    call = replace(own, model=model, qualities=np.full_like(own.qualities, quality))
    (new,) = revise_records(caller, sims[0].read, [Record("a", State.WRITTEN, call)]).calls
    assert (new.revised, new.bases != own.bases) == (is_revised, is_revised)


def test_each_part_of_a_split_read_is_revised_on_its_own_signal(caller, sims):
    (whole,), (revised,) = called(caller, sims[:1]), called(caller, sims[:1], Revise())
    middle = len(whole.bases) // 2
    parts = [whole.slice(0, middle), whole.slice(middle, middle + 9), whole.slice(middle + 9, 9**9)]
    records = [
        Record(f"part{at}", State.WRITTEN, part, offset_samples=part.first_sample)
        for at, part in enumerate(parts)
    ]
    records.append(Record("lost", State.FILTERED, reason="too short"))
    outcome = revise_records(caller, sims[0].read, records)
    assert [call.revised for call in outcome.calls] == [True, False, True]
    assert outcome.records[3] is records[3]
    for old, new in zip(records[:3], outcome.records, strict=False):
        assert (new.read_id, new.offset_samples) == (old.read_id, old.offset_samples)
        assert new.call.first_sample == old.call.first_sample <= new.call.starts[0]
        assert new.call.end_sample == old.call.end_sample > new.call.starts[-1]
    joined = "".join(call.bases for call in outcome.calls)
    assert edlib.align(joined, revised.bases)["editDistance"] < 0.06 * len(joined)


def test_a_revised_record_says_so_and_its_moves_and_qs_fit_its_bases(server, r9_file, tmp_path):
    out = tmp_path / "revised.bam"
    client("--server", server.address, r9_file, "--revise", "--emit-moves", "-o", out)
    with pysam.AlignmentFile(out, check_sq=False) as file:
        (group,), records = file.header["RG"], list(file)
    assert f"basecall_model={CALLER}+{REVISER} " in group["DS"]
    assert sum(record.get_tag("rv") for record in records) > 20
    for record in records:
        stride, *moves = record.get_tag("mv")
        assert sum(moves) == len(record.query_sequence)
        assert len(moves) == (record.get_tag("ns") - record.get_tag("ts")) // stride
        rates = 10 ** (np.array(record.query_qualities) / -10)
        mean = -10 * np.log10((rates[60:] if len(rates) > 60 else rates).mean())
        assert record.get_tag("qs") == pytest.approx(mean, abs=0.01)


def test_reads_and_calls_that_do_not_pair_are_counted_and_no_call_is_lost(server, sims, tmp_path):
    flat = replace(sims[3].read, signal=np.full(3000, 500, np.int16))
    reads = write_pod5(tmp_path / "reads.pod5", [one.read for one in sims[:3]] + [flat])
    ids = [one.read.read_id for one in sims]
    calls = {ids[0]: spoil(sims[0].bases), ids[1]: sims[5].bases, ids[3]: "ACGTN", "lone": "GGCA"}
    command = "--server", server.address, reads, "--revise", "-o", tmp_path / "out.fastq"
    old = write_fasta(tmp_path / "old.fa", calls)
    report = client(*command, "--calls", old).stderr
    assert "4 reads: 4 written" in report
    for line in f"unchanged: {MISFIT}", f"unchanged: {NO_READ}", f"filtered: {NO_CALL}":
        assert f"1 {line}" in report
    written = {name: bases for name, bases, _ in fastq_records(tmp_path / "out.fastq")}
    assert list(written) == list(calls)
    assert [written[name] == calls[name] for name in calls] == [False, True, True, True]
    text = (tmp_path / "out.fastq").read_text()
    assert [line[-9:] for line in text.splitlines()[::4]] == ["revised=1"] + ["revised=0"] * 3

    assert "finished already" in client(*command, "--calls", old).stderr
    assert (tmp_path / "out.fastq").read_text() == text
    untrimmed = "--no-trim", "--disable-read-splitting"
    assert "--calls" in client(*command, *untrimmed, status=2).stderr
    assert "--revise was given" in client(*command[:3], *command[4:], *untrimmed, status=2).stderr


def test_a_call_that_is_far_better_than_our_own_is_left_alone(caller, sims, tmp_path):
    one, qualities = sims[0], ("?@" * len(sims[0].bases))[: len(sims[0].bases)]
    (tmp_path / "good.fq").write_text(f"@{one.read.read_id}\n{one.bases}\n+\n{qualities}\n")
    ((record,),) = (o.records for o in caller.call([one.read], Revise([tmp_path / "good.fq"])))
    assert (record.call.bases, record.call.revised, record.reason) == (one.bases, False, TOO_GOOD)


def test_most_better_calls_that_claim_only_a_little_more_than_ours_are_left_alone(
    caller, sims, tmp_path
):
    def honest(one, own):
        """Sure of itself but for a few bases, which keep its mean near that of our own call."""
        qualities = np.full(len(one.bases), 20 + 33, np.uint8)
        qualities[::10] = round(own.mean_quality + 3 - 10) + 33
        return f"@{one.read.read_id}\n{one.bases}\n+\n{qualities.tobytes().decode()}\n"

    (tmp_path / "good.fq").write_text("".join(map(honest, sims, called(caller, sims))))
    calls = called(caller, sims, Revise([tmp_path / "good.fq"]))
    kept = [call.bases == one.bases for call, one in zip(calls, sims, strict=True)]
    assert kept == [not call.revised for call in calls]
    assert sum(kept) >= len(sims) / 2


def test_our_own_earlier_calls_are_revised_as_fresh_ones_are(caller, sims, tmp_path):
    own = zip(sims[:3], called(caller, sims[:3]), strict=True)
    old = write_fasta(tmp_path / "own.fa", {one.read.read_id: call.bases for one, call in own})
    assert spelled(called(caller, sims[:3], Revise([old]))) == spelled(
        called(caller, sims[:3], Revise())
    )


def test_a_stopped_job_resumes_to_the_same_output(caller, sims, tmp_path, monkeypatch):
    monkeypatch.setattr("porecall.job._COMMIT_S", 0)
    reads = write_pod5(tmp_path / "reads.pod5", [one.read for one in sims[:4]])
    revise = Revise([write_fasta(tmp_path / "old.fa", dict(old_calls(sims[:7])))])
    caller.call_files(reads, tmp_path / "whole.fastq", revise=revise)

    def stop(totals, _):
        if totals.written == 3:
            raise KeyboardInterrupt

    for _ in range(3):  # Among the reads, and then among the calls that have none.
        with pytest.raises(KeyboardInterrupt):
            caller.call_files(reads, tmp_path / "parts.fastq", revise=revise, progress=stop)
    totals = caller.call_files(reads, tmp_path / "parts.fastq", revise=revise)
    assert (tmp_path / "parts.fastq").read_text() == (tmp_path / "whole.fastq").read_text()
    assert (totals.ok, totals.reads, totals.written, totals.unchanged) == (True, 4, 7, {NO_READ: 3})


def test_calls_are_revised_alike_however_they_were_saved(caller, sims, tmp_path):
    old = [(name, bases[:99] + "NN" + bases[99:]) for name, bases in old_calls(sims)]
    sims = sims[:3]
    plain = write_fasta(tmp_path / "plain.fa", dict(old))
    expected = spelled(called(caller, sims, Revise([plain])))
    assert len(expected) == 3
    assert not any("N" in bases for bases, _, _ in expected)
    (tmp_path / "folder").mkdir()
    text = "".join(
        f"@{name.upper()}_Basecall_1D_template x\r\n{bases.lower()}\r\n+\r\n{'!' * len(bases)}\r\n"
        for name, bases in old
    )
    (tmp_path / "folder" / "old.FQ.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "folder" / "sequencing_summary.txt").write_text("not calls")
    header = {"SQ": [{"SN": "chr", "LN": 10**6}]}
    with pysam.AlignmentFile(tmp_path / "old.bam", "wb", header=header) as file:
        for name, bases in old:
            for flag, held in (
                (256, "ACGT" * 9),
                (2048, bases[:50]),
                (16, reverse_complement(bases)),
            ):
                line = f"{name}\t{flag}\tchr\t1\t60\t{len(held)}M\t*\t0\t0\t{held}\t*"
                file.write(pysam.AlignedSegment.fromstring(line, file.header))
    for saved in "folder", "old.bam":
        assert spelled(called(caller, sims, Revise([tmp_path / saved]))) == expected


@pytest.mark.parametrize("name", ["calls.bam", "calls.sam", "calls.fastq"])
def test_moves_are_read_back_from_every_format(caller, sims, tmp_path, name):
    reads = write_pod5(tmp_path / "reads.pod5", [sims[0].read])
    caller.call_files(reads, tmp_path / name, emit_moves=True, steps=RAW)
    (entry,), (call,) = read_entries(tmp_path / name), called(caller, sims[:1])
    assert entry.starts.tolist() == call.starts.tolist()


def store_call(group, bases, starts, albacore):
    analysis = group.create_group("Analyses/Basecall_1D_000")
    qualities = ("?@" * len(bases))[: len(bases)]  # So high that the call is left as it is.
    analysis["BaseCalled_template/Fastq"] = np.bytes_(f"@x\n{bases}\n+\n{qualities}\n")
    if albacore:
        events = np.array([(at, 1) for at in starts[2:-2]], [("start", "u8"), ("move", "i4")])
        analysis["BaseCalled_template/Events"] = events
        return
    analysis["BaseCalled_template/Move"] = np.bincount(starts - starts[0]).astype(np.uint8)
    analysis.create_group("Summary/basecall_1d_template").attrs["block_stride"] = 1
    segmentation = group.create_group("Analyses/Segmentation_000/Summary/segmentation")
    segmentation.attrs["first_sample_template"] = starts[0]


def test_calls_and_moves_come_from_inside_fast5(server, sims, tmp_path):
    (folder := tmp_path / "old").mkdir()
    write_fast5(folder / "albacore.fast5", [sims[0].read], single=True)
    write_fast5(folder / "guppy.fast5", [one.read for one in sims[1:3]])
    with h5py.File(folder / "albacore.fast5", "a") as file:
        store_call(file, sims[0].bases, sims[0].starts, albacore=True)
    with h5py.File(folder / "guppy.fast5", "a") as file:
        store_call(file[f"read_{sims[1].read.read_id}"], sims[1].bases, sims[1].starts, False)
    for name, one in ("albacore", sims[0]), ("guppy", sims[1]):
        (entry,) = read_calls(folder / f"{name}.fast5")
        assert (entry.name, entry.bases) == (one.read.read_id, one.bases)
        assert entry.starts[2:-2].tolist() == one.starts[2:-2].tolist()
    with tarfile.open(folder / "more.tar.gz", "w:gz") as archive:
        archive.add(folder / "albacore.fast5", "albacore.fast5")
    (folder / "albacore.fast5").unlink()
    out = tmp_path / "out.fastq"
    report = client("--server", server.address, folder, "--revise", "--calls", folder, "-o", out)
    assert f"1 filtered: {NO_CALL}" in report.stderr
    assert f"2 unchanged: {TOO_GOOD}" in report.stderr
    assert {bases for _, bases, _ in fastq_records(out)} == {one.bases for one in sims[:2]}


@needs_real_data
def test_the_moves_in_real_fast5_files_agree_with_our_own(caller):
    index, gaps = CallIndex([DATA / "r9" / "fast5"]), []
    for outcome in caller.call(porecall.read_files(DATA / "r9" / "fast5")):
        entry, (own,) = index.take(outcome.read.read_id), outcome.calls
        assert len(entry.starts) == len(entry.bases)
        placed = place_call(entry.bases.encode(), own.bases.encode(), own.starts)
        gaps += [] if placed is None else [np.median(np.abs(placed - entry.starts))]
    assert len(gaps) == 14
    assert max(gaps) < 60


def test_basecall_and_revise_clients_at_once_get_what_they_get_alone(caller, sims):
    jobs = [None, Revise()] * 2
    alone = [spelled(called(caller, sims, revise)) for revise in jobs[:2]]
    with ThreadPoolExecutor(len(jobs)) as pool:
        assert list(pool.map(lambda job: spelled(called(caller, sims, job)), jobs)) == alone * 2


def test_what_cannot_be_done_is_refused_before_any_work(server, r9_file, tmp_path):
    r10 = write_pod5(tmp_path / "r10.pod5", noise_reads([4000]))
    (tmp_path / "junk.fastq").write_text("no calls here")
    for arguments, cause in [
        ([r10, "--revise"], "no reviser for dna_r10"),
        ([r9_file, "--calls", r9_file], "--calls needs --revise"),
        ([r9_file, "--revise", "--calls", tmp_path / "absent.fq"], "absent.fq"),
        ([r9_file, "--revise", "--calls", tmp_path / "junk.fastq"], "not FASTA, FASTQ"),
        ([r9_file, "--revise", "--methylated", "dam"], "trained without methylated sites"),
        ([r9_file, "--model", REVISER], "there is no model"),
    ]:
        result = client("--server", server.address, *arguments, "-o", tmp_path / "o.bam", status=2)
        assert cause in result.stderr.splitlines()[-1]
    assert not [path for path in tmp_path.iterdir() if "o.bam" in path.name]


def test_every_strange_stretch_gets_its_own_reply(caller, sims):
    draw, signal = np.random.default_rng(0), sims[0].read.signal[:4000]
    segment = Segment(signal, float(np.median(signal)), float(signal.std()))
    count = int(np.searchsorted(sims[0].starts, len(signal)))
    good = Draft(sims[0].bases[:count].encode(), b"", sims[0].starts[:count])
    invalid = [
        replace(good, qualities=b"\1"),
        replace(good, starts=good.starts[::-1]),
        replace(good, starts=good.starts + 4000),
        Draft(b"A" * 4001, b"", np.zeros(4001, np.int64)),
    ]
    strange = [Draft(b"", b"", good.starts[:0]), replace(good, starts=good.starts * 0 + 3999)]
    for size in draw.integers(1, 4000, 20).tolist():
        strange.append(
            Draft(draw.bytes(size), draw.bytes(size), np.sort(draw.integers(0, 4000, size)))
        )
    with closing(Stream(caller._connection, ReviseRpc())) as stream:
        route = Route(REVISER, "")
        refused = [stream.send(route, Stretch(segment, call)) for call in invalid]
        aided = [stream.send(route, Stretch(segment, call, good)) for call in strange]
        alone = [stream.send(route, Stretch(segment, call)) for call in strange]
        answers = {}
        while news := stream.receive(wait=True):
            answers.update(news)
    assert [answers[number].cause for number in refused] == [Cause.INVALID] * len(invalid)
    assert all(answers[n].moves.count(1) == len(answers[n].bases) > 200 for n in aided)
    assert all(
        isinstance(answers[n], SegmentCall) or answers[n].cause == Cause.MISFIT for n in alone
    )
