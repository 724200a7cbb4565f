"""The process in which HDF5 runs, for a damaged file can make it crash, spin or take all memory.

A request is a file, the name of a method of `LibraryReader`, and the index of a first read. The
replies are the ids of the file's reads, and the method's result for each from that one on. With no
index, the client answers the ids with the indices that it wants. With no method, the one reply is
the file's `root_links`. In place of any reply may stand a `ValueError`. Messages are pickles.
"""

import contextlib
import faulthandler
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from porecall.readers.fast5_hdf import LibraryReader, open_file, root_links
from porecall.readers.fast5_library import Packed
from porecall.readers.faults import cause_of

#: For opening a file or loading one read. A read of a million samples takes under 0.1 s.
_MAX_STEP_S = 15
#: Room for a few copies of the longest read allowed.
_MAX_MEMORY_BYTES = 3 << 30


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # So that nothing a library prints gets among the replies.
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # There is a lower limit already.
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))

    def send(message: object) -> None:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    send("ready")
    file = None
    with contextlib.suppress(EOFError, BrokenPipeError):  # The client has ended.
        while True:
            file, method, first = pickle.load(sys.stdin.buffer)
            for message in _answer(file, method, first):
                send(message)
    if isinstance(file, Packed) and isinstance(file.content, Path):  # A killed client left it.
        file.content.unlink(missing_ok=True)


def _answer(file: Path | Packed, method: str | None, first: int | None) -> Iterator[object]:
    content = file.content if isinstance(file, Packed) else file
    if not method:
        yield _attempt(root_links, content)
        return
    with contextlib.ExitStack() as stack:
        reader = _attempt(lambda: LibraryReader(stack.enter_context(open_file(content)), file.name))
        if isinstance(reader, ValueError):
            yield reader
            return
        yield [place.name for place in reader.places]
        wanted = (
            pickle.load(sys.stdin.buffer) if first is None else range(first, len(reader.places))
        )
        for index in wanted:
            yield _attempt(getattr(reader, method), reader.places[index])


def _attempt(step: Callable[..., Any], *arguments: object) -> Any:
    """Take a step, and end the process if it does not return. HDF5 holds the GIL meanwhile."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(10 * _MAX_STEP_S, exit=True)
    else:
        # Only processor time counts, so a slow disk or a suspended job is no fault.
        signal.setitimer(signal.ITIMER_PROF, _MAX_STEP_S)
    try:
        return step(*arguments)
    except Exception as error:
        return ValueError(cause_of(error))
    finally:
        faulthandler.cancel_dump_traceback_later()
