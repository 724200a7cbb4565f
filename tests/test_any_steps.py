"""Every record under any mix of steps, from simulated signal through a real server."""

import csv
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pysam
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace as changed

import porecall
from modification_models import FAMILIES, write_model
from porecall import Selection, Steps
from porecall.readers.sequence_files import reverse_complement
from porecall_export.dorado import import_model
from porecall_models.simulate.current import strand_current
from porecall_models.simulate.pore import bundled_pore
from porecall_models.simulate.reads import random_genome, simulate_reads
from porecall_server import model_file
from processes import Server
from signal_files import write_pod5
from test_report_page import cells

GENOME = random_genome(20_000)
ADAPTER = "AATGTACTTCGTTCAGTTACGTATTGCT"
BARCODES = "CACAAAGACACCGACAACTTTCTT", "ACAGACGACTACAAACGGAATCGA"


def molecule(insert, barcode):
    tag = f"AAGGTTAA{barcode}CAGCACCT" if barcode else ""
    return f"TTGGCA{ADAPTER}{tag}{insert}{reverse_complement(tag)}AGCAATACG"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Barcoded and bare reads, concatemers, an adapter alone, noise and a very short read."""
    folder, random, reads = tmp_path_factory.mktemp("lab"), np.random.default_rng(0), []
    made = list(simulate_reads(GENOME, 14, mean_bases=500, runs=2))
    for at, one in enumerate(made):
        bases = molecule(one.bases, (*BARCODES, "")[at % 3])
        bases += molecule(made[at - 1].bases, BARCODES[0]) * (at % 4 == 1)
        current = strand_current(molecule("", "") if at == 2 else bases, bundled_pore(), random)[0]
        current = {3: random.normal(0, 1, 3000), 4: current[:30]}.get(at, current)
        reads.append(replace(one.read, signal=np.rint(450 + 70 * current).astype(np.int16)))
    (folder / "reads").mkdir()
    for run in range(2):
        write_pod5(folder / "reads" / f"{run}.pod5", reads[run::2])
    (folder / "genome.fa").write_text(f">simulated\n{GENOME['simulated']}\n")
    # Random weights, passed off as a model for the bundled basecaller.
    import_model(write_model(folder, FAMILIES["conv_lstm"], size=18, gain=0.3), folder / "store")
    file = model_file.read_model(path := next((folder / "store").glob("*.onnx")))
    modifying = changed(file.card.modifying, caller="porecall_r9.4.1@v2")
    model_file.write_model(path, file.network, changed(file.card, modifying=modifying))
    with (
        Server("--models", folder / "store") as server,
        porecall.Basecaller(server=server.address) as caller,
    ):
        yield folder, caller, {read.read_id: read for read in reads}


def check_record(line, reads):
    tags = dict(line.tags)
    stride, *moves = tags["mv"]
    assert sum(moves) == len(line.seq)
    assert len(moves) == (tags["ns"] - tags["ts"]) // stride
    read = reads[tags.get("pi", line.query_name)]
    assert 0 <= tags["ts"] < tags["ns"] <= len(read.signal) - tags.get("sp", 0)
    if "MM" in tags:
        places = [place for place, _ in line.modified_bases_forward.get(("C", 0, "m"), ())]
        bases = line.get_forward_sequence()
        # A C that ends a cut call was called as a CpG before the cut.
        assert set(places) - {len(bases) - 1} == {
            found.start() for found in re.finditer("CG", bases)
        }
        assert (tags["MN"], len(tags["ML"])) == (len(bases), 2 * len(places))


EVERYTHING = dict.fromkeys(("trim", "split", "barcodes", "modified", "filtered", "aligned"), True)


@settings(max_examples=14)
@given(
    st.fixed_dictionaries(dict.fromkeys(EVERYTHING, st.booleans())),
    st.sampled_from(["a.bam", "a.sam", "folder/"]),
    st.sampled_from([Selection(), Selection(max_reads=9), Selection("1/2")]),
)
@example(EVERYTHING, "folder/", Selection())
def test_records_fit_their_signal_and_all_accounts_agree(lab, tmp_path_factory, on, name, select):
    (folder, caller, reads), out = lab, tmp_path_factory.mktemp("out")
    steps = Steps(
        trim=on["trim"],
        split=on["split"],
        kit_name="EXP-NBD104" if on["barcodes"] else None,
        modified_bases=["5mCG_5hmCG"] * on["modified"],
        min_qscore=8 * on["filtered"],
        reference=folder / "genome.fa" if on["aligned"] else None,
    )
    options = {"summary": out / "summary.txt", "report": out / "run.html", "emit_moves": True}
    totals = caller.call_files(
        folder / "reads", f"{out}/{name}", steps=steps, select=select, **options
    )

    written = {}
    for path in out.rglob("*.[bs]am"):
        with pysam.AlignmentFile(path, check_sq=False) as file:
            groups = {group["ID"]: group for group in file.header["RG"]}
            for line in (line for line in file.fetch(until_eof=True) if not line.is_secondary):
                check_record(line, reads)
                assert line.has_tag("MM") == ("modbase_models=" in groups[line.get_tag("RG")]["DS"])
                assert line.has_tag("MM") == on["modified"]
                if not line.is_supplementary and "_fail" not in path.name:
                    assert written.setdefault(line.query_name, line) is line

    rows = list(csv.DictReader(options["summary"].read_text().splitlines(), delimiter="\t"))
    passing = [row for row in rows if row["state"] == "written"]
    lengths = {row["read_id"]: int(row["sequence_length_template"]) for row in passing}
    assert lengths == {name: len(line.seq) for name, line in written.items()}
    assert (totals.written, totals.bases) == (len(lengths), sum(lengths.values()))
    assert totals.reads == len({row["parent_read_id"] for row in rows})
    assert totals.filtered == Counter(row["reason"] for row in rows if row not in passing)
    assert totals.mapped == sum(line.is_mapped for line in written.values())
    assert totals.barcodes == Counter(row["alias"] for row in passing if on["barcodes"])
    page = options["report"].read_text()
    account = cells(page, "account")
    assert f"The input had {totals.reads} reads" in page
    assert account.pop("Written")[::2] == [str(totals.written), f"{totals.bases:,}"]
    assert {label: int(row[0]) for label, row in account.items()} == {
        **{f"Filtered: {reason}": count for reason, count in totals.filtered.items()},
        "All": len(rows),
    }
    if on == EVERYTHING and select == Selection():
        assert totals.reads == len(reads)
        assert min(totals.split, totals.mapped, totals.barcodes["barcode02"]) >= 2
        assert len(totals.filtered) >= 2
