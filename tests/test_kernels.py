"""The fast kernels, each against a slow and obvious version."""

import itertools
import os
import platform
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
from numba.core.codegen import get_host_cpu_features

from porecall_server.decoders.crf import decode_crf
from porecall_server.decoders.ctc import decode_ctc
from porecall_server.kernels.lstm import LstmLayer
from porecall_server.quantise import HIDDEN_GRID, Grid, quantise_weights


def random_lstm(features, units, reverse, lengths, seed=0):
    rng = np.random.default_rng(seed)
    shapes = (4 * units, features), (4 * units, units), (4 * units,)
    weights = [(rng.normal(0, 1, shape) / shape[-1] ** 0.5).astype("f") for shape in shapes]
    grid = Grid.covering([(-0.3, high) for high in rng.uniform(0.5, 3, features)])
    inputs = rng.integers(0, 256, (sum(lengths), features), np.uint8)
    return LstmLayer.pack(*weights, grid, reverse), weights, grid, inputs


def plain_lstm(x, input_weights, hidden_weights, bias):
    hidden = cell = np.zeros(hidden_weights.shape[1])
    for row in x:
        admit, show, keep, new = np.split(input_weights @ row + hidden_weights @ hidden + bias, 4)
        cell = cell / (1 + np.exp(-keep)) + np.tanh(new) / (1 + np.exp(-admit))
        yield (hidden := np.tanh(cell) / (1 + np.exp(-show)))


@pytest.mark.parametrize(("features", "units"), [(1, 1), (7, 19), (96, 96), (130, 48)])
@pytest.mark.parametrize("reverse", [False, True])
def test_lstm_follows_the_equations_for_each_sequence_of_a_ragged_batch(features, units, reverse):
    lengths = np.array([1, 30, 7, 30, 2, 19, 11, *[3] * 50])
    layer, weights, grid, inputs = random_lstm(features, units, reverse, lengths)
    outputs = layer(inputs, lengths)
    order, ends = slice(None, None, -1 if reverse else 1), lengths.cumsum()[:-1]
    for rows, got in zip(np.split(inputs, ends), np.split(outputs, ends), strict=True):
        x = (rows.astype(float) - grid.zero_point) * grid.step
        expected = np.array(list(plain_lstm(x[order], *weights)))[order]
        values = (got.astype(float) - HIDDEN_GRID.zero_point) * HIDDEN_GRID.step
        assert np.abs(values - expected).max() < 0.04
        assert np.array_equal(got, layer(rows, np.array([len(rows)])))


def extreme_lstm_outputs():
    """Full-range bytes and weights, which overflow a careless AVX2 product."""
    lengths = np.array([9, 4, 9, 1, 6, 6, 3])
    _, weights, grid, inputs = random_lstm(64, 32, False, lengths)
    layer = LstmLayer.pack(*(np.sign(w) / 20 for w in weights), grid, False)
    return layer(np.where(inputs > 99, 255, 0).astype(np.uint8), lengths)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instruction sets")
@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("AVX-VNNI", "+avx,+avx2,+fma,+avxvnni"),
        ("AVX2", "+avx,+avx2,+fma"),
        ("portable", "+avx,+fma"),
    ],
)
def test_lstm_gives_the_same_bytes_on_other_instruction_sets(name, features, tmp_path):
    if not set(features.split(",")) <= set(get_host_cpu_features().split(",")):
        pytest.skip(f"this CPU lacks {name}")
    code = (
        "import test_kernels; from porecall_server.kernels.tile import INSTRUCTION_SET as used;"
        "print(used.name, test_kernels.extreme_lstm_outputs().tobytes().hex())"
    )
    env = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": tmp_path}
    command, here = [sys.executable, "-c", code], os.path.dirname(__file__)  # noqa: PTH120
    printed = subprocess.check_output(command, env=os.environ | env, cwd=here, text=True)
    assert printed.split() == [name, extreme_lstm_outputs().tobytes().hex()]


def test_a_convolutions_rounding_errors_cancel_over_its_taps():
    weights = np.random.default_rng(0).normal(0, 1, (50, 19, 4)).astype("f")
    levels, scales = quantise_weights(weights.reshape(50, -1), taps=19)
    errors = levels.reshape(weights.shape) - weights / scales[:, None, None]
    assert np.abs(errors).max() <= 1
    assert np.abs(errors.sum(axis=1)).max() <= 0.501


def crf_transitions(scores, stay):
    """[step, from, to] weights of moving, and the weight of staying."""
    states = scores.shape[1] // 4
    moving = np.zeros((len(scores), states, states))
    for to, p in itertools.product(range(states), range(4)):
        moving[:, p * states // 4 + to // 4, to] = np.exp(scores[:, 4 * to + p])
    return moving, np.exp(stay) * np.eye(states)


def plain_posterior_decoding(scores, stay):
    moving, staying = crf_transitions(scores.astype(float), stay)
    ahead, behind = [np.ones(len(staying))], [np.ones(len(staying))]
    for first, last in zip(moving, moving[::-1], strict=True):
        ahead.append(ahead[-1] @ (first + staying))
        behind.insert(0, (last + staying) @ behind[0])
    best, choices = np.ones(len(staying)), []
    for t, weights in enumerate(moving):
        options = np.concatenate([staying, weights]) * np.tile(best * ahead[t], 2)[:, None]
        choices.append(options.argmax(axis=0))
        best = options.max(axis=0) * behind[t + 1]
        best /= best.max()
    state, bases, moves = best.argmax(), [], []
    for t in reversed(range(len(scores))):
        moved, source = divmod(choices[t][state], len(staying))
        moves.insert(0, int(moved or t == 0))
        bases[:0] = "ACGT"[state % 4] * moves[0]
        state = source
    return "".join(bases), moves


@pytest.mark.parametrize(("state_len", "steps"), [(3, 1), (3, 60), (4, 40), (5, 6)])
def test_crf_decoding_follows_the_posteriors(state_len, steps):
    scores = np.random.default_rng(steps).normal(0, 2, (steps, 4 ** (state_len + 1))).astype("f")
    bases, errors, moves = decode_crf(scores.copy(), 2.0)
    assert (bases.tobytes().decode(), list(moves)) == plain_posterior_decoding(scores, 2.0)
    assert len(errors) == len(bases)
    assert ((errors >= 0) & (errors <= 1)).all()


@pytest.mark.parametrize("beam_width", [1, 8])
def test_crf_decoding_finds_a_planted_path_and_doubts_a_planted_tie(beam_width):
    rng = np.random.default_rng(1)
    truth = rng.integers(4, size=300)
    truth[148:153] = 0, 1, 2, 0, 1
    scores = np.full((900, 256), -5, "f")
    for sequence in truth, np.where(np.arange(300) == 150, 3, truth):
        state = 0
        for index, base in enumerate(sequence):
            p, state = state // 16, (4 * state + base) % 64
            scores[3 * index, 4 * state + p] = (
                5 if sequence is truth else max(4.9, scores[3 * index, 4 * state + p])
            )
    bases, errors, moves = decode_crf(scores, 0.0, beam_width)
    assert bases.tobytes().decode() == "".join("ACGT"[base] for base in truth)
    assert list(np.flatnonzero(moves)) == list(range(0, 900, 3))
    assert errors[150] > 0.1 > 10 * np.median(errors)


@pytest.mark.parametrize("seed", range(5))
def test_crf_beam_finds_the_sequence_whose_timings_add_up_to_most(seed):
    scores = np.random.default_rng(seed).normal(-1, 2.5, (5, 256)).astype("f")
    scores[0] -= 30  # Nothing moves at first, so the first base is the last of the start state.
    paths = {(state, state, ""): 1.0 for state in range(64)}
    for step in np.exp(scores[1:].astype(float)):
        following = defaultdict(float)
        for (start, state, text), weight in paths.items():
            following[start, state, text] += weight * np.exp(2)
            for base in range(4):
                to = (4 * state + base) % 64
                following[start, to, text + "ACGT"[base]] += weight * step[4 * to + state // 16]
        paths = following
    start, _, text = max(paths, key=paths.get)
    assert decode_crf(scores, 2.0, 64)[0].tobytes().decode() == "ACGT"[start % 4] + text


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("beam_width", [1, 8])
def test_decoders_give_a_valid_call_whatever_the_scores(value, beam_width):
    for bases, errors, moves in (
        decode_crf(np.full((500, 256), value, "f"), 2.0, beam_width),
        decode_ctc(np.full((500, 5), value, "f"), beam_width),
    ):
        assert len(bases) == len(errors) == moves.sum()
        assert set(bases.tobytes()) <= set(b"ACGT")
        assert np.isfinite(errors).all()


def collapse(labels):
    return "".join("-ACGT"[label] for label, _ in itertools.groupby(labels) if label)


@pytest.mark.parametrize("seed", range(8))
def test_ctc_decoding_is_greedy_or_finds_the_likeliest_sequence(seed):
    logits = np.random.default_rng(seed).normal(0, 1.2, (6, 5)).astype("f")
    totals = defaultdict(float)
    for labels in itertools.product(range(5), repeat=6):
        totals[collapse(labels)] += np.exp(logits[range(6), labels].sum())
    assert decode_ctc(logits, 1)[0].tobytes().decode() == collapse(logits.argmax(axis=1))
    assert decode_ctc(logits, 128)[0].tobytes().decode() == max(totals, key=totals.get)
