"""basecall-train and basecall-models export, on simulated reads."""

import logging
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from msgspec.structs import astuple

from porecall import Basecaller
from porecall.errors import PorecallError, UsageError
from porecall_export.cli import main as models_main
from porecall_models.batches import MARGIN_BASES, Batches
from porecall_models.checkpoint import read_checkpoint
from porecall_models.cli import main
from porecall_models.config import Augmentation, read_config
from porecall_models.dataset import Dataset, read_dataset, write_dataset
from porecall_models.evaluation.evaluate import evaluate_calls
from porecall_models.kmers import LevelTable
from porecall_models.losses import loss_and_gradient
from porecall_models.quality_curve import fit_quality_curve
from porecall_models.simulate.files import write_genome, write_reads
from porecall_models.simulate.pore import bundled_pore
from porecall_models.simulate.reads import random_genome, simulate_reads
from porecall_models.train import Basecalling
from porecall_models.train import train as train_network
from porecall_server.base_codes import spell
from porecall_server.model_file import read_model
from porecall_server.runtime import open_session
from porecall_server.store import Store
from real_data import ROOT

TINY = ["--set", "network.width=16", "network.layers=1", "training.batch_chunks=4"]


def train(*arguments):
    return main([str(argument) for argument in arguments])


def export(*arguments):
    return models_main(["export", *map(str, arguments)])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A folder with a genome, reads from four runs, their true sequences and a dataset."""
    folder = tmp_path_factory.mktemp("training")
    genome = random_genome(300_000)
    write_genome(folder / "genome.fa", genome)
    reads = simulate_reads(genome, 80, mean_bases=3000, runs=4)
    write_reads(folder / "reads.pod5", reads, folder / "truth.fa")
    few = simulate_reads(genome, 6, mean_bases=2000, seed=1)
    write_reads(folder / "few.pod5", few, folder / "few.fa")
    assert prepare(folder, folder / "dataset") == 0
    return folder


def prepare(data, output, *more, reads="reads.pod5", reference="genome.fa"):
    more = more or ("--calls", data / "truth.fa")
    return train("prepare", data / reads, "--reference", data / reference, "-o", output, *more)


@pytest.fixture(scope="module")
def tiny_run(data):
    assert train(data / "dataset", "-o", data / "tiny", *TINY, "training.steps=4") == 0
    return data / "tiny"


def test_a_model_learns_and_is_served(data, tmp_path):
    run = [data / "dataset", "-o", tmp_path / "run", "--set", "network.width=48"]
    run += ["network.layers=2", "training.steps=500"]
    run += ["training.batch_chunks=8"]
    assert train(*run, "--stop-at", 1) == 0
    assert export(tmp_path / "run/last.ckpt", "--name", "untrained", "--models", tmp_path) == 0
    assert train(*run) == 0
    assert export(tmp_path / "run", "--dataset", data / "dataset", "--models", tmp_path) == 0

    unseen = random_genome(50_000, seed=9)
    write_genome(tmp_path / "unseen.fa", unseen)
    write_reads(tmp_path / "unseen.pod5", simulate_reads(unseen, 20, mean_bases=3000), None)
    for name in ("untrained", "model"):
        with Basecaller(tmp_path / f"{name}.onnx", threads=1) as caller:
            caller.call_files(tmp_path / "unseen.pod5", tmp_path / f"{name}.fastq")
    with pytest.raises(UsageError, match="none of the 20 reads maps"):
        evaluate_calls(tmp_path / "untrained.fastq", tmp_path / "unseen.fa")
    result = evaluate_calls(tmp_path / "model.fastq", tmp_path / "unseen.fa")
    assert result.totals.mapped_reads >= 19
    assert result.accuracy.median_identity_percent > 82
    assert result.quality.by_base.largest_gap_phred < 2

    # Either form of the model can make the labels for the next round.
    for caller in (["--checkpoint", tmp_path / "run"], ["--model", tmp_path / "model.onnx"]):
        options = [*caller, "--validation-share", 0, "--force"]
        assert prepare(data, tmp_path / "next", *options, reads="few.pod5") == 0
        truth = (data / "few.fa").read_text().replace("\n", "")
        stretches = read_dataset(tmp_path / "next").training
        assert all(stretch.sequence in truth for stretch in stretches)
        assert sum(len(stretch.bases) for stretch in stretches) > 0.7 * len(truth)


def test_labels_are_the_true_bases_at_their_true_places(data):
    reads = simulate_reads(random_genome(300_000), 80, mean_bases=3000, runs=4)
    truth = {one.read.read_id: one for one in reads}
    dataset = read_dataset(data / "dataset")
    assert (dataset.chemistry, dataset.sample_rate_hz) == ("dna_r9.4.1_e8", 4000)
    misses = []
    for stretch in [*dataset.training, *dataset.validation]:
        true = truth[stretch.source.read_id]
        base = true.bases.index(stretch.sequence)
        sample = true.read.signal.tobytes().index(stretch.signal.tobytes()) // 2
        starts = sample + np.cumsum(stretch.dwells) - stretch.dwells
        misses += np.abs(starts - true.starts[base : base + len(starts)]).tolist()
    assert len(misses) > 0.9 * sum(len(one.bases) for one in truth.values())
    assert np.median(misses) <= 2
    assert np.quantile(misses, 0.99) < 60


def test_validation_holds_whole_runs(data):
    dataset = read_dataset(data / "dataset")
    runs = [{one.source.run for one in part} for part in (dataset.training, dataset.validation)]
    assert (len(runs[0]), len(runs[1]), runs[0] & runs[1]) == (3, 1, set())


def test_the_report_accounts_for_all_signal_and_a_contig_can_be_held_out(data, tmp_path, caplog):
    (bases,) = random_genome(300_000).values()
    write_genome(tmp_path / "part.fa", {"left": bases[:100_000], "right": bases[100_000:200_000]})
    options = ["--calls", data / "truth.fa", "--split", "CONTIG", "--hold-out", "Right"]
    with caplog.at_level(logging.INFO):
        prepare(data, tmp_path / "out", *options, reference=tmp_path / "part.fa")
    dataset = read_dataset(tmp_path / "out")
    assert {one.source.contig for one in dataset.training} == {"left"}
    assert {one.source.contig for one in dataset.validation} == {"right"}
    lines = [line for line in caplog.messages if "dropped: " in line or "kept in all" in line]
    shares = {line.split("% ")[1]: float(line.split()[2].rstrip("%")) for line in lines}
    assert sum(shares.values()) == pytest.approx(100, abs=0.5)
    assert 20 < shares["dropped: read does not map"] < 50


def test_a_damaged_file_costs_only_its_own_reads(data, tmp_path):
    shutil.copy(data / "few.pod5", tmp_path)
    (tmp_path / "cut.pod5").write_bytes((data / "reads.pod5").read_bytes()[:5000])
    options = ["--calls", data / "few.fa", "--split", "read"]
    assert prepare(data, tmp_path / "out", *options, reads=tmp_path) == 3
    dataset = read_dataset(tmp_path / "out")
    assert len({one.source.read_id for one in [*dataset.training, *dataset.validation]}) == 6


def test_prepare_names_the_cause_of_having_no_dataset(data, tmp_path):
    write_genome(tmp_path / "wrong.fa", random_genome(50_000, seed=5))
    (tmp_path / "empty.fa").touch()
    own = ["--calls", data / "few.fa"]
    for reference, options, cause in (
        (tmp_path / "wrong.fa", own, "do not map to the reference"),
        (tmp_path / "empty.fa", own, "holds no sequence"),
        ("genome.fa", ["--calls", data / "truth.fa"], "not among the calls"),
        ("genome.fa", own, "1 run.*--split read"),
        ("genome.fa", [*own, "--hold-out", "other"], "cannot hold out other"),
        ("genome.fa", [*own, "--levels", data / "few.fa"], "not a level table"),
    ):
        with pytest.raises(UsageError, match=cause):
            prepare(data, tmp_path / "out", *options, reads="few.pod5", reference=reference)
        assert not (tmp_path / "out").exists()
    with pytest.raises(UsageError, match="exists"):
        prepare(data, data / "dataset")


def test_a_level_table_reads_the_same_however_it_was_saved(tmp_path):
    rows = [(a + b, 80 + 9 * i + j) for i, a in enumerate("ACGT") for j, b in enumerate("ACGT")]
    (tmp_path / "clean").write_text("".join(f"{kmer}\t{level}\n" for kmer, level in rows))
    lines = [f'"{kmer.lower()}",{level},1.5\r\n\r\n' for kmer, level in reversed(rows)]
    (tmp_path / "saved").write_text("A table\r\nkmer,mean,sd\r\n" + "".join(lines), "utf-8-sig")
    clean, saved = LevelTable.read(tmp_path / "clean"), LevelTable.read(tmp_path / "saved")
    assert (saved.length, saved.centre, saved.levels.tolist()) == (2, 0, clean.levels.tolist())


def test_augmented_chunks_are_new_sequence_that_still_fits_its_signal(data):
    stretches = read_dataset(data / "dataset").training
    table = LevelTable.standardised(bundled_pore().tables[0])
    known = " ".join(stretch.sequence for stretch in stretches)
    none = [f"augmentation.{field}=0" for field in Augmentation.__struct_fields__]
    none.remove("augmentation.splice_kmer=0")
    for settings, least_new, most_new in (
        (none, 0, 3),
        (["augmentation.splice_chance=0.5"], 12, 16),
        ([*none, "augmentation.mutation=0.25"], 8, 15),
    ):
        batch, new = Batches(stretches, read_config("small", settings)).at(0), 0
        for signal, bases, positions in zip(
            batch.signal, batch.bases, batch.positions, strict=True
        ):
            assert np.corrcoef(signal, table.levels_of(bases)[positions])[0, 1] > 0.9
            new += spell(bases[MARGIN_BASES : positions[-1]]).decode() not in known
        assert least_new <= new <= most_new


@pytest.mark.parametrize("config", ["small", "causalcall"])
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(data, tmp_path, config):
    narrow = ["--set", "network.filters=8", "training.batch_chunks=2"]
    narrow = [*TINY, "training.dropout=0.2"] if config == "small" else narrow
    run = [data / "dataset", "--config", config, *narrow, "training.steps=12"]
    train(*run, "-o", tmp_path / "whole")
    train(*run, "-o", tmp_path / "seeded", "--seed", 1)
    for stop in (3, 7, 99):
        train(*run, "-o", tmp_path / "broken", "--stop-at", stop)
    whole, broken, seeded = (
        torch.cat(
            [weight.flatten() for weight in read_checkpoint(tmp_path / name).weights.values()]
        )
        for name in ("whole", "broken", "seeded")
    )
    assert torch.equal(whole, broken)
    assert not torch.equal(whole, seeded)


def test_a_pupil_comes_to_score_as_its_teacher_does_and_resumes_only_with_it(
    data, tiny_run, tmp_path
):
    def gap(run):
        """Between its gradient and the teacher's, which is that between their posteriors."""
        scores = read_checkpoint(tmp_path / run).network()(signal)
        return loss_and_gradient(scores, batch, teacher.card(), taught, 0.0)[1].abs().sum()

    path = tiny_run  # It is so poor that the labels lead elsewhere.
    run = [data / "dataset", "--seed", 1, *TINY, "training.steps=40", "training.labels_share=0"]
    train(*run, "-o", tmp_path / "alone")
    train(*run, "-o", tmp_path / "pupil", "--teacher", path, path)
    teacher = read_checkpoint(path)
    batch = Batches(read_dataset(data / "dataset").validation, teacher.config).at(0)
    taught = teacher.network()(signal := torch.from_numpy(batch.signal[:, None]))
    assert gap("pupil") < 0.5 * gap("alone")
    for more, cause in (
        ([], "with these teachers"),
        (["--teacher", tmp_path / "alone"], "with these teachers"),
        (["--teacher", path, "--set", "network.stride=4"], "has the stride 5, and not 4"),
        (["--teacher", ROOT / "models/checkpoints/causalcall_r9.4.1@v2.ckpt"], "both be lstm_crf"),
    ):
        with pytest.raises(UsageError, match=cause):
            train(*run, "-o", tmp_path / "pupil", *more)


def test_dropout_changes_what_is_learnt_but_is_off_in_the_result(data, tiny_run, tmp_path):
    train(data / "dataset", "-o", tmp_path, *TINY, "training.steps=4", "training.dropout=0.5")
    plain, dropped = read_checkpoint(tiny_run).network(), read_checkpoint(tmp_path).network()
    signal = torch.randn(1, 1, 100)
    assert torch.equal(dropped(signal), dropped(signal))
    assert not torch.equal(dropped(signal), plain(signal))


def test_a_held_out_read_with_skewed_scaling_does_not_bend_the_qualities(data, tmp_path):
    dataset = read_dataset(data / "dataset")
    usual = dataset.usual_validation()[:4]
    skewed = [
        replace(one, source=msgspec.structs.replace(one.source, scale=1.5 * one.source.scale))
        for one in usual
    ]
    curves = []
    for index, held in enumerate([usual, [*skewed, *usual], skewed]):
        write_dataset(tmp_path / "held", replace(dataset, validation=held))
        options = "--dataset", tmp_path / "held", "-o", tmp_path / f"{index}.onnx"
        export(ROOT / "models/checkpoints/causalcall_r9.4.1@v2.ckpt", *options)
        curves.append(np.interp(15, *astuple(read_model(options[-1]).card.quality)[:2]))
    assert curves[0] == pytest.approx(curves[1], abs=0.5)
    assert curves[2] < curves[0] - 2


def test_fine_tuning_starts_from_the_checkpoints_weights(data, tiny_run, tmp_path):
    gentle = ["training.steps=1", "training.learning_rate=1e-6", "--seed", 5, "--init", tiny_run]
    train(data / "dataset", "-o", tmp_path, *TINY, *gentle)
    before, after = read_checkpoint(tiny_run).weights, read_checkpoint(tmp_path).weights
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)


def test_averaging_gives_the_mean_weights_of_one_network(data, tiny_run, tmp_path):
    train(data / "dataset", "-o", tmp_path, *TINY, "training.steps=1", "--seed", 5)
    train("average", tiny_run, tmp_path / "last.ckpt", "-o", tmp_path / "mean")
    one, other, mean = (read_checkpoint(p).weights for p in (tiny_run, tmp_path, tmp_path / "mean"))
    torch.testing.assert_close(mean, {name: (one[name] + other[name]) / 2 for name in one})
    with pytest.raises(UsageError, match="another network"):
        train("average", tiny_run, ROOT / "tests/stored/checkpoint-1", "-o", tmp_path / "mixed")


@pytest.mark.parametrize("padding", ["causal", "both"])
def test_causalcall_at_its_published_width_trains_exports_and_serves(data, tmp_path, padding):
    options = ["--calls", data / "few.fa", "--validation-share", 0]
    prepare(data, tmp_path / "few", *options, reads="few.pod5")
    settings = [f"network.padding={padding}", "training.batch_chunks=2", "training.steps=3"]
    train(tmp_path / "few", "-o", tmp_path, "--config", "causalcall_published", "--set", *settings)
    weights = read_checkpoint(tmp_path).weights
    assert weights["blocks.4.second.direction"].shape == (256, 256, 3)
    export(tmp_path, "-o", tmp_path / "wide.onnx")
    (simulated,) = simulate_reads(random_genome(), 1, mean_bases=200)
    with Basecaller(tmp_path / "wide.onnx", threads=1) as caller:
        (outcome,) = caller.call([simulated.read])
    # After three steps it may well call nothing but blanks.
    (record,) = outcome.records
    assert record.call or record.reason == "too short"


@pytest.mark.parametrize("config", ["small", "causalcall"])
def test_a_loss_that_diverges_stops_the_run_and_keeps_the_last_good_checkpoint(
    data, tmp_path, config
):
    options = ["--calls", data / "few.fa", "--validation-share", 0]
    prepare(data, tmp_path / "few", *options, reads="few.pod5")
    # So many steps that the rate is still warming up when it becomes too high.
    settings = ["training.steps=10000", "training.learning_rate=4", "training.validate_every=1"]
    settings += ["training.batch_chunks=2", "training.chunk_samples=500", "--stop-at", 300]
    with pytest.raises(PorecallError, match=r"diverged at step .* keeps step") as raised:
        train(tmp_path / "few", "-o", tmp_path, "--config", config, "--set", *settings)
    kept = read_checkpoint(tmp_path / "last.ckpt")
    assert f"keeps step {kept.step};" in str(raised.value)
    assert all(weight.isfinite().all() for weight in kept.progress.weights.values())


def test_train_names_the_cause_of_each_refusal_and_leaves_the_run_alone(data, tiny_run, tmp_path):
    dataset = read_dataset(data / "dataset")
    write_dataset(tmp_path / "empty", Dataset("dna_r9.4.1_e8", 4000, [], []))
    write_dataset(tmp_path / "other", Dataset("dna_r9.4.1_e8", 4000, dataset.validation, []))
    (tmp_path / "cut").write_bytes((data / "dataset").read_bytes()[:100_000])
    (tmp_path / "bad.toml").write_text("[network\n")
    before = (tiny_run / "last.ckpt").read_bytes()
    new, same = [data / "dataset", "-o", tmp_path / "run"], ["-o", tiny_run, *TINY]
    for arguments, cause in (
        ([tmp_path / "empty", *new[1:]], "dataset is empty"),
        ([tmp_path / "cut", *new[1:]], "damaged"),
        ([tmp_path / "absent", *new[1:]], "no dataset file"),
        ([*new, "--init", tiny_run], "from another network.*width=16.*width=64"),
        ([*new, "--init", data / "dataset"], "not a checkpoint"),
        ([*new, "--config", "huge"], "nor a bundled config: causalcall"),
        ([*new, "--config", tmp_path / "bad.toml"], "not TOML"),
        ([*new, "--set", "training.step=5"], "unknown field `step`"),
        ([*new, "--set", "training.chunk_samples=1001"], "multiple of the stride"),
        ([*new, "--set", "model.overlap_samples=9000"], "overlap must be shorter"),
        ([*new, "--device", "cuda:99"], "cannot train on cuda:99"),
        ([data / "dataset", "-o", tiny_run], "from another network"),
        ([data / "dataset", *same, "training.steps=9"], "another training.steps"),
        ([tmp_path / "other", *same, "training.steps=4"], "not from a run on this dataset"),
    ):
        with pytest.raises(UsageError, match=cause):
            train(*arguments)
    assert (tiny_run / "last.ckpt").read_bytes() == before


def test_loading_a_checkpoint_runs_no_code_from_it(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format_version": 1, "weights": MakesAFolder()}, tmp_path / "odd.ckpt")
    with pytest.raises(UsageError, match="not a checkpoint"):
        export(tmp_path / "odd.ckpt", "--models", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_with_one_changed_weight_or_a_later_format_is_refused(tiny_run, tmp_path):
    content = (tiny_run / "best.ckpt").read_bytes()
    weights = read_checkpoint(tiny_run).weights["scores.weight"].numpy().tobytes()
    (tmp_path / "changed").write_bytes(content.replace(weights, bytes(4) + weights[4:]))
    torch.save({"format_version": 2}, tmp_path / "later")
    for name, cause in (("changed", "damaged"), ("later", "upgrade porecall")):
        with pytest.raises(UsageError, match=cause):
            read_checkpoint(tmp_path / name)


def test_an_export_takes_no_bundled_models_place_or_origin_unasked(tmp_path):
    checkpoint = ROOT / "models/checkpoints/porecall_r9.4.1@v1.ckpt"
    export(checkpoint, "--models", tmp_path)
    (card,) = (each.card for each in Store(tmp_path).scan().values() if not each.bundled)
    assert (card.name, card.tier, card.origin) == ("my_porecall_r9.4.1@v1", "", "")
    with pytest.raises(UsageError, match="is bundled"):
        export(checkpoint, "--models", tmp_path, "--name", "causalcall_r9.4.1@v2")


def test_export_takes_settings_and_replaces_nothing_unasked(tiny_run, tmp_path):
    options = [tiny_run, "--models", tmp_path, "--name", "2024"]
    export(*options)
    for more, cause in (
        ([], "exists"),
        (["--name", "../up"], "model.name"),
        (["--set", "network.width=8"], r"only \[model\] settings"),
    ):
        with pytest.raises(UsageError, match=cause):
            export(*options, *more)
    before = read_model(tmp_path / "2024.onnx").card
    export(*options, "--force", "--set", "model.segment_samples=2000")
    after = read_model(tmp_path / "2024.onnx").card
    assert after == msgspec.structs.replace(before, segment_samples=2000) != before


def test_a_stay_bonus_raises_only_the_blanks_score(tmp_path):
    scores = []
    for bonus in (0, 1.5):
        path = tmp_path / f"{bonus}.onnx"
        export(ROOT / "tests/stored/checkpoint-1", "-o", path, "--set", f"model.stay_bonus={bonus}")
        signal = {"signal": np.ones((1, 1, 9), np.float32)}
        scores += open_session(read_model(path).network).run(None, signal)
    np.testing.assert_allclose(scores[1][4, 0] - scores[0][4, 0], [1.5, 0, 0, 0, 0], atol=1e-5)


def test_the_quality_curve_claims_no_more_errors_than_its_worst_pool_has():
    raw = np.repeat(np.uint8([1, 2, 3, 4, 20]), 10_000)
    errors = np.tile(np.arange(10_000), 5) < np.repeat([3000, 3100, 3200, 3300, 500], 10_000)
    curve = fit_quality_curve(raw, errors.astype(float))
    assert np.interp(1, curve.raw, curve.calibrated) == pytest.approx(5, abs=0.1)


def test_the_quality_curve_recovers_true_error_rates():
    random = np.random.default_rng(0)
    raw = random.integers(2, 40, 1_000_000).astype(np.uint8)
    errors = (random.random(len(raw)) < 10 ** (-(0.6 * raw + 2) / 10)).astype(float)
    curve = fit_quality_curve(raw, errors)
    asked = np.arange(2, 36)
    assert np.interp(asked, curve.raw, curve.calibrated) == pytest.approx(0.6 * asked + 2, abs=0.9)
    assert fit_quality_curve(raw[:100], errors[:100]) is None


@pytest.mark.parametrize("package", ["porecall_models", "porecall_export"])
def test_without_pytorch_one_line_names_the_extra(data, tiny_run, tmp_path, package):
    script = f"import sys; sys.modules['torch'] = None; from {package}.cli import run; run()"
    given = [data / "dataset"] if package == "porecall_models" else ["export", tiny_run]
    command = [sys.executable, "-c", script, *given, "-o", tmp_path / "out.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr == "error: this needs torch: install porecall with its [train] extra\n"


def test_a_run_stored_in_the_first_formats_still_resumes(tmp_path):
    stored = ROOT / "tests" / "stored"
    shutil.copy(stored / "checkpoint-1", tmp_path / "last.ckpt")
    begun = read_checkpoint(tmp_path / "last.ckpt")
    dataset = read_dataset(stored / "dataset-1")
    device = torch.device("cpu")
    course = Basecalling(begun.config, dataset, device, [])
    train_network(begun.config, dataset, tmp_path, device, None, None, course)
    assert (begun.step, read_checkpoint(tmp_path).step) == (2, 4)
