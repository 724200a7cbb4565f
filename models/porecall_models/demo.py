"""`make demo`: simulate reads, call them with the bundled model, and score the calls."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from porecall.command import Parser, positive_int, run_command
from porecall_models.evaluation.evaluate import evaluate_calls
from porecall_models.simulate.files import write_genome, write_reads
from porecall_models.simulate.reads import random_genome, simulate_reads
from porecall_server.resources import usable_cores

_MODEL = "porecall_r9.4.1@v2"


def main(argv: Sequence[str]) -> int:
    parser = Parser(prog="python -m porecall_models.demo", description=__doc__)
    parser.add_argument("--reads", type=positive_int, default=1000)
    count = parser.parse_args(argv).reads
    with tempfile.TemporaryDirectory() as folder:
        reads, reference, calls = (Path(folder, name) for name in ("r.pod5", "r.fa", "r.fastq"))
        write_genome(reference, genome := random_genome())
        print("Calling one read first, which compiles the kernels on a new machine.", flush=True)
        write_reads(first := Path(folder, "first.pod5"), simulate_reads(genome, 1))
        _call(first, first.with_suffix(".fastq"), quietly=True)
        print(f"Calling {count:,} simulated R9.4.1 reads.", flush=True)
        samples = write_reads(reads, simulate_reads(genome, count))
        seconds = _call(reads, calls, quietly=False)
        scored = evaluate_calls(calls, reference)
    print(
        f"\nMedian identity: {scored.accuracy.median_identity_percent:.2f}%\n"
        f"Speed: {samples / seconds:,.0f} samples/s on {usable_cores()} cores, whole command\n"
        "These reads are simulated. docs/performance.md has the figures for real ones."
    )
    return 0


def _call(reads: Path, calls: Path, quietly: bool) -> float:
    start_s = time.monotonic()
    arguments = [str(reads), "--model", _MODEL, "--no-trim", "-o", str(calls)]
    result = subprocess.run(
        [sys.executable, "-m", "porecall", *arguments], stderr=subprocess.PIPE if quietly else None
    )
    if result.returncode:
        sys.exit(result.stderr.decode() if quietly else result.returncode)
    return time.monotonic() - start_s


if __name__ == "__main__":
    run_command(main)
