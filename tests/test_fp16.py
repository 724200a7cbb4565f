"""The graph that a GPU runs, here on the CPU."""

import numpy as np
import pytest

from dorado_models import R10_HAC, v6_layers, write_dorado_model
from dorado_transformers import R10_SUP, write_transformer
from fp16_on_cpu import Fp16Network, accuracy
from porecall_export.dorado import convert
from porecall_models.simulate.reads import random_genome, simulate_reads
from porecall_server.lowering.cpu import CpuNetwork
from porecall_server.model_file import read_model
from porecall_server.runtime import open_session
from porecall_server.store import bundled_models


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (R10_HAC, write_dorado_model),
        (R10_HAC.replace("v5", "v6"), lambda folder: write_dorado_model(folder, v6_layers())),
        (R10_SUP, write_transformer),
    ],
    ids=["lstm", "factorised", "transformer"],
)
def test_padding_and_other_segments_do_not_reach_a_segments_scores(tmp_path, name, write):
    write(tmp_path / name)
    network, card = convert(tmp_path / name)
    random, stored = np.random.default_rng(0), open_session(network)
    batch = [
        {"signal": random.normal(size=(1, 1, steps * card.stride)).astype(np.float32)}
        for steps in (37, 300, 1, 150, 2)
    ]
    batched = Fp16Network(network, card.stride, spare_units=3)(batch)
    for inputs, outputs in zip(batch, batched, strict=True):
        (alone,), (exact,) = Fp16Network(network, card.stride)([inputs]), stored.run(None, inputs)
        np.testing.assert_allclose(outputs["scores"], alone["scores"], atol=0.005 * np.ptp(exact))
        assert np.abs(outputs["scores"] - exact).mean() < 0.005 * np.ptp(exact)


def test_identity_is_within_a_tenth_of_a_point_of_fp32(tmp_path):
    model = read_model(next(m.path for m in bundled_models() if m.card.tier == "default"))
    genome = random_genome(50_000)
    (tmp_path / "genome.fa").write_text(f">genome\n{genome['simulated']}\n")
    reads = [each.read for each in simulate_reads(genome, 24, mean_bases=1500)]
    reads = [read for read in reads if len(read.signal) > 1000]
    fp32, fp16 = (
        accuracy(network, model.card, reads, tmp_path / "genome.fa", tmp_path)
        for network in (
            CpuNetwork(model.network, {}, precision="fp32"),
            Fp16Network(model.network, model.card.stride),
        )
    )
    assert fp32.pooled_identity_percent > 80
    assert fp16.pooled_identity_percent == pytest.approx(fp32.pooled_identity_percent, abs=0.1)
