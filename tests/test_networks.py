import numpy as np
import pytest
import torch

from porecall_export.torch_graph import to_onnx
from porecall_models.config import BUNDLED_CONFIGS, CausalcallConfig, LstmCrfConfig, read_config
from porecall_models.networks import build_network
from porecall_models.overlap_join import join_by_overlaps
from porecall_server.runtime import open_session


def steps_changed_by_sample(config, sample):
    """Which steps of PyTorch's and of the exported graph's scores depend on one sample."""
    torch.manual_seed(0)
    network = build_network(config)
    signal = torch.randn(1, 1, 600).repeat(2, 1, 1)
    signal[1, 0, sample] += 100
    session = open_session(to_onnx(network))
    for run in (
        lambda one: network(one).detach().numpy(),
        lambda one: session.run(None, {"signal": one.numpy()})[0],
    ):
        yield np.flatnonzero((run(signal[:1]) != run(signal[1:])).any(axis=(1, 2)))


def test_causalcall_never_looks_ahead_and_looks_124_samples_back():
    for changed in steps_changed_by_sample(CausalcallConfig(filters=32), 300):
        assert (changed[0], changed[-1]) == (300, 424)


def test_causalcall_padded_on_both_sides_looks_62_samples_each_way():
    for changed in steps_changed_by_sample(CausalcallConfig(filters=32, padding="both"), 300):
        assert (changed[0], changed[-1]) == (238, 362)


@pytest.mark.parametrize(
    "config",
    [
        LstmCrfConfig(width=24, layers=2, stride=4, state_len=4),
        LstmCrfConfig(width=32, layers=3),
        CausalcallConfig(filters=8, taps=2, dilations=(1, 3), padding="both"),
    ],
)
def test_the_exported_graph_gives_pytorchs_scores(config):
    torch.manual_seed(0)
    network, signal = build_network(config), torch.randn(3, 1, 400)
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    (scores,) = open_session(to_onnx(network)).run(None, {"signal": signal.numpy()})
    np.testing.assert_allclose(scores, network(signal).detach().numpy(), atol=1e-4)


def test_every_bundled_config_is_valid_and_one_is_the_published_causalcall():
    configs = {path.stem: read_config(path.stem) for path in BUNDLED_CONFIGS.glob("*.toml")}
    published = configs["causalcall_published"]
    assert published.network == CausalcallConfig(256, 3, (1, 2, 4, 8, 16), 128, "causal")
    training = published.training
    assert (training.batch_chunks, training.chunk_samples) == (256, 512)
    assert (training.optimiser, training.learning_rate) == ("adam", 0.004)


def test_joining_by_overlaps_outvotes_one_segments_mistake():
    truth = "".join(np.random.default_rng(0).choice(list("ACGT"), 300))
    calls = [truth[at : at + 60] for at in range(0, 241, 15)]
    calls[5] = calls[5][:30] + "ACGT"["CGTA".index(calls[5][30])] + calls[5][31:]
    assert join_by_overlaps([*calls[:3], "", *calls[3:]]) == truth
