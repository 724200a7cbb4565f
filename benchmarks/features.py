"""What each input, format and step costs in the whole command, with the bundled model, on one core.

Times are the processor's, for the client and its server together, and the least of their rounds.
With --growth it times 10,000 short reads and 100,000 instead, by the clock.
"""

import argparse
import itertools
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from measuring import (
    BIN,
    count_samples,
    in_pieces,
    measure,
    renamed,
    repeated,
    write_blow5,
    write_pod5,
)
from porecall import read_files
from signal_files import write_fast5
from startup import cpu_seconds

MODEL = "porecall_r9.4.1@v1"
CLIENT = BIN / "basecall-client", "--force", "--model", MODEL
BARE = "--no-trim --disable-read-splitting"
SHORT_SAMPLES = 4300
CASES = {
    "POD5 to BAM, no steps": f"a.pod5 -o a.bam {BARE}",
    "Short reads": f"short.pod5 -o a.bam {BARE}",
    "One read": f"long.pod5 -o a.bam {BARE}",
    "BLOW5": f"a.blow5 -o a.bam {BARE}",
    "FAST5": f"a.fast5 -o a.bam {BARE}",
    "Single-read FAST5": f"single -o a.bam {BARE}",
    "SLOW5 text": f"a.slow5 -o a.bam {BARE}",
    "SAM with moves": f"a.pod5 -o a.sam --emit-moves {BARE}",
    "FASTQ.gz": f"a.pod5 -o a.fastq.gz {BARE}",
    "Summary and report": f"a.pod5 -o a.bam --summary a.txt --report a.html {BARE}",
    "Splitting and trimming": "a.pod5 -o a.bam",
    "Those and 96 barcodes, to a folder": "a.pod5 -o a/ --kit-name EXP-NBD196 --min-qscore 7",
    "The same on short reads": "short.pod5 -o b/ --kit-name EXP-NBD196 --min-qscore 7",
    "Alignment": f"a.pod5 -o a.bam --reference reference {BARE}",
}
PROGRAM = f"""import porecall
with porecall.Basecaller("{MODEL}") as caller:
    for outcome in caller.call(porecall.read_files("a.pod5")): pass"""


def costs(reads, rounds):
    for write, suffix in (write_pod5, "pod5"), (write_blow5, "blow5"), (write_fast5, "fast5"):
        write(Path(f"a.{suffix}"), reads)
    write_blow5(Path("a.slow5"), reads)
    Path("single").mkdir()
    for read in reads:
        write_fast5(Path("single", f"{read.read_id}.fast5"), [read], single=True)
    whole = replace(reads[0], signal=np.concatenate([read.signal for read in reads]))
    write_pod5(Path("long.pod5"), [whole])
    write_pod5(Path("short.pod5"), list(renamed(in_pieces([whole], SHORT_SAMPLES))))
    commands = {case: [*CLIENT, *words.split()] for case, words in CASES.items()}
    commands["The Python API, splitting and trimming"] = [sys.executable, "-c", PROGRAM]
    times = [[cpu_seconds(command) for command in commands.values()] for _ in range(rounds)]
    least = np.min(times, axis=0)
    print(f"{count_samples(reads):,} samples")
    for case, seconds in zip(commands, least, strict=True):
        print(f"| {case} | {seconds:.1f} | {seconds / least[0] - 1:+.0%} |")


def growth(reads):
    pieces = in_pieces(reads, SHORT_SAMPLES)
    for count in 10_000, 100_000:
        short = list(renamed(itertools.islice(itertools.cycle(pieces), count)))
        signal = write_pod5(Path(f"{count}.pod5"), short)
        run = measure([*CLIENT, signal, "-o", "a.bam"], os.sched_getaffinity(0))
        print(f"| {count:,} | {run.seconds:.1f} | {run.own_mb:.0f} MB | {run.children_mb:.0f} MB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reads", type=Path, required=True, help="R9.4.1, repeated to --samples")
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--samples", type=float, default=15e6)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--growth", action="store_true")
    given = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    found, reference = (
        repeated(list(read_files(given.reads)), given.samples),
        given.reference.resolve(),
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("reference").symlink_to(reference)
        if given.growth:
            growth(found)
        else:
            costs(found, given.rounds)
