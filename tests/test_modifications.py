"""Modified-base networks: against Dorado's own code, in int8, and however a read is cut."""

import json
import re
import shutil
from dataclasses import replace as vary
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from modification_models import FAMILIES, called_read, write_model
from porecall.errors import ModelError
from porecall.modifications.excerpts import cut_excerpts
from porecall.modifications.sites import find_sites
from porecall_export.dorado import import_model
from porecall_export.dorado_modifications import convert
from porecall_export.modifications_check import calibrated, simulated_calls
from porecall_server.model_file import ModelFile
from porecall_server.tasks import open_cpu_network
from porecall_server.tasks.modifications import ModificationsTask

#: What Dorado 1.4.0's modified-base nodes gave on a CPU, by family and length of `called_read`.
PEER = json.loads((Path(__file__).parent / "stored" / "modifications-peer.json").read_text())
WITH_LSTM = [family for family in FAMILIES if family != "conv_only"]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    parent = tmp_path_factory.mktemp("modifications")
    return cache(lambda family: write_model(parent, FAMILIES[family]))


@pytest.fixture(scope="module")
def model(folder_of):
    @cache
    def converted(family, precision="fp32"):
        if precision == "fp32":
            return convert(folder_of(family))
        network, card = converted(family)
        return network, calibrated(network, card, simulated_calls(network, card))[0]

    return converted


def probabilities(network, card, bases):
    task = ModificationsTask(network, card)
    sites, excerpts = cut_excerpts(*called_read(bases, card.is_rna), card)
    prepared = [task.prepare(excerpt) for excerpt in excerpts]
    outputs = open_cpu_network(ModelFile(network, card, ""))(map(task.inputs, prepared))
    answers = b"".join(map(task.answer, prepared, outputs))
    assert len(answers) == len(sites) * len(card.modifying.codes)
    return np.frombuffer(answers, np.uint8).astype(int)


@pytest.mark.parametrize("family", FAMILIES)
def test_probabilities_are_within_2_of_dorados(model, family):
    onnx.checker.check_model(model(family)[0])
    for bases, answer in PEER[family].items():
        theirs = np.frombuffer(bytes.fromhex(answer), np.uint8)
        ours = probabilities(*model(family), int(bases))
        assert len(ours) == len(theirs)
        assert np.abs(ours - theirs).max() <= 2
        assert len(theirs) < 10 or theirs.std() > 15


@pytest.mark.parametrize("family", WITH_LSTM)
def test_int8_stays_near_fp32(model, family):
    exact, rounded = (probabilities(*model(family, each), 500) for each in ("fp32", "int8"))
    assert np.abs(exact - rounded).mean() < 4 < exact.std() / 4


@pytest.mark.parametrize(
    ("family", "precision"), [("conv_only", "fp32"), *((each, "int8") for each in WITH_LSTM)]
)
def test_a_window_alone_gives_what_it_gives_among_others(model, family, precision):
    network, card = model(family, precision)
    together = probabilities(network, card, 400)
    for windows in 1, 5:
        samples = windows * card.modifying.window_samples
        short = replace(card, segment_samples=samples + -samples % card.stride)
        assert np.abs(probabilities(network, short, 400) - together).max() <= (precision == "fp32")


def test_a_stall_of_any_length_fits_in_excerpts(model):
    network, card = model("conv_lstm")
    read, call = called_read(200)
    site = call.bases.index("CG", 50)
    call.starts[site + 1 :] += 300_000
    signal = np.insert(read.signal, call.starts[site], np.full(300_000, 500))
    read, call = vary(read, signal=signal), vary(call, end_sample=len(signal))
    sites, excerpts = cut_excerpts(read, call, card)
    assert sum(len(excerpt.site_samples) for excerpt in excerpts) == len(sites)
    assert max(len(excerpt.signal) for excerpt in excerpts) <= card.segment_samples
    assert isinstance(ModificationsTask(network, card).prepare(excerpts[1]), tuple)


@given(bases=st.text("ACGTN", max_size=40))
def test_sites_are_every_match_of_the_motif(model, bases):
    for family, pattern in (
        ("v2", "(?=CG)"),
        ("v2 all", "(?=A)"),
        ("v3 rna", "(?<=[AGT][AG])(?=AC[ACT])"),
    ):
        found = find_sites(bases.encode(), model(family)[1].modifying)
        assert found.tolist() == [match.start() for match in re.finditer(pattern, bases)]


@pytest.mark.parametrize(("gain", "precision"), [(0.1, "int8"), (6, "fp32")])
def test_an_import_keeps_int8_only_where_it_agrees(tmp_path, gain, precision):
    folder = write_model(tmp_path, FAMILIES["v2"], gain=gain)
    assert import_model(folder, tmp_path / "store", fp32=True).precision == "fp32"
    card = import_model(folder, tmp_path / "store")
    assert (card.precision, card.modifying.name, card.version) == (
        precision,
        "5mCG_5hmCG",
        (3, 0, 0),
    )


@pytest.mark.parametrize(
    ("family", "old", "new", "complaint"),
    [
        ("v2", '"conv_lstm_v2"', '"conv_gru"', "of type 'conv_gru'"),
        ("v2", '"conv_lstm_v2"', '"conv_only"', "sig_conv1.weight.tensor: its shape"),
        ("v2", 'motif = "CG"', 'motif = "NG"', "must be A, C, G or T"),
        ("v2", '"h", "m"', '"m"', "one probability more"),
        ("v2", '"h", "m"', '"h;", "m"', "codes"),
        ("v2", "chunk_context_1 = 96\n", "", "lacks 'chunk_context_1'"),
        ("v2", "motif_offset = 0", "motif_offset = 0\nreverse_signal = true", "RNA model"),
        ("v2 all", "chunk_size = 600", "chunk_size = 200", "a chunk must hold"),
        ("conv_lstm", "chunk_context_1 = 50", "chunk_context_1 = -45", "after_samples"),
        ("v3 all", '"lstm"', '"flstm"', "flstm"),
        ("v3 all", '"swish"', '"gelu"', "gelu"),
        ("v3 rna", "scale_factor = 2", "scale_factor = 3", "strides"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(
    tmp_path, folder_of, family, old, new, complaint
):
    folder = shutil.copytree(folder_of(family), tmp_path / FAMILIES[family].name)
    config = folder / "config.toml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(ModelError, match=complaint):
        import_model(folder, tmp_path / "store")
    assert not (tmp_path / "store").exists()
