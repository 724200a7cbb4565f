"""Measures how soon live reads are answered while a bulk client saturates the same cores.

Each channel sends a new read's first 0.8 s once every 2 s, and the channels are evenly spread.
A read's delay runs from the moment that it is due. With --period, reads are gathered and sent
that often, as readfish does, and the delay runs from then.
"""

import argparse
import itertools
import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from measuring import BIN, Server, repeated, write_pod5
from porecall import State, read_files
from porecall.access import remote_server
from porecall.choice import ModelChoice
from porecall.connection import Connection
from porecall.live import LiveCaller
from processes import wait_until

CHUNK_S, EVERY_S, IN_TIME_S = 0.8, 2.0, 0.4


def play(caller, chunks, channels, seconds, period_s):
    """For each read: when it was sent, its delay, and why it was not called."""
    results, source, gap_s = [], itertools.cycle(chunks), EVERY_S / channels
    start_s, sent = time.monotonic(), 0
    while (now_s := time.monotonic() - start_s) < seconds:
        due = range(sent, sent := int(now_s / gap_s) + 1)
        for outcomes in caller.call([replace(next(source), number=number) for number in due]):
            done_s = time.monotonic() - start_s
            for outcome in outcomes:
                (record,), from_s = outcome.records, outcome.read.number * gap_s
                reason = record.reason if record.state is State.FAILED else ""
                results.append((now_s, done_s - (now_s if period_s else from_s), reason))
        time.sleep(max(max(now_s + period_s, sent * gap_s) + start_s - time.monotonic(), 0))
    return results


def report(results, seconds):
    in_time = sum(delay_s <= IN_TIME_S and not reason for _, delay_s, reason in results)
    print(f"  {in_time / len(results):.2%} of {len(results)} reads answered in {IN_TIME_S} s")
    for reason in sorted({reason for *_, reason in results}):
        sent_s, delays_s = np.array([row[:2] for row in results if row[2] == reason]).T
        middle, high, most = 1000 * np.quantile(delays_s, [0.5, 0.99, 1])
        halves = (delays_s[sent_s < seconds / 2], delays_s[sent_s >= seconds / 2])
        first, second = (1000 * half.max(initial=0) for half in halves)
        print(
            f"  {reason or 'called'}: {len(delays_s)}; median {middle:.0f} ms, 99% {high:.0f} ms;"
            f" longest {most:.0f} ms ({first:.0f} in the first half, {second:.0f} in the second)"
        )


def measure(server, bulk_file, chunks, channels, period_s, given):
    def called():
        return server.metric("porecall_samples_total")

    command = [BIN / "basecall-client", bulk_file, "--server", server.address]
    command += ["--model", given.model, "-o", bulk_file.with_name(f"{channels}_{period_s}.bam")]
    before = called()
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as bulk,
        closing(Connection(remote_server(server.address, None, False))) as connection,
    ):
        try:
            wait_until(lambda: called() > before)
            model = ModelChoice(connection.catalogue(), given.model, False).for_run(chunks[0].run)
            with closing(LiveCaller(connection, model)) as caller:
                before = called()
                results = play(caller, chunks, channels, given.seconds, period_s)
            assert bulk.poll() is None, "the bulk client ran out of work"
        finally:
            bulk.kill()
    live = sum(not reason for *_, reason in results) * len(chunks[0].signal) / given.seconds
    rest = (called() - before) / given.seconds - live
    print(f"{channels} channels, period {period_s} s: live {live:,.0f}, bulk {rest:,.0f} samples/s")
    report(results, given.seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reads", type=Path, required=True)
    parser.add_argument("--model", default="porecall_r9.4.1@v2")
    parser.add_argument("--channels", type=int, nargs="+", default=[126, 512])
    parser.add_argument("--period", type=float, nargs="+", default=[0], help="readfish's is 0.4")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--bulk-samples", type=float, default=1e8)
    given = parser.parse_args()
    reads = list(read_files(given.reads))
    samples = int(CHUNK_S * reads[0].run.sample_rate_hz)
    chunks = [replace(r, signal=r.signal[:samples]) for r in reads if len(r.signal) >= samples]
    with tempfile.TemporaryDirectory() as scratch, Server("--default-model", given.model) as server:
        bulk_file = write_pod5(Path(scratch, "bulk.pod5"), repeated(reads, given.bulk_samples))
        for channels, period_s in itertools.product(given.channels, given.period):
            measure(server, bulk_file, chunks, channels, period_s, given)
