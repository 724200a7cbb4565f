"""--model with a Dorado model's folder."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from porecall import folder_models

#: Stands in for `basecall-models`. Its model is the folder's weights, and it counts its runs.
IMPORTER = """
import pathlib, sys
store, folder = map(pathlib.Path, sys.argv[3::2])
(store / "model.onnx").write_bytes((folder / "0.tensor").read_bytes())
print(file=open(folder.parent / "runs", "a"))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "hac").mkdir()
    (folder / "0.tensor").write_text("weights")
    return folder


def use(folder):
    """Gives the model, and how many imports there have been."""
    with tempfile.TemporaryDirectory() as scratch:
        path = folder_models.model_file(folder, Path(scratch), [sys.executable, "-Sc", IMPORTER])
        return path.read_text(), len((folder.parent / "runs").read_text())


def kept(folder):
    return list(folder.parent.glob("cache/**/*.onnx"))


def test_a_folder_is_imported_again_only_when_its_files_or_its_name_change(folder):
    assert [use(folder), use(folder)] == [("weights", 1)] * 2
    (folder / "0.tensor").write_text("WEIGHTS")
    assert use(folder) == ("WEIGHTS", 2)
    (folder / "config.toml").touch()
    assert use(folder) == ("WEIGHTS", 3)
    assert use(shutil.copytree(folder, folder.with_name("sup"))) == ("WEIGHTS", 4)


def test_a_damaged_or_unusable_cache_costs_only_an_import(folder):
    use(folder)
    kept(folder)[0].write_text("damaged")
    assert [use(folder), use(folder)] == [("weights", 2)] * 2
    shutil.rmtree(folder.with_name("cache"))
    folder.with_name("cache").touch()
    assert use(folder) == ("weights", 3)


def test_the_cache_does_not_grow_without_end(folder, monkeypatch):
    monkeypatch.setattr(folder_models, "_MOST_KEPT", 2)
    for weights in "abc":
        (folder / "0.tensor").write_text(weights)
        use(folder)
    assert sorted(path.read_text() for path in kept(folder)) == ["b", "c"]
