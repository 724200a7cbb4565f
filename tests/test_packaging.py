import os
import subprocess
import sys
import tomllib
from itertools import product

import pytest

from processes import BIN
from real_data import ROOT

STUB_PYTHON = ROOT / ".venv-stubs" / "bin" / "python"


def test_the_committed_stubs_are_those_of_the_proto_file(tmp_path):
    subprocess.run([ROOT / "protos" / "generate.sh", tmp_path], check=True)
    fresh = {path.name: path.read_text() for path in (tmp_path / "porecall" / "v1").iterdir()}
    committed = (ROOT / "client" / "porecall" / "v1").glob("*_pb2*")
    assert {path.name: path.read_text() for path in committed} == fresh, "run `make stubs`"


def test_the_stubs_load_on_protobuf_5_26():
    code = "import porecall.v1.basecaller_pb2_grpc, google.protobuf as p; print(p.__version__)"
    version = subprocess.check_output([STUB_PYTHON, "-c", code], cwd=ROOT / "client", text=True)
    assert version.startswith("5.26.")


def test_the_client_alone_lists_some_of_the_wholes_dependencies():
    whole, alone = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]
        for folder in (ROOT, ROOT / "client")
    )
    assert alone == whole[: len(alone)]


@pytest.mark.parametrize(
    ("system", "python"),
    [
        *product(["windows", "aarch64-apple-darwin", "linux"], ["3.10", "3.14"]),
        ("x86_64-apple-darwin", "3.13"),  # The last that lib-pod5 was built for there.
    ],
)
def test_the_clients_needs_resolve_from_wheels_alone(system, python):
    target = "--python-version", python, "--python-platform", system, "--only-binary", ":all:"
    command = [BIN / "uv", "pip", "compile", "--quiet", ROOT / "client" / "pyproject.toml", *target]
    assert "grpcio==" in subprocess.check_output(command, text=True)


def install(source, site):
    """The project alone. Its dependencies are those of the tests."""
    command = [BIN / "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*command, "--target", site, source], check=True)
    files = (path.relative_to(site) for path in site.glob("porecall*/**/*") if path.is_file())
    return sorted(path for path in files if not path.parts[0].endswith(".dist-info"))


def test_the_wheel_the_source_archive_and_a_git_url_give_the_same_working_install(
    tmp_path, r9_file
):
    subprocess.run(
        [BIN / "uv", "build", "--quiet", "--sdist", "--wheel", "-o", tmp_path, ROOT], check=True
    )
    (wheel,), (archive,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    # A repository of the files as they are now, which need not all be committed.
    git = [
        "git",
        "--git-dir",
        tmp_path / "repo",
        "--work-tree",
        ROOT,
        "-c",
        "user.name=-",
        "-c",
        "user.email=-",
    ]
    for step in ["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message", "-"]:
        subprocess.run([*git, *step], check=True, cwd=ROOT)
    files = install(wheel, site := tmp_path / "site")
    assert install(archive, tmp_path / "from_archive") == files
    assert install(f"git+{(tmp_path / 'repo').as_uri()}", tmp_path / "from_git") == files

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = "import porecall_server.store as s; print(s.Store(s.default_store()).scan())"
    assert str(ROOT) not in subprocess.check_output([sys.executable, "-c", where], **options)
    job = r9_file, "-o", "a.bam", "--kit-name", "EXP-NBD104", "--report", "a.html"
    log = subprocess.check_output(
        [site / "bin" / "basecall-client", *job], stderr=subprocess.STDOUT, **options
    )
    assert "24 reads: 24 written" in log


def test_the_client_installs_alone_and_calls_through_a_server(tmp_path, server, r9_file):
    uv, home = BIN / "uv", tmp_path / "venv"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, home], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", home, ROOT / "client"], check=True)
    assert not list(home.glob("lib/*/site-packages/onnx*"))
    command = [home / "bin" / "basecall-client", r9_file, "-o", "-", "--emit-fastq"]
    assert subprocess.check_output([*command, "--server", server.address]).count(b"\n") == 4 * 24
    alone = subprocess.run(command, capture_output=True, text=True)
    assert (alone.returncode, "--server" in alone.stderr) == (2, True)
