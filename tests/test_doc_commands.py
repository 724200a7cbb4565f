"""Runs each page's commands in their order, on simulated files, as a user with an empty store.

Servers listen on loopback, clients are led to those, and models come from a mirror there.
"""

import argparse
import gzip
import hashlib
import importlib
import re
import shutil
import tarfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.metadata import entry_points
from pathlib import Path

import h5py
import pytest

from doc_pages import PAGES, blocks, commands
from dorado_models import R10_HAC
from modification_models import FAMILIES, write_model
from porecall import cli
from porecall_export import catalogue
from porecall_export.dorado import import_model
from porecall_models.simulate.files import write_genome
from porecall_models.simulate.reads import random_genome, simulate_reads
from processes import Server
from real_data import ROOT
from signal_files import RUN, noise_reads, write_fast5, write_pod5
from site_certificates import certify

#: These need a GPU, or real reads and hours of training. They are only parsed.
NOT_RUN = {
    "gpu.md": r"cuda",
    "revise.md": r"^basecall-(train|models)|--reviser",
    **{page.name: r"^basecall-(?!client)|\$DATA" for page in PAGES if page.parent.name == "models"},
}
#: On other pages the reads are of R9.4.1, which needs no model of the vendor's.
RUNS = dict.fromkeys(["README.md", "client.md", "deploy.md", "modified-bases.md"], RUN)
RUNS["rna.md"] = replace(RUN, sample_rate_hz=4000, flow_cell_code="FLO-MIN004RA", kit="SQK-RNA004")
#: What a page has started by other means: here, the image's entry point.
BEFORE = {"deploy.md": ["basecall-server --listen 0.0.0.0:50051"]}
GENOME = random_genome(20_000)
SIMS = list(simulate_reads(GENOME, 2, mean_bases=700))


def is_run(page, command):
    return not re.search(NOT_RUN.get(page.name, "(?!)"), command)


def call_main(program, *arguments):
    (entry,) = entry_points(group="console_scripts", name=program)
    assert importlib.import_module(entry.module).main(arguments) == 0


def after(words, *flags):
    return [words[at + 1] for at, word in enumerate(words) if word in flags]


def shrinking(words):
    """Options that override a command's own, to make it brief."""
    if "--watch" in words:
        return ["--idle-timeout", "1"]
    if "simulate" in words:
        return ["--reads", "8", "--mean-bases", "1000"]
    if words[0] == "basecall-train" and "--config" in words:
        # After one step, only a network that was trained before gives calls that map.
        (trained,) = re.findall(r"--init (models/\S+)", (ROOT / "docs/training.md").read_text())
        settings = "training.steps=1", "training.batch_chunks=1", "training.learning_rate=1e-6"
        return ["--config", "default", "--init", trained, "--set", *settings]
    return []


class Inputs:
    """Makes a file or folder of the kind that its name suggests."""

    def __init__(self, run, dorado_folder):
        self._run, self._dorado_folder = run, dorado_folder

    def make(self, path):
        if path.exists():
            return
        path.parent.mkdir(exist_ok=True)
        name, is_r9 = path.name, not self._run or "fast5" in path.name
        reads = [one.read for one in SIMS] if is_r9 else noise_reads([3000] * 2, self._run)
        fastq = "".join(f"@{s.read.read_id}\n{s.bases}\n+\n{'+' * len(s.bases)}\n" for s in SIMS)
        if "@v" in name:
            shutil.copytree(self._dorado_folder, path)
        elif name == "DATASET":
            self._dataset(name)
        elif not path.suffix:
            self.make(path / f"a.{next((k for k in ('fast5', 'fastq') if k in name), 'pod5')}")
        elif name.endswith(".tar.gz"):
            self.make(member := path.with_name("a.fast5"))
            with tarfile.open(path, "w:gz") as archive:
                archive.add(member, member.name)
        elif name.endswith(".fast5"):
            with h5py.File(write_fast5(path, reads), "a") as file:
                for read, call in zip(reads, re.findall(r"(?:.*\n){4}", fastq), strict=True):
                    calls = f"read_{read.read_id}/Analyses/Basecall_1D_000/BaseCalled_template"
                    file[f"{calls}/Fastq"] = call
        elif name.endswith(".pod5"):
            write_pod5(path, reads)
        elif name.endswith(".fa"):
            write_genome(path, GENOME)
        elif name.endswith(".csv"):
            sheets = blocks(ROOT / "docs/barcodes.md", "")
            path.write_text(next(text for text in sheets if text.startswith("flow_cell_id")))
        else:
            assert ".fastq" in name
            path.write_bytes((gzip.compress if name.endswith(".gz") else bytes)(fastq.encode()))

    def _dataset(self, name):
        simulate = "simulate -o many.pod5 --reads 20 --mean-bases 4000 --truth truth.fa"
        prepare = "prepare many.pod5 --reference many.reference.fasta --calls truth.fa --split read"
        call_main("basecall-train", *simulate.split())
        call_main("basecall-train", *prepare.split(), "-o", name)


@pytest.fixture(scope="module")
def published(tmp_path_factory, dorado_folder):
    """A folder of small stand-ins for the models that the docs download, with their catalogue."""
    root, lines = tmp_path_factory.mktemp("published"), []
    for caller in R10_HAC, R10_HAC.replace("hac", "sup"), "dna_r9.4.1_e8_hac@v3.3":
        shutil.copytree(dorado_folder, root / caller)
        for family in (FAMILIES["v2"], FAMILIES["v2 all"]) if "r10" in caller else ():
            named = replace(family, name=family.name.replace(R10_HAC, caller))
            write_model(root, named, size=18, gain=0.3)
    for name in [folder.name for folder in root.iterdir()]:
        archive = Path(shutil.make_archive(root / "dorado" / name, "zip", root, name))
        lines.append(f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {name}\n")
    (root / "catalogue.txt").write_text("".join(lines))
    return root


@pytest.fixture(autouse=True)
def _mirror(published, monkeypatch):
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=published)
    ) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("DORADO_CDN_URL_OVERRIDE", f"http://127.0.0.1:{web.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("DORADO_MODELS_DIRECTORY", raising=False)
        monkeypatch.setattr(catalogue, "_FILE", published / "catalogue.txt")
        yield
        web.shutdown()


@pytest.fixture(scope="module")
def shared(tmp_path_factory, published):
    """For pages that start no server and add no model. It saves starting private ones."""
    store = tmp_path_factory.mktemp("shared")
    for folder in published.glob(f"{R10_HAC}*"):
        import_model(folder, store)
    with Server("--models", store) as running:
        yield running


class User:
    def __init__(self, inputs, shared, stack, capfd, caplog):
        self._inputs, self._shared, self._stack = inputs, shared, stack
        self._capfd, self._caplog = capfd, caplog
        self._server = None

    def type(self, command):
        command, _, redirected = command.partition(" > ")
        words = command.replace(" /data", " data").split()
        words += shrinking(words)
        self._capfd.readouterr()
        self._caplog.clear()
        if words[0] == "basecall-client":
            self._client(words[1:])
        elif words[0] == "basecall-server" and words[1:2] != ["token"]:
            self._serve(words[1:])
        else:
            self._other(words)
        printed = self._capfd.readouterr().out
        if redirected:
            Path(redirected).write_text(printed)
        if words[0] == "basecall-eval" or "--list" in words or "list" in words:
            assert len(printed.splitlines()) > 1
        for name in after(words, "-o", "--report", "--html"):
            assert name == "-" or Path(name).exists()

    def _client(self, words):
        given = cli._parse(words)
        for name in *given.inputs, *(given.calls or ()), given.reference, given.sample_sheet:
            if name:
                self._inputs.make(Path(name))
        if given.server:
            words = [*words, "--server", (self._server or self._shared).address]
        elif not Path("store").exists():
            words = [*words, "--server", self._shared.address]
        # A page's examples are alternatives, and use the same names for their output.
        call_main("basecall-client", *words, "--force")
        assert re.search(r"\b(2|8) reads: ", self._caplog.text)

    def _serve(self, words):
        if "--tls-cert" in words:
            certify(Path(), "site", ["gpubox.example"], certify(Path(), "root"))
            for old, new in ("site.crt", "chain"), ("site.key", "key"), ("root.crt", "root"):
                Path(old).rename(f"{new}.pem")
        tls = ["--tls"] if "--listen" in words else []  # As it would use off loopback.
        server = Server(*words, *tls, "--listen", "127.0.0.1:0", "--threads", 1)
        self._server = self._stack.enter_context(server)

    def _other(self, words):
        names = after(words, "--data", "import", "fit-levels")
        if words[0] == "basecall-eval":
            names += [word for word in words if ".fa" in word]
        for name in names:
            self._inputs.make(Path(name))
        call_main(*words)
        if words[1] in ("download", "import", "export") and "--list" not in words:
            assert re.search(r"(installed|imported|wrote) .*store| already", self._caplog.text)


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run(page, tmp_path, monkeypatch, dorado_folder, shared, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PORECALL_MODELS", str(tmp_path / "store"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("PORECALL_STATE", raising=False)
    Path("models").symlink_to(ROOT / "models")
    caplog.set_level("INFO")
    with ExitStack() as stack:
        user = User(Inputs(RUNS.get(page.name), dorado_folder), shared, stack, capfd, caplog)
        for command in [*BEFORE.get(page.name, ()), *commands(page)]:
            if is_run(page, command):
                user.type(command)
    if page.name == "evaluation.md":
        exec("".join(blocks(page, "python")), {})


class Parsed(Exception):
    pass


@pytest.mark.parametrize(
    "command",
    [command for page in PAGES for command in commands(page) if not is_run(page, command)],
)
def test_the_other_commands_are_accepted_by_their_programs(command, monkeypatch):
    def stopping(real):
        def parse(*arguments):
            real(*arguments)
            raise Parsed

        return parse

    for name in "parse_args", "parse_intermixed_args":
        real = getattr(argparse.ArgumentParser, name)
        monkeypatch.setattr(argparse.ArgumentParser, name, stopping(real))
    with pytest.raises(Parsed):
        call_main(*command.split())
