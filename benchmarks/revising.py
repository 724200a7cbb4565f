"""Times revising against basecalling, as whole commands on one core."""

import argparse
import tempfile
from pathlib import Path

from measuring import BIN, count_samples, measure, repeated, write_pod5
from porecall import read_files

RAW = "--no-trim", "--disable-read-splitting"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reads", help="R9.4.1 signal, which is repeated to make up --samples")
    parser.add_argument("--samples", type=float, default=20e6)
    parser.add_argument("--core", type=int, default=0)
    parser.add_argument("--reviser", default="default")
    arguments = parser.parse_args()
    reads = repeated(list(read_files(arguments.reads)), arguments.samples)
    with tempfile.TemporaryDirectory() as folder:
        whole = write_pod5(Path(folder, "whole.pod5"), reads)

        def seconds(signal, output, *more):
            command = [BIN / "basecall-client", signal, "-o", Path(folder, output), *RAW, *more]
            return measure(command, [arguments.core]).seconds

        revise = "--revise", "--reviser", arguments.reviser
        # Fills Numba's cache.
        seconds(write_pod5(Path(folder, "one.pod5"), reads[:1]), "one.fastq", *revise)
        calling = seconds(whole, "calls.fastq")
        both = seconds(whole, "revised.fastq", *revise)
        # Unlike our own calls, these are heard as a witness of their own.
        existing = seconds(whole, "again.fastq", *revise, "--calls", Path(folder, "revised.fastq"))
    print(f"Basecalling {count_samples(reads):,} samples: {calling:.1f} s")
    print(f"With --revise: {both:.1f} s, of which revising is {both / calling - 1:.2f} times that")
    print(f"With --revise --calls: {existing:.1f} s, {existing / calling:.2f} times in all")


if __name__ == "__main__":
    main()
