"""Each of basecall-eval's figures, against errors planted in known numbers."""

import os
import statistics
from pathlib import Path

import msgspec
import numpy as np
import pytest

from libraries import miscall
from planted_errors import edited, on_either_strand, other_base, plant, write_fasta, write_fastq
from porecall_models.evaluation import pileup
from porecall_models.evaluation.consensus import ConsensusOptions
from porecall_models.evaluation.evaluate import evaluate, evaluate_calls
from porecall_models.simulate.reads import random_genome
from real_data import DATA, needs_real_data
from tools import run_tool, tool

GENOME = random_genome(30_000, seed=1)["simulated"]
STRANGER = random_genome(2000, seed=2)["simulated"]


@pytest.fixture
def reference(tmp_path):
    return write_fasta(tmp_path / "reference.fa", {"one": GENOME[:24_000], "two": GENOME[24_000:]})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_planted_errors_are_counted_exactly(tmp_path, reference, rng):
    truths = [GENOME[at : at + 3000] for at in range(0, 30_000, 3000)]
    reads = [edited(t, plant(t, rng, mismatches=6, insertions=9, deletions=15)) for t in truths]
    calls = write_fasta(tmp_path / "calls.fa", on_either_strand(reads))
    accuracy = evaluate_calls(calls, reference).accuracy
    assert accuracy.reference_bases == 30_000
    assert (accuracy.mismatched_bases, accuracy.inserted_bases) == (60, 90)
    assert accuracy.deleted_bases == 150
    assert (accuracy.mismatch_percent, accuracy.insertion_percent) == (0.2, 0.3)
    assert (accuracy.deletion_percent, accuracy.total_error_percent) == (0.5, 1.0)
    assert accuracy.paper_identity_percent == 99.3
    usual = pytest.approx(100 * 2979 / 3009, abs=1e-4)
    assert accuracy.median_identity_percent == accuracy.pooled_identity_percent == usual
    assert accuracy.reads_by_identity[99] == 10


def test_yield_counts_unmapped_empty_and_chimeric_reads(tmp_path, reference):
    chimera = GENOME[:3000] + GENOME[24_000:25_000]
    calls = write_fastq(tmp_path / "calls.fq", [chimera, GENOME[5000:5500], STRANGER, ""])
    result = evaluate([calls], reference, seconds=[2]).call_sets[0]
    assert msgspec.structs.asdict(result.totals) == {
        "reads": 4,
        "bases": 6500,
        "read_n50": 4000,
        "mapped_reads": 2,
        "matched_bases": pytest.approx(4500, abs=4),
        "bases_per_second": 3250,
    }
    assert result.accuracy.median_identity_percent == 50
    assert result.accuracy.median_mapped_identity_percent == 100
    assert result.accuracy.reference_bases == pytest.approx(3500, abs=4)


def test_unknown_reference_bases_are_nobodys_errors(tmp_path):
    masked = write_fasta(tmp_path / "masked.fa", [GENOME[:1000] + "N" * 20 + GENOME[1020:3000]])
    result = evaluate_calls(write_fastq(tmp_path / "calls.fq", [GENOME[:3000]]), masked)
    assert (result.accuracy.reference_bases, result.accuracy.total_error_percent) == (2980, 0)
    assert result.quality.by_base.bins[0].count == 2980


def test_identity_agrees_with_the_minimap2_program_at_any_thread_count(tmp_path, reference, rng):
    reads = [miscall(rng, GENOME[at : at + 4000], 0.1) for at in range(0, 20_000, 150)]
    calls = write_fastq(tmp_path / "calls.fq", on_either_strand(reads))
    paf = run_tool("minimap2", "-cx", "map-ont", "--secondary=no", reference, calls).stdout
    counts = [tuple(map(int, line.split("\t")[9:11])) for line in paf.splitlines()]
    result = evaluate_calls(calls, reference, threads=3)
    expected = statistics.median(100 * matches / columns for matches, columns in counts)
    assert result.accuracy.median_identity_percent == pytest.approx(expected, abs=0.02)
    assert result.totals.matched_bases == pytest.approx(sum(m for m, _ in counts), rel=1e-4)
    assert result == evaluate_calls(calls, reference, threads=1)


@needs_real_data
def test_albacores_calls_have_their_known_identity():
    reference = DATA / "references" / "ecoli_K12_MG1655.fa.gz"
    result = evaluate_calls(DATA / "r9" / "test" / "ecoli_albacore.fastq.gz", reference)
    assert round(result.accuracy.median_identity_percent, 2) == 88.79
    assert (result.totals.mapped_reads, result.totals.matched_bases) == (23, 153_576)


def test_shared_errors_are_those_at_one_site_of_one_read_in_every_set(tmp_path, reference, rng):
    sets = [{}, {}, {}]
    for number in range(4):
        truth = GENOME[5000 * number :][:5000]
        edits = list(plant(truth, rng, mismatches=10, insertions=10, deletions=10).items())
        mismatches, insertions, deletions = edits[:10], edits[10:20], edits[20:]
        chosen = (
            edits,
            mismatches[:5] + insertions[:4] + deletions[:8],
            mismatches[3:] + insertions[:1] + deletions[4:],
        )
        for reads, own in zip(sets, chosen, strict=True):
            bases = edited(truth, dict(own))
            reads[f"read{number}"] = on_either_strand([bases, bases])[number % 2]
    sets[0]["only here"] = miscall(rng, GENOME[:3000], 0.1)
    for at, reads in enumerate(sets):
        reads["elsewhere"] = miscall(rng, GENOME[4000 * at :][:3000], 0.1)
    sets[1] = dict(reversed(sets[1].items()))
    paths = [write_fasta(tmp_path / f"{at}.fa", reads) for at, reads in enumerate(sets)]
    found = [one.shared_errors for one in evaluate(paths, reference).call_sets]
    assert [one.compared_reads for one in found] == [4, 4, 4]
    assert [(s.mismatch.sites, s.mismatch.shared_sites) for s in found] == [
        (40, 8),
        (20, 8),
        (28, 8),
    ]
    assert [one.insertion.shared_percent for one in found] == [10, 25, 100]
    assert [one.deletion.shared_percent for one in found] == [40, 50, 66.6667]


def test_each_error_is_laid_to_the_quality_of_its_own_bases(tmp_path, reference, rng):
    reads, qualities = [], []
    for number in range(10):
        truth = GENOME[3000 * number :][:3000]
        edits = plant(truth, rng, mismatches=5, insertions=5, deletions=5)
        phreds = []
        for at, base in enumerate(truth):
            edit = edits.get(at, base)
            beside_gap = "" in (edits.get(at - 1), edits.get(at + 1))
            phreds += [4, 30] if len(edit) == 2 else [3] * len(edit) if edit != base else []
            phreds += [5 if beside_gap else 30] if edit == base else []
        reads.append(edited(truth, edits))
        qualities.append(phreds[:: -1 if number % 2 else 1])
    calls = write_fastq(tmp_path / "calls.fq", on_either_strand(reads), qualities)
    bins = evaluate_calls(calls, reference).quality.by_base.bins
    assert [(one.phred, one.count, one.observed) for one in bins] == [
        (3, 50, 0),
        (4, 50, 0),
        (5, 100, 3.01),
        (30, 29_800, round(10 * np.log10(29_800 / 0.5), 2)),
    ]
    assert bins[2].observed_without_deletions > 20
    assert not any(one.well_filled for one in bins)


@pytest.mark.parametrize("boast", [0, 5])
def test_the_gap_is_how_much_a_caller_overstates_its_quality(tmp_path, reference, rng, boast):
    reads, qualities = [], []
    for start in range(0, 20_000, 400):
        truth = GENOME[start : start + 4000]
        phreds = rng.choice([13, 20], len(truth))
        wrong = np.flatnonzero(rng.random(len(truth)) < 10 ** (-phreds / 10)).tolist()
        reads.append(edited(truth, {at: other_base(truth[at]) for at in wrong}))
        qualities.append((phreds + boast).tolist())
    quality = evaluate_calls(write_fastq(tmp_path / "c.fq", reads, qualities), reference).quality
    assert [one.observed for one in quality.by_base.bins] == pytest.approx([13, 20], abs=0.4)
    assert quality.by_base.largest_gap_phred == pytest.approx(boast, abs=0.4)
    assert quality.by_read.largest_gap_phred == pytest.approx(boast, abs=0.2)


@pytest.fixture
def consensus_of(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(tool("racon")).parent), prepend=os.pathsep)

    def consensus_of(reads, genome, write=write_fastq, **options):
        calls = write(tmp_path / "calls", on_either_strand(reads))
        reference = write_fasta(tmp_path / "genome.fa", [genome])
        found = evaluate([calls], reference, consensus=ConsensusOptions(**options), threads=2)
        return found.call_sets[0].consensus

    return consensus_of


def test_polishing_removes_chance_errors_and_leaves_systematic_ones(consensus_of, rng):
    cases = [
        ("homopolymer_insertion", "GTCAAAGTC", "GTCAAAAGTC"),
        *[("homopolymer_deletion", "GACTTTGAC", "GACTTGAC")] * 2,
        ("dcm", "ATCCAGGTA", "ATCTAGGTA"),
        ("dcm", "ATCCTGGTA", "ATCCCTGGTA"),
        ("dcm", "ATCCCTGGTA", "ATCCTGGTA"),
        *[("other_insertion", "GTCAAGTC", "GTCAAAGTC")] * 3,
        ("other_insertion", "GTCAAAGTC", "GTCAAATGTC"),
        *[("other_deletion", "GACTTGAC", "GACTGAC")] * 5,
        *[("substitution", "GACTTTGAC", "GACTATGAC")] * 6,
    ]
    # The cases lie on both sides of the border between two tiles, and within their margins.
    truth = called = GENOME[:9000]
    for at, (_, true, wrong) in enumerate(cases):
        spacer = GENOME[9000 + 100 * at :][:100]
        truth, called = truth + true + spacer, called + wrong + spacer
    truth, called = truth + GENOME[-300:], called + GENOME[-300:]
    reads = [miscall(rng, called[8500:], 0.04) for _ in range(30)]
    consensus = consensus_of(reads, truth, min_depth=25)
    errors = msgspec.structs.asdict(consensus.errors)
    assert errors == {name: [case[0] for case in cases].count(name) for name in errors}
    assert consensus.scored_bases == pytest.approx(len(truth) - 8500, abs=20)
    scored = consensus.scored_bases
    assert consensus.identity_percent == round(100 * (scored - 15) / (scored + 6), 4)


def test_only_bases_at_the_minimum_depth_are_scored(consensus_of):
    lone = edited(GENOME[:6000], {at: other_base(GENOME[at]) for at in range(100, 1900, 100)})
    reads = [lone, *[GENOME[2000:3500]] * 5, GENOME[7000:8000]]
    deep = consensus_of(reads, GENOME, write_fasta, min_depth=6)
    assert (deep.deep_bases, deep.scored_bases, deep.mean_depth) == (1500, 1500, 6)
    assert deep.identity_percent == 100
    everywhere = consensus_of(reads, GENOME, write_fasta)
    assert (everywhere.deep_bases, everywhere.errors.substitution) == (7000, 18)
    assert consensus_of(reads, GENOME, min_depth=7).identity_percent is None


def test_depth_past_the_limit_is_counted_and_hides_no_shallow_neighbour(consensus_of, monkeypatch):
    monkeypatch.setattr(pileup, "MOST_DEPTH", 5)
    consensus = consensus_of([*[GENOME[:1000]] * 20, GENOME[:1400]], GENOME)
    assert (consensus.scored_bases, consensus.identity_percent) == (1400, 100)
    assert consensus.mean_depth == round(21_400 / 1400, 1)


@pytest.mark.parametrize("seed", range(6))
def test_perfect_reads_of_any_layout_give_a_perfect_consensus(consensus_of, seed):
    rng = np.random.default_rng(seed)
    genome = GENOME[: rng.choice([10_000, 10_001, 10_499, 20_500])]
    ends = [10_000, 9500, 9501, len(genome), *rng.integers(8000, len(genome), 6)]
    spans = [(end - rng.integers(150, 2500), end) for end in ends]
    depths = np.zeros(len(genome))
    for start, end in spans:
        depths[start:end] += 1
    consensus = consensus_of([genome[start:end] for start, end in spans], genome, rounds=2)
    assert consensus.deep_bases == np.count_nonzero(depths)
    assert consensus.scored_bases == pytest.approx(consensus.deep_bases, rel=0.02)
    assert consensus.identity_percent == 100
