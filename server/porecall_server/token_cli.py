"""The `basecall-server token` command."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from porecall.command import Parser
from porecall.errors import UsageError

log = logging.getLogger(__name__)


def add_state_option(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--state",
        type=Path,
        metavar="DIR",
        help="holds the server's key and tokens; default: $PORECALL_STATE, or one of your own",
    )


def add_certificate_options(parser: "argparse._ActionsContainer") -> None:
    add = partial(parser.add_argument, type=Path, metavar="FILE")
    add("--tls-cert", help="your site's certificate, then its chain, in place of the server's own")
    add("--tls-key", help="its key; default: in the same file")
    add("--tls-ca", help="the root that clients are to trust; default: the last of the chain")


def site_certificate(arguments: argparse.Namespace) -> tuple[Path | None, ...]:
    files = arguments.tls_cert, arguments.tls_key, arguments.tls_ca
    if any(files) and not arguments.tls_cert:
        raise UsageError("--tls-key and --tls-ca need --tls-cert")
    return files


def parser() -> Parser:
    parser = Parser(
        prog="basecall-server token",
        description="Give each client a token of its own. A running server follows at once.",
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    add = verbs.add_parser("add", help="make a token, and write its access file")
    add.add_argument("name", metavar="NAME", help="the client's, as metrics are to show it")
    add.add_argument("-o", "--output", metavar="FILE", help="or -; default: HOST-NAME.access")
    verbs.add_parser("list", help="show each token's name, and when it was added")
    revoke = verbs.add_parser("revoke", help="refuse a token, and end its open streams")
    revoke.add_argument("name", metavar="NAME")
    add_certificate_options(verbs.add_parser("init", help="make what a first start would"))
    for verb in verbs.choices.values():
        add_state_option(verb)
    return parser


def main(argv: Sequence[str]) -> int:
    arguments = parser().parse_args(argv)
    from porecall_server.state import State, access_file_name

    state = State(arguments.state)
    if arguments.verb == "init":
        state.prepare(*site_certificate(arguments))
    elif arguments.verb == "add":
        output = arguments.output or access_file_name(arguments.name)
        state.add(arguments.name, partial(_deliver, output))
        if output != "-":
            log.info("wrote %s; move it to that client's ~/.config/porecall/", output)
    elif arguments.verb == "revoke":
        state.revoke(arguments.name)
        log.info("revoked %s", arguments.name)
    else:
        for name, token in sorted(state.tokens().items()):
            print(name, token.added, sep="\t")
    return 0


def _deliver(output: str, data: bytes) -> None:
    if output == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        with open(output, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)
    except FileExistsError:
        raise UsageError(f"{output} exists; remove it, or name another file with -o") from None
