"""basecall-eval as users run it, and its page in a real browser."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from browser import inspect
from libraries import miscall
from planted_errors import edited, on_either_strand, plant, write_fasta, write_fastq
from porecall.errors import PorecallError, UsageError
from porecall_models.evaluation.cli import main
from porecall_models.evaluation.evaluate import evaluate
from porecall_models.simulate.reads import random_genome
from tools import tool

GENOME = random_genome(3000, seed=3)["simulated"]
STRANGER = random_genome(3000, seed=4)["simulated"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(tool("racon")).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    write_fasta(Path("genome.fa"), [GENOME])
    reads = [edited(GENOME, plant(GENOME, rng, deletions=30)) for _ in range(12)]
    write_fastq(Path("calls.fq"), on_either_strand(reads))


def basecall_eval(*arguments):
    return main(["--reference", "genome.fa", *arguments])


def test_the_table_and_the_json_give_the_same_figures(capsys):
    assert basecall_eval("calls.fq", "--json", "out/figures.json", "--min-depth", "10") == 0
    table = capsys.readouterr().out
    assert re.search(r"Usual identity +calls\.fq\n +Median, all reads +99\.00%", table)
    assert re.search(r"Predicted Q12 +20\.0 \(35,640\)", table)
    (figures,) = json.loads(Path("out/figures.json").read_text())["call_sets"]
    assert figures["accuracy"]["median_identity_percent"] == 99
    assert figures["yield"]["bases"] == 35_640
    assert figures["consensus"]["min_depth"] == 10
    consensus = figures["consensus"]["identity_percent"]
    assert re.search(rf"Consensus +calls\.fq\n +Identity +{consensus:.3f}%", table)


def test_piped_calls_give_json_on_stdout_without_pytorch():
    script = "import sys; sys.modules['torch'] = None\n"
    script += "from porecall_models.evaluation.cli import run; run()"
    command = [sys.executable, "-c", script, "/dev/stdin", "--reference=genome.fa", "--json=-"]
    done = subprocess.run(command, input=Path("calls.fq").read_bytes(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads(done.stdout)["call_sets"][0]["yield"]["mapped_reads"] == 12


def test_a_set_that_does_not_map_costs_the_others_nothing(capsys, caplog):
    write_fasta(Path("stray.fa"), [STRANGER])
    assert basecall_eval("stray.fa", "calls.fq", "--html", "page.html", "--consensus") == 0
    assert re.search(r"Median, all reads +0\.00% +99\.00%", capsys.readouterr().out)
    assert "stray.fa: only 0 of 1 reads map" in caplog.text
    assert "stray.fa: no consensus" in caplog.text
    assert "no shared errors" in caplog.text


def test_sets_with_one_file_name_are_told_apart_and_names_cannot_steer_a_terminal(capsys):
    for folder in ("old", "new\x1b[2J\n"):
        Path(folder).mkdir()
        Path(folder, "calls.fq").write_bytes(Path("calls.fq").read_bytes())
    basecall_eval("old/calls.fq", "new\x1b[2J\n/calls.fq")
    assert capsys.readouterr().out.split("\n")[0].endswith(r"old/calls.fq  new\x1b[2J\n/calls.fq")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["calls.fq", "empty.fq"], "empty.fq holds no calls"),
        (["absent.fq"], "absent.fq: No such file"),
        (["."], "Is a directory"),
        (["twice.fq"], "two reads are named 'read0'"),
        (["calls.fq", "--reference", "stranger.fa"], "none of the 12 reads maps to stranger.fa"),
        (["genome.fa", "--reference", "calls.fq"], "a reference must be FASTA"),
        (["calls.fq", "--seconds", "1", "--seconds", "2"], "one time for each call set"),
        (["calls.fq", "--seconds", "nan"], "not a number of seconds"),
        (["calls.fq", "--min-depth", "0"], "above zero"),
        (["calls.fq", "--json", "stranger.fa"], "stranger.fa exists"),
        (["calls.fq", "--json", "./calls.fq", "--force"], "already one of this command's files"),
        (["calls.fq", "--json", "page.html"], "already one of this command's files"),
        (["calls.fq"] * 101, "100 is the most"),
    ],
)
def test_a_mistake_is_named_and_leaves_every_file_as_it_was(arguments, cause):
    Path("empty.fq").write_text("\n")
    Path("twice.fq").write_text(Path("calls.fq").read_text() * 2)
    write_fasta(Path("stranger.fa"), [STRANGER])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(UsageError, match=cause):
        basecall_eval(*arguments, "--html", "page.html")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_threads_keep_within_a_containers_quota(tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("100000 100000")
    monkeypatch.setattr("porecall_server.resources._CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    with mock.patch("porecall_models.evaluation.evaluate.evaluate", wraps=evaluate) as spy:
        basecall_eval("calls.fq")
    assert spy.call_args.kwargs["threads"] == 1


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mappy", None)
    with pytest.raises(UsageError, match=r"its \[align\] extra"):
        basecall_eval("calls.fq")


def test_a_missing_or_failing_racon_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="needs racon"):
        basecall_eval("calls.fq", "--consensus")
    Path("racon").write_text("#!/bin/sh\necho out of memory >&2; exit 3\n")
    Path("racon").chmod(0o755)
    with pytest.raises(PorecallError, match="racon failed with status 3: out of memory"):
        basecall_eval("calls.fq", "--consensus")


@pytest.mark.parametrize("width", [400, 1200])
def test_a_browser_shows_the_figures_and_plots_and_names_stay_text(tmp_path, width):
    name = '<img src=x> "$sections" &amp; ü.fq'
    rng = np.random.default_rng(1)
    write_fastq(Path(name), on_either_strand([miscall(rng, GENOME, 0.1) for _ in range(12)]))
    basecall_eval("calls.fq", name, "--rounds", "1", "--html", "page.html")
    seen = inspect(
        tmp_path / "page.html",
        width,
        heads='texts("#identity thead th")',
        cells='texts("#identity tbody tr:first-child td")',
        plots='all("svg").map(plot => plot.closest("section").id)',
        bars='all("#rates rect.s0").map(bar => box(bar).height)',
        colours='all("#rates i, #rates rect").map(mark => style(mark).color)',
    )
    assert (seen["heads"], seen["cells"][0]) == (["calls.fq", name], "99.00%")
    assert (
        " ".join(seen["plots"]) == "identity rates shared consensus quality-by-base quality-by-read"
    )
    assert [height > 10 for height in seen["bars"]] == [False, False, True]
    assert seen["colours"] == seen["colours"][:2] * 4
    assert seen["colours"][0] != seen["colours"][1]
