import itertools

import numpy as np
import pytest

from porecall_models.kmers import LevelTable
from porecall_models.simulate.pore import bundled_pore
from porecall_models.simulate.reads import random_genome, simulate_reads
from porecall_server import signal_align
from porecall_server.base_codes import encode
from porecall_server.signal_align import align_signal

TABLE = LevelTable.standardised(bundled_pore().tables[0])


def steps(seed, count=600):
    """Levels that always differ clearly from their neighbours, with their bounds and signal."""
    random = np.random.default_rng(seed)
    levels = (random.uniform(0.4, 1.6, count) * (-1) ** np.arange(count)).astype(np.float32)
    dwells = random.integers(4, 25, count)
    levels[count // 2], dwells[count // 2] = 2.5, 900
    signal = np.concatenate([np.full(200, 4.0), levels.repeat(dwells), np.full(100, -4.0)])
    signal = np.rint(500 + 80 * (signal + random.normal(0, 0.05, len(signal)))).astype(np.int16)
    return levels, 200 + np.cumsum([0, *dwells]), signal


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_finds_every_base_and_the_scaling_past_a_stall(seed, guided):
    levels, bounds, signal = steps(seed)
    guide = bounds[:-1] + np.random.default_rng(seed).integers(-40, 40, len(levels))
    aligned = align_signal(signal, levels, np.sort(guide) if guided else None)
    assert aligned.bounds.tolist() == bounds.tolist()
    assert (aligned.shift, aligned.scale) == pytest.approx((500, 80), abs=0.5)
    assert np.abs(aligned.residuals).max() < 0.15


def test_follows_a_long_noisy_read_without_a_guide():
    (simulated,) = simulate_reads(random_genome(60_000), 1, mean_bases=40_000)
    aligned = align_signal(simulated.read.signal, TABLE.levels_of(encode(simulated.bases)))
    misses = np.abs(aligned.bounds[:-1] - simulated.starts)
    assert len(misses) > 10_000
    assert np.median(misses) <= 2
    assert np.quantile(misses, 0.99) < 60


def test_wrong_bases_fit_far_worse_than_the_true_ones():
    one, other = simulate_reads(random_genome(), 2, mean_bases=3000)
    count = min(len(one.bases), len(other.bases))
    right, wrong = (
        align_signal(one.read.signal, TABLE.levels_of(encode(bases[:count])), one.starts[:count])
        for bases in (one.bases, other.bases)
    )
    assert np.abs(wrong.residuals).mean() > 2 * np.abs(right.residuals).mean()


def test_any_input_gives_rising_bounds_within_the_signal_or_none():
    random = np.random.default_rng(0)
    found = 0
    for _ in range(400):
        signal = random.integers(0, random.choice([1, 900]), random.integers(0, 900), np.int16)
        levels = random.normal(size=random.integers(0, 200)).astype(np.float32)
        guide = random.integers(0, len(signal) + 50, len(levels))
        aligned = align_signal(signal, levels, [None, guide, np.sort(guide)][random.integers(3)])
        if aligned is not None:
            found += 1
            assert len(aligned.bounds) == len(levels) + 1
            assert 0 <= aligned.bounds[0] < aligned.bounds[-1] <= len(signal)
            assert np.diff(aligned.bounds).min() > 0
    assert found > 50


def path_score(signal, levels, bounds):
    score = 0.0
    for level, first, end in zip(levels, bounds, bounds[1:], strict=False):
        misses = (signal[first:end] - level) / signal_align._NOISE
        score += np.maximum(signal_align._BEST - misses**2 / 2, signal_align._WORST).sum()
        score -= (*signal_align._BRIEF, 0)[min(end - first, 4) - 1]
    return score


@pytest.mark.parametrize("seed", range(5))
def test_the_best_path_beats_every_other_and_a_narrow_window_gives_a_path_or_none(seed):
    random = np.random.default_rng(seed)
    levels = random.normal(size=3).astype(np.float32)
    signal = (levels.repeat(random.integers(1, 9, 3)) + random.normal(0, 0.3)).astype(np.float32)
    signal = np.append(random.normal(size=2), signal).astype(np.float32)
    every = itertools.combinations(range(len(signal) + 1), len(levels) + 1)
    best = max(path_score(signal, levels, bounds) for bounds in every)
    found = signal_align._best_path(signal, levels, np.zeros(3, np.int64), 99)
    assert path_score(signal, levels, found) == pytest.approx(best, abs=1e-3)
    for reach in random.integers(1, 6, 50):
        found = signal_align._best_path(signal, levels, random.integers(0, 30, 3), reach)
        assert (np.diff(found, prepend=-1, append=len(signal) + 1) > 0).all()
