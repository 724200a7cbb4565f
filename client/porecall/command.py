"""What all of porecall's commands share: the log, and turning faults into one line and a status."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from porecall import __version__
from porecall.errors import PorecallError, UsageError

log = logging.getLogger("porecall")


class Parser(argparse.ArgumentParser):
    """Reports wrong usage in one line, as every other mistake is."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

    def add_version(self) -> None:
        self.add_argument("--version", action="version", version=f"porecall {__version__}")


def positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


class _StderrHandler(logging.Handler):
    """Looks up stderr for each line, since a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        try:
            print(label + self.format(record), file=sys.stderr, flush=True)
        except OSError:  # Losing the log must not stop the work, nor fail the flush at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def run_command(main: Callable[[Sequence[str]], int]) -> NoReturn:
    """Run `main` on the process's arguments, and exit with its status."""
    for name in ("porecall", "porecall_server", "porecall_models", "porecall_export"):
        logging.getLogger(name).addHandler(_StderrHandler())
        logging.getLogger(name).setLevel(logging.INFO)
        logging.getLogger(name).propagate = False
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its errors reach us, and we explain them.
    # Unwind on SIGTERM as on Ctrl-C, so that files are closed and children stopped.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        status = main(sys.argv[1:])
    except PorecallError as error:
        log.error("%s", error)
        status = error.exit_status
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
        status = 1
    except KeyboardInterrupt:
        log.error("interrupted")
        status = 128 + signal.SIGINT
    sys.exit(status)
