"""The server that a client starts for itself.

It reads one line of JSON from stdin, answers with one on stdout, and lives while stdin is open.
"""

import gc
import json
import logging
import os
import shutil
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from porecall.command import run_command
from porecall.errors import UsageError
from porecall_server.cli import limit_blas_threads, parser, start


def _exit_with_parent(folder: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _greet(**fields: str) -> None:
    print(json.dumps(fields), flush=True)


def _ready(address: str) -> None:
    gc.freeze()
    gc.enable()
    _greet(address=address)


def main(argv: Sequence[str]) -> int:
    gc.disable()  # Imports leave no garbage, and looking for it would take a fifth of their time.
    logging.getLogger("porecall_server").setLevel(logging.WARNING)
    if not (line := sys.stdin.readline()):
        return 0
    given = json.loads(line)
    threading.Thread(target=_exit_with_parent, args=[given["folder"]], daemon=True).start()
    limit_blas_threads()
    from porecall_server.auth import Tokens

    model_files = tuple(map(Path, given["model_files"]))
    try:
        arguments = parser().parse_args(argv)
        tokens = Tokens.only(given["token"])
        start(arguments, _ready, model_files, tokens)
    except UsageError as error:
        _greet(mistake=str(error))
    return 0


if __name__ == "__main__":
    run_command(main)
