"""`basecall-models download`, from a loopback server of the tests' own."""

import hashlib
import io
import stat
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dorado_models import R10_HAC
from porecall import Basecaller
from porecall.errors import PorecallError, UsageError
from porecall_export import catalogue, cli, download
from porecall_server.agreement import synthetic_reads
from porecall_server.model_file import read_card
from processes import Server, run

R10 = "dna_r10.4.1_e8.2_400bps"


class Mirror(HTTPServer):
    """Serves `body` as R10_HAC's zip, and states `stated_bytes` or else its true length."""

    body, stated_bytes, requests = b"", None, 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.path != f"/models/dorado/{R10_HAC}.zip":
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", self.server.stated_bytes or len(self.server.body))
        self.end_headers()
        return self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    with Mirror(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv(
            "DORADO_CDN_URL_OVERRIDE", f"http://127.0.0.1:{server.server_port}/models"
        )
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("DORADO_MODELS_DIRECTORY", raising=False)
        yield server
        server.shutdown()


@pytest.fixture
def publish(mirror, monkeypatch, tmp_path_factory):
    """Serves bytes, and puts their checksum in the catalogue."""

    def publish(body):
        listing = tmp_path_factory.mktemp("catalogue") / "catalogue.txt"
        listing.write_text(f"{hashlib.sha256(body).hexdigest()}  {R10_HAC}\n")
        monkeypatch.setattr(catalogue, "_FILE", listing)
        mirror.body = body

    return publish


def zipped(folder, *more):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in folder.iterdir():
            archive.write(path, f"{folder.name}/{path.name}")
        for member in more:
            archive.writestr(member, "/etc")
    return packed.getvalue()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_running_server_calls_with_a_model_downloaded_since_its_start(
    tmp_path, dorado_folder, store, publish, mirror, caplog
):
    publish(zipped(dorado_folder))
    caplog.set_level("INFO")
    with Server("--models", tmp_path, "--threads", 1) as server:
        for _ in range(2):
            assert cli.main(["download", "hac", R10_HAC, f"--models={tmp_path}"]) == 0
        with Basecaller("hac", server=server.address) as caller:
            (outcome,) = caller.call([next(synthetic_reads(5000))])
    assert outcome.records[0].call.model.name == R10_HAC
    assert read_card(tmp_path / f"{R10_HAC}.onnx") == read_card(store / f"{R10_HAC}.onnx")
    assert mirror.requests == 1
    assert "research use only" in caplog.text


def link():
    member = zipfile.ZipInfo(f"{R10_HAC}/link")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("flipped", "SHA-256"),
        ("cut", "cut short at 1,000 of"),
        ("cut quietly", "SHA-256"),
        ("huge", "far larger"),
        ("bomb", "unpacks to far more"),
        ("no zip", "not a sound zip"),
        ("no model", "cannot import"),
        ("../../../escaped", "leads out"),
        (f"{R10_HAC}\\..\\..\\escaped", "leads out"),
        ("/escaped", "leads out"),
        ("C:escaped", "leads out"),
        ("link", "leads out"),
    ],
)
def test_a_bad_download_is_refused_and_changes_nothing(
    tmp_path, dorado_folder, publish, mirror, monkeypatch, fault, cause
):
    for name in ("store", "dorado", "temporary"):
        (tmp_path / name).mkdir()
    (tmp_path / "store" / f"{R10_HAC}.onnx").write_text("the model that was there")
    monkeypatch.setenv("DORADO_MODELS_DIRECTORY", str(tmp_path / "dorado"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    publish(good := zipped(dorado_folder))
    match fault:
        case "flipped":
            mirror.body = good[:500] + bytes([good[500] ^ 1]) + good[501:]
        case "cut":
            mirror.body, mirror.stated_bytes = good[:1000], len(good)
        case "cut quietly":
            mirror.body = good[:1000]
        case "huge":
            mirror.body, mirror.stated_bytes = b"", 10**10
        case "bomb":
            monkeypatch.setattr(download, "_MOST_BYTES", len(good))
        case "no zip":
            publish(b"<html>Sign in to use this network</html>")
        case "no model":
            publish(zipped(tmp_path / "dorado", f"{R10_HAC}/config.toml"))
        case _:
            publish(zipped(dorado_folder, link() if fault == "link" else fault))
    before = contents(tmp_path)
    with pytest.raises(PorecallError, match=cause):
        cli.main(["download", "hac", "--force", f"--models={tmp_path / 'store'}"])
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("name", "cause"), [("hac@v5", "SHA-256"), ("sup", "404")])
def test_the_command_holds_a_mirror_to_the_published_checksums(
    tmp_path, dorado_folder, mirror, name, cause
):
    mirror.body = zipped(dorado_folder)
    result = run("basecall-models", "download", name, "--models", tmp_path, status=1)
    assert cause in result.stderr.splitlines()[-1]
    assert not contents(tmp_path)


def test_dorados_folder_is_added_to_and_taken_from(
    tmp_path, dorado_folder, publish, mirror, monkeypatch
):
    publish(zipped(dorado_folder))
    (shared := tmp_path / "dorado").mkdir()
    monkeypatch.setenv("DORADO_MODELS_DIRECTORY", str(shared))
    for store in ("first", "second"):
        cli.main(["download", "hac", "--fp32", f"--models={tmp_path / store}"])
        assert read_card(tmp_path / store / f"{R10_HAC}.onnx")[0].precision == "fp32"
    assert mirror.requests == 1
    assert [path.name for path in shared.iterdir()] == [R10_HAC]


@pytest.mark.parametrize(
    ("text", "chemistry", "names"),
    [
        ("hac", None, [f"{R10}_hac@v5.2.0"]),
        ("AUTO@latest", "4khz", [f"{R10}_hac@v4.1.0"]),
        ("sup@v5", "RNA004", ["rna004_130bps_sup@v5.0.0"]),
        ("sup", "r9.4.1", ["dna_r9.4.1_e8_sup@v3.6"]),
        ("hac@v3.0", "rna002", ["rna002_70bps_hac@v3"]),
        (
            "hac@v5, 5mcg_5hmcg,6mA@v2",
            None,
            [R10_HAC, f"{R10_HAC}_5mCG_5hmCG@v3", f"{R10_HAC}_6mA@v2"],
        ),
        (f"{R10_HAC},6mA", "rna004", [R10_HAC, f"{R10_HAC}_6mA@v3"]),
        (f"{R10_HAC}_4mC_5mC@v1", None, [f"{R10_HAC}_4mC_5mC@v1"]),
    ],
)
def test_names_mean_what_they_do_to_dorado(text, chemistry, names):
    chemistries = [catalogue.chemistry_named(chemistry)] if chemistry else []
    assert [model.name for model in catalogue.resolve(text, chemistries)] == names


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "--list"),
        (["hac", "../hac"], "no model '../hac'"),
        (["hac@v3.3"], "needs --chemistry dna_r9.4.1_e8"),
        (["sup,5mCG", "--chemistry=r9"], "there is one for .*sup@v3.3"),
        (["hac,5mC"], "which has 4mC_5mC, 5mCG_5hmCG"),
        (["hac", "--chemistry=r10"], "must name one of"),
        (["--list", "hac,nothing"], "no model 'hac,nothing'"),
    ],
)
def test_a_wrong_name_gets_advice_before_anything_is_fetched(tmp_path, mirror, arguments, advice):
    with pytest.raises(UsageError, match=advice):
        cli.main(["download", *arguments, f"--models={tmp_path}"])
    assert not mirror.requests


def test_reads_tell_the_chemistry_though_a_file_is_unfinished(tmp_path, r9_file, capsys, caplog):
    (tmp_path / "a.pod5").write_bytes(r9_file.read_bytes()[:9000])
    (tmp_path / "b.pod5").symlink_to(r9_file)
    cli.main(["download", "--list", "--data", str(tmp_path)])
    assert "a.pod5" in caplog.text
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert ["dna_r9.4.1_e8_hac@v3.3", "dna_r9.4.1_e8"] in rows
    assert {chemistry for _, chemistry in rows} == {"dna_r9.4.1_e8"}


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["hac@v5"], [R10_HAC, "rna004_130bps_hac@v5.0.0"]),
        (["SUP", "--chemistry=r9"], ["dna_r9.4.1_e8_sup@v3.3", "dna_r9.4.1_e8_sup@v3.6"]),
        (["hac@v5,6mA@v2", R10_HAC], [R10_HAC, f"{R10_HAC}_6mA@v2"]),
    ],
)
def test_a_name_narrows_the_list_and_fetches_nothing(mirror, capsys, arguments, names):
    assert cli.main(["download", "--list", *arguments]) == 0
    assert sorted(capsys.readouterr().out.split()[2::2]) == names
    assert not mirror.requests
