"""Times whole commands on chosen cores, and makes inputs of a chosen size. Linux only."""

import itertools
import os
import resource
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

# The benchmarks write their inputs and start their servers as the tests do.
sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from processes import BIN, Server
from proxy import Proxy
from signal_files import write_blow5, write_pod5

__all__ = ["BIN", "Proxy", "Server", "write_blow5", "write_pod5"]


def stand_in(*arguments, **options):
    """Start a server whose engine costs next to nothing."""
    program = sys.executable, Path(__file__).with_name("stand_in.py")
    return Server(*arguments, program=program, **options)


@dataclass
class Measured:
    seconds: float
    #: Peak resident memory of the command's own process, and of its children together.
    own_mb: float
    children_mb: float


def cpu_seconds(command, **options):
    """The processor time of a command that must succeed, and of the children that it waits for."""
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s


def peak_mb(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def measure(command, cores):
    start_s, peaks = time.monotonic(), {}
    process = subprocess.Popen(
        list(map(str, command)),
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    watched = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error, OSError):
            for each in watched, *watched.children(recursive=True):
                peaks[each.pid] = peak_mb(each.pid) or peaks.get(each.pid, 0)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.25)
    if process.returncode:
        sys.exit(f"status {process.returncode} from {' '.join(map(str, command))}")
    return Measured(time.monotonic() - start_s, peaks.pop(process.pid, 0), sum(peaks.values()))


def renamed(reads, first=0):
    """The reads with new ids, so that copies do not count as duplicates."""
    return (replace(r, read_id=str(uuid.UUID(int=n))) for n, r in enumerate(reads, first + 1))


def repeated(reads, samples):
    """Whole copies of the reads, with at least so many samples."""
    copies = -(-int(samples) // count_samples(reads))
    return list(renamed(itertools.chain(*[reads] * copies)))


def in_pieces(reads, samples):
    """The reads cut into short ones, which share their ids."""
    return [
        replace(read, signal=read.signal[at : at + samples])
        for read in reads
        for at in range(0, len(read.signal) - samples, samples)
    ]


def count_samples(reads):
    return sum(len(read.signal) for read in reads)
