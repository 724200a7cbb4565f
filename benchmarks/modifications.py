"""Times basecalling with and without modified bases, by the CPU time of whole commands."""

import argparse
import os
import tempfile
from pathlib import Path

import pysam

from measuring import BIN, count_samples, cpu_seconds, repeated, write_pod5
from porecall import read_files


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reads", nargs="+", help="signal, which is repeated to make up --samples")
    parser.add_argument("--modified-bases", nargs="+", default=["5mCG_5hmCG"])
    parser.add_argument("--samples", type=float, default=5e6)
    parser.add_argument("--core", type=int, default=0)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [arguments.core])
    reads = repeated(list(read_files(arguments.reads)), arguments.samples)
    with tempfile.TemporaryDirectory() as folder:
        whole, output = write_pod5(Path(folder, "whole.pod5"), reads), Path(folder, "calls.bam")

        def seconds(signal, *more):
            return cpu_seconds([BIN / "basecall-client", signal, "--force", "-o", output, *more])

        modified = "--modified-bases", *arguments.modified_bases
        seconds(write_pod5(Path(folder, "one.pod5"), reads[:1]), *modified)  # Fills Numba's cache.
        pairs = [(seconds(whole), seconds(whole, *modified)) for _ in range(arguments.runs)]
        with pysam.AlignmentFile(output, check_sq=False) as file:
            calls = [record.query_sequence for record in file]
    plain, both = map(min, zip(*pairs, strict=True))
    density = sum(bases.count("CG") for bases in calls) / sum(map(len, calls))
    print(f"Basecalling {count_samples(reads):,} samples, {density:.1%} CpG: {plain:.2f} s")
    print(f"With modified bases: {both:.2f} s, which is {both / plain - 1:.1%} more")


if __name__ == "__main__":
    main()
