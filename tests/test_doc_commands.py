"""The commands in the docs. Each must parse, and the client's must run on simulated input."""

import argparse
import gzip
import importlib
import re
import shlex
import tarfile
from importlib.metadata import entry_points

import pytest

from modification_models import FAMILIES, write_model
from porecall import cli
from porecall_export.dorado import import_model
from processes import Server, run
from real_data import ROOT
from signal_files import noise_reads, write_fast5, write_pod5
from test_docs import PAGES

#: These need a sequencer, another page's results, or what only a real FAST5 file holds.
NOT_RUN = re.compile(r"--watch|\bmine\b|--access|--calls old_fast5")


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    # A line with brackets or dots is a synopsis, and one with $labels a part of a script.
    typed = (line for line in lines if not re.search(r"\[|\.\.\.|\$labels", line))
    found = (re.search(r"(?:^|(?:-T|exec) server )(basecall-\w+ [^&>|#]*)", line) for line in typed)
    return [shlex.join(shlex.split(match[1])) for match in found if match]


COMMANDS = sorted({command for page in PAGES for command in commands(page)})
CLIENTS = [one for one in COMMANDS if one.startswith("basecall-client") and not NOT_RUN.search(one)]


class Parsed(Exception):
    pass


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_accepted_by_its_program(command, monkeypatch):
    def stopping(real):
        def parse(*arguments):
            real(*arguments)
            raise Parsed

        return parse

    for name in "parse_args", "parse_intermixed_args":
        real = getattr(argparse.ArgumentParser, name)
        monkeypatch.setattr(argparse.ArgumentParser, name, stopping(real))
    program, *arguments = shlex.split(command)
    (entry,) = entry_points(group="console_scripts", name=program)
    with pytest.raises(Parsed):
        importlib.import_module(entry.module).main(arguments)


@pytest.fixture(scope="module")
def full_server(tmp_path_factory, dorado_folder):
    folder = tmp_path_factory.mktemp("full")
    import_model(dorado_folder, folder / "store")
    for family in "v2", "v2 all":
        import_model(write_model(folder, FAMILIES[family], size=18, gain=0.3), folder / "store")
    with Server("--models", folder / "store") as running:
        yield running


def make_input(path, sims, reads):
    fastq = "".join(f"@{s.read.read_id}\n{s.bases}\n+\n{'+' * len(s.bases)}\n" for s in sims)
    name = path.name
    path.parent.mkdir(exist_ok=True)
    if not path.suffix:
        path.mkdir()
        kind = "fast5" if "fast5" in name else "fastq" if "fastq" in name else "pod5"
        make_input(path / f"a.{kind}", sims, reads)
    elif name.endswith(".tar.gz"):
        with tarfile.open(path, "w:gz") as archive:
            archive.add(write_fast5(path.with_name("a.fast5"), reads), "a.fast5")
    elif name.endswith(".bam"):
        make_input(source := path.with_name("source.fastq"), sims, reads)
        assert cli.main([str(source), "-o", str(path)]) == 0
    elif name.endswith((".pod5", ".fast5")):
        (write_pod5 if name.endswith(".pod5") else write_fast5)(path, reads)
    elif name.endswith(".gz"):
        path.write_bytes(gzip.compress(fastq.encode()))
    else:
        sheet = re.search(
            r"```\n(flow_cell_id.*?)```", (ROOT / "docs/barcodes.md").read_text(), re.S
        )
        texts = {".fastq": fastq, ".fa": f">one\n{sims[0].bases}\n", ".csv": sheet[1]}
        path.write_text(texts[path.suffix])


@pytest.mark.parametrize("command", CLIENTS)
def test_the_clients_commands_run(command, tmp_path, monkeypatch, full_server, r9_reads, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO")
    # The last --server holds, and saves starting a private one.
    arguments = [*shlex.split(command)[1:], "--server", full_server.address]
    given, sims = cli.parser().parse_intermixed_args(arguments), r9_reads[:2]
    is_r10 = given.modified_bases or "hac" in (given.model or "")
    reads = noise_reads([3000] * 2) if is_r10 else [one.read for one in sims]
    for name in filter(
        None, [*given.inputs, *(given.calls or ()), given.reference, given.sample_sheet]
    ):
        make_input(tmp_path / name, sims, reads)
    assert cli.main(arguments) == 0
    assert "2 reads: " in caplog.text
    assert all((tmp_path / name).exists() for name in (given.output, given.report) if name)


def test_the_first_example_of_evaluation_runs_as_written(tmp_path):
    for command in commands(ROOT / "docs/evaluation.md")[:3]:
        run(*shlex.split(command), cwd=tmp_path)
    assert (tmp_path / "report.html").exists()


def test_inputs_may_follow_the_names_of_modified_bases():
    given = cli._parse(shlex.split("--modified-bases 5mC 6mA@v1.0 a.pod5 run/ more -o a.bam"))
    assert (given.modified_bases, given.inputs) == (["5mC", "6mA@v1.0"], ["a.pod5", "run/", "more"])
