"""Times the whole command on one read, and `--help`, against `python -c "import torch"`.

python benchmarks/startup.py READS

It takes the shortest of the reads, and gives each command's median CPU time, with that of its
private server. On one core that is all of its time. Python's bytecode must have been compiled.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from measuring import BIN, cpu_seconds, write_pod5
from porecall import read_files


def main(reads, folder):
    read = min(read_files(reads), key=lambda read: len(read.signal))
    client = BIN / "basecall-client"
    call = [client, write_pod5(folder / "one.pod5", [read]), "-o", folder / "one.bam", "--force"]
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        f"one read of {len(read.signal):,} samples": call,
        "the same with --device cpu": [*call, "--device", "cpu"],
        "--help": [client, "--help"],
    }
    rounds = [list(map(cpu_seconds, commands.values())) for _ in range(6)][1:]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    for title, seconds in zip(commands, medians, strict=True):
        print(f"{title}: {seconds:.2f} s, {seconds / medians[0]:.2f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
