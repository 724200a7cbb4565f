"""The `basecall-client` command."""

import argparse
import logging
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from porecall.command import Parser, positive_int, run_command
from porecall.errors import UsageError
from porecall.list_options import parse_with_lists

if TYPE_CHECKING:
    from porecall.steps.chain import Steps
    from porecall.totals import Totals

log = logging.getLogger(__name__)

_SOME_FAILED = 3
_LISTS = {"--modified-bases": r"[/\\]|\.([a-z]+5|tar|t?gz)$"}
_NO_OUTPUT = "name an output with -o (see basecall-client --help)"
_NEEDS = {
    "calls": "revise",
    "reviser": "revise",
    "methylated": "revise",
    "idle_timeout": "watch",
    "ignore_chemistry": "model",
}
_NEED_SIGNAL = "model", "revise", "watch", "emit_moves"


def parser() -> Parser:
    parser = Parser(
        prog="basecall-client",
        description="Basecall nanopore signal: POD5, FAST5, SLOW5 or BLOW5. Trimming, barcodes, "
        "alignment and the report also work on BAM, SAM or FASTQ.",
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

    add("-r", "--recursive", action="store_true", help="as in Dorado, and always done")
    add("-l", "--read-ids", metavar="FILE", help="take only the reads that it lists")
    add("-n", "--max-reads", type=positive_int, metavar="N", help="take only the first N reads")
    add("--shard", metavar="I/N", help="take the I-th of N shares of the reads, with I from 0")

    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="a name in .bam, .sam, .fastq, .fastq.gz or .fasta; a folder/; or - for stdout",
    )
    add("--summary", metavar="FILE", help="write a sequencing summary, with a row for every read")
    add("--report", metavar="FILE.html", help="write a page with plots of the run")
    add("--emit-moves", action="store_true", help="add the move table, as the mv tag")
    add("--emit-sam", dest="emit", action="store_const", const="sam", help="SAM, for - or a folder")
    add("--emit-fastq", dest="emit", action="store_const", const="fastq", help="likewise FASTQ")
    add("--fastq-tags", action="store_true", help="SAM tags in FASTQ headers, for minimap2 -y")
    add("--force", action="store_true", help="replace output that is finished, or of another job")

    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        metavar="NAME",
        help="a full name, a shorthand such as hac@v5.0.0, or a path; default: the reads' "
        "metadata chooses",
    )
    add("--ignore-chemistry", action="store_true", help="use --model whatever the metadata says")
    add(
        "--modified-bases",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="also call these, such as 5mCG_5hmCG or 6mA",
    )

    add = parser.add_argument_group("steps").add_argument
    add("--no-trim", action="store_true", help="keep adapters, primers and barcodes")
    add("--disable-read-splitting", action="store_true", help="keep concatemers whole")
    add("--kit-name", metavar="KIT", help="sort reads by the barcodes of a kit: SQK-NBD114-24, say")
    add("--barcode-sequences", metavar="FASTA", help="sort reads by barcodes of your own")
    add("--barcode-both-ends", action="store_true", help="ask for the barcode at both ends")
    add("--sample-sheet", metavar="FILE", help="MinKNOW's: the barcodes in use, and their aliases")
    add("--min-qscore", type=float, default=0, metavar="Q", help="filter calls of lower quality")
    add("--reference", metavar="FASTA", help="align to it, or to a minimap2 index")
    add(
        "--mm2-opts", default="", metavar="'OPTIONS'", help="minimap2's -x, -k, -w, -N, --secondary"
    )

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
        help="for a reviser that takes them: dam, dcm, cpg, a motif such as GATC:1, or a BED file "
        "of sites in --reference; may be repeated",
    )

    add = parser.add_argument_group("server").add_argument
    add(
        "--server",
        metavar="HOST:PORT",
        help="or several, with commas; default: start a private server on this machine",
    )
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
    add("--device", metavar="D", help="the private server's: auto, cpu, cuda or cuda:0,1")
    add(
        "--retry-for",
        type=positive_int,
        default=300,
        metavar="SECONDS",
        help="how long to keep trying a server that is lost; default: %(default)s",
    )
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    # argparse would take a value such as "-xsplice" for an option.
    words = iter(argv)
    joined = [f"{word}={next(words, '')}" if word == "--mm2-opts" else word for word in words]
    arguments = parse_with_lists(parser().parse_intermixed_args, joined, _LISTS)
    for option, needed in _NEEDS.items():
        if vars(arguments)[option] not in (None, False) and not vars(arguments)[needed]:
            raise UsageError(f"{_flag(option)} needs {_flag(needed)}")
    if arguments.output is None and not (arguments.report or arguments.summary):
        raise UsageError(_NO_OUTPUT)
    if arguments.server and (arguments.threads or arguments.batchsize or arguments.device):
        log.warning("--threads, --batchsize and --device have no effect with --server")
    return arguments


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def main(argv: Sequence[str]) -> int:
    start_s = time.monotonic()
    arguments = _parse(argv)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from porecall.progress import show_progress
    from porecall.steps.chain import Steps
    from porecall.steps.selection import Selection

    steps = Steps(
        trim=not arguments.no_trim,
        split=not arguments.disable_read_splitting,
        kit_name=arguments.kit_name,
        barcode_both_ends=arguments.barcode_both_ends,
        barcode_sequences=arguments.barcode_sequences,
        sample_sheet=arguments.sample_sheet,
        modified_bases=arguments.modified_bases or (),
        min_qscore=arguments.min_qscore,
        reference=arguments.reference,
        mm2_opts=arguments.mm2_opts,
    )
    select = Selection(arguments.shard, arguments.read_ids, arguments.max_reads)
    names = "output", "summary", "report", "emit", "fastq_tags", "force"
    options = {name: vars(arguments)[name] for name in names} | {"steps": steps, "select": select}
    with show_progress(start_s) as progress:
        job = _process_calls if _is_of_calls(arguments, steps) else _basecall
        totals = job(arguments, options | {"progress": progress})
    for line in totals.lines():
        log.info("%s", line)
    return 0 if totals.ok else _SOME_FAILED


def _is_of_calls(arguments: argparse.Namespace, steps: "Steps") -> bool:
    from porecall.existing import find_call_inputs
    from porecall.readers.finding import as_paths

    paths = as_paths(arguments.inputs)
    if not all(path.is_dir() for path in paths):
        return bool(find_call_inputs(paths))
    if arguments.watch or not (found := find_call_inputs(paths)):
        return False
    # A folder that has lost its signal is a mistake, unless the job could be meant for calls.
    asks = steps.finds_barcodes, steps.reference, steps.min_qscore, arguments.report
    if not (any(asks) or arguments.output is None):
        raise UsageError(
            f"no POD5, FAST5, SLOW5 or BLOW5 file in {', '.join(arguments.inputs)}; to take "
            f"calls as input, name them, as in {found[0]}"
        )
    return True


def _process_calls(arguments: argparse.Namespace, options: dict[str, Any]) -> "Totals":
    from porecall.api import process_calls

    for option in _NEED_SIGNAL:
        if vars(arguments)[option]:
            raise UsageError(f"{_flag(option)} needs signal, and the input holds calls")
    return process_calls(arguments.inputs, **options)


def _basecall(arguments: argparse.Namespace, options: dict[str, Any]) -> "Totals":
    from porecall.api import Basecaller
    from porecall.revising.reviser import Revise

    if arguments.output is None:
        raise UsageError(_NO_OUTPUT)
    calls, methylated = arguments.calls or (), arguments.methylated or ()
    revise = Revise(
        calls, arguments.reviser, methylated, arguments.reference if methylated else None
    )
    with Basecaller(
        arguments.model,
        server=arguments.server,
        access=arguments.access,
        insecure=arguments.insecure,
        threads=arguments.threads,
        batchsize=arguments.batchsize,
        device=arguments.device,
        ignore_chemistry=arguments.ignore_chemistry,
        retry_s=arguments.retry_for,
    ) as caller:
        return caller.call_files(
            arguments.inputs,
            emit_moves=arguments.emit_moves,
            watch=arguments.watch,
            idle_s=arguments.idle_timeout,
            revise=revise if arguments.revise else None,
            **options,
        )


def run() -> None:
    run_command(main)
