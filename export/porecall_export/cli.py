"""The `basecall-models` command."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from porecall.command import Parser, run_command
from porecall.errors import UsageError
from porecall.list_options import NOT_A_SETTING, parse_with_lists
from porecall_export import from_torch

log = logging.getLogger(__name__)


def parser() -> Parser:
    parser = Parser(prog="basecall-models", description="List and add basecalling models.")
    parser.add_version()
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    listing = commands.add_parser("list", help="show the models that a server here would offer")
    listing.set_defaults(handler=_list)

    downloading = commands.add_parser("download", help="fetch and import Oxford Nanopore's models")
    downloading.set_defaults(handler=_download)
    add = downloading.add_argument
    add("names", nargs="*", metavar="NAME", help="in full, or as hac, sup@v5.0.0 or hac,5mCG_5hmCG")
    add("--list", action="store_true", help="show what can be downloaded, or all that NAME fits")
    source = downloading.add_mutually_exclusive_group()
    source.add_argument("--chemistry", help="what a short name is for; default: R10.4.1 at 5 kHz")
    source.add_argument("--data", type=Path, metavar="READS", help="take the chemistry from these")
    add("--force", action="store_true", help="replace a model that is in the store")
    add(
        "--models-directory",
        type=Path,
        metavar="DIR",
        help="Dorado's models, to take from and add to; default: $DORADO_MODELS_DIRECTORY",
    )

    importing = commands.add_parser("import", help="convert Dorado's models")
    importing.set_defaults(handler=_import)
    importing.add_argument("folders", nargs="+", type=Path, metavar="DORADO_MODEL_DIR")
    for command in (downloading, importing):
        command.add_argument(
            "--calibrate",
            type=Path,
            metavar="READS",
            help="a signal file or folder to set the int8 scales from; default: synthetic signal",
        )
        command.add_argument(
            "--fp32",
            action="store_true",
            help="run in fp32 on a CPU, which is several times slower",
        )

    exporting = commands.add_parser("export", help="convert a checkpoint from basecall-train")
    exporting.set_defaults(handler=_export)
    from_torch.add_arguments(exporting)

    for command in (listing, downloading, importing, exporting):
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
    _print_table(rows)
    log.info("the store is %s", store)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _download(arguments: argparse.Namespace, store: Path) -> None:
    from porecall_export import catalogue, download
    from porecall_export.dorado_config import LICENCE
    from porecall_server.store import Store

    chemistries = [catalogue.chemistry_named(arguments.chemistry)] if arguments.chemistry else []
    if arguments.data:
        chemistries = catalogue.chemistries_in(arguments.data)
    if arguments.list:
        models = [m for m in catalogue.published() if m.chemistry in chemistries or not chemistries]
        found = {model for name in arguments.names for model in catalogue.search(name, models)}
        rows = [(model.name, model.chemistry) for model in models if model in found or not found]
        _print_table([("NAME", "CHEMISTRY"), *rows])
        return
    if not arguments.names:
        raise UsageError("name a model to download, such as hac, or see them all with --list")
    models = [model for name in arguments.names for model in catalogue.resolve(name, chemistries)]
    shared = download.dorado_folder(arguments.models_directory)
    present = {name for name, stored in Store(store).scan().items() if stored.card}
    log.info("these models are under the %s (%s)", LICENCE, download.LICENCE_URL)
    for model in dict.fromkeys(models):
        if model.name in present and not arguments.force:
            log.info("%s is in %s already", model.name, store)
        else:
            download.install(model, store, shared, arguments.calibrate, arguments.fp32)
            log.info("installed %s for %s into %s", model.name, model.chemistry, store)


def _import(arguments: argparse.Namespace, store: Path) -> None:
    from porecall_export.dorado import import_model

    for folder in arguments.folders:
        card = import_model(folder, store, arguments.calibrate, arguments.fp32)
        log.info("imported %s for %s into %s (%s)", card.name, card.chemistry, store, card.licence)


def _export(arguments: argparse.Namespace, store: Path) -> None:
    log.info("wrote %s", from_torch.export(arguments, store))


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    return parse_with_lists(parser().parse_args, argv, {"--set": NOT_A_SETTING})


def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    from porecall_server.store import default_store

    arguments.handler(arguments, arguments.models or default_store())
    return 0


def run() -> None:
    run_command(main)
