"""Where output goes: a file that takes its name only once it is finished, or a stream."""

import contextlib
import errno
import io
import logging
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from porecall.errors import PorecallError, UsageError

log = logging.getLogger(__name__)

STDOUT = "-"
# These may lead to a regular file, but it is one that the shell has opened for us.
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


class Stream:
    """Standard output, a pipe or a device. What has been written cannot be taken back."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.length = 0
        self._file: io.FileIO

    @property
    def identities(self) -> set[object]:
        """Two destinations clash if they share one of these."""
        status = self.status()
        if os.path.samestat(status, Path(os.devnull).stat()):
            return set()
        return {(status.st_dev, status.st_ino)}

    def status(self) -> os.stat_result:
        return os.fstat(sys.stdout.fileno()) if self.name == STDOUT else Path(self.name).stat()

    def is_terminal(self) -> bool:
        return self._file.isatty()

    def check(self) -> None:
        if self.name != STDOUT and not os.access(self.name, os.W_OK):
            raise UsageError(f"cannot write to {self.name}")

    def open(self) -> None:
        if self.name == STDOUT:
            sys.stdout.flush()
            self._file = io.FileIO(sys.stdout.fileno(), "w", closefd=False)
        else:
            self._file = io.FileIO(self.name, "a")

    def write(self, data: bytes | bytearray) -> None:
        done = 0
        with self._naming_errors():
            while done < len(data):
                done += os.write(self._file.fileno(), data[done:])
        self.length += done

    def sync(self) -> None:
        """Make what has been written survive a power cut."""

    def finish(self) -> None:
        self._file.close()

    def abandon(self, keep_bytes: int) -> None:
        self._file.close()

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = "standard output" if self.name == STDOUT else self.name
            raise


class File(Stream):
    """Written as NAME.partial, which is locked against other clients, and renamed at the end."""

    def __init__(self, name: str, force: bool) -> None:
        super().__init__(name)
        self._force = force
        # Write through a link rather than replace it.
        self._final = Path(os.path.realpath(name))
        self._partial = self._final.with_name(self._final.name + ".partial")

    @property
    def identities(self) -> set[object]:
        # Windows and macOS ignore letter case.
        found: set[object] = {str(path).casefold() for path in (self._final, self._partial)}
        with contextlib.suppress(FileNotFoundError):
            status = self._final.stat()
            found |= {(status.st_dev, status.st_ino)} if status.st_ino else set()
        return found

    def check(self) -> None:
        self._refuse_to_overwrite()
        if not self._final.parent.is_dir():
            raise UsageError(f"cannot write {self.name}: no folder {self._final.parent}")
        tempfile.TemporaryFile(dir=self._final.parent).close()
        with contextlib.suppress(FileNotFoundError):
            self._open_locked(0).close()

    def open(self) -> None:
        self._file = self._open_locked(os.O_CREAT)
        try:
            self._refuse_to_overwrite()  # Another client may have finished since the check.
        except UsageError:
            self.abandon(0)
            raise
        if os.fstat(self._file.fileno()).st_size:
            log.warning("replacing %s, which an earlier run left unfinished", self._partial)
        self._file.truncate(0)

    def sync(self) -> None:
        with self._naming_errors():
            os.fsync(self._file.fileno())

    def finish(self) -> None:
        if not self._force and self._final.exists():
            self._file.close()
            raise PorecallError(f"{self.name} appeared meanwhile; the output is {self._partial}")
        with self._closing():
            self._partial.replace(self._final)
        # Not every system can sync a folder.
        with contextlib.suppress(OSError):
            folder = os.open(self._final.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def abandon(self, keep_bytes: int) -> None:
        """Leave the partial file at `keep_bytes`, or remove it if that is 0."""
        if self._file.closed:
            return
        # The fault that brought us here is the one to report.
        with contextlib.suppress(OSError), self._file:
            self._file.truncate(keep_bytes)
            if not keep_bytes:
                with self._closing():
                    self._partial.unlink()

    @contextlib.contextmanager
    def _closing(self) -> Iterator[None]:
        """Hold the lock while the name changes, except on Windows, where an open file's cannot."""
        with self._file:
            if sys.platform == "win32":
                self._file.close()
            yield

    def _refuse_to_overwrite(self) -> None:
        if not self._force and self._final.exists():
            raise UsageError(f"{self.name} exists; give --force to replace it")

    def _open_locked(self, flags: int) -> io.FileIO:
        flags |= os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
        file = io.FileIO(os.open(self._partial, flags, 0o666), "r+")
        with contextlib.suppress(FileNotFoundError):
            # If the name has moved on, what we have locked is another client's finished output.
            if _lock(file) and os.path.samestat(os.fstat(file.fileno()), self._partial.stat()):
                return file
        file.close()
        raise UsageError(f"another client is writing {self.name}")


def destination(name: str, force: bool) -> Stream:
    if name == STDOUT or name.startswith(_DESCRIPTORS):
        return Stream(name)
    if not name:
        raise UsageError("the name of an output is empty")
    try:
        mode = Path(name).stat().st_mode
    except FileNotFoundError:
        mode = stat.S_IFREG
    if stat.S_ISDIR(mode) or name.endswith(("/", os.sep)):
        raise UsageError(f"{name} is a folder; name a file in it")
    return File(name, force) if stat.S_ISREG(mode) else Stream(name)


def _lock(file: io.FileIO) -> bool:
    """False if another process holds the lock. The system frees it when its holder dies."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error means a file system without locks, as some clusters have.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
