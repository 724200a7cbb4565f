"""Writes a command's results so that unfinished ones never bear their name, and nothing is lost."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from porecall.errors import UsageError


@contextmanager
def new_files(
    paths: Sequence[Path], *, inputs: Sequence[Path] = (), force: bool = False
) -> Iterator[dict[Path, Path]]:
    """Give a place to write each of `paths`, and move them all to their names on success."""
    taken = {path.resolve() for path in inputs}
    for path in paths:
        if path.resolve() in taken:
            raise UsageError(f"{path} is already one of this command's files; give another name")
        taken.add(path.resolve())
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is a folder or a device; give a file's name")
        if path.exists() and not force:
            raise UsageError(f"{path} exists; give another name, or --force to replace it")
    with ExitStack() as stack:
        unfinished = {}
        for path in paths:
            parent = path.resolve().parent
            parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=".unfinished-", dir=parent)
            unfinished[path] = Path(stack.enter_context(folder), "partial")
        yield unfinished
        for path, written in unfinished.items():
            written.replace(path.resolve())
