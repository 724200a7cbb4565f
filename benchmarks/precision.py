"""Scores a model's calls in int8 and in fp32, at one or more lengths of segment."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from msgspec import structs

from measuring import BIN
from porecall_models.evaluation.evaluate import evaluate_calls
from porecall_server.model_file import read_model, write_model


def import_into(folder, model):
    subprocess.run([BIN / "basecall-models", "import", model, "--models", folder], check=True)
    return read_model(folder / f"{model.name}.onnx")


def variant(path, file, **changes):
    """Write the model with another card, whatever the import's check found."""
    write_model(path, file.network, structs.replace(file.card, **changes))
    return path


def compare(given, folder):
    file, calls = import_into(folder, given.model), folder / "calls.fastq"
    print("| Segment | Precision | Reads mapped | Median | Pooled identity | Matched bases |")
    print("|---" * 6 + "|")
    for samples in given.segments or [file.card.segment_samples]:
        for precision in ("fp32", "int8"):
            model = variant(
                folder / "variant.onnx", file, segment_samples=samples, precision=precision
            )
            flags = (
                "--model",
                model,
                "--no-trim",
                "--disable-read-splitting",
                "--force",
                "-o",
                calls,
            )
            command = [BIN / "basecall-client", given.reads, *flags]
            subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
            scored = evaluate_calls(calls, given.reference)
            print(
                f"| {samples:,} | {precision} | {scored.totals.mapped_reads} "
                f"| {scored.accuracy.median_mapped_identity_percent:.2f}% "
                f"| {scored.accuracy.pooled_identity_percent:.2f}% "
                f"| {scored.totals.matched_bases:,} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a Dorado model's folder")
    parser.add_argument("--reads", type=Path, required=True)
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--segments", type=int, nargs="+", help="in samples; default: the card's")
    with tempfile.TemporaryDirectory() as scratch:
        compare(parser.parse_args(), Path(scratch))
