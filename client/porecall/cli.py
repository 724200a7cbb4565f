"""The `basecall-client` command."""

import logging
import os
import time
from collections.abc import Sequence

from porecall.command import Parser, positive_int, run_command
from porecall.errors import UsageError

log = logging.getLogger(__name__)

_SOME_FAILED = 3
_NEEDS = {"calls": "revise", "reviser": "revise", "methylated": "revise", "reference": "methylated"}


def parser() -> Parser:
    parser = Parser(
        prog="basecall-client",
        description="Basecall nanopore signal: POD5, FAST5, SLOW5 or BLOW5.",
        epilog="Exit status: 0 all input handled; 1 stopped early, and the same command resumes; "
        "2 wrong usage, or no model fits; 3 finished, but some files or reads failed.",
    )
    parser.add_version()
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, or folders to search")

    add = parser.add_argument
    add("--watch", action="store_true", help="follow a run, or a folder of runs, as it is written")
    add(
        "--idle-timeout",
        type=positive_int,
        metavar="SECONDS",
        help="end a watch when nothing has changed for so long; default: 3 hours for one run, "
        "and never for a folder of runs",
    )

    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a name in .bam, .sam, .fastq, .fastq.gz or .fasta; a folder/; or - for stdout",
    )
    add("--summary", metavar="FILE", help="write a sequencing summary, with a row for every read")
    add("--emit-moves", action="store_true", help="add the move table, as the mv tag")
    add("--emit-sam", dest="emit", action="store_const", const="sam", help="SAM, for - or a folder")
    add("--emit-fastq", dest="emit", action="store_const", const="fastq", help="likewise FASTQ")
    add("--fastq-tags", action="store_true", help="SAM tags in FASTQ headers, for minimap2 -y")
    add("--no-trim", action="store_true", help="keep adapters and barcodes, as is always done")
    add("--force", action="store_true", help="replace output that is finished, or of another job")

    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        metavar="NAME",
        help="a full name, a shorthand such as hac@v5.0.0, or a path; default: the reads' "
        "metadata chooses",
    )
    add("--ignore-chemistry", action="store_true", help="use --model whatever the metadata says")

    add = parser.add_argument_group("revising").add_argument
    add("--revise", action="store_true", help="correct the calls from their signal")
    add(
        "--calls",
        action="append",
        metavar="FILE",
        help="revise these: FASTQ, FASTA, SAM, BAM, FAST5, or a folder of them; may be repeated",
    )
    add("--reviser", metavar="NAME", help="default: the chemistry chooses")
    add(
        "--methylated",
        action="append",
        metavar="SITES",
        help="for a reviser that takes them: dam, dcm, cpg, a motif such as GATC:1, or a BED file; "
        "may be repeated",
    )
    add("--reference", metavar="FASTA", help="the genome that a BED file is of")

    add = parser.add_argument_group("server").add_argument
    add("--server", metavar="HOST:PORT", help="default: start a private server on this machine")
    add(
        "--access",
        metavar="FILE",
        help="the server's access file; default: $PORECALL_ACCESS, or your own",
    )
    add("--insecure", action="store_true", help="talk to another machine without TLS or a token")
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
    for option, needed in _NEEDS.items():
        if vars(arguments)[option] is not None and not vars(arguments)[needed]:
            raise UsageError(f"--{option} needs --{needed}")
    if arguments.idle_timeout and not arguments.watch:
        raise UsageError("--idle-timeout needs --watch")
    if arguments.server and (arguments.threads or arguments.batchsize or arguments.device):
        log.warning("--threads, --batchsize and --device have no effect with --server")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from porecall.api import Basecaller
    from porecall.progress import show_progress
    from porecall.revising.reviser import Revise

    calls, methylated = arguments.calls or (), arguments.methylated or ()
    revise = Revise(calls, arguments.reviser, methylated, arguments.reference)
    caller = Basecaller(
        arguments.model,
        server=arguments.server,
        access=arguments.access,
        insecure=arguments.insecure,
        threads=arguments.threads,
        batchsize=arguments.batchsize,
        device=arguments.device,
        ignore_chemistry=arguments.ignore_chemistry,
        retry_s=arguments.retry_for,
    )
    with caller, show_progress(start_s) as progress:
        totals = caller.call_files(
            arguments.inputs,
            arguments.output,
            summary=arguments.summary,
            emit_moves=arguments.emit_moves,
            emit=arguments.emit,
            fastq_tags=arguments.fastq_tags,
            force=arguments.force,
            watch=arguments.watch,
            idle_s=arguments.idle_timeout,
            progress=progress,
            revise=revise if arguments.revise else None,
        )
    for line in totals.lines():
        log.info("%s", line)
    return 0 if totals.ok else _SOME_FAILED


def run() -> None:
    run_command(main)
