"""The models that ship with porecall. Real reads here are from runs held out of their training."""

from dataclasses import replace

import numpy as np
import pytest

from porecall import Basecaller, Steps
from porecall.readers import read_file
from porecall_export.torch_graph import to_onnx
from porecall_models.checkpoint import read_checkpoint
from porecall_models.config import read_config
from porecall_models.evaluation.evaluate import evaluate_calls
from porecall_server.model_file import read_model
from real_data import DATA, ROOT, needs_real_data

DEFAULT, CAUSALCALL = "porecall_r9.4.1@v2", "causalcall_r9.4.1@v2"
RAW = Steps(trim=False, split=False)


def bundled(name):
    return read_model(ROOT / "models" / "bundled" / f"{name}.onnx")


@pytest.mark.parametrize(
    ("name", "config"), [(DEFAULT, "default_mutated"), (CAUSALCALL, "causalcall")]
)
def test_each_card_is_its_configs_with_calibrations(name, config):
    card, plain = bundled(name).card, read_config(config).card("dna_r9.4.1_e8", 4000)
    differing = {key for key in card.__struct_fields__ if getattr(card, key) != getattr(plain, key)}
    assert differing == {"quality", "int8_ranges"}


def test_the_committed_checkpoint_holds_the_default_models_weights():
    checkpoint = read_checkpoint(ROOT / "models" / "checkpoints" / f"{DEFAULT}.ckpt")
    config = read_config("default_mutated")
    assert (checkpoint.config.network, checkpoint.config.training) == (
        config.network,
        config.training,
    )
    assert to_onnx(checkpoint.network()).graph == bundled(DEFAULT).network.graph


@needs_real_data
@pytest.mark.parametrize(
    ("name", "piece_samples", "least_percent"),
    [(DEFAULT, None, 89.5), (DEFAULT, 3000, 90), (CAUSALCALL, None, 80)],
)
def test_identity_on_a_held_out_run_whole_and_as_short_reads(
    tmp_path, name, piece_samples, least_percent
):
    reads = list(read_file(DATA / "r9/train/ecoli_03.pod5"))
    if piece_samples:
        reads = [
            replace(read, signal=piece)
            for read in reads
            for piece in np.array_split(read.signal, len(read.signal) // piece_samples)
        ]
    with Basecaller(name, threads=1) as caller:
        calls = [outcome.records[0].call for outcome in caller.call(reads, steps=RAW)]
    text = "".join(f">{index}\n{call.bases}\n" for index, call in enumerate(calls) if call)
    (tmp_path / "calls.fa").write_text(text)
    result = evaluate_calls(tmp_path / "calls.fa", DATA / "references/ecoli_K12_MG1655.fa.gz")
    assert result.accuracy.median_mapped_identity_percent > least_percent
