"""What each format and step adds to the whole command, with the bundled model, on one core.

    python benchmarks/features.py --reads R9_READS --reference FASTA [--only NAME...]

Times are the processor's, for the client and its server together, so that other work on the machine
matters little. Each is the least of its rounds.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import BIN, count_samples, in_pieces, renamed, repeated, write_blow5, write_pod5
from porecall import read_files
from signal_files import write_fast5

BARE = "--no-trim", "--disable-read-splitting"
SHORT_SAMPLES = 4300


def processor_s(command, folder):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_up(folder, rounds=5):
    """By the clock, since the client and its server wait for each other."""
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "--help": [BIN / "basecall-client", "--help"],
        "one read": [BIN / "basecall-client", "one.pod5", "-o", "one.bam", "--force"],
    }
    least = dict.fromkeys(commands, float("inf"))
    for _ in range(rounds):
        for name, command in commands.items():
            start_s = time.monotonic()
            processor_s(command, folder)
            least[name] = min(least[name], time.monotonic() - start_s)
    for name, seconds in least.items():
        print(f"{name:24} {seconds:6.2f} s  {seconds / least['import torch']:.2f} x import torch")


def cases(reference):
    """Each one's input, output and options."""
    return {
        "bare": ("a.pod5", "a.bam", *BARE),
        "short reads": ("short.pod5", "a.bam", *BARE),
        "short reads, all steps": (
            "short.pod5",
            "b/",
            "--kit-name",
            "EXP-NBD196",
            "--report",
            "a.html",
        ),
        "BLOW5": ("a.blow5", "a.bam", *BARE),
        "FAST5": ("a.fast5", "a.bam", *BARE),
        "SAM with moves": ("a.pod5", "a.sam", "--emit-moves", *BARE),
        "FASTQ.gz": ("a.pod5", "a.fastq.gz", *BARE),
        "split and trim": ("a.pod5", "a.bam"),
        "96 barcodes, folder": ("a.pod5", "a/", "--kit-name", "EXP-NBD196", "--min-qscore", 7),
        "summary and report": (
            "a.pod5",
            "a.bam",
            "--summary",
            "a.txt",
            "--report",
            "a.html",
            *BARE,
        ),
        "alignment": ("a.pod5", "a.bam", "--reference", reference, *BARE),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reads", type=Path, required=True)
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--samples", type=float, default=20e6)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", nargs="+", help="names of cases, or start-up")
    given = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    reads = repeated(list(read_files(given.reads)), given.samples)
    short = list(renamed(in_pieces(reads, SHORT_SAMPLES)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pod5(folder / "one.pod5", [min(reads, key=lambda r: abs(len(r.signal) - 40_000))])
        if not given.only or "start-up" in given.only:
            start_up(folder)
        chosen = {
            k: v
            for k, v in cases(given.reference.resolve()).items()
            if not given.only or k in given.only
        }
        for write, suffix in (write_pod5, "pod5"), (write_blow5, "blow5"), (write_fast5, "fast5"):
            write(folder / f"a.{suffix}", reads)
        write_pod5(folder / "short.pod5", short)
        rates = dict.fromkeys(chosen, 0.0)
        for _ in range(given.rounds):
            for case, (source, output, *options) in chosen.items():
                model = "--model", "porecall_r9.4.1@v1"
                command = [
                    BIN / "basecall-client",
                    source,
                    "-o",
                    output,
                    "--force",
                    *model,
                    *options,
                ]
                samples = count_samples(short if source == "short.pod5" else reads)
                rates[case] = max(rates[case], samples / processor_s(command, folder))
        for case, rate in rates.items():
            added = f"{rates['bare'] / rate - 1:+.0%}" if "bare" in rates else ""
            print(f"{case:24} {rate / 1e3:6.0f} k samples/s  {added}")


if __name__ == "__main__":
    main()
