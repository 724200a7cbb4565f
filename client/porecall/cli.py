"""The `basecall-client` command."""

import logging
import os
import time
from collections.abc import Sequence

from porecall.command import Parser, positive_int, run_command
from porecall.errors import UsageError

log = logging.getLogger(__name__)

_SOME_FAILED = 3


def parser() -> Parser:
    parser = Parser(
        prog="basecall-client",
        description="Basecall nanopore signal: POD5, FAST5, SLOW5 or BLOW5.",
        epilog="Exit status: 0 all input handled; 1 stopped early; 2 wrong usage, or no model "
        "fits; 3 finished, but some files or reads failed.",
    )
    parser.add_version()
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, or folders to search")

    output = parser.add_argument_group("output")
    add = output.add_argument
    add(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a name in .bam, .sam, .fastq, .fastq.gz or .fasta, or - for standard output",
    )
    add("--summary", metavar="FILE", help="write a sequencing summary, with a row for every read")
    add("--emit-moves", action="store_true", help="add the move table, as the mv tag")
    add("--emit-sam", dest="emit", action="store_const", const="sam", help="with -o -, write SAM")
    add("--emit-fastq", dest="emit", action="store_const", const="fastq", help="likewise FASTQ")
    add("--fastq-tags", action="store_true", help="SAM tags in FASTQ headers, for minimap2 -y")
    add("--no-trim", action="store_true", help="keep adapters and barcodes, as is always done")
    add("--force", action="store_true", help="replace output that exists")

    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        metavar="NAME",
        help="a full name, a shorthand such as hac@v5.0.0, or a path; default: the reads' "
        "metadata chooses",
    )
    add("--ignore-chemistry", action="store_true", help="use --model whatever the metadata says")

    add = parser.add_argument_group("server").add_argument
    add("--server", metavar="HOST:PORT", help="default: start a private server on this machine")
    add(
        "--threads",
        type=positive_int,
        metavar="N",
        help="the private server's; default: one a core",
    )
    add("--batchsize", type=positive_int, metavar="N", help="the private server's, in segments")
    add("--device", choices=["auto", "cpu"], help="the private server's; only the CPU is supported")
    add(
        "--retry-for",
        type=positive_int,
        default=300,
        metavar="SECONDS",
        help="how long to keep trying a server that is lost; default: %(default)s",
    )
    return parser


def main(argv: Sequence[str]) -> int:
    start_s = time.monotonic()
    arguments = parser().parse_intermixed_args(argv)
    if arguments.ignore_chemistry and not arguments.model:
        raise UsageError("--ignore-chemistry needs --model")
    if arguments.server and (arguments.threads or arguments.batchsize or arguments.device):
        log.warning("--threads, --batchsize and --device have no effect with --server")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from porecall.api import Basecaller
    from porecall.progress import rate, show_progress

    caller = Basecaller(
        arguments.model,
        server=arguments.server,
        threads=arguments.threads,
        batchsize=arguments.batchsize,
        ignore_chemistry=arguments.ignore_chemistry,
        retry_s=arguments.retry_for,
    )
    with caller, show_progress() as progress:
        totals = caller.call_files(
            arguments.inputs,
            arguments.output,
            summary=arguments.summary,
            emit_moves=arguments.emit_moves,
            emit=arguments.emit,
            fastq_tags=arguments.fastq_tags,
            force=arguments.force,
            progress=progress,
        )
    seconds = time.monotonic() - start_s
    for line in totals.lines():
        log.info("%s", line)
    log.info(
        "%s samples in %.1f s: %s", f"{totals.samples:,}", seconds, rate(totals.samples, seconds)
    )
    return 0 if totals.ok else _SOME_FAILED


def run() -> None:
    run_command(main)
