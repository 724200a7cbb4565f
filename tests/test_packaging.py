import subprocess
import sys
import tomllib
import zipfile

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


def build_wheel(source, folder):
    subprocess.run([BIN / "uv", "build", "--quiet", "--wheel", "-o", folder, source], check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def test_the_wheel_finds_its_own_bundled_models(tmp_path):
    with zipfile.ZipFile(build_wheel(ROOT, tmp_path)) as wheel:
        wheel.extractall(site := tmp_path / "site")
    code = (
        "import porecall, porecall_server.store as s;"
        "print(*(m.path for m in s.Store(s.default_store()).scan().values()))"
    )
    paths = subprocess.check_output([sys.executable, "-c", code], cwd=site, text=True).split()
    assert str(site / "porecall_server" / "bundled" / "porecall_r9.4.1@v1.onnx") in paths


def test_the_client_installs_alone_and_calls_through_a_server(tmp_path, server, r9_file):
    uv, home = BIN / "uv", tmp_path / "venv"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, home], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", home, ROOT / "client"], check=True)
    assert not list(home.glob("lib/*/site-packages/onnx*"))
    command = [home / "bin" / "basecall-client", r9_file, "-o", "-", "--emit-fastq"]
    assert subprocess.check_output([*command, "--server", server.address]).count(b"\n") == 4 * 24
    alone = subprocess.run(command, capture_output=True, text=True)
    assert (alone.returncode, "--server" in alone.stderr) == (2, True)
