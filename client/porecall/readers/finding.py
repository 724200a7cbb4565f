"""Turns the files and folders that a user names into a list of signal files."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from porecall.errors import UsageError

#: Each extension, and the module of this package that reads it.
FORMATS = {".pod5": "pod5", ".fast5": "fast5", ".slow5": "slow5", ".blow5": "slow5"}
ARCHIVES = ".tar", ".tar.gz", ".tgz"
FAST5_FORMATS = "fast5", "fast5_tar"
_KINDS = "POD5, FAST5, SLOW5 or BLOW5"


def format_of(name: str) -> str | None:
    """The module that reads a file of this name."""
    name = name.lower()
    return "fast5_tar" if name.endswith(ARCHIVES) else FORMATS.get(os.path.splitext(name)[1])  # noqa: PTH122


def find_files(inputs: Iterable[str | Path]) -> list[Path]:
    """The signal files among and below `inputs`: in the order named, and by name within a folder.

    A file reached twice, by any link, is listed once. An archive counts if it is named, or if it
    holds FAST5.
    """
    paths = as_paths(inputs)
    for path in paths:
        if not format_of(path.name) and os.path.exists(path) and not path.is_dir():  # noqa: PTH110
            raise UsageError(f"{path}: not named as a {_KINDS} file, or a tar archive")
    named = set(paths)
    found = files_below(paths, _is_signal_or_archive)
    files = [path for path in found if path in named or _may_hold_signal(path)]
    if not files:
        raise UsageError(f"no {_KINDS} file in {', '.join(map(str, paths))}")
    return files


def holds_signal(paths: Iterable[Path]) -> bool:
    """This looks no further than the first signal file."""
    return any(map(_may_hold_signal, search(paths, _refuse, is_named=_is_signal_or_archive)))


def _is_signal_or_archive(name: str) -> bool:
    return format_of(name) is not None


def _may_hold_signal(path: Path) -> bool:
    if _is_signal(path.name):
        return True
    from porecall.readers.fast5_tar import holds_fast5

    return path.is_file() and holds_fast5(path)


def as_paths(inputs: Iterable[str | Path]) -> list[Path]:
    names = list(inputs)
    if not names:
        raise UsageError("there is no input")
    if "" in names:  # An unset shell variable, which would otherwise mean the working directory.
        raise UsageError("the name of an input is empty")
    return [Path(name) for name in names]


def files_below(names: Sequence[str | Path], is_named: Callable[[str], bool]) -> list[Path]:
    """The files that are given, and those in the given folders that `is_named` accepts."""
    return list(search(as_paths(names), _refuse, is_named=is_named))


def _is_signal(name: str) -> bool:
    return format_of(name) in FORMATS.values()


def _refuse(error: OSError) -> None:
    raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None


def search(
    starts: Iterable[Path],
    on_error: Callable[[OSError], None],
    skipped_folders: re.Pattern[str] | None = None,
    is_named: Callable[[str], bool] = _is_signal,
) -> Iterator[Path]:
    seen: set[object] = set()
    pending: list[tuple[Path, bool | None]] = [(start, None) for start in [*starts][::-1]]
    while pending:
        path, is_folder = pending.pop()
        try:
            is_folder = stat.S_ISDIR(path.stat().st_mode) if is_folder is None else is_folder
            if (identity := _identity(path)) in seen:
                continue
            seen.add(identity)
            if not is_folder:
                yield path
                continue
            with os.scandir(path) as entries:
                wanted = [(e.name, _is_folder(e)) for e in entries if _is_wanted(e, is_named)]
        except OSError as error:
            on_error(error)
            continue
        for name, is_folder in sorted(wanted, key=lambda e: _natural_order(e[0]), reverse=True):
            if not (is_folder and skipped_folders and skipped_folders.fullmatch(name)):
                pending.append((path / name, is_folder))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except PermissionError:
        raise
    except OSError:  # A link that leads back to itself.
        return False


def _is_wanted(entry: os.DirEntry[str], is_named: Callable[[str], bool]) -> bool:
    if _is_folder(entry):
        # Only root may enter lost+found, which lies at the top of every ext4 disk.
        return entry.name != "lost+found"
    # On shares and memory sticks, macOS keeps each file's attributes in a twin named ._NAME.
    return is_named(entry.name) and not entry.name.startswith("._")


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:  # A dangling link, say. Reading it will report the cause.
        return path.absolute()
    # Some network drives number every file 0.
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _natural_order(name: str) -> tuple[str, str]:
    """MinKNOW does not pad its file numbers, and 10 belongs after 9."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name), name
