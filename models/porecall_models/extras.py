"""Turns a missing optional package into one line that names its extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from porecall.errors import UsageError


@contextmanager
def needs_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "edlib"):
            raise
        raise UsageError(
            f"this needs {error.name}: install porecall with its [train] extra"
        ) from None
