"""Times the reading of many single-read FAST5 files: loose, in a tar, and in a tar.gz."""

import argparse
import io
import tarfile
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from measuring import peak_mb
from porecall.readers import find_files, read_file, survey

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fast5", type=Path, help="a single-read file, which is copied under new ids")
parser.add_argument("--files", type=int, default=20_000)
parser.add_argument("--kinds", nargs="+", default=["loose", "reads.tar", "reads.tar.gz"])
arguments = parser.parse_args()
(read,), content = read_file(arguments.fast5), arguments.fast5.read_bytes()
me = psutil.Process()


def cpu_s():
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in me.children())


def copies():
    for number in range(arguments.files):
        new_id = str(uuid.UUID(int=number))
        yield f"{new_id}.fast5", content.replace(read.read_id.encode(), new_id.encode())


def write(place):
    if not place.suffix:
        place.mkdir()
        for name, data in copies():
            (place / name).write_bytes(data)
        return
    options = {"mode": "w:gz", "compresslevel": 1} if place.suffix == ".gz" else {"mode": "w"}
    with tarfile.open(place, **options) as archive:
        for name, data in copies():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
            archive.members.clear()


print(f"{arguments.files:,} files of {len(content):,} bytes and {len(read.signal):,} samples")
for kind in arguments.kinds:
    with tempfile.TemporaryDirectory() as folder:
        write(place := Path(folder, kind))
        start_s = cpu_s()
        files = find_files([place])
        assert sum(survey(path).reads for path in files) == arguments.files
        surveyed_s = cpu_s()
        assert sum(not each.fault for path in files for each in read_file(path)) == arguments.files
        peak = sum(peak_mb(each.pid) for each in (me, *me.children()))
        print(
            f"{kind}: {surveyed_s - start_s:.1f} s of CPU to look through, "
            f"{cpu_s() - surveyed_s:.1f} s to read; {peak:.0f} MB"
        )
