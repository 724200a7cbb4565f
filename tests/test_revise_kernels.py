"""The arithmetic of revising, against slow and obvious versions."""

import itertools
import math
from types import SimpleNamespace

import edlib
import numpy as np
import pytest

from porecall.errors import UsageError
from porecall.readers.sequence_files import reverse_complement
from porecall.revising.anchors import place_call
from porecall.revising.sites import Sites
from porecall.revising.stretches import moves_near
from porecall_models.revising.frame_fit import fit_frames
from porecall_models.revising.window_lessons import labels_of
from porecall_server.base_codes import encode, kmer_codes, spell
from porecall_server.decoders.crf import posterior_path, weigh_paths
from porecall_server.revising import evidence, lattice, paths, windows, witness


def text(codes):
    return spell(codes).decode()


def random_bases(count, seed=0):
    return np.random.default_rng(seed).integers(4, size=count, dtype=np.uint8)


def applied(backbone, edits):
    bases = list(backbone)
    for first, end, count, added in sorted(map(tuple, edits), reverse=True):
        bases[first:end] = [added >> 2 * (count - 1 - at) & 3 for at in range(count)]
    return np.array(bases, np.uint8)


def edited(bases):
    """A substitution, three bases lost, two gained, and a tangle."""
    parts = bases[:20], 3 - bases[20:21], bases[21:40], bases[43:60], [1, 2], bases[60:80]
    return np.concatenate([*parts, 3 - bases[80:84], bases[86:]]).astype(np.uint8)


def heard_call(backbone, other):
    starts = np.linspace(0, len(backbone), len(other))
    errors = np.full(len(other), 1e-3, np.float32)
    return evidence.call_witness(other, errors, starts, np.arange(len(backbone) + 1))


@pytest.mark.parametrize("seed", range(10))
def test_a_calls_differences_turn_the_backbone_into_it_and_it_speaks_for_each(seed):
    backbone = random_bases(120, seed)
    call = heard_call(backbone, other := edited(backbone))
    reached = witness.likeliest_positions(call, *witness.hear(call, backbone)[:2])
    edits = lattice.differences(backbone, other, reached)
    assert text(applied(backbone, edits)) == text(other)
    distance = edlib.align(text(backbone), text(other))["editDistance"]
    for edit, ratio in zip(edits, evidence.testimony(call, backbone, edits), strict=True):
        left = edlib.align(text(applied(backbone, [edit])), text(other))["editDistance"]
        assert ratio / -math.log(1e-3 / 3) == pytest.approx(distance - left, abs=0.7)


def crf_weight(scores, stay, bases):
    """Of all the ways of timing the bases, from the state that their first three make."""
    ahead = np.zeros(len(bases) - 2)
    ahead[0] = 1
    moves = 64 * bases[1:-2].astype(int) + 16 * bases[2:-1] + 4 * bases[3:] + bases[:-3]
    for row in np.exp(scores.astype(float)):
        ahead = ahead * stay + np.append(0, ahead[:-1] * row[moves])
    return ahead[-1]


def test_the_crfs_log_ratios_are_exact_and_its_draws_follow_them():
    bases, stay = random_bases(83), np.float32(math.exp(2))
    scores = np.random.default_rng(0).normal(-0.5, 1.5, (160, 256)).astype(np.float32)
    for step in range(0, 160, 2):
        a, b, c, d = map(int, bases[step // 2 : step // 2 + 4])
        scores[step, 64 * b + 16 * c + 4 * d + a] = 4.5 if 30 < step < 130 else 8
    weights = scores.copy()
    behind, ahead, best = weigh_paths(weights, stay)
    path, moves = posterior_path(weights, stay, ahead, best)
    assert moves[0]
    steps = np.flatnonzero(moves)
    backbone = (path[steps] % 4).astype(np.uint8)
    edits, votes = lattice.pooled([lattice.sampled_edits(weights, stay, behind, path, moves, 400)])
    firsts = np.maximum(np.append(0, steps + 1) - witness.BAND // 2, 0)
    crf = witness.Witness(witness.CRF, weights[None], np.full((1, 1), stay), 3, 0, firsts)
    ratios = evidence.testimony(crf, backbone, edits)
    whole = crf_weight(scores, stay, np.append(bases[:3], backbone))
    assert len(edits) > 20
    for edit, ratio in zip(edits, ratios, strict=True):
        changed = crf_weight(scores, stay, np.append(bases[:3], applied(backbone, [edit])))
        assert ratio == pytest.approx(math.log(changed / whole), abs=0.05)
    assert np.corrcoef(np.log(votes[:, 0]), ratios)[0, 1] > 0.5


def random_edits(count, bases, seed=0):
    draw = np.random.default_rng(seed)
    firsts, added = np.sort(draw.integers(5, bases - 10, count)), draw.integers(0, 3, count)
    ends = firsts + draw.integers(0, 4, count)
    return np.column_stack([firsts, ends, added, draw.integers(4**added)]), draw.normal(0, 2, count)


def prior_weight(prior, bases):
    ahead = np.full(len(prior.onward), 1 / len(prior.onward))
    for word in kmer_codes(bases, paths.WORD_BASES, paths.WORD_BASES - 1):
        ahead = ahead @ prior.steps * prior.odds[word]
    return ahead.sum()


#: It never slips, so the bases within an edit are weighed like any others.
RIGID = paths.Prior(
    np.random.default_rng(0).lognormal(0, 0.5, (256, 4)), np.eye(4)[[1, 2, 0, 3]], np.r_[1, 2, 0, 3]
)


@pytest.mark.parametrize("prior", [paths.FLAT, RIGID])
def test_shares_add_up_every_path(prior):
    backbone, (edits, log_odds) = random_bases(35), random_edits(9, 35)
    through, total = np.zeros(9), 0.0
    for taken in map(np.array, itertools.product([False, True], repeat=9)):
        if (edits[taken][1:, 0] >= edits[taken][:-1, 1] + lattice.GAP).all():
            weight = math.exp(log_odds[taken].sum())
            total += (weight := weight * prior_weight(prior, applied(backbone, edits[taken])))
            through += weight * taken
    shares, log_total, _ = paths.sweep(prior, backbone, edits, log_odds)
    assert shares == pytest.approx(through / total)
    assert log_total == pytest.approx(math.log(total))


def test_shares_stay_exact_where_the_weight_of_all_paths_would_overflow():
    backbone, (edits, log_odds) = random_bases(20_000), random_edits(9000, 20_000)
    prior, log_odds = paths.gene_prior(np.tile(RIGID.odds[:, :3], 2)), 5 * log_odds
    shares, log_total, _ = paths.sweep(prior, backbone, edits, log_odds)
    nudge = np.random.default_rng(1).normal(0, 1e-6, len(edits))
    assert log_total > 10_000
    moved = paths.sweep(prior, backbone, edits, log_odds + nudge)[1] - log_total
    assert moved == pytest.approx(shares @ nudge, rel=1e-3)


def test_reading_frames_learnt_from_labels_mend_a_doubtful_slip_in_a_gene_and_nowhere_else():
    draw = np.random.default_rng(0)
    usage = draw.lognormal(0, 0.6, 64) * np.repeat([1, 1, 2, 0.5], 16)
    usage[[48, 50, 56]] = 0

    def gene():
        codons = draw.choice(64, 300, p=usage / usage.sum())
        return (codons[:, None] >> np.array([4, 2, 0]) & 3).astype(np.uint8).ravel()

    def share_restored(truth, log_odds):
        edit = np.array([[450, 450, 1, truth[450]]])
        return paths.sweep(prior, np.delete(truth, 450), edit, np.array([log_odds]))[0][0]

    labels = [SimpleNamespace(bases=np.append(gene(), random_bases(150, at))) for at in range(100)]
    prior = paths.gene_prior(fit_frames(labels))
    for truth in gene(), 3 - gene()[::-1]:
        assert share_restored(truth, -1.0) > 0.5
        assert share_restored(truth, -9.0) < 0.2  # A frameshift that the signal is sure of stays.
    others = [share_restored(random_bases(900, seed), -1.0) for seed in range(20)]
    assert np.median(others) == pytest.approx(1 / (1 + math.e), abs=0.05)


def test_the_consensus_restores_a_run_of_missing_bases_and_pools_edits_that_agree():
    backbone = encode("ACGTACGTACGTACGTACGT")
    run, both, doubtful = (2, 2, 3, 0b111111), (9, 11, 2, 0b0000), (16, 17, 0, 0)
    edits = np.array([run, (9, 10, 1, 0), both, doubtful])
    bases, errors, _ = lattice.consensus(backbone, edits, np.array([0.9, 0.3, 0.3, 0.4]))
    assert text(bases) == "ACTTTGTACGTAAGTACGTACGT"
    assert errors[[0, 3, 12, 13, 19]] == pytest.approx([0, 0.1, 0.4, 0.3, 0.4])


def test_the_published_merge_rule():
    a, c, g = 0, 1, 2
    labels = [(c, c), (c, g), (windows.INSERTED, a), (windows.INSERTED, c), (windows.MISSING, g)]
    logits = np.array([np.append(np.eye(6)[one], np.eye(4)[two]) for one, two in labels]) * 9
    bases, _, origins = windows.merge(encode("AAAAA"), logits)
    assert (text(bases), origins.tolist()) == ("CAAAG", [0, 1, 3, 4, 4])


def test_true_labels_mend_every_single_error_through_the_merge_rule():
    truth = text(random_bases(80))
    call = (
        truth[:15] + truth[16:30] + "T" + truth[30:50] + reverse_complement(truth[50]) + truth[51:]
    )
    one, two = labels_of(call.encode(), truth.encode()).T
    logits = 9 * np.column_stack([np.eye(6)[one], np.eye(4)[two]])
    assert text(windows.merge(encode(call), logits)[0]) == truth


def test_a_call_is_placed_across_a_stall_and_a_strangers_call_is_not():
    own = random_bases(300_000)
    starts = 9 * np.arange(len(own)) + 50_000 * (np.arange(len(own)) > 100_000)
    kept = np.flatnonzero(np.random.default_rng(1).random(len(own)) > 0.15)[500:]
    placed = place_call(text(own[kept]).encode(), text(own).encode(), starts)
    assert np.quantile(np.abs(placed - starts[kept]), 0.99) < 100
    for stranger in text(random_bases(300_000, 2)), reverse_complement(text(own)), "ACG", "A" * 999:
        assert place_call(stranger.encode(), text(own).encode(), starts) is None


def test_bases_that_want_one_step_are_spread_out():
    assert moves_near(np.array([0, 0, 4, 6, 6, 9]), 8).tolist() == [1, 1, 0, 0, 1, 1, 1, 1]
    assert moves_near(np.array([0, 0, 1]), 2) is None


def flagged(sites, bases):
    return np.flatnonzero(np.frombuffer(sites.flags(bases), np.uint8)).tolist()


def test_motifs_are_found_in_a_call():
    assert flagged(Sites(["Dam", "dcm", "ggg:2"], None), "TGATCCAGGGGCCTGG") == [2, 5, 9, 10, 12]


BED = "c\t1000\t1001\tm\t0\t+\nc\t2000\t2001\tm\t0\t-\nc\t2500\t2502\n"
SAVED_BED = "\ufeffchrom,start,end\r\n\r\nc,2500,2502\r\nc,2000,2001,m,0,-\r\nc,1000,1001,m,0,+\r\n"


@pytest.mark.parametrize("bed", [BED, SAVED_BED])
def test_a_bed_files_sites_reach_a_call_on_their_own_strand(tmp_path, bed):
    genome = text(random_bases(4000))
    (tmp_path / "genome.fa").write_text(f">c\n{genome}\n")
    (tmp_path / "sites.bed").write_text(bed, "utf-8", newline="")
    sites = Sites([tmp_path / "sites.bed"], tmp_path / "genome.fa")
    call = genome[500:1500] + genome[1510:3000]
    assert flagged(sites, call) == [500, 1990, 1991]
    assert flagged(sites, reverse_complement(call)) == [498, 499, 999]
    with pytest.raises(UsageError, match="need --reference"):
        Sites([tmp_path / "sites.bed"], None)
