"""basecall-eval: scores call sets against a reference."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from porecall.command import Parser, positive_int, run_command
from porecall.list_options import parse_with_lists
from porecall_models.output_files import new_files

_MOST_CALL_SETS = 100
_MOST_THREADS = 1024
_LISTS = {"--methylated": r"\.(f(ast)?[aq]|[sb]am)(\.gz)?$"}


def _parser() -> Parser:
    parser = Parser(prog="basecall-eval", description="Score basecalls against a reference.")
    parser.add_version()
    add = parser.add_argument
    add("calls", nargs="+", type=Path, metavar="CALLS", help="FASTQ, FASTA, SAM or BAM; one a set")
    add("--reference", type=Path, required=True, metavar="FASTA", help="the reads' genome")
    add("--json", type=Path, metavar="FILE", help="write every figure as JSON (- for stdout)")
    add("--html", type=Path, metavar="FILE", help="write a self-contained page with plots")
    add("--force", action="store_true", help="replace those files if they exist")
    add("--revised", action="store_true", help="count what each set mends and makes of the first")
    add(
        "--methylated",
        nargs="+",
        action="extend",
        default=[],
        metavar="SITES",
        help="also on these: dam, dcm, cpg, a motif such as GATC:1, or a BED; implies --revised",
    )
    add("--consensus", action="store_true", help="also polish and score a consensus (needs racon)")
    add(
        "--min-depth",
        type=positive_int,
        metavar="N",
        help="score the consensus only where N or more reads lie (1); implies --consensus",
    )
    add("--rounds", type=positive_int, metavar="N", help="of Racon (10); implies --consensus")
    add(
        "--seconds",
        type=_seconds,
        action="append",
        default=[],
        metavar="S",
        help="how long calling took, once for each call set, to report bases a second",
    )
    add("--threads", type=positive_int, metavar="N", help="(default: one for each usable core)")
    return parser


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above zero")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    arguments = parse_with_lists(parser.parse_intermixed_args, argv, _LISTS)
    if len(arguments.calls) > _MOST_CALL_SETS:
        parser.error(
            f"each file is a call set, and {_MOST_CALL_SETS} is the most; join a run's files"
        )
    if (arguments.threads or 0) > _MOST_THREADS:
        parser.error(f"--threads can be at most {_MOST_THREADS}")
    if arguments.html == Path("-"):
        parser.error("--html needs a file's name")
    return arguments


def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    import msgspec

    from porecall_models.evaluation.consensus import ConsensusOptions
    from porecall_models.evaluation.evaluate import evaluate
    from porecall_models.evaluation.page import html_page
    from porecall_models.evaluation.tables import terminal_text
    from porecall_server.resources import usable_cores

    options = {name: value for name in ("min_depth", "rounds") if (value := vars(arguments)[name])}
    json_to_stdout = arguments.json == Path("-")
    outputs = [path for path in (arguments.json, arguments.html) if path and path != Path("-")]
    inputs = [*arguments.calls, arguments.reference]
    with new_files(outputs, inputs=inputs, force=arguments.force) as unfinished:
        evaluation = evaluate(
            arguments.calls,
            arguments.reference,
            consensus=ConsensusOptions(**options) if arguments.consensus or options else None,
            seconds=arguments.seconds,
            revised=arguments.revised or bool(arguments.methylated),
            methylated=arguments.methylated,
            threads=arguments.threads or usable_cores(),
        )
        json = msgspec.json.format(msgspec.json.encode(evaluation)).decode() + "\n"
        if arguments.json in unfinished:
            unfinished[arguments.json].write_text(json, "utf-8")
        if arguments.html:
            unfinished[arguments.html].write_text(html_page(evaluation), "utf-8")
    print(json if json_to_stdout else terminal_text(evaluation), end="")
    return 0


def run() -> None:
    run_command(main)
