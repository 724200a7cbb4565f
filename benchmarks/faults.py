"""A seeded campaign of faults on real processes. Every job must end as an undisturbed one does."""

import argparse
import gzip
import os
import random
import re
import resource
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import psutil
import pysam

from measuring import BIN, Proxy, stand_in, write_blow5, write_pod5
from porecall_models.simulate.reads import random_genome, simulate_reads

OUTPUTS = "a.bam", "folder/", "a.fastq.gz", "a.sam", "a.fasta", "a.fastq"
FAULTS = (
    *("kill client", "terminate client", "freeze client"),
    *("kill server", "terminate server", "freeze server"),
    *("cut connections", "full disk", "closed pipe"),
    *("tear output", "zero output", "tear journal", "zero journal"),
)
_SIGNALS = {"kill": signal.SIGKILL, "terminate": signal.SIGTERM}
_HANG_S = 180


def results(folder, output):
    """The records in order, and the summary. Nothing unfinished may be left."""
    assert not list(folder.rglob("*.partial"))
    paths = [folder / output]
    if output.endswith("/"):
        paths = sorted(paths[0].rglob("*.bam"), key=lambda p: int(p.stem.rpartition("_")[2]))
    records = []
    for path in paths:
        if path.suffix in (".bam", ".sam"):
            with pysam.AlignmentFile(path, check_sq=False) as file:
                records += [record.to_string() for record in file.fetch(until_eof=True)]
        else:
            data = path.read_bytes()
            records += (gzip.decompress(data) if path.suffix == ".gz" else data).splitlines()
    return records, (folder / "summary.txt").read_bytes()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Campaign:
    def __init__(self, folder, seed, freeze_s):
        self._folder, self._random, self._freeze_s = folder, random.Random(seed), freeze_s
        self.done = Counter()
        reads = [one.read for one in simulate_reads(random_genome(), 1200, mean_bases=1000)]
        (folder / "in").mkdir()
        write_pod5(folder / "in" / "a.pod5", reads[:500])
        write_blow5(folder / "in" / "b.blow5", reads[500:700])
        write_pod5(folder / "in" / "c.pod5", reads[690:])  # Ten are there twice.
        self._server = self._start_server("127.0.0.1:0")
        self._proxy = Proxy(self._server)
        self._client = None

    def _start_server(self, listen):
        return stand_in("--rate", 2e6, "--threads", 1, "--batchsize", 8, listen=listen)

    def close(self):
        for process in filter(None, (self._client, self._server.process)):
            process.kill()
            process.wait()
        self._proxy.close()

    def run(self, faults, jobs):
        """`jobs` yields an output's name, and whether to use a private server."""
        expected, faults = {}, list(faults)
        for number, job in enumerate(jobs):
            if not faults:
                return
            if job not in expected:
                expected[job] = self._job(self._folder / f"calm{number}", *job, [])
                assert len(expected[job][0]) >= 1200
            got = self._job(self._folder / f"job{number}", *job, faults)
            assert got == expected[job], f"job {number}, {job}, differs"
            print(f"job {number}, {job}, is right after {self.done.total()} faults", flush=True)

    def _job(self, folder, output, private, faults):
        """Run to the end, taking faults off the list for as long as it lasts."""
        folder.mkdir()
        where = ("--threads", "1") if private else ("--server", self._proxy.address)
        base = [BIN / "basecall-client", self._folder / "in", *where]
        command = [*base, "-o", output, "--summary", "summary.txt"]
        with (folder / "log").open("w") as log:
            while True:
                self._client = client = subprocess.Popen(command, cwd=folder, stderr=log)
                allowed, children = {0}, set()
                while faults and allowed == {0}:
                    with suppress(subprocess.TimeoutExpired):
                        client.wait(self._random.uniform(0.1, 3))
                        break
                    children |= set(psutil.Process(client.pid).children())
                    if faults[0] == "closed pipe":
                        self._close_pipe(base)
                    elif (ends := self._inflict(faults[0], folder, private)) is None:
                        continue
                    else:
                        allowed |= ends
                    self.done[faults.pop(0)] += 1
                status = client.wait(_HANG_S)
                self._expect_gone(children)
                text = (folder / "log").read_text()
                # A server that is away for long as the client starts ends it, resumably.
                if re.search(r"error: cannot use the (private )?server.*\n\Z", text):
                    allowed.add(1)
                assert status in allowed, f"status {status}: {text}"
                assert "Traceback" not in text, text
                if status == 0:
                    return results(folder, output)

    def _inflict(self, fault, folder, private):
        """Give the statuses that the client may now end with, or None if it is too soon."""
        action, target = fault.split()
        client = victim = psutil.Process(self._client.pid)
        if action == "cut" and private:  # It has no proxy, so cut by killing.
            action, target = "kill", "server"
        if target == "server":
            if private and not client.children():
                return None
            victim = client.children()[0] if private else psutil.Process(self._server.process.pid)
        if action == "freeze":
            victim.suspend()
            time.sleep(self._random.choice(self._freeze_s))
            with suppress(psutil.NoSuchProcess):
                victim.resume()
        elif action == "cut":
            self._proxy.cut()
        elif action == "full":
            sizes = [path.stat().st_size for path in folder.rglob("*.partial")]
            limit = max(sizes, default=0) + self._random.randrange(20_000, 200_000)
            client.rlimit(resource.RLIMIT_FSIZE, (limit, limit))
        elif action in _SIGNALS:
            victim.send_signal(_SIGNALS[action])
            if target == "client":
                return {-_SIGNALS[action], 128 + _SIGNALS[action]}
            if not private:
                self._server.process.wait(_HANG_S)
                self._server = self._start_server(self._server.address)
        else:
            return self._damage(action, target, folder)
        return {1} if action == "full" else set()

    def _damage(self, action, target, folder):
        if not any(folder.rglob("*.partial")):
            return None
        self._client.kill()
        self._client.wait()
        # Without unfinished files the job has ended, and a crash could harm nothing.
        if unfinished := list(folder.rglob("*.partial")):
            path = self._random.choice(
                unfinished if target == "output" else [*folder.rglob("*journal")]
            )
            size = path.stat().st_size
            os.truncate(path, max(0, size - self._random.choice([1, 30, 500, 5000, 300_000])))
            if action == "zero":
                os.truncate(path, size + self._random.choice([0, 4096]))
        return {-signal.SIGKILL}

    def _close_pipe(self, base):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*base, "-o", "-"], **pipes) as other:
            other.stdout.read(self._random.randrange(1, 200_000))
            children = psutil.Process(other.pid).children()
            other.stdout.close()
            assert other.wait(_HANG_S) == 1
            self._expect_gone(children)
            assert other.stderr.read().endswith(b"error: standard output: Broken pipe\n")

    def _expect_gone(self, processes):
        deadline_s = time.monotonic() + 30
        while not all(map(is_gone, processes)):
            assert time.monotonic() < deadline_s, f"orphans: {processes}"
            time.sleep(0.05)


def run_campaign(folder, count, seed, jobs, freeze_s=(1,)):
    rng = random.Random(seed)
    faults = [
        fault for _ in range(0, count, len(FAULTS)) for fault in rng.sample(FAULTS, len(FAULTS))
    ]
    campaign = Campaign(folder, seed, freeze_s)
    try:
        campaign.run(faults[:count], cycle(jobs))
    finally:
        campaign.close()
    return campaign.done


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    all_jobs = [("a.bam", True), *((output, False) for output in OUTPUTS)]
    with tempfile.TemporaryDirectory() as scratch:
        # A freeze of 25 s outlasts the keepalive, so the other side gives the connection up.
        done = run_campaign(Path(scratch), given.faults, given.seed, all_jobs, (1, 1, 3, 3, 25))
    print(f"{done.total()} faults, no read lost, doubled or changed: {dict(done)}")
