"""`basecall-train simulate`, and `basecall-train fit-levels`, which makes its level table."""

import argparse
import logging
from pathlib import Path
from typing import Any

from porecall.command import positive_int
from porecall.errors import UsageError
from porecall_models.output_files import new_files

log = logging.getLogger(__name__)

_LIMITS = {"genome_bases": 1_000_000_000, "mean_bases": 2_000_000, "runs": 10_000}


def add_command(subparsers: "argparse._SubParsersAction[Any]") -> None:
    about = "simulate R9.4.1 reads of a random or a given genome"
    parser = subparsers.add_parser("simulate", help=about, description=about)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="READS.pod5", help="the file to write")
    genome = parser.add_mutually_exclusive_group()
    genome.add_argument(
        "--reference",
        type=Path,
        metavar="FASTA",
        help="the genome to read (default: a random one, written to READS.reference.fasta)",
    )
    genome.add_argument(
        "--genome-bases",
        type=positive_int,
        default=100_000,
        metavar="N",
        help="the random genome's length (default: %(default)s)",
    )
    for flag, default, meaning in (
        ("--reads", 100, "how many reads"),
        ("--mean-bases", 4000, "their mean length"),
        ("--runs", 1, "how many runs they come from"),
    ):
        add(flag, type=positive_int, default=default, metavar="N", help=f"{meaning} ({default})")
    add("--seed", type=_seed, default=0, metavar="N", help="the same seed gives the same reads")
    add("--truth", type=Path, metavar="FASTA", help="also write each read's true sequence")
    add("--levels", type=Path, metavar="JSON", help="a table from fit-levels (default: bundled)")
    add("--force", action="store_true", help="replace files that exist")
    parser.set_defaults(handler=_simulate)

    about = "fit the simulator's level table to a dataset"
    parser = subparsers.add_parser("fit-levels", help=about, description=about)
    add = parser.add_argument
    add("dataset", type=Path, help="a dataset from basecall-train prepare")
    add("-o", "--output", type=Path, required=True, metavar="JSON", help="the file to write")
    add("--force", action="store_true", help="replace the file if it exists")
    parser.set_defaults(handler=_fit_levels)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, zero or more")
    return int(text)


def _simulate(arguments: argparse.Namespace) -> int:
    from porecall.readers.sequence_files import read_reference
    from porecall_models.simulate.files import write_genome, write_reads
    from porecall_models.simulate.pore import load_pore
    from porecall_models.simulate.reads import random_genome, simulate_reads

    output, reference, truth = arguments.output, arguments.reference, arguments.truth
    if output.suffix.lower() != ".pod5":
        raise UsageError(f"the output's name must end in .pod5, unlike {output}")
    for name, limit in _LIMITS.items():
        if getattr(arguments, name) > limit:
            raise UsageError(f"--{name.replace('_', '-')} can be at most {limit:,}")
    genome_path = None if reference else output.with_suffix(".reference.fasta")
    outputs = [path for path in (genome_path, truth, output) if path]
    inputs = [path for path in (reference, arguments.levels) if path]
    with new_files(outputs, inputs=inputs, force=arguments.force) as unfinished:
        if genome_path:
            genome = random_genome(arguments.genome_bases, arguments.seed)
            write_genome(unfinished[genome_path], genome)
        else:
            genome = {contig.name: contig.bases for contig in read_reference(reference)}
        reads = simulate_reads(
            genome,
            arguments.reads,
            mean_bases=arguments.mean_bases,
            runs=arguments.runs,
            seed=arguments.seed,
            pore=load_pore(arguments.levels) if arguments.levels else None,
        )
        samples = write_reads(unfinished[output], reads, unfinished.get(truth))
    log.info(
        "wrote %s simulated reads (%s samples) of %s to %s",
        f"{arguments.reads:,}",
        f"{samples:,}",
        reference or genome_path,
        output,
    )
    return 0


def _fit_levels(arguments: argparse.Namespace) -> int:
    import msgspec

    from porecall_models.dataset import read_dataset
    from porecall_models.simulate.fit import fit_pore

    output = arguments.output
    with new_files([output], inputs=[arguments.dataset], force=arguments.force) as unfinished:
        dataset = read_dataset(arguments.dataset)
        stretches = [*dataset.training, *dataset.validation]
        bases = sum(len(stretch.bases) for stretch in stretches)
        reads = len({stretch.source.read_id for stretch in stretches})
        origin = f"fitted by porecall to {bases:,} bases of {reads:,} {dataset.chemistry} reads"
        unfinished[output].write_bytes(msgspec.json.encode(fit_pore(stretches, origin)) + b"\n")
    log.info("wrote %s, %s", output, origin)
    return 0
