"""Measures all that is not the network: VBZ POD5 in, TLS, the stand-in engine, and BAM out.

For the client and for the server it gives samples for each second of processor time. With --gil,
py-spy finds how long some thread holds the GIL, which caps one process however many cores it has.
"""

import argparse
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from measuring import BIN, count_samples, in_pieces, repeated, stand_in, write_pod5
from porecall import read_files

#: The stand-in calls 500 bases from these.
SHORT_SAMPLES = 5000
SPY_HZ = 200


@contextmanager
def gil_seconds(pid, profile):
    """Gives a list that holds the seconds afterwards. `profile` gets the stacks."""
    options = "--gil", "--nonblocking", "--threads", "--format", "raw", "--rate", str(SPY_HZ)
    command = ["py-spy", "record", *options, "--pid", str(pid), "--output", profile]
    spy, result = subprocess.Popen(command, stdout=subprocess.PIPE, text=True), []
    yield result
    spy.send_signal(signal.SIGINT)
    held, unreadable = re.search(r"Samples: (\d+) Errors: (\d+)", spy.communicate()[0]).groups()
    # A stack that changed while it was read belongs to a thread that held the GIL.
    result.append((int(held) + int(unreadable)) / SPY_HZ)


def cpu_seconds(usage):
    return usage[0] + usage[1]


def run(server, path, samples, given):
    (access,) = (path.parent / "state").glob("*.access")
    command = [BIN / "basecall-client", path, "--server", server.address, "--access", access]
    command += ["--no-trim", "--disable-read-splitting", "--force", "-o", path.with_suffix(".bam")]
    serving = psutil.Process(server.process.pid)
    server_s = -cpu_seconds(serving.cpu_times())
    wall_s = -time.monotonic()
    with ExitStack() as stack:
        client = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        spied = {"client": client.pid, "server": serving.pid} if given.gil else {}
        held = {
            side: stack.enter_context(gil_seconds(pid, path.with_suffix(f".{side}.txt")))
            for side, pid in spied.items()
        }
        _, client.returncode, usage = os.wait4(client.pid, 0)
        wall_s += time.monotonic()
    assert client.returncode == 0
    server_s += cpu_seconds(serving.cpu_times())
    seconds = {"client CPU": cpu_seconds(usage), "server CPU": server_s, "clock": wall_s}
    seconds |= {f"{side} GIL": result[0] for side, result in held.items()}
    rates = (f"{name} {samples / each / 1e6:.0f} M" for name, each in seconds.items())
    print(f"{path.stem}, {samples / 1e6:.0f} M samples, for each second of: {', '.join(rates)}")


def main(given, folder):
    whole = list(read_files(given.reads))
    inputs = {
        "long": (whole, given.samples),
        "short": (in_pieces(whole, SHORT_SAMPLES), given.samples / 4),
    }
    options = "--threads", given.threads, "--batchsize", given.batchsize
    with stand_in("--tls", "--state", folder / "state", *options) as server:
        for name in given.only or inputs:
            reads, path = repeated(*inputs[name]), folder / f"{name}_{given.samples:.0e}.pod5"
            if not path.exists():
                write_pod5(path, reads)
            run(server, path, count_samples(reads), given)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reads", type=Path, required=True, help="repeated to reach --samples")
    parser.add_argument("--samples", type=float, default=1e9, help="a quarter for short reads")
    parser.add_argument("--only", choices=["long", "short"], action="append")
    parser.add_argument("--threads", default=2, help="the server's")
    parser.add_argument("--batchsize", default=256, help="the server's; a GPU's are large")
    parser.add_argument("--gil", action="store_true", help="needs py-spy on PATH")
    parser.add_argument("--keep", type=Path, help="a folder for the inputs and py-spy's stacks")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given, given.keep or Path(scratch))
