"""`basecall-models export`: its arguments, which need no PyTorch."""

import argparse
from pathlib import Path

from porecall_models.extras import needs_train_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT", help="a checkpoint, or a run's folder")
    add("--name", help="the model's name (default: from its config)")
    add("-o", "--output", type=Path, metavar="MODEL.onnx", help="write here, not into the store")
    add("--dataset", type=Path, help="calibrate on this dataset, and compare int8 with PyTorch")
    add(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="model.KEY=VALUE",
        help="override the config's [model] table, as in model.beam_width=1",
    )
    add("--force", action="store_true", help="replace a model of that name")


def export(arguments: argparse.Namespace, store: Path) -> Path:
    """Write the model, and give its path."""
    with needs_train_extra():
        from porecall_export.trained import export_checkpoint

    name = [f'model.name="{arguments.name}"'] if arguments.name else []
    return export_checkpoint(
        arguments.checkpoint,
        [*arguments.set, *name],
        arguments.dataset,
        arguments.output,
        store,
        arguments.force,
    )
