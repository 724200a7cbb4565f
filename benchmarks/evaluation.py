"""Times the simulator and basecall-eval, each on a small job and on one ten times as large.

python benchmarks/evaluation.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

GENOME_BASES = 5_000_000
READ_BASES = 5000


def measure(job: str, module: str, *arguments: object) -> None:
    command = [sys.executable, "-c", f"from {module} import run; run()", *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{job} failed")
    print(f"| {job} | {usage.ru_utime + usage.ru_stime:.1f} s | {usage.ru_maxrss >> 10} MB |")


def write_calls(truth: Path, calls: Path) -> None:
    """Give the true sequences 4% deletions, 3% insertions and 3% mismatches."""
    rng = np.random.default_rng(0)
    with truth.open("rb") as lines, calls.open("wb") as file:
        for title, line in zip(lines, lines, strict=True):
            bases = np.frombuffer(line.strip(), np.uint8)
            bases = bases.repeat(rng.choice(3, len(bases), p=(0.04, 0.93, 0.03)))
            redrawn = rng.random(len(bases)) < 0.04
            bases[redrawn] = rng.choice(list(b"ACGT"), redrawn.sum())
            file.write(b"@%s%s\n+\n%s\n" % (title[1:], bases.tobytes(), b"+" * len(bases)))


def simulate_and_evaluate(folder: Path, reads: int, genome_bases: int, *options: str) -> None:
    truth, calls = folder / "truth.fasta", folder / "calls.fastq"
    job = f"{reads:,} reads of {genome_bases:,} bases of genome"
    sizes = (f"--reads={reads}", f"--genome-bases={genome_bases}", f"--mean-bases={READ_BASES}")
    outputs = ("-o", folder / "reads.pod5", "--truth", truth, "--force")
    measure(f"simulate {job}", "porecall_models.cli", "simulate", *sizes, *outputs)
    write_calls(truth, calls)
    inputs = (calls, "--reference", folder / "reads.reference.fasta", "--threads=1")
    measure(
        " ".join(["evaluate", job, *options]), "porecall_models.evaluation.cli", *inputs, *options
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for scale in (1, 10):
            simulate_and_evaluate(Path(name), 2000 * scale, GENOME_BASES)
        for scale in (1, 10):
            simulate_and_evaluate(Path(name), 120 * scale, 20_000 * scale, "--consensus")
