"""Large jobs and crowds of clients, against the stand-in engine."""

import argparse
import random
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np
import psutil

from measuring import BIN, measure, peak_mb, renamed, stand_in, write_blow5, write_pod5
from porecall import Basecaller
from porecall_models.simulate.reads import random_genome, simulate_reads

READ = next(simulate_reads(random_genome(), 1)).read


def reads_of(samples, count, first=0):
    return renamed(
        repeat(replace(READ, signal=np.resize(READ.signal[2000:], samples)), count), first
    )


def count_records(path):
    with path.open("rb") as file:
        return sum(line.startswith(b">") for line in file)


def long_reads(folder, given):
    with stand_in() as server:
        for count, samples in (400, 300_000), (4000, 300_000), (1, 50_000_000):
            path = write_pod5(folder / f"{count}.pod5", reads_of(samples, count))
            calls = path.with_suffix(".fasta")
            run = measure(
                [BIN / "basecall-client", path, "--server", server.address, "-o", calls], [0, 1]
            )
            print(
                f"{count_records(calls):,} of {count:,} reads of {samples:,} samples: "
                f"{run.seconds:.0f} s, client {run.own_mb:.0f} MB, "
                f"server {peak_mb(server.process.pid):.0f} MB"
            )


def write_many(path, reads, count):
    """A plain BLOW5 file of the reads over and over. Patching ids is far quicker than a writer."""
    reads = [replace(read, read_id="#" * 36) for read in reads]
    data = write_blow5(path, reads, "none", "none").read_bytes()
    first = data.index(b"#" * 36) - 10  # The record's length and the id's come before it.
    records = data[first:-5].replace(b"%", b"%%").replace(b"#" * 36, b"%036d")
    with path.open("wb") as file:
        file.write(data[:first])
        for number in range(0, count, len(reads)):
            file.write(records % tuple(range(number, number + len(reads))))
        file.write(data[-5:])
    return path


def tiny_reads(folder, given):
    """Nine in ten are too short to call, which saves time and costs the journal just as much."""
    path = write_many(folder / "tiny.blow5", [*reads_of(150, 1), *reads_of(30, 9)], given.reads)
    calls, callable_reads = folder / "a.fasta", given.reads // 10
    with stand_in() as server:
        command = [BIN / "basecall-client", path, "--server", server.address, "-o", calls]
        partial, record_bytes = calls.with_name("a.fasta.partial"), 0
        with subprocess.Popen(command) as first:
            while not record_bytes or partial.stat().st_size < 0.95 * callable_reads * record_bytes:
                time.sleep(0.5)
                if not record_bytes and partial.exists() and partial.stat().st_size > 1 << 20:
                    with partial.open("rb") as file:
                        record_bytes = (1 << 20) / file.read(1 << 20).count(b">")
            first_mb = peak_mb(first.pid)
            first.send_signal(signal.SIGKILL)
        size, start_s = partial.stat().st_size, time.monotonic()
        with subprocess.Popen(command) as second:
            while partial.stat().st_size <= size:
                time.sleep(0.05)
            resumed_s, cpu_s = (
                time.monotonic() - start_s,
                sum(psutil.Process(second.pid).cpu_times()[:2]),
            )
            while partial.exists():
                second_mb = peak_mb(second.pid)
                time.sleep(0.1)
    print(
        f"{count_records(calls):,} calls of {given.reads:,} tiny reads, killed at 95%: "
        f"{first_mb:.0f} MB; "
        f"writing new reads {resumed_s:.1f} s after the restart "
        f"({cpu_s:.1f} s of CPU), {second_mb:.0f} MB"
    )


def crowd(folder, given):
    """Each client stays for a while, leaves and comes back. Its fair share is the mean client's."""
    end_s, lock = time.monotonic() + 60 * given.minutes, threading.Lock()
    present, share, ratios, memory_mb = set(), [0.0], [], []

    def client(number, address):
        rng = random.Random(number)
        (read,) = reads_of(rng.choice([4000, 12_000, 40_000]), 1)
        while time.monotonic() < end_s - 60:
            leave_s, samples, share_before = (
                min(end_s, time.monotonic() + rng.uniform(60, 240)),
                0,
                None,
            )
            with Basecaller(server=address, retry_s=0) as caller:
                for outcome in caller.call(repeat(read)):
                    assert outcome.calls
                    with lock:
                        present.add(number)
                        share[0] += len(read.signal) / len(present)
                        share_before = share[0] if share_before is None else share_before
                    samples += len(read.signal)
                    if time.monotonic() > leave_s:
                        break
            with lock:
                present.remove(number)
                ratios.append(samples / (share[0] - share_before))
            time.sleep(rng.uniform(0, 5))

    with stand_in("--rate", 1e6, "--threads", 2) as server, ThreadPoolExecutor(64) as pool:
        clients = [pool.submit(client, number, server.address) for number in range(64)]
        while time.monotonic() < end_s - 60:
            time.sleep(5)
            memory_mb.append(psutil.Process(server.process.pid).memory_info().rss >> 20)
        for each in clients:
            each.result()
        errors = server.metric("porecall_errors_total")
    quarters = [
        round(statistics.mean(part)) for part in np.array_split(np.array(memory_mb, float), 4)
    ]
    print(
        f"{len(ratios)} stays by 64 clients: {min(ratios):.2f} to {max(ratios):.2f} "
        "of a fair share, "
        f"{errors:.0f} errors; server's MB by quarter of the time: {quarters}"
    )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (long_reads, tiny_reads, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--reads", type=int, default=5_000_000, help="for tiny_reads")
    parser.add_argument("--minutes", type=float, default=20, help="for crowd")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        jobs[given.job](Path(scratch), given)
