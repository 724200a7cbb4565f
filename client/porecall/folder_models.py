"""Makes a model file of a Dorado model's folder, and keeps the latest few for later jobs."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from porecall import __version__
from porecall.errors import ModelError
from porecall.whole_files import write_whole

_MOST_KEPT = 8


def model_file(folder: Path, scratch: Path, importer: Sequence[str]) -> Path:
    """The file is in `scratch`, where no other job can replace it. The cache may be unusable."""
    cache, key = platformdirs.user_cache_path("porecall") / "imports", _folder_key(folder)
    with suppress(OSError):
        for kept in cache.glob(f"{key}.*.onnx"):
            copy = Path(shutil.copyfile(kept, scratch / "kept"))
            if kept.name == _name(key, copy):
                with suppress(OSError):
                    os.utime(kept)
                return copy
    command = [*importer, "import", "--models", str(scratch), "--", str(folder)]
    imported = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if imported.returncode:
        cause = imported.stderr.strip().removeprefix("error: ")
        raise ModelError(cause or f"the import of {folder} was killed")
    (made,) = scratch.glob("*.onnx")
    with suppress(OSError):
        write_whole(cache / _name(key, made), made.read_bytes())
        for old in sorted(cache.glob("*.onnx"), key=os.path.getmtime)[:-_MOST_KEPT]:
            old.unlink()
    return made


def _folder_key(folder: Path) -> str:
    """Covers all that an import depends on. The folder's name tells the chemistry."""
    files = sorted(filter(Path.is_file, [folder / "config.toml", *folder.glob("*.tensor")]))
    name = Path(os.path.abspath(folder)).name  # noqa: PTH100 (a link keeps its name)
    facts = __version__, name, [(path.name, _checksum(path)) for path in files]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def _name(key: str, model: Path) -> str:
    """With its checksum in its name, a damaged file is noticed, and the folder imported again."""
    return f"{key}.{_checksum(model)}.onnx"


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
