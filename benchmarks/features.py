"""What each input, format and step costs in the whole command, with the bundled model, on one core.

Times are the processor's. A shared machine's speed drifts by more than most cases add, and the
server's work is the same in all, so each run's whole time is taken in units of its server's.

The reads are short, so that what is spent on each weighs most. With --growth it times 10,000 of
them and 100,000 instead, by the clock.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from measuring import (
    BIN,
    in_pieces,
    measure,
    renamed,
    write_blow5,
    write_pod5,
)
from porecall import read_files
from real_fast5 import write_like
from signal_files import write_fast5

MODEL = "porecall_r9.4.1@v2"
CLIENT = BIN / "basecall-client", "--force", "--model", MODEL
BARE = "--no-trim --disable-read-splitting"
SHORT_SAMPLES = 4300
#: In these the server's work differs too.
LENGTHS = {"The same samples in long reads": "long.pod5", "The same in one read": "one.pod5"}
INPUTS = {
    "POD5 to BAM, no steps": "a.pod5",
    **LENGTHS,
    "BLOW5": "a.blow5",
    "SLOW5 text": "a.slow5",
    "Multi-read FAST5, VBZ": "a.fast5",
    "Single-read FAST5, gzip": "gzip",
    "Single-read FAST5, VBZ": "vbz",
    "Single-read FAST5, gzip, in a tar": "gzip.tar",
    "Single-read FAST5, gzip, in a tar.gz": "gzip.tar.gz",
}
CASES = {case: f"{name} -o a.bam {BARE}" for case, name in INPUTS.items()} | {
    "Single-read FAST5, gzip, to a pipe": f"gzip -o - {BARE}",
    "SAM with moves": f"a.pod5 -o a.sam --emit-moves {BARE}",
    "FASTQ.gz": f"a.pod5 -o a.fastq.gz {BARE}",
    "Summary and report": f"a.pod5 -o a.bam --summary a.txt --report a.html {BARE}",
    "Splitting and trimming": "a.pod5 -o a.bam",
    "Those and 96 barcodes, to a folder": "a.pod5 -o a/ --kit-name EXP-NBD196 --min-qscore 7",
    "Alignment": f"a.pod5 -o a.bam --reference reference {BARE}",
}
PROGRAM = f"""import porecall
with porecall.Basecaller("{MODEL}") as caller:
    for outcome in caller.call(porecall.read_files("a.pod5")): pass"""
COMMANDS = {case: [*CLIENT, *words.split()] for case, words in CASES.items()} | {
    "The Python API, splitting and trimming": [sys.executable, "-c", PROGRAM]
}


def short_reads(reads, count):
    return list(renamed(itertools.islice(itertools.cycle(in_pieces(reads, SHORT_SAMPLES)), count)))


def write_inputs(reads, data):
    Path("reference").symlink_to(*data.glob("references/klebsiella*MGH*.fa.gz"))
    write_pod5(Path("a.pod5"), reads)
    signal = np.concatenate([read.signal for read in reads])
    for name, count in ("long.pod5", len(reads) // 40), ("one.pod5", 1):
        parts = np.array_split(signal, count)
        write_pod5(Path(name), list(renamed(replace(reads[0], signal=part) for part in parts)))
    write_blow5(Path("a.blow5"), reads)
    write_blow5(Path("a.slow5"), reads)
    write_fast5(Path("a.fast5"), reads, vbz=True)
    write_like(data / "r9/fast5/albacore_events_0.fast5", Path("gzip"), reads)
    write_like(*data.glob("formats/00031f3e-*.fast5"), Path("vbz"), reads)
    for kind in "tar", "gztar":
        shutil.make_archive("gzip", kind, base_dir="gzip")


def client_and_server_seconds(command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        spent = psutil.Process(process.pid).cpu_times()
    assert not process.returncode, command
    return spent.user + spent.system, spent.children_user + spent.children_system


def report(times):
    """`times` has the client's and the server's seconds, by round and by case."""
    wholes = np.median(times.sum(axis=2) / times[..., 1], axis=0)
    for case, (client, server), whole in zip(
        COMMANDS, np.median(times, axis=0), wholes, strict=True
    ):
        added = "" if case in LENGTHS else f"{whole / wholes[0] - 1:+.0%}"
        print(f"| {case} | {client:.2f} | {server:.1f} | {added} |")


def costs(rounds):
    report(
        np.array([list(map(client_and_server_seconds, COMMANDS.values())) for _ in range(rounds)])
    )


def growth(reads):
    for count in 10_000, 100_000:
        signal = write_pod5(Path(f"{count}.pod5"), short_reads(reads, count))
        run = measure([*CLIENT, signal, "-o", "a.bam"], os.sched_getaffinity(0))
        print(f"| {count:,} | {run.seconds:.1f} | {run.own_mb:.0f} MB | {run.children_mb:.0f} MB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the tests' folder of real data")
    parser.add_argument("--reads", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--growth", action="store_true")
    given = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    data = given.data.resolve()
    found = list(read_files(data / "r9/train/klebsiella_01.pod5"))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if given.growth:
            growth(found)
        else:
            write_inputs(short_reads(found, given.reads), data)
            costs(given.rounds)
