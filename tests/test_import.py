import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dorado_models as dorado
from dorado_models import R10_HAC, clamp, conv, crf, lstms, save_tensor, write_dorado_model
from outcomes import CARD
from porecall.card import MedianScaling, ModelCard, PicoampScaling, QuantileScaling
from porecall.errors import ModelError
from porecall.segments import prepare
from porecall_export.dorado import import_model
from porecall_export.tensor_file import read_tensor
from porecall_server.agreement import synthetic_reads
from porecall_server.lowering.cpu import CpuNetwork
from porecall_server.model_file import read_model
from porecall_server.runtime import open_session
from porecall_server.tasks.basecall import BasecallTask
from processes import run
from signal_files import noise_reads, write_pod5

R9_CONFIG = "[encoder]\nstride = 5\nfeatures = 24\nscale = 5.0\nblank_score = 2.0\n"
R9_LAYERS = [
    *(conv(1, 4, 5), conv(4, 16, 5), conv(16, 24, 19, 5)),
    *lstms(5, 24),
    crf(24, bias=True, activation="tanh", scale=5.0),
]
V4_LAYERS = [
    *(conv(1, 16, 5), clamp(-0.5, 3.5), conv(16, 16, 5), clamp(-0.5, 3.5)),
    *(conv(16, 96, 19, 5), clamp(-0.5, 3.5), *lstms(5, 96)),
    {"type": "linear", "in_features": 96, "out_features": 48},
    *(crf(48), clamp(-5.0, 5.0)),
]


@pytest.mark.parametrize(
    ("name", "layers", "config", "state_len", "facts"),
    [
        ("dna_r9.4.1_e8_hac@v3.3", R9_LAYERS, R9_CONFIG, 4, ("e8", 4000, 5, MedianScaling())),
        (
            "dna_r10.4.1_e8.2_400bps_sup@v4.1.0",
            V4_LAYERS,
            dorado.sublayer_config(V4_LAYERS),
            5,
            ("4khz", 4000, 5, QuantileScaling()),
        ),
        (
            "dna_r10.4.1_e8.2_400bps_fast@v5.2.0",
            dorado.v5_layers(depth=7),
            None,
            3,
            ("5khz", 5000, 6, PicoampScaling(93.7, 23.5)),
        ),
    ],
    ids=["flat keys", "clamps and a bottleneck", "seven layers"],
)
def test_an_import_computes_what_pytorch_does(tmp_path, name, layers, config, state_len, facts):
    reference = write_dorado_model(tmp_path / name, layers, config, state_len)
    import_model(tmp_path / name, tmp_path)
    model = read_model(tmp_path / f"{name}.onnx")
    card = model.card
    assert (card.chemistry.split("_")[-1], card.sample_rate_hz, card.stride, card.scaling) == facts
    inputs = BasecallTask(card).inputs(prepare(next(synthetic_reads(4000)), card).segments()[0])
    expected = reference(inputs["signal"])
    (in_floats,) = open_session(model.network).run(None, inputs)
    assert np.abs(in_floats - expected).max() < 1e-3
    (in_int8,) = CpuNetwork(model.network, card.int8_ranges)([inputs])
    assert np.abs(in_int8["scores"] - expected).mean() < 0.2 * expected.std(axis=0).mean()


def test_the_commands_import_and_list_without_pytorch(tmp_path, dorado_folder):
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    env = {"PYTHONPATH": str(tmp_path), "PORECALL_MODELS": str(tmp_path / "new" / "store")}
    run("basecall-models", "import", ".", env=env, cwd=dorado_folder)
    rows = [line.split() for line in run("basecall-models", "list", env=env).stdout.splitlines()]
    assert [R10_HAC, "dna_r10.4.1_e8.2_400bps_5khz", "5000", "store"] in [row[:4] for row in rows]
    assert "bundled" in [row[3] for row in rows]


def test_import_is_repeatable_and_real_reads_change_only_the_ranges(tmp_path, store, dorado_folder):
    usual = import_model(dorado_folder, tmp_path)
    assert (tmp_path / f"{R10_HAC}.onnx").read_bytes() == (store / f"{R10_HAC}.onnx").read_bytes()
    reads = write_pod5(tmp_path / "reads.pod5", noise_reads([3000] * 3))
    calibrated = import_model(dorado_folder, tmp_path, reads)
    assert calibrated.int8_ranges.keys() == usual.int8_ranges.keys()
    assert calibrated.int8_ranges != usual.int8_ranges


def test_calibration_reads_of_another_chemistry_are_refused(tmp_path, dorado_folder, r9_file):
    arguments = "import", dorado_folder, "--calibrate", r9_file, "--models", tmp_path
    assert "dna_r9.4.1_e8" in run("basecall-models", *arguments, status=2).stderr
    assert not list(tmp_path.iterdir())


def edit_config(old, new):
    return lambda f: (f / "config.toml").write_text(
        (f / "config.toml").read_text().replace(old, new)
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_config('"lstm"', '"gru"'), "layer of type 'gru'"),
        (edit_config('"tanh"', '"gelu"'), "activation 'gelu'"),
        (edit_config('"pa"', '"magic"'), "strategy 'magic'"),
        (edit_config("state_len = 3", "state_len = 4"), "shape"),
        (edit_config("stride = 6", "stride = 0"), "config.toml"),
        (edit_config("[input]", "[model.encoder.mamba]\n[input]"), "part named 'mamba'"),
        (edit_config("features = 1\n", "features = 13\n"), "duplex"),
        (edit_config("[input]", "[[["), "config.toml"),
        (lambda f: (f / "config.toml").unlink(), "no config.toml"),
        (lambda f: (f / "0.conv.bias.tensor").unlink(), "0.conv.bias.tensor is missing"),
        (lambda f: (f / "0.conv.bias.tensor").write_bytes(b"version 1"), "0.conv.bias.tensor"),
        (lambda f: (f / "9.rnn.bias_hh_l0.tensor").touch(), "no layer for 9.rnn"),
        (lambda f: save_tensor(f / "0.conv.bias.tensor", torch.zeros(16) / 0), "not finite"),
    ],
)
def test_a_model_that_cannot_be_imported_says_why(tmp_path, dorado_folder, damage, message):
    damage(folder := shutil.copytree(dorado_folder, tmp_path / R10_HAC))
    with pytest.raises(ModelError, match=message):
        import_model(folder, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_a_tensor_may_be_a_view_of_half_floats(tmp_path):
    view = torch.arange(40, dtype=torch.float16).reshape(5, 8).T[2:, 1:]
    save_tensor(tmp_path / "t", view)
    assert np.array_equal(read_tensor(tmp_path / "t", (6, 4)), view.numpy())


def test_reading_a_tensor_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with zipfile.ZipFile(tmp_path / "t", "w") as archive:
        archive.writestr("t/data.pkl", pickle.dumps(Trap()))
    with pytest.raises(ModelError, match="no part of a tensor"):
        read_tensor(tmp_path / "t", (1,))
    assert not (tmp_path / "ran").exists()


def test_a_huge_index_in_a_tensors_pickle_takes_no_memory(tmp_path):
    with zipfile.ZipFile(tmp_path / "t", "w") as archive:
        archive.writestr("t/data.pkl", pickle.NONE + pickle.LONG_BINPUT + b"\0\0\0\1.")
    with pytest.raises(ModelError, match="it is damaged"):
        read_tensor(tmp_path / "t", (1,))


def test_a_fuzzed_tensor_is_refused_or_has_the_right_shape(tmp_path, dorado_folder):
    with zipfile.ZipFile(dorado_folder / "1.conv.weight.tensor") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    rng, refused = np.random.default_rng(0), 0
    for _ in range(600):
        with zipfile.ZipFile(tmp_path / "t", "w") as archive:
            for name, content in members.items():
                data = bytearray(content)
                if name.endswith("data.pkl"):
                    data[rng.integers(len(data))] = rng.integers(256)
                archive.writestr(name, data)
        try:
            assert read_tensor(tmp_path / "t", (16, 16, 5)).shape == (16, 16, 5)
        except ModelError:
            refused += 1
    assert refused > 300


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_subnormal=False)
    | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=4,
)


@given(st.sampled_from(ModelCard.__struct_fields__), JSON)
def test_a_fuzzed_card_is_refused_or_survives_a_round_trip(field, value):
    try:
        card = ModelCard.from_json(json.dumps(json.loads(CARD.to_json()) | {field: value}))
    except ModelError:
        return
    assert ModelCard.from_json(card.to_json()) == card


def test_a_card_may_gain_fields_but_not_a_newer_format():
    fields = json.loads(CARD.to_json())
    assert ModelCard.from_json(json.dumps(fields | {"novelty": [1]})) == CARD
    with pytest.raises(ModelError, match="upgrade porecall"):
        ModelCard.from_json(json.dumps(fields | {"format_version": 2}))
