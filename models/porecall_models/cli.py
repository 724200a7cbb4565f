"""basecall-train: prepares datasets, trains networks, and simulates reads."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from porecall.command import Parser, positive_int, run_command
from porecall.errors import UsageError
from porecall.list_options import NO_SIGN, NOT_A_SETTING, parse_with_lists
from porecall_models import simulate
from porecall_models.extras import needs_train_extra

_SOME_FILES_FAILED = 3
_REVISERS_ONLY = "calls", "model", "stand_in", "partner", "methylated"
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_LISTS = {
    "--set": NOT_A_SETTING,
    "--reference": r"\.(pod5|fast5|[sb]low5|tar|tar\.gz|tgz)$|[/\\]$",
    "--calls": r"\.(pod5|[sb]low5)$",
    **dict.fromkeys(("--hold-out", "--model", "--teacher", "--partner", "--methylated"), NO_SIGN),
}


def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    with needs_train_extra():
        return int(arguments.handler(arguments) or 0)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(
        prog="basecall-train",
        description="Train basecalling models. With no command, train is meant.",
    )
    parser.add_version()
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_prepare(commands.add_parser("prepare", help="label signal, and write a dataset"))
    _add_train(commands.add_parser("train", help="train a network on a dataset, or resume"))
    _add_average(commands.add_parser("average", help="average the weights of checkpoints"))
    simulate.add_command(commands)
    named = not argv or argv[0] in (*commands.choices, "-h", "--help", "--version")
    return parse_with_lists(parser.parse_args, argv if named else ["train", *argv], _LISTS)


def _add_prepare(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=_prepare)
    parser.description = (
        "Call each read, map the call, align the reference to the signal, and keep the stretches "
        "that fit. By default the calls come from the model that fits the reads."
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="signal files, or folders of them")
    add("-o", "--output", type=Path, required=True, metavar="DATASET")
    add("--reference", type=Path, required=True, metavar="FASTA", **_SEVERAL)
    caller = parser.add_mutually_exclusive_group().add_argument
    caller("--model", help="call with this model, by name or path")
    caller("--checkpoint", type=Path, help="call with this checkpoint")
    caller("--calls", type=Path, metavar="FILE", help="use these existing calls", **_SEVERAL)
    add("--levels", type=Path, metavar="TABLE", help="k-mers and levels (default: for R9.4.1)")
    add("--chemistry", help="the reads' chemistry, whatever their files say")
    add(
        "--split",
        type=str.lower,
        choices=("run", "read", "contig"),
        default="run",
        help="what is held out whole for validation (default: run)",
    )
    add(
        "--hold-out",
        metavar="NAME",
        help="the runs, reads or contigs to hold out, or files that hold them",
        **_SEVERAL,
    )
    add(
        "--validation-share",
        type=float,
        default=0.05,
        metavar="SHARE",
        help="otherwise, about how much to hold out at random (default: 0.05)",
    )
    add("--seed", type=int, default=0, help="seeds that choice")
    add("--force", action="store_true", help="overwrite DATASET")


def _prepare(arguments: argparse.Namespace) -> int:
    from porecall.chemistry import CHEMISTRIES
    from porecall.readers import find_files
    from porecall_models import drafts
    from porecall_models.dataset import write_dataset
    from porecall_models.kmers import LevelTable
    from porecall_models.output_files import new_files
    from porecall_models.prepare import Drafter, Split, prepare_dataset
    from porecall_models.simulate.pore import bundled_pore

    if not 0 <= arguments.validation_share < 1:
        raise UsageError("--validation-share must be at least 0, and below 1")
    chemistry = arguments.chemistry and arguments.chemistry.lower()
    if chemistry not in (None, *(known := [one.name for one in CHEMISTRIES])):
        raise UsageError(f"unknown chemistry {chemistry!r}; choose from {', '.join(known)}")
    drafter: Drafter = partial(drafts.from_model, arguments.model)
    if arguments.calls:
        drafter = partial(drafts.from_files, arguments.calls)
    elif arguments.checkpoint:
        drafter = partial(drafts.from_checkpoint, arguments.checkpoint)
    table = (
        LevelTable.read(arguments.levels)
        if arguments.levels
        else LevelTable.standardised(bundled_pore().tables[0])
    )
    split = Split(arguments.split, arguments.hold_out, arguments.validation_share, arguments.seed)
    files = find_files(arguments.inputs)
    references, output = arguments.reference, arguments.output
    inputs = [*files, *references, *arguments.calls]
    with new_files([output], inputs=inputs, force=arguments.force) as unfinished:
        dataset, bad_files = prepare_dataset(files, references, drafter, table, split, chemistry)
        write_dataset(unfinished[output], dataset)
    return _SOME_FILES_FAILED if bad_files else 0


def _add_train(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=_train)
    parser.description = "Train a network. The same command resumes a run that was stopped."
    add = parser.add_argument
    add("dataset", type=Path, metavar="DATASET", help="from basecall-train prepare")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="for checkpoints")
    add("--config", default="small", help="a TOML file, or a bundled config (default: small)")
    add(
        "--set",
        metavar="TABLE.KEY=VALUE",
        help="override the config, as in training.steps=500",
        **_SEVERAL,
    )
    add("--seed", type=int, help="short for --set training.seed=SEED")
    add("--init", type=Path, metavar="CHECKPOINT", help="fine-tune, starting from these weights")
    add("--teacher", type=Path, metavar="CHECKPOINT", help="learn from these too", **_SEVERAL)
    add("--stop-at", type=positive_int, metavar="STEP", help="stop early, ready to resume")
    add("--device", default="auto", type=str.lower, help="auto, cpu, cuda or cuda:N")
    add("--threads", type=positive_int, default=1, metavar="N", help="CPU threads (default: 1)")
    add = parser.add_argument_group("the calls that a reviser learns from").add_argument
    add("--calls", type=Path, metavar="FILE", help="other callers' calls", **_SEVERAL)
    add("--model", help="by name or path; the first is our own (default: bundled)", **_SEVERAL)
    add("--stand-in", metavar="MODEL", help="an early model, to call the training reads for ours")
    add(
        "--partner",
        type=Path,
        metavar="CHECKPOINT",
        help="a twin of --init, to average",
        **_SEVERAL,
    )
    add("--methylated", metavar="SITES", help="dam, dcm, motifs or BED files", **_SEVERAL)
    add("--reference", type=Path, metavar="FASTA", help="the genome that a BED file is of")


def _train(arguments: argparse.Namespace) -> int:
    from porecall_models.config import ReviserConfig, read_config
    from porecall_models.dataset import read_dataset

    seed = [] if arguments.seed is None else [f"training.seed={arguments.seed}"]
    config = read_config(arguments.config, arguments.set + seed)
    dataset = read_dataset(arguments.dataset)
    if not dataset.training:
        raise UsageError("the dataset is empty: it has nothing to train on")

    from porecall_models.devices import open_device
    from porecall_models.train import Basecalling, Course, train

    device = open_device(arguments.device, arguments.threads)
    initial = arguments.init
    course: Course
    if isinstance(config.network, ReviserConfig):
        if arguments.teacher:
            raise UsageError("--teacher is for a basecaller's config")
        from porecall.revising.sites import Sites
        from porecall_models.revising.courses import plan_course
        from porecall_models.revising.pairs import Sources

        sites = Sites(arguments.methylated, arguments.reference) if arguments.methylated else None
        sources = Sources(arguments.model, arguments.calls, sites, arguments.stand_in)
        config, course = plan_course(config, dataset, sources, initial, arguments.partner)
        initial = None
    elif given := next((name for name in _REVISERS_ONLY if getattr(arguments, name)), ""):
        raise UsageError(f"--{given.replace('_', '-')} is for a reviser's config")
    else:
        course = Basecalling(config, dataset, device, arguments.teacher)
    train(config, dataset, arguments.output, device, initial, arguments.stop_at, course)
    return 0


def _add_average(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=_average)
    parser.description = "Average checkpoints from one run, which often beats each of them."
    parser.add_argument("checkpoints", type=Path, nargs="+", metavar="CHECKPOINT")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="CHECKPOINT")
    parser.add_argument("--force", action="store_true", help="overwrite the output")


def _average(arguments: argparse.Namespace) -> int:
    from porecall_models.checkpoint import average_checkpoints, write_checkpoint
    from porecall_models.output_files import new_files

    inputs, output = arguments.checkpoints, arguments.output
    with new_files([output], inputs=inputs, force=arguments.force) as unfinished:
        write_checkpoint(unfinished[output], average_checkpoints(inputs))
    return 0


def run() -> None:
    run_command(main)


if __name__ == "__main__":
    run()
