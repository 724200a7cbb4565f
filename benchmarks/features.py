"""What each format and step adds to the whole command, with the bundled model, on one core.

    python benchmarks/features.py --reads R9_READS --reference FASTA [--only NAME...]

Times are the processor's, for the client and its server together, so that other work on the machine
matters little. Each is the least of its rounds.
"""

import argparse
import os
import tempfile
from pathlib import Path

from measuring import BIN, count_samples, in_pieces, renamed, repeated, write_blow5, write_pod5
from porecall import read_files
from signal_files import write_fast5
from startup import cpu_seconds

BARE = "--no-trim", "--disable-read-splitting"
SHORT_SAMPLES = 4300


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
    parser.add_argument("--only", nargs="+", help="names of cases")
    given = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    reads = repeated(list(read_files(given.reads)), given.samples)
    reference = given.reference.resolve()
    short = list(renamed(in_pieces(reads, SHORT_SAMPLES)))
    with tempfile.TemporaryDirectory() as name:
        os.chdir(folder := Path(name))
        chosen = {k: v for k, v in cases(reference).items() if not given.only or k in given.only}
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
                rates[case] = max(rates[case], samples / cpu_seconds(command))
        for case, rate in rates.items():
            added = f"{rates['bare'] / rate - 1:+.0%}" if "bare" in rates else ""
            print(f"{case:24} {rate / 1e3:6.0f} k samples/s  {added}")


if __name__ == "__main__":
    main()
