"""Fetches a published model, verifies it, and imports it. The store changes only at the end."""

import hashlib
import http.client
import logging
import os
import shutil
import stat
import sys
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from rich import progress
from rich.console import Console

from porecall.card import ModelCard
from porecall.errors import PorecallError, UsageError
from porecall_export.catalogue import Published
from porecall_export.dorado import import_model

log = logging.getLogger(__name__)

LICENCE_URL = "https://github.com/nanoporetech/dorado/blob/v1.4.0/LICENCE.txt"
_CDN = "https://cdn.oxfordnanoportal.com/software/analysis"
#: Packed or unpacked. The largest published model has about 0.3 GB.
_MOST_BYTES = 2 * 10**9
_SILENCE_S = 60


def dorado_folder(given: Path | None) -> Path | None:
    """Where Dorado keeps its models, by its own rules."""
    if given and not given.is_dir():
        raise UsageError(f"--models-directory {given} is not a folder")
    if given or not (text := os.environ.get("DORADO_MODELS_DIRECTORY")):
        return given
    if not Path(text).is_dir():
        log.warning("ignoring DORADO_MODELS_DIRECTORY, since %s is not a folder", text)
        return None
    return Path(text)


def install(
    model: Published, store: Path, shared: Path | None, calibration_reads: Path | None, fp32: bool
) -> ModelCard:
    """`shared` is Dorado's folder: a model there is taken, and one that is fetched is put there."""
    if shared and (shared / model.name).is_dir():
        log.info("found %s in %s", model.name, shared)
        return import_model(shared / model.name, store, calibration_reads, fp32)
    with tempfile.TemporaryDirectory(prefix="porecall-") as scratch:
        archive = Path(scratch, "model.zip")
        _fetch(model, archive)
        folder = _unpack(archive, model.name)
        archive.unlink()
        card = import_model(folder, store, calibration_reads, fp32)
        if shared:
            _keep(folder, shared)
    return card


def _fetch(model: Published, archive: Path) -> None:
    root = os.environ.get("DORADO_CDN_URL_OVERRIDE", "").strip().rstrip("/") or _CDN
    if not root.lower().startswith(("http://", "https://")):
        raise UsageError(
            f"DORADO_CDN_URL_OVERRIDE must start with http:// or https://, not {root!r}"
        )
    url, digest, size = f"{root}/dorado/{model.name}.zip", hashlib.sha256(), 0
    log.info("downloading %s", url)
    try:
        with (
            urllib.request.urlopen(url, timeout=_SILENCE_S) as response,
            archive.open("wb") as file,
            _bar() as bar,
        ):
            stated = response.length
            task = bar.add_task("", total=stated)
            while max(size, stated or 0) <= _MOST_BYTES and (part := response.read1(1 << 20)):
                digest.update(part)
                size += file.write(part)
                bar.update(task, completed=size)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _refusal(model.name, str(error).removeprefix("<urlopen error ").rstrip(">")) from None
    if max(size, stated or 0) > _MOST_BYTES:
        raise _refusal(model.name, "it is far larger than any model")
    if stated and size < stated:
        raise _refusal(model.name, f"it was cut short at {size:,} of {stated:,} bytes; try again")
    if digest.hexdigest() != model.sha256:
        raise _refusal(model.name, "its SHA-256 is not the published one, so it is damaged")
    log.info("verified %.1f MB", size / 1e6)


def _bar() -> progress.Progress:
    return progress.Progress(
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )


def _unpack(archive: Path, name: str) -> Path:
    target = archive.with_name("unpacked")
    try:
        with zipfile.ZipFile(archive) as packed:
            for member in packed.infolist():
                path = PureWindowsPath(member.filename)  # It knows both kinds of separator.
                if path.anchor or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16):
                    raise _refusal(name, f"its entry {member.filename!r} leads out of its folder")
            if sum(member.file_size for member in packed.infolist()) > _MOST_BYTES:
                raise _refusal(name, "it unpacks to far more than any model")
            packed.extractall(target)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise _refusal(name, f"it is not a sound zip file: {error}") from None
    if not (target / name).is_dir():
        raise _refusal(name, "it holds no folder of that name")
    return target / name


def _keep(folder: Path, shared: Path) -> None:
    """Dorado takes any folder of a model's name to be whole, so it appears all at once."""
    try:
        with tempfile.TemporaryDirectory(prefix=".porecall-", dir=shared) as unfinished:
            Path(shutil.move(folder, unfinished)).rename(shared / folder.name)
    except OSError as error:
        log.warning("no copy for Dorado was left in %s: %s", shared, error.strerror or error)


def _refusal(name: str, cause: object) -> PorecallError:
    return PorecallError(f"cannot download {name}: {cause}")
