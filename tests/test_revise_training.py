"""Training, exporting, serving and evaluating revisers, on simulated reads."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch

from planted_errors import write_fasta
from porecall import Basecaller, Revise
from porecall.errors import UsageError
from porecall.readers.sequence_files import read_entries, reverse_complement
from porecall_export.cli import main as models_main
from porecall_models.checkpoint import read_checkpoint
from porecall_models.cli import main
from porecall_models.config import Pairs
from porecall_models.dataset import read_dataset
from porecall_models.evaluation.cli import main as eval_main
from porecall_models.evaluation.evaluate import evaluate
from porecall_models.revising.read_choice import choose_reads
from porecall_models.simulate.files import write_genome, write_reads
from porecall_models.simulate.reads import random_genome, simulate_reads
from porecall_server.model_file import read_model
from real_data import ROOT
from test_revise import spoil

BRIEF = "pairs.most_bases=30000", "pairs.pore_steps=200", "pairs.reads=all"


def train(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, genome = tmp_path_factory.mktemp("revising"), random_genome(100_000)
    write_genome(folder / "genome.fa", genome)
    for name, count in ("reads", 30), ("few", 4):
        reads = list(simulate_reads(genome, count, mean_bases=2000, seed=count))
        write_reads(folder / f"{name}.pod5", reads, folder / f"{name}.fa")
        spoilt = [(one.read.read_id, spoil(one.bases, 0.2, len(one.bases))) for one in reads]
        write_fasta(folder / f"old_{name}.fa", dict(spoilt))
        biased = [(one.read.read_id, one.bases.replace("CA", "CGA")) for one in reads]
        write_fasta(folder / f"biased_{name}.fa", dict(biased))
    labels = "--reference", folder / "genome.fa", "--calls", folder / "reads.fa"
    train("prepare", folder / "reads.pod5", *labels, "--split", "read", "-o", folder / "dataset")
    return folder


def revised_by(run, data, monkeypatch, calls, **options):
    """Export a run, revise some calls with it, and give its card and the evaluation."""
    monkeypatch.setenv("PORECALL_MODELS", str(run / "store"))
    assert models_main(["export", str(run), "--name", "mine"]) == 0
    with Basecaller(threads=1) as caller:
        revise = Revise([data / calls], "mine", **options)
        assert not caller.call_files(data / "few.pod5", run / "new.fastq", revise=revise).unchanged
    found = evaluate([data / calls, run / "new.fastq"], data / "genome.fa", revised=True)
    return read_model(run / "store" / "mine.onnx").card, found.call_sets[1].revision


def test_a_one_pass_reviser_learns_resumes_and_is_served(data, tmp_path, monkeypatch):
    small = "network.width=32", "network.layers=2", "training.steps=250", "training.batch_chunks=8"
    start = ["--config", "reviser_caller", "--set", *small, "training.learning_rate=0.015"]
    train(data / "dataset", "-o", tmp_path / "caller", *start)
    run = [data / "dataset", "--config", "reviser", "--calls", data / "old_reads.fa"]
    run += ["--set", *BRIEF, "training.steps=120", 'pairs.callers=["Spoiler"]']
    with pytest.raises(UsageError, match="needs --init"):
        train(*run, "-o", tmp_path / "whole")
    run += ["--init", tmp_path / "caller"]
    train(*run, "-o", tmp_path / "whole")
    train(*run, "-o", tmp_path / "parts", "--stop-at", 50)
    train(*run, "-o", tmp_path / "parts")
    whole, parts = (read_checkpoint(tmp_path / name).weights for name in ("whole", "parts"))
    assert all(torch.equal(whole[name], parts[name]) for name in whole)
    train(*run, "-o", tmp_path / "other", "--stand-in", "porecall_r9.4.1@v1")
    other = read_checkpoint(tmp_path / "other").weights
    assert {name[:5] for name in whole if not torch.equal(whole[name], other[name])} == {"judge"}
    plain = "--set", "network.reading_frames=false", "training.steps=1"
    train(*run, "-o", tmp_path / "plain", *plain, "--init", tmp_path / "whole")
    assert whole.keys() - read_checkpoint(tmp_path / "plain").weights.keys() == {"frames"}
    train(*run, "-o", tmp_path / "twins", "--partner", tmp_path / "caller")
    twins = read_checkpoint(tmp_path / "twins").network()
    signal = torch.randn(1, 1, 100)
    torch.testing.assert_close(twins(signal), read_checkpoint(tmp_path / "whole").network()(signal))
    with pytest.raises(UsageError, match="same network as --init"):
        train(*run, "-o", tmp_path / "odd", "--partner", ROOT / "tests/stored/checkpoint-1")
    card, revision = revised_by(tmp_path / "twins", data, monkeypatch, "old_few.fa")
    assert card.revising.callers == ("Spoiler", "porecall_r9.4.1@v2")
    assert revision.everywhere.total.fewer_percent > 20


def test_the_published_reviser_learns_with_methylated_sites_and_is_served(
    data, tmp_path, monkeypatch
):
    run = [data / "dataset", "--config", "nanoreviser", "--calls", data / "biased_reads.fa"]
    run += ["--methylated", "dam", "dcm", "--set", *BRIEF, "pairs.epochs=0.5"]
    run += ["network.window_events=7", "network.units=12", "network.filters=2"]
    train(*run, "training.learning_rate=0.01", "-o", tmp_path)
    assert 110 < read_checkpoint(tmp_path).step < 140
    card, revision = revised_by(
        tmp_path, data, monkeypatch, "biased_few.fa", methylated=["dam", "dcm"]
    )
    assert (card.decoding.window_events, card.revising.takes_sites) == (7, True)
    assert revision.everywhere.total.fewer_percent > 50
    with Basecaller(threads=1) as caller:  # Changing little must not be taken for a better call.
        revise = Revise([data / "few.fa"], "mine", ["dam", "dcm"])
        assert not caller.call_files(data / "few.pod5", tmp_path / "t.fq", revise=revise).unchanged


def test_reads_are_chosen_by_low_coverage_by_region_or_both(data):
    def at(name, start):
        place = {"read_id": name, "contig": "c", "contig_start": start, "contig_end": start + 4000}
        return replace(stretch, source=msgspec.structs.replace(stretch.source, **place))

    def chosen(reads, region="c:20,001-21,000"):
        return "".join(one.source.read_id for one in choose_reads(stretches, Pairs(reads, region)))

    stretch = read_dataset(data / "dataset").training[0]
    assert 0 < stretch.source.contig_end - stretch.source.contig_start < 20_000
    stretches = [at(name, 0) for name in "abc"] + [at(name, 20_000) for name in "xyz"]
    assert [chosen(one) for one in ("low_coverage", "region", "both")] == ["abxy", "xyz", "abxyz"]
    with pytest.raises(UsageError, match="lies in the region"):
        chosen("region", "other")


def test_evaluation_counts_errors_mended_and_made_and_those_on_methylated_sites(data, tmp_path):
    truth = next(read_entries(data / "genome.fa")).bases[:4000]
    on_site = truth.index("GATC", 3000) + 1
    plain = [at for at in range(100, 2900, 200) if "GATC" not in truth[at - 9 : at + 9]]

    def wrong(*places):
        bases = np.array(list(truth))
        bases[list(places)] = [reverse_complement(truth[at]) for at in places]
        return "".join(bases)

    before = {"a": wrong(on_site, *plain[:3]), "b": reverse_complement(truth), "c": truth}
    after = {"b": reverse_complement(wrong(plain[5])), "a": wrong(*plain[2:4])}
    files = write_fasta(tmp_path / "before.fa", before), write_fasta(tmp_path / "after.fa", after)
    outputs = "--json", tmp_path / "e.json", "--html", tmp_path / "e.html"
    command = *files, "--reference", data / "genome.fa", *outputs, "--methylated", "dam"
    assert eval_main(list(map(str, command))) == 0
    found = json.loads((tmp_path / "e.json").read_text())["call_sets"][1]["revision"]
    assert (found["compared_reads"], found["worse_reads"]) == (2, 2)
    assert list(found["everywhere"]["mismatch"].values()) == [4, 3, 3, 2, 25]
    assert list(found["methylated"]["total"].values()) == [1, 0, 1, 0, 100]
    assert "Revised errors at methylated sites" in (tmp_path / "e.html").read_text()
