"""Simulated reads, their files, and fitting a level table."""

import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pod5
import pytest

from planted_errors import write_fasta
from porecall.command import Parser
from porecall.errors import UsageError
from porecall.readers.sequence_files import read_entries, reverse_complement
from porecall_models.dataset import Dataset, Source, Stretch, write_dataset
from porecall_models.evaluation.evaluate import evaluate_calls
from porecall_models.simulate import add_command
from porecall_models.simulate.pore import BUNDLED_PORE, bundled_pore, load_pore
from porecall_models.simulate.reads import random_genome, simulate_reads
from porecall_server.base_codes import encode, kmer_codes

GENOME = random_genome(50_000)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def basecall_train(*argv):
    parser = Parser()
    add_command(parser.add_subparsers())
    arguments = parser.parse_args(argv)
    return arguments.handler(arguments)


def signals(genome=GENOME, count=5, **options):
    reads = simulate_reads(genome, count, **options)
    return [(one.read.read_id, one.read.signal.tobytes()) for one in reads]


def test_a_seed_gives_the_same_reads_and_different_sets_share_none():
    assert signals() == signals(count=8)[:5]
    others = signals(seed=1) + signals(random_genome(50_000, 1)) + signals(mean_bases=99)
    assert not dict(signals()).keys() & dict(others).keys()


def test_reads_are_stretches_of_either_strand_and_avoid_unknown_bases():
    bases = GENOME["simulated"]
    genome = {
        "gapped": f"{bases[:900]}NN{bases[900:2000].lower()}",
        "tiny": "ACGT",
        "b": bases[:700],
    }
    reads = list(simulate_reads(genome, 200, mean_bases=400))
    for one in reads:
        forward = genome[one.contig][one.start : one.end].upper()
        assert one.bases == (reverse_complement(forward) if one.reverse else forward)
        assert "N" not in one.bases
        assert len(one.starts) == len(one.bases)
        assert np.diff(one.starts, prepend=0, append=len(one.read.signal)).min() >= 1
    assert {(one.contig, one.reverse) for one in reads} == {
        (contig, reverse) for contig in ("gapped", "b") for reverse in (False, True)
    }


def test_the_signal_follows_the_levels_at_a_real_pores_current_and_speed():
    reads = list(simulate_reads(GENOME, 60, mean_bases=2000))
    assert np.mean([len(one.bases) for one in reads]) == pytest.approx(2000, rel=0.2)
    for one in reads:
        current = (one.read.signal[one.starts[0] :] + one.read.pa_offset) * one.read.pa_scale
        dwells = np.diff(one.starts, append=len(one.read.signal))
        levels = bundled_pore().tables[0][kmer_codes(encode(one.bases), 6, 2)].repeat(dwells)
        assert 0.95 < np.corrcoef(current, levels)[0, 1] < 0.998
        assert 65 < np.median(current) < 100
        assert 9 < current.std() < 17
        assert 300 < one.read.run.sample_rate_hz / dwells.mean() < 600


def test_the_command_writes_the_librarys_reads_with_their_genome_and_truth():
    options = ("--reads=300", "--mean-bases=100", "--runs=2", "--seed=7", "--genome-bases=5000")
    assert basecall_train("simulate", "-o", "a/reads.pod5", "--truth", "a/truth.fa", *options) == 0
    assert len(list(Path("a").iterdir())) == 3
    genome = {one.name: one.bases for one in read_entries(Path("a/reads.reference.fasta"))}
    assert genome == random_genome(5000, 7)
    expected = list(simulate_reads(genome, 300, mean_bases=100, runs=2, seed=7))
    truth = {one.name: one.bases for one in read_entries(Path("a/truth.fa"))}
    assert truth == {one.read.read_id: one.bases for one in expected}
    free_at = {}
    with pod5.Reader("a/reads.pod5") as reader:
        for record, one in zip(reader.reads(), expected, strict=True):
            assert str(record.read_id) == one.read.read_id
            assert np.array_equal(record.signal, one.read.signal)
            run = record.run_info
            assert (run.flow_cell_product_code, run.sequencing_kit) == ("FLO-MIN106", "SQK-LSK109")
            assert run.sample_rate == 4000
            channel = (run.protocol_run_id, record.pore.channel)
            assert record.start_sample >= free_at.get(channel, 0)
            free_at[channel] = record.start_sample + record.num_samples
    assert len({run for run, _ in free_at}) == 2


def test_the_bundled_model_calls_simulated_reads_about_as_well_as_real_ones():
    basecall_train("simulate", "-o", "reads.pod5", "--reads=20", "--mean-bases=2000")
    client = [sys.executable, "-c", "from porecall.cli import run; run()"]
    options = ["reads.pod5", "-o", "calls.bam", "--model", "porecall_r9.4.1@v2"]
    subprocess.run([*client, *options], check=True)
    result = evaluate_calls("calls.bam", "reads.reference.fasta")
    assert result.totals.mapped_reads == 20
    assert 86 < result.accuracy.median_identity_percent < 95


def test_a_given_reference_is_read_as_saved_and_no_other_is_written():
    bases = GENOME["simulated"][:500]
    Path("g.fa").write_bytes(f"\ufeff>chr1 x\r\n{bases[:60].lower()}\r\n{bases[60:]}".encode())
    basecall_train("simulate", "-o", "r.pod5", "--reference=g.fa", "--truth=t.fa", "--reads=4")
    assert {one.bases for one in read_entries(Path("t.fa"))} <= {bases, reverse_complement(bases)}
    assert sorted(path.name for path in Path().iterdir()) == ["g.fa", "r.pod5", "t.fa"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "reads.fast5"], "must end in .pod5"),
        (["-o", "kept.pod5"], "kept.pod5 exists"),
        (["--reference", "unknown.fa"], "no 20 bases of A, C, G and T"),
        (["--reference", "unknown.fa", "--truth", "unknown.fa", "--force"], "already one of"),
        (["--levels", "unknown.fa"], "not a level table"),
        (["--levels", "newer.json"], "its version is 2"),
        (["--genome-bases", "99999999999"], "at most"),
        (["--seed=-1"], "zero or more"),
    ],
)
def test_a_mistake_is_named_and_leaves_every_file_as_it_was(options, cause):
    Path("kept.pod5").write_text("kept")
    Path("newer.json").write_text(BUNDLED_PORE.read_text().replace('"version":1', '"version":2'))
    write_fasta(Path("unknown.fa"), ["ACGTN" * 50])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(UsageError, match=cause):
        basecall_train("simulate", "-o", "reads.pod5", *options)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_full_disk_gets_one_line_and_leaves_no_file():
    limited = ["sh", "-c", 'ulimit -f 1000; exec "$@"', "sh", sys.executable, "-c"]
    script = "from porecall_models.cli import run; run()"
    command = [*limited, script, "simulate", "-o", "reads.pod5", "--reads=500"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "is the disk full?" in done.stderr
    assert not list(Path().iterdir())


def test_simulating_and_fitting_need_no_pytorch():
    modules = ", ".join(f"porecall_models.simulate.{name}" for name in ("files", "fit"))
    script = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def write_labelled(path, reads, rng):
    """Label reads as a basecaller's moves would, to the nearest five samples, and add spikes."""
    stretches = []
    for one in reads:
        signal = one.read.signal[one.starts[0] :].copy()
        shift, scale = float(signal.mean()), float(signal.std())
        signal[rng.integers(len(signal), size=len(signal) // 2000)] = 8000
        starts = np.minimum((one.starts - one.starts[0] + 2) // 5 * 5, len(signal))
        dwells = np.diff(starts, append=len(signal)).astype(np.int32)
        source = Source(one.read.read_id, "run", "file", one.contig, shift, scale, shift, scale)
        residuals = np.zeros(len(dwells), np.float16)
        stretches.append(Stretch(source, signal, encode(one.bases), dwells, residuals))
    write_dataset(path, Dataset("dna_r9.4.1_e8", 4000, stretches[1:], stretches[:1]))


def test_fitting_recovers_the_pore_that_made_the_reads():
    # The same pore with the bases' names reversed is unlike any table that the fit could know.
    levels, noise = (table[::-1] for table in bundled_pore().tables)
    pore = msgspec.structs.replace(bundled_pore(), levels=levels.tolist(), noise=noise.tolist())
    reads = list(simulate_reads(GENOME, 40, pore=pore))
    write_labelled(Path("labelled.npz"), reads, np.random.default_rng(0))
    assert basecall_train("fit-levels", "labelled.npz", "-o", "levels.json") == 0
    fitted = load_pore(Path("levels.json"))
    assert np.abs(fitted.tables[0] - levels).mean() < 0.04
    assert np.corrcoef(fitted.noise, noise)[0, 1] > 0.6
    dwell = np.average(range(len(fitted.dwell_counts)), weights=fitted.dwell_counts)
    true_dwell = np.concatenate([np.diff(one.starts) for one in reads]).mean()
    assert dwell == pytest.approx(true_dwell, rel=0.02)


def test_too_little_signal_to_fit_is_refused():
    write_labelled(Path("labelled.npz"), simulate_reads(GENOME, 2), np.random.default_rng(0))
    with pytest.raises(UsageError, match="needs 40,960 labelled bases"):
        basecall_train("fit-levels", "labelled.npz", "-o", "levels.json")
