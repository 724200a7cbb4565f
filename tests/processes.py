"""Runs porecall's commands as real processes."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

BIN = Path(sys.executable).parent


def start(name, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([BIN / name, *map(str, arguments)], **options)


def run(name, *arguments, status=0, env=None, **options):
    """Run a command that must end with `status`, and without a traceback."""
    command, env = [BIN / name, *map(str, arguments)], os.environ | (env or {})
    result = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=300, env=env, **options
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def client(*arguments, **options):
    return run("basecall-client", *arguments, **options)


def wait_until(condition, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.02)
    return result


class Server:
    """A `basecall-server` on a free loopback port. `program` can name another way to run one."""

    def __init__(self, *arguments, listen="127.0.0.1:0", program=(BIN / "basecall-server",)):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [*program, "--listen", listen, "--metrics", "127.0.0.1:0", *arguments]
        self.process = subprocess.Popen(list(map(str, command)), stderr=self._log)
        wait_until(lambda: "listening on" in self.log or self.process.poll() is not None)
        assert "listening on" in self.log, self.log
        self.address = re.search(r"listening on (\S+)", self.log)[1]

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def metric(self, name, **labels):
        """The sum over the series that have these labels."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(re.search(r"metrics on (\S+)", self.log)[1]) as page:
            families = text_string_to_metric_families(page.read().decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.log, self.log


def fastq_records(path):
    """Each record's read id, bases and qualities."""
    lines = Path(path).read_text().splitlines()
    ids = (line[1:].split()[0] for line in lines[::4])
    return list(zip(ids, lines[1::4], lines[3::4], strict=True))
