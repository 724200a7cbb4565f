"""Where output goes: a file that takes its name only once it is finished, or a stream."""

import contextlib
import errno
import io
import logging
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from porecall.errors import PorecallError, UsageError
from porecall.whole_files import sync_folder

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
        return self.name in (STDOUT, "/dev/stdout") and sys.stdout.isatty()

    def exists(self) -> bool:
        """Whether an earlier run has left anything."""
        return False

    def place(self) -> contextlib.AbstractContextManager[None]:
        """See that there is a folder for the journal."""
        return contextlib.nullcontext()

    def check(self) -> None:
        if self.name != STDOUT and not os.access(self.name, os.W_OK):
            raise UsageError(f"cannot write to {self.name}")

    def open(self, keep_bytes: int) -> None:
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

    def tail(self, size: int) -> bytes:
        """The last bytes written, if they can be read back."""
        return b""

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
        self.final = Path(os.path.realpath(name))
        self.partial = self.final.with_name(self.final.name + ".partial")
        self._staged = self.final.with_name(f".{self.final.name}.staged")

    @property
    def identities(self) -> set[object]:
        # Windows and macOS ignore letter case.
        found: set[object] = {str(path).casefold() for path in (self.final, self.partial)}
        with contextlib.suppress(FileNotFoundError):
            status = self.final.stat()
            found |= {(status.st_dev, status.st_ino)} if status.st_ino else set()
        return found

    def exists(self) -> bool:
        return self.final.exists() or self.partial.exists()

    def place(self) -> contextlib.AbstractContextManager[None]:
        if not self.final.parent.is_dir():
            raise UsageError(f"cannot write {self.name}: no folder {self.final.parent}")
        return contextlib.nullcontext()

    def check(self) -> None:
        self._refuse_to_overwrite()
        self.place()
        tempfile.TemporaryFile(dir=self.final.parent).close()
        with contextlib.suppress(FileNotFoundError):
            open_locked(self.partial, 0, self.name).close()

    def open(self, keep_bytes: int) -> None:
        self.final.parent.mkdir(parents=True, exist_ok=True)
        self._file = open_locked(self.partial, os.O_CREAT, self.name)
        try:
            self._refuse_to_overwrite()  # Another client may have finished since the check.
            if not keep_bytes and os.fstat(self._file.fileno()).st_size:
                log.warning("starting %s afresh: none of it can be resumed", self.partial)
            self.length = self._file.truncate(self._file.seek(keep_bytes))
            self._staged.unlink(missing_ok=True)
            sync_folder(self.final.parent)
        except BaseException:
            self.abandon(keep_bytes)
            raise

    def tail(self, size: int) -> bytes:
        self._file.seek(max(0, self.length - size))
        return self._file.readall()

    def sync(self) -> None:
        with self._naming_errors():
            os.fsync(self._file.fileno())

    def finish(self) -> None:
        if not self._force and self.final.exists():
            self._file.close()
            raise PorecallError(f"{self.name} appeared meanwhile; the output is {self.partial}")
        with self._closing():
            self.partial.replace(self.final)
        sync_folder(self.final.parent)

    def take_back(self) -> None:
        """Make a finished file an unfinished one again."""
        self.final.replace(self.partial)

    def stage(
        self, start: bytes | bytearray, replaced_bytes: int, tail_bytes: int
    ) -> tuple[int, bytes]:
        """Copy the file with another start. Give the copy's length and its last bytes."""
        with self._naming_errors(), self._staged.open("w+b") as copy:
            copy.write(start)
            self._file.seek(replaced_bytes)
            shutil.copyfileobj(self._file, copy)
            copy.flush()
            os.fsync(copy.fileno())
            length = copy.tell()
            copy.seek(max(0, length - tail_bytes))
            return length, copy.read()

    def use_staged(self) -> None:
        with self._closing():
            self._staged.replace(self.partial)
        self._file = open_locked(self.partial, 0, self.name)
        self.length = self._file.seek(0, io.SEEK_END)

    def abandon(self, keep_bytes: int) -> None:
        """Leave the partial file at `keep_bytes`, or remove it if that is 0."""
        if self._file.closed:
            return
        # The fault that brought us here is the one to report.
        with contextlib.suppress(OSError), self._file:
            self._file.truncate(keep_bytes)
            if not keep_bytes:
                with self._closing():
                    self.partial.unlink()

    @contextlib.contextmanager
    def _closing(self) -> Iterator[None]:
        """Hold the lock while the name changes, except on Windows, where an open file's cannot."""
        with self._file:
            if sys.platform == "win32":
                self._file.close()
            yield

    def _refuse_to_overwrite(self) -> None:
        if not self._force and self.final.exists():
            raise UsageError(f"{self.name} exists; give --force to replace it")


class Folder(Stream):
    """Holds files in MinKNOW's layout, and is not itself written to."""

    @property
    def identities(self) -> set[object]:
        return {os.path.realpath(self.name).casefold()}

    def exists(self) -> bool:
        return Path(self.name).is_dir()

    def check(self) -> None:
        """Making the journal has shown that the folder can be written."""

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        path = Path(self.name)
        made = [folder for folder in (path, *path.parents) if not folder.exists()]
        with refusing(self.name):
            path.mkdir(parents=True, exist_ok=True)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                for folder in made:
                    folder.rmdir()  # Only if it is still empty.

    def files_starting(self, prefix: str) -> list[tuple[str, Path]]:
        """Each by its name within this folder, and by its path."""
        found = Path(self.name).glob(f"{prefix}*")
        return [(path.relative_to(self.name).as_posix(), path) for path in found]


@contextlib.contextmanager
def refusing(name: str) -> Iterator[None]:
    """A path that cannot be written is the user's mistake, unless the disk is at fault."""
    try:
        yield
    except OSError as error:
        is_disk = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO)
        kind = PorecallError if is_disk else UsageError
        raise kind(f"cannot write {name}: {error.strerror}") from None


def open_locked(path: Path, flags: int, output_name: str) -> io.FileIO:
    flags |= os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    file = io.FileIO(os.open(path, flags, 0o666), "r+")
    with contextlib.suppress(FileNotFoundError):
        # If the name has moved on, what we have locked is another client's finished output.
        if _lock(file) and os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    file.close()
    raise UsageError(f"another client is writing {output_name}")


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
        return Folder(name)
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
