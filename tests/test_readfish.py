"""The readfish plugin, loaded by readfish itself on Python 3.10."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import porecall
from porecall.steps.kits import SEQUENCES, barcodes_of
from porecall_models.simulate.current import strand_current
from porecall_models.simulate.pore import bundled_pore
from porecall_models.simulate.reads import random_genome
from real_data import ROOT
from tools import run_tool, tool

KIT = "EXP-NBD104"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "client")}
GENOME = {name: random_genome(5000, seed)["simulated"] for seed, name in enumerate(["on", "off"])}
TOML = """
[caller_settings."porecall.readfish"]
{settings}

[mapper_settings.mappy]
fn_idx_in = "{reference}"

[barcodes.classified]
{condition}

[barcodes.unclassified]
{condition}
"""
CONDITION = """
name = "enrich"
targets = ["on"]
single_on = "stop_receiving"
multi_on = "stop_receiving"
single_off = "unblock"
multi_off = "unblock"
no_seq = "proceed"
no_map = "proceed"
"""


@pytest.fixture
def configure(tmp_path):
    reference = tmp_path / "genome.fa"
    reference.write_text("".join(f">{name}\n{bases}\n" for name, bases in GENOME.items()))

    def write(**settings):
        lines = "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
        text = TOML.format(settings=lines, reference=reference, condition=CONDITION)
        (tmp_path / "run.toml").write_text(text)
        return tmp_path / "run.toml"

    return write


def barcoded_read(like, channel, contig, barcode):
    design, barcodes = barcodes_of(KIT)
    front = SEQUENCES.adapter + design.outer + barcodes[barcode - 1].sequence + design.inners[0]
    bases = front + GENOME[contig][500 * channel :][:500]
    current, _ = strand_current(bases, bundled_pore(), np.random.default_rng(channel))
    signal = np.rint(70 * current + 450).astype(np.int16)
    return replace(like, read_id=f"read-{channel}", signal=signal, channel=channel)


def test_readfish_decides_on_the_bases_and_barcodes_of_live_chunks(
    tmp_path, configure, server, r9_reads
):
    plan = (1, "on", 1), (2, "off", 5), (3, "on", 12), (4, "off", 1)
    reads = [barcoded_read(r9_reads[0].read, *row) for row in plan]
    with porecall.Basecaller(server=server.address) as caller:
        outcomes = caller.call(reads, steps=porecall.Steps(trim=False, split=False))
        bases = [outcome.calls[0].bases for outcome in outcomes]
    reads.append(replace(reads[0], read_id="read-5", signal=reads[0].signal[:0], channel=5))
    chunks = [
        {"id": read.read_id, "channel": read.channel, "signal": read.signal.tolist()}
        | {"offset": read.pa_offset, "scale": read.pa_scale}
        for read in reads
    ]
    (tmp_path / "chunks.json").write_text(json.dumps(chunks))
    log = tmp_path / "calls.fastq"
    toml = configure(server=server.address, kit_name=KIT, timeout_s=60, debug_log=str(log))
    script = Path(__file__).with_name("readfish_round.py")
    ran = run_tool("readfish-python", script, toml, tmp_path / "chunks.json", env=ENVIRONMENT)
    printed = json.loads(ran.stdout)
    assert (printed["python"], printed["empty"]) == ([3, 10], [])
    assert "porecall_r9.4.1@v" in printed["description"]
    assert sorted(printed["<i2"]) == [
        [1, "read-1", bases[0], "barcode01", "stop_receiving"],
        [2, "read-2", bases[1], "barcode05", "unblock"],
        [3, "read-3", bases[2], "barcode12", "stop_receiving"],
        [4, "read-4", bases[3], "barcode01", "unblock"],
        [5, "read-5", "", "unclassified", "proceed"],
    ]
    calibrated, raw = ([row[:2] + row[3:] for row in sorted(printed[k])] for k in ("<f4", "<i2"))
    assert calibrated == raw
    assert set(bases) <= set(log.read_text().splitlines()[1::4])


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ({}, 0, "Caller initialised"),
        ({"model": "nothing"}, 1, "there is no model 'nothing'"),
        ({"address": "ipc:///tmp/.guppy/5555"}, 1, "no setting 'address', only server"),
    ],
)
def test_readfish_validate_checks_the_settings(configure, server, settings, status, message):
    code = "from readfish._cli_base import main; main()"
    toml = configure(server=server.address, **settings)
    command = [tool("readfish-python"), "-c", code, "validate", toml]
    ran = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, cwd=toml.parent)
    assert (ran.returncode, message in ran.stderr) == (status, True), ran.stderr
