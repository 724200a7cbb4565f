"""The `basecall-server` command."""

import argparse
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from porecall.address import Address
from porecall.command import Parser, positive_int, run_command
from porecall.errors import PorecallError, UsageError

if TYPE_CHECKING:
    from porecall_server.engine import Engine

log = logging.getLogger(__name__)


def parser() -> Parser:
    parser = Parser(prog="basecall-server", description="Serve basecalling models over gRPC.")
    parser.add_version()
    add = parser.add_argument
    add("--listen", default="127.0.0.1:50051", metavar="HOST:PORT", help="default: %(default)s")
    add("--models", type=Path, metavar="DIR", help="default: $PORECALL_MODELS, or your own store")
    add(
        "--default-model",
        action="append",
        default=[],
        metavar="NAME",
        help="what clients get for its chemistry if they name no model; can be repeated",
    )
    add("--device", choices=["auto", "cpu"], default="auto", help="only the CPU is supported")
    add("--threads", type=positive_int, metavar="N", help="batches at once; default: one a core")
    add(
        "--batchsize",
        type=positive_int,
        default=24,
        metavar="N",
        help="a batch holds the samples of N full segments; default: %(default)s",
    )
    add("--max-streams", type=positive_int, default=256, metavar="N", help="default: %(default)s")
    add(
        "--queue-samples",
        type=positive_int,
        metavar="N",
        help="samples accepted and not yet answered; default: 12 batches a thread",
    )
    add("--metrics", metavar="HOST:PORT", help="serve Prometheus metrics there")
    add(
        "--insecure",
        action="store_true",
        help="allow addresses other than loopback, with no encryption and no check on clients",
    )
    return parser


def main(argv: Sequence[str]) -> int:
    arguments = parser().parse_args(argv)
    if arguments.models and not arguments.models.is_dir():
        raise UsageError(f"--models {arguments.models} is not a folder")
    arguments.listen = str(_allowed(arguments.listen, arguments.insecure))
    if arguments.metrics:
        _serve_metrics(_allowed(arguments.metrics, arguments.insecure))
    start(arguments, lambda address: log.info("listening on %s", address))
    return 0


def start(
    arguments: argparse.Namespace,
    on_ready: Callable[[str], None],
    model_files: tuple[Path, ...] = (),
    token: str = "",
    engine_class: "type[Engine] | None" = None,
) -> None:
    # Each worker has a core of its own, so BLAS's threads could only get in the way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import asyncio

    from porecall.wire import Route
    from porecall_server.engine import Engine
    from porecall_server.resources import usable_cores, usable_memory_bytes
    from porecall_server.server import Settings, serve
    from porecall_server.store import Store, default_store, describe

    workers = arguments.threads or usable_cores()
    store = Store(arguments.models or default_store(), model_files)
    batch_bytes = usable_memory_bytes() // 4 // workers
    engine = (engine_class or Engine)(store, arguments.batchsize, batch_bytes)
    defaults = [*arguments.default_model, *(describe(path).name for path in model_files)]
    for name in defaults:
        engine.load(Route(name, ""))
    log.info("%d threads on %s; models from %s", workers, engine.device, store.folder)
    settings = Settings(
        listen=arguments.listen,
        workers=workers,
        default_models=defaults,
        max_streams=arguments.max_streams,
        queue_samples=arguments.queue_samples,
        token=token,
    )
    asyncio.run(serve(engine, settings, on_ready))


def _allowed(text: str, insecure: bool) -> Address:
    address = Address.parse(text)
    if not (address.is_loopback or insecure):
        raise UsageError(
            f"{address} can be reached from other machines, with no encryption and no check on "
            "clients; add --insecure if the network is trusted"
        )
    return address


def _serve_metrics(address: Address) -> None:
    from prometheus_client import start_http_server

    try:
        server, _ = start_http_server(address.port, address.host)
    except OSError as error:
        raise PorecallError(f"cannot serve metrics on {address}: {error.strerror}") from None
    log.info("metrics on http://%s/metrics", Address(address.host, server.server_port))


def run() -> None:
    run_command(main)
