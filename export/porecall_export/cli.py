"""The `basecall-models` command."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from porecall.command import Parser, run_command
from porecall_export import from_torch

log = logging.getLogger(__name__)


def parser() -> Parser:
    parser = Parser(prog="basecall-models", description="List and add basecalling models.")
    parser.add_version()
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    listing = commands.add_parser("list", help="show the models that a server here would offer")
    listing.set_defaults(handler=_list)

    importing = commands.add_parser("import", help="convert Dorado's LSTM models")
    importing.set_defaults(handler=_import)
    importing.add_argument("folders", nargs="+", type=Path, metavar="DORADO_MODEL_DIR")
    importing.add_argument(
        "--calibrate",
        type=Path,
        metavar="READS",
        help="a signal file or folder to set the int8 scales from; default: synthetic signal",
    )

    exporting = commands.add_parser("export", help="convert a checkpoint from basecall-train")
    exporting.set_defaults(handler=_export)
    from_torch.add_arguments(exporting)

    for command in (listing, importing, exporting):
        command.add_argument(
            "--models",
            type=Path,
            metavar="DIR",
            help="default: $PORECALL_MODELS, or your own store",
        )
    return parser


def _list(arguments: argparse.Namespace, store: Path) -> None:
    from porecall_server.store import Store

    rows = [("NAME", "CHEMISTRY", "HZ", "FROM", "LICENCE")]
    for model in Store(store).scan().values():
        if card := model.card:
            place = "bundled" if model.bundled else "store"
            licence = " ".join(card.licence.split())
            rows.append((card.name, card.chemistry, str(card.sample_rate_hz), place, licence))
        else:
            log.warning("%s", model.fault)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    log.info("the store is %s", store)


def _import(arguments: argparse.Namespace, store: Path) -> None:
    from porecall_export.dorado import import_model

    for folder in arguments.folders:
        card = import_model(folder, store, arguments.calibrate)
        log.info("imported %s for %s into %s (%s)", card.name, card.chemistry, store, card.licence)


def _export(arguments: argparse.Namespace, store: Path) -> None:
    log.info("wrote %s", from_torch.export(arguments, store))


def main(argv: Sequence[str]) -> int:
    arguments = parser().parse_args(argv)
    from porecall_server.store import default_store

    arguments.handler(arguments, arguments.models or default_store())
    return 0


def run() -> None:
    run_command(main)
