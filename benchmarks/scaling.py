"""Measures how porecall scales: with cores, clients and input size.

It needs two idle cores. The model is a name in the store.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import BIN, Server, count_samples, in_pieces, measure, repeated, write_pod5
from porecall import read_files

SHORT_SAMPLES = 4300


def client(model, signal, cores, *more):
    flags = "--model", model, "--force", "-o", signal.with_suffix(".bam"), *more
    return measure([BIN / "basecall-client", signal, *flags], cores)


def cores_and_memory(model, reads, samples, folder):
    large = repeated(reads, samples)
    small = write_pod5(folder / "small.pod5", large[: len(large) // 10])
    whole = write_pod5(folder / "large.pod5", large)
    client(model, small, [0])  # Fills Numba's cache.
    tenth, one, two = (
        client(model, small, [0]),
        client(model, whole, [0]),
        client(model, whole, [0, 1]),
    )
    rate = count_samples(large) / one.seconds
    print(f"One core: {rate:,.0f} samples/s, {one.seconds:.1f} s")
    print(f"Two cores against one: {one.seconds / two.seconds:.2f}")
    for name, run in ("A tenth of the input", tenth), ("All of it", one):
        print(f"{name}: client {run.own_mb:.0f} MB, server {run.children_mb:.0f} MB")


def clients(model, reads, samples, folder):
    short = repeated(in_pieces(reads, SHORT_SAMPLES), samples / 2)
    whole = write_pod5(folder / "short.pod5", short)
    parts = [write_pod5(folder / f"part{index}.pod5", short[index::8]) for index in range(8)]

    os.sched_setaffinity(0, [0])
    with Server("--default-model", model) as server, ThreadPoolExecutor(8) as pool:
        os.sched_setaffinity(0, [1])
        remote = "--server", server.address
        alone = client(model, whole, [1], *remote).seconds
        start_s = time.monotonic()
        list(pool.map(lambda part: client(model, part, [1], *remote), parts))
    print(f"Eight clients against one, short reads: {alone / (time.monotonic() - start_s):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--reads", type=Path, required=True, help="repeated to reach --samples")
    parser.add_argument("--samples", type=float, default=42e6)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        job = given.model, list(read_files(given.reads)), given.samples, Path(scratch)
        cores_and_memory(*job)
        clients(*job)
