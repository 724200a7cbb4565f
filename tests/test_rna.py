"""Direct RNA: its adapter, its direction and its mean quality."""

import statistics
from dataclasses import replace

import edlib
import msgspec
import numpy as np
import pysam
import pytest

import porecall
from dorado_models import write_dorado_model
from libraries import called, random_bases
from outcomes import CARD
from porecall.rna import adapter_samples
from porecall.steps.splitting import split
from porecall.steps.trimming import Trimmer
from porecall_models.simulate.current import strand_current
from porecall_models.simulate.pore import bundled_pore
from porecall_server.model_file import read_model, write_model
from processes import client, fastq_records
from real_data import DATA, ROOT, needs_real_data
from signal_files import RUN, noise_reads, write_pod5
from tools import run_tool

RNA_CARD = msgspec.structs.replace(CARD, chemistry="rna004_130bps")
RNA_RUN = replace(RUN, sample_rate_hz=4000, flow_cell_code="FLO-MIN004RA", kit="SQK-RNA004")


def levels(*stretches):
    means = np.concatenate([np.full(samples, level) for level, samples in stretches])
    return np.random.default_rng(0).normal(means, 10).astype(np.int16)


@pytest.mark.parametrize(
    ("chemistry", "stretches", "end"),
    [
        ("rna004", [(650, 2500), (790, 5000)], 2500),
        ("rna004", [(650, 20_000), (850, 20_000)], 20_000),
        ("rna004", [(500, 2500), (640, 5000)], 0),
        ("rna004", [(850, 2500), (650, 5000)], 0),
        ("rna004", [(650, 7000), (850, 1000)], 0),
        ("rna004", [(650, 100)], 0),
        ("rna002", [(300, 2000), (500, 3000), (640, 5000)], 5000),
    ],
)
def test_the_adapter_ends_where_the_current_steps_up(chemistry, stretches, end):
    assert end - 150 <= adapter_samples(levels(*stretches), chemistry) <= end


@pytest.mark.parametrize(
    ("bases", "counted"),
    [
        ("CG" * 10 + "A" * 12 + "CT", 20),
        ("CAAAAAG" + "AAAAAA" + "CAAAA", 7),
        ("CG" * 10 + "AAAA", 24),
        ("C" + "A" * 9 + "G" * 200, 210),
        ("C" + "A" * 300, 101),
        ("A" * 9 + "CG", 11),
    ],
)
def test_the_mean_quality_leaves_out_the_tail_and_nothing_in_front(bases, counted):
    qualities = np.random.default_rng(0).integers(3, 30, len(bases))
    (call,) = called(bases, card=RNA_CARD, qualities=qualities).calls
    expected = -10 * np.log10(np.mean(10 ** (qualities[:counted] / -10)))
    assert call.mean_quality == pytest.approx(expected)


def test_the_adapter_goes_from_the_signals_start_and_a_mux_change_from_its_end():
    bases = random_bases(np.random.default_rng(0), 300) + "GGTTGTTTCTGTTGGTGCTG"
    qualities = [2] * 40 + [20] * 280
    outcome = called(bases, "SQK-RNA004", RNA_CARD, qualities, end_reason="mux_change")
    (call,) = Trimmer(None, True, None)(split([outcome]))[0].calls
    assert (call.bases, call.first_sample, call.end_sample) == (bases[40:300], 210, 2810)


def test_the_command_writes_rna_five_prime_first_with_qualities_to_match(tmp_path):
    """The bundled R9 network stands in for an RNA model, so that the bases can be checked."""
    model = read_model(next((ROOT / "models" / "bundled").glob("porecall_r9*.onnx")))
    card = msgspec.structs.replace(model.card, name="stand_in", chemistry="rna004_130bps")
    write_model(tmp_path / "stand_in.onnx", model.network, card)
    rng = np.random.default_rng(0)
    transcript = random_bases(rng, 1000)
    current, starts = strand_current(transcript[::-1], bundled_pore(), rng)
    current[starts[800] :] += rng.normal(0, 0.7, len(current) - starts[800])  # A poor 5′ end.
    strand = (750 + 80 * current[starts[0] :]).astype(np.int16)
    signal = np.concatenate([levels((600, 3000), (850, 300)), strand])
    reads = write_pod5(tmp_path / "a.pod5", [replace(noise_reads([1], RNA_RUN)[0], signal=signal)])
    bam = tmp_path / "calls.bam"
    client(reads, "--model", tmp_path / "stand_in.onnx", "--emit-moves", "-o", bam)

    _, bases, _, letters = run_tool("samtools", "fastq", bam).stdout.splitlines()
    assert set(bases) == set("ACGT")
    assert edlib.align(transcript[200:], bases, "HW")["editDistance"] < 160
    qualities = letters.encode()
    assert statistics.mean(qualities[:100]) + 3 < statistics.mean(qualities[-300:-100])
    with pysam.AlignmentFile(bam, check_sq=False) as file:
        (record,) = file
    assert 2850 <= record.get_tag("ts") <= 3000
    assert sum(record.get_tag("mv")[1:]) == len(bases)


@needs_real_data
def test_real_reads_are_called_from_the_start_of_their_tails(tmp_path):
    write_dorado_model(model := tmp_path / "rna004_130bps_hac@v5.0.0")
    reads = DATA / "rna" / "rna004.pod5"
    client(reads, "--model", model, "-o", tmp_path / "calls.fastq")
    records = fastq_records(tmp_path / "calls.fastq")
    assert len(records) == 10
    assert all(set(bases) <= set("ACGT") for _, bases, _ in records)
    ends = [adapter_samples(read.signal, "rna004") for read in porecall.read_files(reads)]
    assert sum(1000 < end < 12_000 for end in ends) == 9
