"""Splitting, trimming and barcodes through the command, from signal."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pysam
import pytest

from libraries import barcoded, random_bases
from porecall.steps.kits import barcodes_of
from porecall_models.simulate.current import strand_current
from porecall_models.simulate.pore import bundled_pore
from processes import Server, client, run
from real_data import DATA, needs_real_data
from signal_files import RUN, noise_reads, write_pod5

R9_RUN = replace(RUN, sample_rate_hz=4000, flow_cell_code="FLO-MIN106", kit="SQK-LSK109")


def test_r9_signal_is_sorted_into_a_folder_for_each_alias(tmp_path, server):
    rng = np.random.default_rng(0)
    design, barcodes = barcodes_of("EXP-NBD104")
    reads = []
    for number, read in enumerate(noise_reads([1] * 12, R9_RUN)):
        own = barcodes[number % 3].sequence
        molecule = barcoded(random_bases(rng, 500), design, own, own)
        current, _ = strand_current(molecule, bundled_pore(), rng)
        reads.append(replace(read, signal=(500 + 70 * current).astype(np.int16)))
    (sheet := tmp_path / "sheet.csv").write_text(
        "Kit;Barcode;Alias\nSQK-LSK109 EXP-NBD104;NB01;liver\n;NB02;lung\n"
    )
    options = "--server", server.address, "--sample-sheet", sheet, "--emit-fastq"
    client(write_pod5(tmp_path / "a.pod5", reads), *options, "-o", f"{tmp_path}/out/")
    found = {
        record.name: (path.parent.name, len(record.sequence))
        for path in (tmp_path / "out").rglob("*.fastq.gz")
        for record in pysam.FastxFile(str(path))
    }
    folders, lengths = zip(*(found[read.read_id] for read in reads), strict=True)
    assert folders == ("liver", "lung", "unclassified") * 4
    assert np.median(lengths[0::3] + lengths[1::3]) == pytest.approx(500, abs=20)


@pytest.fixture(scope="module")
def call_real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hac")
    model = DATA / "ont_models" / "dna_r10.4.1_e8.2_400bps_hac@v5.0.0"
    run("basecall-models", "import", model, env={"PORECALL_MODELS": str(folder)})

    def call(pattern, *options):
        (reads,) = (DATA / "r10" / "5khz").glob(pattern)
        bam = folder / f"{reads.stem}.bam"
        client(reads, "--server", server.address, *options, "-o", bam)
        with pysam.AlignmentFile(bam, check_sq=False) as file:
            return list(file)

    with Server("--models", folder) as server:
        yield call


def barcode(record):
    return record.get_tag("BC")[-2:] if record.has_tag("BC") else None


@needs_real_data
def test_real_rapid_reads_get_their_barcodes_or_none(call_real):
    counts = Counter(map(barcode, call_real("rbk114_*", "--kit-name", "SQK-RBK114-96")))
    assert counts.keys() == {"01", "04", None}
    assert counts[None] <= 4


@needs_real_data
def test_real_native_reads_agree_with_guppy(call_real):
    records = call_real("nbd114.pod5", "--kit-name", "SQK-NBD114-96")
    with pysam.FastxFile(str(DATA / "r10/5khz/nbd114.guppy_barcode21.fastq.gz")) as file:
        theirs = {record.name for record in file}
    assert {record.query_name for record in records if barcode(record) == "21"} == theirs


@needs_real_data
def test_a_real_concatemer_gives_two_children(call_real):
    first, second = call_real("concatemer.pod5")
    assert first.get_tag("pi") == second.get_tag("pi") != first.query_name
    assert first.get_tag("sp") + first.get_tag("ns") <= second.get_tag("sp")
    assert first.query_length == pytest.approx(second.query_length, rel=0.01)
