"""Transformers and factorised LSTMs: against other programs' answers, in int8, and as served."""

import logging
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import edlib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numba.core.codegen import get_host_cpu_features

from dorado_models import R10_HAC, R10_HAC_V6, save_tensor, v6_layers, write_dorado_model
from dorado_transformers import R10_SUP, write_transformer
from porecall.errors import ModelError
from porecall_export.calibrate import calibrate
from porecall_export.dorado import convert, import_model
from porecall_export.dorado_config import read_config
from porecall_export.tensor_file import read_tensor
from porecall_server.agreement import edit_distance, synthetic_reads
from porecall_server.kernels.attention import attend, deal_to_heads, room_for_heads
from porecall_server.kernels.factorised_lstm import FactorisedLstmLayer
from porecall_server.kernels.linear import LinearLayer
from porecall_server.lowering.cpu import CpuNetwork
from porecall_server.quantise import HIDDEN_GRID
from porecall_server.runtime import open_session
from processes import client, fastq_records
from signal_files import noise_reads, write_pod5

STORED = Path(__file__).parent / "stored"
#: Each holds simulated signal, and every 51st of the peer's scores at each step. slorado took all
#: its queries in one piece: docs/models.md says why.
PEERS = {R10_SUP: "slorado-transformer.npz", R10_HAC_V6: "dorado-factorised.npz"}


@pytest.fixture(scope="module", params=PEERS, ids=["transformer", "factorised"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family") / request.param
    if request.param == R10_SUP:
        write_transformer(folder, depth=18)  # slorado takes no other depth.
    else:
        write_dorado_model(folder, v6_layers())
    network, card = convert(folder)
    with np.load(STORED / PEERS[request.param]) as peer:
        return network, calibrate(network, card), peer["signal"][None, None], peer["scores"]


def scores(run, *signals):
    return [each["scores"][:, 0] for each in run([{"signal": signal} for signal in signals])]


def test_plain_onnx_runtime_gives_the_peers_scores_in_any_batch(model):
    network, _, signal, expected = model
    (found,) = open_session(network).run(None, {"signal": np.concatenate([-signal, signal])})
    assert np.abs(found[:, 1, ::51] - expected).max() < 1e-4 * np.ptp(expected)


def test_int8_stays_near_fp32_at_any_length_whatever_the_batch(model):
    network, card, signal, _ = model
    signals = [signal[:, :, : 6 * steps].copy() for steps in (1, 2, 13, 193, 800)]
    exact = scores(CpuNetwork(network, {}, precision="fp32"), *signals)
    run = CpuNetwork(network, card.int8_ranges)
    spread = exact[-1].std(axis=0).mean()
    for one, expected, found in zip(signals, exact, scores(run, *signals), strict=True):
        assert len(found) == len(expected) == one.size // 6
        assert np.abs(found - expected).mean() < 0.1 * spread
        assert np.array_equal(found, *scores(run, one))


def plain_attention(queries, keys, values, angles, before, after):
    def rotated(x):
        turned = (x[..., :32] + 1j * x[..., 32:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)

    weights = np.exp(rotated(queries) @ rotated(keys).swapaxes(1, 2))
    weights = np.triu(np.tril(weights, after), -before)
    return weights / weights.sum(axis=2, keepdims=True) @ values


def attention_by_kernel(block, angles, before, after):
    tokens, out = len(block), np.empty((len(block) + 6, 128), "f")
    heads = room_for_heads(2, tokens, before + after)
    heads.values[:] = np.nan
    tables = (np.frombuffer(f(angles).astype("f").tobytes(), "f") for f in (np.cos, np.sin))
    deal_to_heads(block.copy(), 0, *(table.reshape(-1, 32) for table in tables), heads)
    attend(heads, tokens, before, after, 0, tokens, out)
    return out[:tokens]


@given(st.integers(1, 330), st.integers(0, 140), st.integers(0, 140))
def test_attention_sees_its_window_and_nothing_else(tokens, before, after):
    rng = np.random.default_rng(tokens)
    block, angles = rng.normal(0, 0.6, (tokens, 384)).astype("f"), rng.normal(0, 2, (tokens, 32))
    by_head = block.reshape(tokens, 3, 2, 64).transpose(1, 2, 0, 3).astype(float)
    expected = plain_attention(*by_head, angles, before, after).swapaxes(0, 1).reshape(tokens, -1)
    assert np.abs(attention_by_kernel(block, angles, before, after) - expected).max() < 1e-3


def test_a_large_channel_does_not_drown_the_others():
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(0, 1, (128, 512)).astype("f"), rng.normal(0, 1, (200, 512))
    inputs[:, 77], weights[:, 77] = 60, 0
    inputs = (inputs * rng.lognormal(0, 3, (200, 1))).astype("f")
    expected = inputs @ weights.T
    errors = (LinearLayer(weights)(inputs) - expected).std(axis=1) / expected.std(axis=1)
    assert errors.max() < 0.06  # One scale for the row, with no transform, gives 0.14.


@pytest.mark.parametrize("reverse", [False, True])
def test_a_factorised_lstm_follows_the_equations_however_its_factors_are_scaled(reverse):
    rng, lengths = np.random.default_rng(0), np.array([1, 30, 7, *[3] * 50])
    down, up = rng.normal(0, 0.1, (128, 192)), rng.normal(0, 0.12, (768, 128))
    bias, sizes = rng.normal(0, 0.5, 768), rng.lognormal(0, 2, 128)
    weights = *np.split(down * sizes[:, None], 2), up / sizes, bias
    layer = FactorisedLstmLayer(*(each.astype("f") for each in weights), HIDDEN_GRID, reverse)
    inputs, ends = rng.integers(1, 256, (lengths.sum(), 192), np.uint8), lengths.cumsum()[:-1]
    outputs, order = layer(inputs, lengths), slice(None, None, -1 if reverse else 1)
    for rows, found in zip(np.split(inputs, ends), np.split(outputs, ends), strict=True):
        hidden = cell = np.zeros(192)
        for x, levels in zip((rows[order] - 128.0) / 127, found[order], strict=True):
            gates = np.split(up @ np.concatenate([down[:64] @ x, down[64:] @ hidden]) + bias, 4)
            admit, keep, _, show = np.clip(np.array(gates) / 5 + 0.5, 0, 1)
            cell = keep * cell + admit * gates[2].clip(-1, 1)
            hidden = show * np.tanh(cell)
            assert np.abs((levels - 128.0) / 127 - hidden).max() < 0.04


def kernel_outputs():
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(0, 1, (384, 256)), rng.normal(0, 0.04, (101, 256))
    block = LinearLayer(weights.astype("f"))(inputs.astype("f"))
    return attention_by_kernel(block, np.ones((101, 32)), 30, 31)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is an x86 instruction set")
def test_the_kernels_give_the_same_bytes_with_avx2(tmp_path):
    features = "+avx,+avx2,+fma"
    if not set(features.split(",")) <= set(get_host_cpu_features().split(",")):
        pytest.skip("this CPU lacks AVX2")
    code = "import test_model_families as t; print(t.kernel_outputs().tobytes().hex())"
    env = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": tmp_path}
    command = [sys.executable, "-c", code]
    printed = subprocess.check_output(command, env=os.environ | env, cwd=STORED.parent, text=True)
    assert printed.strip() == kernel_outputs().tobytes().hex()


def test_a_transformer_with_1024_states_calls_reads_the_same_on_any_threads(tmp_path):
    card = import_model(write_transformer(tmp_path / R10_SUP, state_len=5), tmp_path)
    assert (card.precision, card.stride, card.decoding.scores_per_step) == ("int8", 6, 4096)
    reads = write_pod5(tmp_path / "reads.pod5", noise_reads([100, 4306, 4312, 30_000]))
    outputs = [tmp_path / f"{threads}.fastq" for threads in (1, 2)]
    for output in outputs:
        flags = "--model", "sup@v5.0.0", "--threads", output.stem, "-o", output
        client(reads, *flags, env={"PORECALL_MODELS": str(tmp_path)})
    assert len(fastq_records(outputs[0])) == 4
    assert outputs[0].read_text() == outputs[1].read_text()


def test_a_size_that_has_no_kernel_runs_in_fp32(tmp_path, caplog):
    folder = write_transformer(tmp_path / R10_SUP, depth=1, heads=4)
    assert import_model(folder, tmp_path).precision == "fp32"
    assert "heads of 64" in caplog.text


def test_an_import_keeps_int8_only_if_its_calls_agree(tmp_path, dorado_folder, caplog):
    caplog.set_level(logging.INFO)
    folder = shutil.copytree(dorado_folder, tmp_path / R10_HAC)
    assert import_model(folder, tmp_path).precision == "int8"
    assert import_model(folder, tmp_path, fp32=True).precision == "fp32"
    # A channel that is always zero, with weights so large that they leave the rest no levels.
    for name, shape, channel, value in (
        ("2.conv.weight", (32, 16, 19), 0, 0),
        ("2.conv.bias", (32,), 0, 0),
        ("4.rnn.weight_ih_l0", (128, 32), np.s_[:, 0], 300),
    ):
        weights = read_tensor(folder / f"{name}.tensor", shape)
        weights[channel] = value
        save_tensor(folder / f"{name}.tensor", torch.from_numpy(weights))
    assert import_model(folder, tmp_path).precision == "fp32"
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]


def test_a_spike_in_the_calibration_reads_does_not_coarsen_the_ranges(dorado_folder):
    network, card = convert(dorado_folder)
    first, *others = synthetic_reads(card.sample_rate_hz)
    first.signal[len(first.signal) // 2] = 20_000
    assert calibrate(network, card, [first, *others]) == calibrate(network, card, others)


@given(*[st.text("ACGT", max_size=30)] * 2)
def test_edit_distance_is_edlibs(first, second):
    expected = edlib.align(first, second)["editDistance"]
    assert edit_distance(first.encode(), second.encode()) == expected


@pytest.fixture(scope="module")
def sup_config(tmp_path_factory):
    folder = write_transformer(tmp_path_factory.mktemp("sup") / R10_SUP, depth=1)
    return (folder / "config.toml").read_text()


def config_named(folder, text):
    folder.mkdir()
    (folder / "config.toml").write_text(text)
    return read_config(folder)


@pytest.mark.parametrize(
    ("name", "run_info", "chemistry"),
    [
        ("rna002_70bps_hac@v3", "sample_rate = 3000", "rna002_70bps"),
        ("rna004_130bps_sup@v5.1.0", "", "rna004_130bps"),
        ("rna004_sup@v6.0.0", "sample_rate = 4000", "rna004_130bps"),
        ("renamed", 'sample_type = "RNA004"', "rna004_130bps"),
        ("dna_r10.4.1_e8.2_apk_sup@v5.0.0", "", "dna_r10.4.1_e8.2_apk_5khz"),
    ],
)
def test_a_name_or_an_rna_sample_type_tells_the_chemistry(
    tmp_path, sup_config, name, run_info, chemistry
):
    text = sup_config.replace("sample_rate = 5000", run_info)
    assert config_named(tmp_path / name, text).card.chemistry == chemistry


def test_a_strange_setting_is_refused_only_in_a_model_newer_than_we_know(tmp_path, sup_config):
    text = sup_config.replace("nhead", 'gate = "gelu"\nnhead')
    assert config_named(tmp_path / R10_SUP, text).card.version == (5, 0, 0)
    assert config_named(tmp_path / R10_SUP.replace("v5", "v7"), sup_config).card.version[0] == 7
    with pytest.raises(ModelError, match="transformerencoderlayer layer has the setting 'gate'"):
        config_named(tmp_path / R10_SUP.replace("v5", "v8"), text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"transformerencoderlayer"', '"conformer"', "layer of type 'conformer'"),
        ("depth = 2", "depth = 1", "no layer for transformer_encoder.1"),
        ("depth = 2", "depth = 1000000000", "2.self_attn.Wqkv.weight.tensor is missing"),
        ("[127, 128]", "[-1, -1]", "attn_window"),
        ("scale_factor = 2", "scale_factor = 5", "multiple of the upsampling"),
        ("nhead = 2", "nhead = 3", "do not fit together"),
    ],
)
def test_a_transformer_that_cannot_be_imported_says_why(tmp_path, old, new, message):
    config = write_transformer(tmp_path / R10_SUP) / "config.toml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(ModelError, match=message):
        import_model(config.parent, tmp_path / "store")
    assert not (tmp_path / "store").exists()
