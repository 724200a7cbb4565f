"""Has the HDF5 library load a FAST5 file, in the process that `fast5_worker` describes.

When the worker dies, the read that it was loading has failed, and a new worker takes the next.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from porecall.readers.plain_hdf5 import Links
from porecall.readers.runs import Keep

#: Damage to what all reads share would otherwise cost a worker for each of them.
_MAX_DEATHS = 3
_DIED = "the data is so damaged that HDF5 crashed or hung on it"
_SERVE = (
    "import sys; sys.path[:] = sys.argv[1:]; import porecall.readers.fast5_worker as w; w.serve()"
)


@dataclass(frozen=True)
class Packed:
    """A file out of an archive: its bytes, or a temporary file of them."""

    name: str
    content: bytes | Path


def root_links(path: Path | Packed) -> Links:
    links: Links | ValueError = ValueError(_DIED)
    with contextlib.suppress(_WorkerDiedError), _borrow_worker() as worker:
        links = worker.ask((_absolute(path), None, None))
    if isinstance(links, ValueError):
        raise links
    return links


def each_read(
    path: Path | Packed, method: str, done: int = 0, keep: Keep | None = None
) -> Iterator[tuple[str, Any]]:
    """Each read's id, with what the method gives for it or else a `ValueError`."""
    for _ in range(_MAX_DEATHS):
        read_ids: list[str] | ValueError = ValueError(_DIED)
        with contextlib.suppress(_WorkerDiedError), _borrow_worker() as worker:
            read_ids = worker.ask((_absolute(path), method, None if keep else done))
            if isinstance(read_ids, list):
                wanted = [at for at, read_id in enumerate(read_ids) if not keep or keep(read_id)]
                if keep:
                    worker.send(wanted[done:])
                for at in wanted[done:]:
                    yield read_ids[at], worker.receive()
                    done += 1
                return
        if isinstance(read_ids, ValueError):
            raise read_ids
        yield read_ids[wanted[done]], ValueError(_DIED)
        done += 1
        if done == len(wanted):
            return
    raise ValueError(_DIED)


def _absolute(path: Path | Packed) -> Path | Packed:
    return path.absolute() if isinstance(path, Path) else path


class _WorkerDiedError(Exception):
    pass


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C is for the client. The worker ends when its pipes close.
            start_new_session=True,
        )
        try:
            self.receive()
        except _WorkerDiedError:
            self.stop()
            raise ValueError("FAST5 needs h5py and vbz-h5py-plugin, which failed to load") from None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: object) -> Any:
        self.send(request)
        return self.receive()

    def send(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(message))
        self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise _WorkerDiedError from None

    def stop(self) -> None:
        with contextlib.suppress(OSError), self._process:
            self._process.kill()


#: Starting a worker takes as long as loading hundreds of reads, so it serves file after file.
_idle: list[_Worker] = []
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _stop_workers() -> None:
    while _idle:
        _idle.pop().stop()


@contextlib.contextmanager
def _borrow_worker() -> Iterator[_Worker]:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    if not worker.is_alive():
        worker.stop()
        worker = _Worker()
    try:
        yield worker
    except BaseException:  # It is dead, or in the middle of an answer that nobody wants.
        worker.stop()
        raise
    _idle.append(worker)
