"""Times whole runs of porecall and of slorado in turn, on the same BLOW5 file and cores."""

import argparse
import itertools
import shutil
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from measuring import BIN, count_samples, measure, repeated, write_blow5
from porecall import read_files
from porecall_models.evaluation.evaluate import evaluate_calls
from precision import import_into, variant


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--slorado", type=Path, required=True, help="the slorado program")
    add("--model", type=Path, required=True, help="a Dorado model's folder")
    add("--reads", type=Path, required=True, help="a signal file, repeated to reach --samples")
    add("--reference", type=Path, help="without it, identity is against slorado's calls")
    add("--samples", type=float, default=21e6)
    add("--also", action="append", default=[], help="another model for porecall, by name")
    add("--cores", type=int, nargs="+", default=[0])
    add("--rounds", type=int, default=2)
    add("--precisions", nargs="+", choices=["int8", "fp32"], help="default: the import's choice")
    add("--chunk", type=int, default=10_000, help="slorado's; a transformer needs a multiple of 12")
    add("--batch-sizes", type=int, nargs="+", default=[4, 8, 16, 32], help="to try for slorado")
    return parser.parse_args()


def peer_model(model, folder):
    """slorado would scale signal for an R9 model by quantiles, which that model does not expect."""
    copy = shutil.copytree(model, folder / model.name, copy_function=shutil.copyfile)
    if model.name.startswith("dna_r9"):
        with (copy / "config.toml").open("a") as config:
            config.write('\n[scaling]\nstrategy = "med_mad"\n')
    copy.chmod(0o755)
    return copy


def first_copy(calls, count):
    """Keep the calls of the first copy of the reads, whose ids are the lowest."""
    lines = calls.read_text().splitlines(keepends=True)
    records = sorted("".join(lines[at : at + 4]) for at in range(0, len(lines), 4))
    calls.write_text("".join(records[:count]))
    fasta = (">{}\n{}\n".format(*record[1:].splitlines()) for record in records[:count])
    calls.with_suffix(".fasta").write_text("".join(fasta))
    return len(records)


def compare(given, folder):
    reads = list(read_files(given.reads))
    copies = repeated(reads, given.samples)
    signal, samples = write_blow5(folder / "reads.blow5", copies), count_samples(copies)
    first = itertools.accumulate(len(read.signal) for read in copies)
    sample = copies[: 1 + sum(total < samples / 40 for total in first)]
    sample = [replace(read, signal=read.signal[: samples // 40]) for read in sample]
    trial = write_blow5(folder / "trial.blow5", sample)
    model, threads = peer_model(given.model, folder), len(given.cores)
    file = import_into(folder, given.model)

    def slorado(signal, calls, batch):
        flags = "-x", "cpu", "-t", threads, "-C", batch, "-c", given.chunk, "-o", calls
        return measure([given.slorado, "basecaller", *flags, model, signal], given.cores)

    def porecall(signal, calls, name):
        flags = "--model", name, "--no-trim", "--disable-read-splitting", "--force", "-o", calls
        return measure([BIN / "basecall-client", signal, *flags], given.cores)

    spare = folder / "trial.fastq"
    trials = {size: slorado(trial, spare, size).seconds for size in given.batch_sizes}
    print(
        "slorado's seconds on a trial, by batch size:", {k: round(s, 1) for k, s in trials.items()}
    )
    batch = min(trials, key=trials.get)
    callers = {
        f"slorado, batch {batch}": (slorado, batch),
        **{
            f"porecall, {each}": (porecall, variant(folder / f"{each}.onnx", file, precision=each))
            for each in given.precisions or [file.card.precision]
        },
        **{f"porecall, {name}": (porecall, name) for name in given.also},
    }
    for run, setting in list(callers.values())[1:]:
        run(trial, spare, setting)  # Fills Numba's cache.
    calls = {name: folder / f"{index}.fastq" for index, name in enumerate(callers)}
    results = {name: [] for name in callers}
    for _ in range(given.rounds):
        for name, (run, setting) in callers.items():
            results[name].append(run(signal, calls[name], setting))

    print(f"\n{len(copies):,} reads, {samples:,} samples, cores {given.cores}\n")
    print("| Caller | Seconds | Samples/s | Ratio | Peak MB | Reads | Identity | Matched bases |")
    print("|---" * 8 + "|")
    seconds = {name: statistics.median(m.seconds for m in runs) for name, runs in results.items()}
    peer = next(iter(callers))
    for name, runs in results.items():
        written = first_copy(calls[name], len(reads))
        scored = evaluate_calls(calls[name], given.reference or calls[peer].with_suffix(".fasta"))
        print(
            f"| {name} | {seconds[name]:.1f} | {samples / seconds[name]:,.0f} "
            f"| {seconds[peer] / seconds[name]:.2f} "
            f"| {max(m.own_mb + m.children_mb for m in runs):.0f} | {written:,} "
            f"| {scored.accuracy.median_identity_percent:.2f}% | {scored.totals.matched_bases:,} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(arguments(), Path(scratch))
