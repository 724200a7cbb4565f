"""Times one client with one one-core replica, and with two on twice the input.

It needs two idle cores, which the client shares with the replicas.
"""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from measuring import BIN, Server, count_samples, measure, repeated, write_pod5
from porecall import read_files

CORES = 0, 1


def speed(servers, reads, model, folder):
    path = write_pod5(folder / f"{len(servers)}.pod5", reads)
    addresses = ",".join(server.address for server in servers)
    options = "--server", addresses, "--model", model, "-o", path.with_suffix(".bam")
    run = measure([BIN / "basecall-client", path, *options], CORES)
    samples = count_samples(reads)
    print(f"{len(servers)}: {samples:,} samples in {run.seconds:.1f} s; client {run.own_mb:.0f} MB")
    return samples / run.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--reads", type=Path, required=True, help="repeated to reach --samples")
    parser.add_argument("--samples", type=float, default=19e6, help="for each replica")
    given = parser.parse_args()
    reads = list(read_files(given.reads))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        servers, speeds = [], []
        for core in CORES:
            os.sched_setaffinity(0, [core])
            servers.append(stack.enter_context(Server("--default-model", given.model)))
            os.sched_setaffinity(0, CORES)
            work = repeated(reads, len(servers) * given.samples)
            speeds.append(speed(servers, work, given.model, Path(scratch)))
    print(f"{speeds[0]:,.0f} and {speeds[1]:,.0f} samples/s: {speeds[1] / speeds[0]:.2f}")
