"""The `basecall-server` command."""

import argparse
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from porecall.address import Address
from porecall.command import Parser, positive_int, run_command
from porecall.errors import UsageError
from porecall_server import token_cli

if TYPE_CHECKING:
    from porecall_server.auth import Tokens
    from porecall_server.certificates import Identity
    from porecall_server.engine import Engine

log = logging.getLogger(__name__)


def parser() -> Parser:
    parser = Parser(
        prog="basecall-server",
        description="Serve basecalling models over gRPC.",
        epilog="To add, list and revoke clients' tokens, see basecall-server token --help.",
    )
    parser.add_version()
    add = parser.add_argument
    add("--listen", default="127.0.0.1:50051", metavar="HOST:PORT", help="default: %(default)s")
    add("--models", type=Path, metavar="DIR", help="default: $PORECALL_MODELS, or your own store")
    add(
        "--default-model",
        action="append",
        default=[],
        metavar="NAME",
        help="a full name, or a shorthand such as sup@v5: what clients get for its chemistry if "
        "they name no model; can be repeated",
    )
    add(
        "--device",
        default="auto",
        metavar="D",
        help="auto, cpu, cuda:all or cuda:0,1; default: every GPU if they work, else the CPU",
    )
    add(
        "--gpu-memory",
        type=float,
        metavar="GB",
        help="the most to take of each GPU's memory; default: 70%% of what is free",
    )
    add(
        "--threads", type=positive_int, metavar="N", help="CPU batches at once; default: one a core"
    )
    add(
        "--batchsize",
        type=positive_int,
        metavar="N",
        help="full segments computed together; default: 24 on a CPU, and measured on a GPU",
    )
    add(
        "--check",
        action="store_true",
        help="do not serve: test and time each model, or each --default-model, on this device",
    )
    add("--max-streams", type=positive_int, default=256, metavar="N", help="default: %(default)s")
    add(
        "--queue-samples",
        type=positive_int,
        metavar="N",
        help="samples accepted and not yet answered; default: 12 batches a thread",
    )
    add("--metrics", metavar="HOST:PORT", help="serve Prometheus metrics and /healthz there")

    access = parser.add_argument_group("access", "Off loopback, clients need TLS and a token.")
    add = access.add_argument
    add("--tls", action="store_true", help="ask for both on loopback too")
    token_cli.add_state_option(access)
    token_cli.add_certificate_options(access)
    add("--insecure", action="store_true", help="ask for neither, on any address")
    add("--insecure-metrics", action="store_true", help="ask for neither, for --metrics only")
    return parser


def main(argv: Sequence[str], engine_class: "type[Engine] | None" = None) -> int:
    if argv and argv[0] == "token":
        return token_cli.main(argv[1:])
    arguments = parser().parse_args(argv)
    if arguments.models and not arguments.models.is_dir():
        raise UsageError(f"--models {arguments.models} is not a folder")
    if arguments.check:
        logging.getLogger("porecall_server.engine").setLevel(logging.WARNING)  # Keep to the table.
        engine = open_engine(arguments, engine_class=engine_class)
        from porecall_server.check import check

        return 0 if check(engine, engine.store.full_names(arguments.default_model)) else 1
    arguments.listen = str(Address.parse(arguments.listen))
    calls_closed, metrics_closed = closed_ports(arguments)
    limit_blas_threads()
    from porecall_server.auth import Tokens
    from porecall_server.monitor import serve_metrics
    from porecall_server.state import State

    tls = tokens = None
    if calls_closed or metrics_closed:
        state = State(arguments.state)
        tls, tokens = state.prepare(*token_cli.site_certificate(arguments)), Tokens(state.tokens)
        log.info("tokens from %s", state.folder)
    if arguments.metrics:
        address = Address.parse(arguments.metrics)
        if metrics_closed and tls:
            serve_metrics(address, tls.context, tokens)
        else:
            serve_metrics(address)
    if not calls_closed:
        tls = tokens = None
    terms = "with TLS and tokens" if tls else "without TLS or tokens"
    start(
        arguments,
        lambda address: log.info("listening on %s %s", address, terms),
        tokens=tokens,
        engine_class=engine_class,
        tls=tls,
    )
    return 0


def closed_ports(arguments: argparse.Namespace) -> tuple[bool, bool]:
    """Whether calls, and whether metrics, need TLS and a token."""
    asked = any(token_cli.site_certificate(arguments)) or arguments.tls
    if asked and arguments.insecure:
        raise UsageError("--insecure cannot go with --tls or --tls-cert")
    calls_exposed = not Address.parse(arguments.listen).is_loopback
    metrics_exposed = bool(arguments.metrics) and not Address.parse(arguments.metrics).is_loopback
    if arguments.insecure:
        return False, False
    return asked or calls_exposed, metrics_exposed and not arguments.insecure_metrics


def limit_blas_threads() -> None:
    """Call it before NumPy loads. Each worker has a core, so more could only get in the way."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def open_engine(
    arguments: argparse.Namespace,
    model_files: tuple[Path, ...] = (),
    engine_class: "type[Engine] | None" = None,
) -> "Engine":
    limit_blas_threads()
    from porecall_server.gpu.choice import DeviceChoice

    choice = DeviceChoice.parse(arguments.device, arguments.gpu_memory)
    from porecall_server.engine import Engine
    from porecall_server.resources import usable_cores
    from porecall_server.store import Store, default_store

    store = Store(arguments.models or default_store(), model_files)
    threads = arguments.threads or usable_cores()
    return (engine_class or Engine)(store, threads, arguments.batchsize, choice)


def start(
    arguments: argparse.Namespace,
    on_ready: Callable[[str], None],
    model_files: tuple[Path, ...] = (),
    tokens: "Tokens | None" = None,
    engine_class: "type[Engine] | None" = None,
    tls: "Identity | None" = None,
) -> None:
    engine = open_engine(arguments, model_files, engine_class)
    import asyncio

    from porecall.wire import Route
    from porecall_server.server import Settings, serve
    from porecall_server.store import describe

    workers = engine.workers["cpu"]
    defaults = engine.store.full_names(arguments.default_model)
    defaults += [describe(path).name for path in model_files]
    for name in defaults:
        engine.load(Route(name, ""))
    log.info("%d threads on %s; models from %s", workers, engine.device, engine.store.folder)
    settings = Settings(
        listen=arguments.listen,
        default_models=defaults,
        max_streams=arguments.max_streams,
        queue_samples=arguments.queue_samples,
        tokens=tokens,
        tls=tls,
    )
    asyncio.run(serve(engine, settings, on_ready))


def run() -> None:
    run_command(main)
