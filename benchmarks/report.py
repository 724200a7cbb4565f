"""Times the report on simulated summaries. With --page, it keeps the last page."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import measuring  # noqa: F401 (it puts tests/ on the path)
from summaries import simulated_rows, write_rows

COMMAND = (
    "basecall-client pod5/ -o calls/ --kit-name SQK-NBD114-24 --min-qscore 9 --reference ref.fa"
)
WRITE = f"""
import pathlib, sys
from porecall.report import write_report
write_report(*map(pathlib.Path, sys.argv[1:]), "A simulated run", {COMMAND!r}, [])
print(*(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("reads", nargs="+", type=float)
parser.add_argument("--page", type=Path)
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    for reads in map(int, arguments.reads):
        # Ids matter only to failed reads, so one table can be repeated.
        table = simulated_rows(min(reads, 1_000_000))
        rows = write_rows(Path(folder, "rows"), [table] * (reads // table.num_rows))
        page = arguments.page or Path(folder, "page.html")
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        peak_kb = int(subprocess.check_output([sys.executable, "-c", WRITE, rows, page]))
        cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
        size_kb = page.stat().st_size // 1000
        print(
            f"{reads:,} reads: {cpu_s:.1f} s of CPU, {peak_kb // 1024} MB; a page of {size_kb} kB"
        )
