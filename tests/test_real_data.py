"""The vendor's models on real reads, against the truth and against Dorado's own output."""

import statistics

import edlib
import mappy
import pysam
import pytest

from porecall_models.evaluation.evaluate import evaluate_calls
from processes import client, run
from real_data import DATA, needs_real_data

pytestmark = needs_real_data
FOLDER = DATA / "r10" / "4khz"


def records(path):
    with pysam.AlignmentFile(path, check_sq=False) as file:
        return {record.query_name: record for record in file if not record.flag & 0x900}


def test_hac_v4_is_as_accurate_as_dorado_and_gives_its_tags(tmp_path):
    env = {"PORECALL_MODELS": str(tmp_path)}
    model = DATA / "ont_models" / "dna_r10.4.1_e8.2_400bps_hac@v4.0.0"
    run("basecall-models", "import", model, env=env)
    calls = tmp_path / "calls.bam"
    client(FOLDER / "human_canonical.pod5", "--no-trim", "--emit-moves", "-o", calls, env=env)
    ours, theirs = records(calls), records(FOLDER / "human_canonical.dorado_hac_v4.0.0.bam")
    assert ours.keys() == theirs.keys()

    truths = mappy.fastx_read(str(FOLDER / "human_canonical.truth.fa.gz"))
    truth = {name: (bases, mappy.revcomp(bases)) for name, bases, _ in truths}

    def errors(name, record):
        return min(edlib.align(t, record.query_sequence, "HW")["editDistance"] for t in truth[name])

    assert sum(map(errors, ours, ours.values())) < 1.03 * sum(map(errors, theirs, theirs.values()))
    for name, record in ours.items():
        for tag in "ts", "ch", "mx", "rn", "sv", "dx":
            assert record.get_tag(tag) == theirs[name].get_tag(tag), tag
        for tag in "sm", "sd", "ns", "du":
            assert record.get_tag(tag) == pytest.approx(theirs[name].get_tag(tag), rel=1e-3), tag
    gaps = [record.get_tag("qs") - theirs[name].get_tag("qs") for name, record in ours.items()]
    assert abs(statistics.mean(gaps)) < 0.3


@pytest.mark.parametrize(
    ("model", "least_percent"),
    [(DATA / "ont_models" / "dna_r9.4.1_e8.1_fast@v3.4", 88.4)],
)
def test_r9_identity(tmp_path, model, least_percent):
    client(DATA / "r9" / "test" / "ecoli.pod5", "--model", model, "-o", tmp_path / "calls.fastq")
    scored = evaluate_calls(tmp_path / "calls.fastq", DATA / "references/ecoli_K12_MG1655.fa.gz")
    assert scored.accuracy.median_identity_percent >= least_percent
