import csv
import functools
import math
import os
import re
import struct
import subprocess
import sys
import zlib
from dataclasses import replace
from datetime import UTC, datetime

import h5py
import numpy as np
import pod5
import psutil
import pyslow5
import pytest

from porecall.errors import BadFileError, UsageError
from porecall.readers import Survey, find_files, read_file, survey
from porecall.readers.runs import run_from
from porecall.reads import EPOCH
from real_data import DATA, needs_real_data
from signal_files import RUN, noise_reads, write_blow5, write_fast5, write_pod5

FORMATS = DATA / "formats"
OTHER_RUN = replace(
    RUN, sample_rate_hz=4000, run_id="other", acquisition_id="other", kit="", sample_id="Müller"
)


def blow5(records, signal):
    return functools.partial(write_blow5, record_compression=records, signal_compression=signal)


WRITERS = {
    "vbz.pod5": write_pod5,
    "gzip.fast5": write_fast5,
    "vbz.fast5": functools.partial(write_fast5, vbz=True),
    "plain.blow5": blow5("none", "none"),
    "svb.blow5": blow5("none", "svb-zd"),
    "ex.blow5": blow5("none", "ex-zd"),
    "zlib.blow5": blow5("zlib", "svb-zd"),
    "text.slow5": write_blow5,
}
every_format = pytest.mark.parametrize("name", WRITERS)
one_of_each_format = pytest.mark.parametrize(
    "name", ["vbz.pod5", "gzip.fast5", "zlib.blow5", "text.slow5"]
)


def by_id(reads):
    return sorted(reads, key=lambda read: read.read_id)


def content(read):
    """What every format stores of a read."""
    fields = vars(read) | {"signal": read.signal.tobytes()}
    return {key: value for key, value in fields.items() if key not in ("pore_type", "file_name")}


def read_all(path):
    """The reads that a file yields, and the error that follows them, if any."""
    reads = []
    try:
        reads.extend(read_file(path))
    except BadFileError as error:
        assert str(error).startswith(f"{path}: ")  # noqa: PT017
        assert "\n" not in str(error)  # noqa: PT017
        return reads, str(error)
    return reads, None


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def expected_rows():
    if not FORMATS.is_dir():
        return [None]
    with (FORMATS / "EXPECTED.tsv").open() as table:
        return [pytest.param(row, id=row[0]) for row in csv.reader(table, delimiter="\t")][1:]


@needs_real_data
@pytest.mark.parametrize("row", expected_rows())
def test_real_files_give_their_known_signal_or_are_refused(row):
    name, _, count, samples, checksum = row
    reads, error = read_all(FORMATS / name)
    if checksum.startswith("refuse"):
        assert not reads
        assert re.search("no raw signal|lacks the num_samples column", error)
        with pytest.raises(BadFileError):
            survey(FORMATS / name)
        return
    signal = np.concatenate([read.signal for read in by_id(reads)])
    assert (error, len(reads), len(signal)) == (None, int(count), int(samples))
    assert f"{zlib.crc32(signal.tobytes()):08x}" == checksum
    found = survey(FORMATS / name)
    runs = {read.run for read in reads}
    if name.endswith("low5"):  # Its header tells neither how many reads follow, nor of which runs.
        assert (set(found.runs) >= runs, found.reads) == (True, None)
    else:
        assert (set(found.runs), found.reads) == (runs, len(reads))


@needs_real_data
def test_pod5_reads_are_those_of_the_pod5_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {*FORMATS.glob("*.pod5"), *DATA.glob("r10/*/*.pod5")} - {FORMATS / "v2.pod5"}
    assert len(paths) > 10
    for path in paths:
        with pod5.Reader(path) as library:
            for ours, theirs in zip(read_file(path), library.reads(), strict=True):
                assert np.array_equal(ours.signal, theirs.signal)
                assert (ours.read_id, ours.number) == (str(theirs.read_id), theirs.read_number)
                assert (ours.channel, ours.mux) == (theirs.pore.channel, theirs.pore.well)
                assert ours.pa_offset == theirs.calibration.offset
                assert ours.pa_scale == theirs.calibration.scale
                assert ours.start_sample == theirs.start_sample
                assert ours.end_reason == theirs.end_reason.name
                assert ours.run.acquisition_start == theirs.run_info.acquisition_start_time


@needs_real_data
def test_slow5_reads_are_those_of_slow5lib():
    for path in (FORMATS / "r10_one_read.slow5", DATA / "r10/5khz/human_ultralong.blow5"):
        library = pyslow5.Open(str(path), "r")
        for ours, theirs in zip(read_file(path), library.seq_reads(aux="all"), strict=True):
            assert np.array_equal(ours.signal, theirs["signal"])
            assert ours.pa_scale == theirs["range"] / theirs["digitisation"]
            assert (ours.channel, ours.mux) == (int(theirs["channel_number"]), theirs["start_mux"])
            assert (ours.number, ours.start_sample) == (theirs["read_number"], theirs["start_time"])
            labels = library.get_aux_enum_labels("end_reason")
            assert ours.end_reason == labels[theirs["end_reason"]]


@needs_real_data
def test_one_run_has_the_same_metadata_in_fast5_and_in_old_and_new_pod5():
    names = "multi_fast5_v2.3_barcoded.fast5", "v3.pod5", "pod5_0.3.49_uncompressed.pod5"
    (run,) = {run for name in names for run in survey(FORMATS / name).runs}
    assert (run.flow_cell_code, run.kit, run.sample_id) == ("FLO-PRO002", "sqk-lsk109", "HCV_1_66")
    assert run.acquisition_start == datetime(2022, 3, 7, 0, 17, 27, 804000, UTC)
    details = {
        tuple((r.channel, r.mux, r.number, r.end_reason) for r in by_id(read_file(FORMATS / name)))
        for name in (*names, "v0.pod5")
    }
    assert len(details) == 1


@needs_real_data
def test_old_pod5_writes_nothing_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [list(tmp_path.iterdir()) for _ in read_file(FORMATS / "v0.pod5")] == [[]] * 4


@every_format
def test_reads_come_back_as_they_were_written(tmp_path, name):
    reads = noise_reads([1, 2, 7, 250_001]) + noise_reads([40, 41], OTHER_RUN, seed=1)
    # Steps of every size, a signal with one large step, and one whose low bits are all zero.
    reads[3].signal[1000:1006] = [-32768, 32767, -32768, 0, 32767, 500]
    reads[4].signal[:] = [0] * 20 + [1001] * 20
    reads[5].signal[:] &= ~7
    path = WRITERS[name](tmp_path / name, reads)
    found = by_id(read_file(path))
    assert list(map(content, found)) == list(map(content, by_id(reads)))
    assert {read.file_name for read in found} == {name}
    assert set(survey(path).runs) == {RUN, OTHER_RUN}


def test_pod5_runs_that_start_in_later_batches_are_found(tmp_path):
    reads = noise_reads([20] * 1500) + noise_reads([20] * 700, OTHER_RUN, seed=1)
    reads[-1] = replace(reads[-1], end_reason="mux_change")
    path = write_pod5(tmp_path / "a.pod5", reads)
    assert survey(path) == Survey((RUN, OTHER_RUN), 2200)
    assert list(map(content, read_file(path))) == list(map(content, reads))


def test_damage_to_one_pod5_batch_spares_the_reads_of_the_others(tmp_path):
    reads = noise_reads([20] * 2200)
    data = bytearray(write_pod5(tmp_path / "a.pod5", reads).read_bytes())
    # Only the reads table has a list of 1000 offsets: the first is that of its first batch.
    at = data.index(np.arange(1000, dtype="<i4").tobytes())
    data[at + 40 : at + 44] = b"\xff" * 4
    (tmp_path / "a.pod5").write_bytes(data)
    found, error = read_all(tmp_path / "a.pod5")
    assert "offset" in error.lower()
    assert list(map(content, found)) == list(map(content, reads[1000:]))


def test_single_read_fast5_is_read(tmp_path):
    reads = noise_reads([500])
    path = write_fast5(tmp_path / "READ.FAST5", reads, single=True)
    assert list(map(content, read_file(path))) == list(map(content, reads))


@one_of_each_format
def test_a_file_name_need_not_be_utf8(tmp_path, name):
    path = WRITERS[name](tmp_path / name, noise_reads([50]))
    path = path.rename(tmp_path / os.fsdecode(b"caf\xe9\n" + name.encode()))
    assert [len(read.signal) for file in find_files([tmp_path]) for read in read_file(file)] == [50]


def test_slow5_saved_on_windows_gives_the_same_reads(tmp_path):
    reads = noise_reads([30, 40])
    path = write_blow5(tmp_path / "a.slow5", reads)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert list(map(content, read_file(path))) == list(map(content, reads))


@pytest.mark.parametrize(
    ("fields", "flow_cell", "kit"),
    [
        ({"flowcell_type": "flo-min106", "sequencing_kit": "none"}, "flo-min106", ""),
        ({"flow_cell_product_code": "FLO-MIN114", "flowcell_type": "x"}, "FLO-MIN114", ""),
        ({"exp_script_name": "NC_48Hr_FLO-MIN106_SQK-LSK108_plus.py"}, "FLO-MIN106", "SQK-LSK108"),
        (
            {"protocol_name": "s/s_MIN114:FLO-MIN114:SQK-NBD114-96:400"},
            "FLO-MIN114",
            "SQK-NBD114-96",
        ),
        ({"flow_cell_product_code": ".", "exp_script_name": "d7c38672"}, "", ""),
    ],
)
def test_flow_cell_and_kit_are_found_wherever_they_are_kept(fields, flow_cell, kit):
    run = run_from(4000, fields)
    assert (run.flow_cell_code, run.kit) == (flow_cell, kit)


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("1481657610", datetime(2016, 12, 13, 19, 33, 30, tzinfo=UTC)),
        ("2018-10-24T16:55:04Z", datetime(2018, 10, 24, 16, 55, 4, tzinfo=UTC)),
        ("2022-03-07 11:17:27.8+11:00", datetime(2022, 3, 7, 0, 17, 27, 800000, UTC)),
        *[(garbage, EPOCH) for garbage in ("", "nan", "1e300", "2018-13-45T00:00:00Z", "-5")],
    ],
)
def test_start_times_are_read_in_every_style(text, time):
    assert run_from(4000, {"exp_start_time": text}).acquisition_start == time


@one_of_each_format
def test_unusable_files_are_named_with_the_cause(tmp_path, name):
    path = tmp_path / name
    assert "No such file" in read_all(path)[1]
    os.mkfifo(path)
    assert "not a regular file" in read_all(path)[1]
    path.unlink()
    for data, cause in ((b"", "is empty"), (b"<html>Not Found</html>\n" * 99, "not a ")):
        path.write_bytes(data)
        assert cause in read_all(path)[1]
        with pytest.raises(BadFileError, match=cause):
            survey(path)


@pytest.mark.parametrize("lacking", ["Raw/Signal", "Raw"])
def test_files_without_signal_are_refused(tmp_path, lacking):
    assert "no reads" in read_all(write_pod5(tmp_path / "a.pod5", []))[1]
    path = write_fast5(tmp_path / "a.fast5", noise_reads([50, 50]))
    with h5py.File(path, "r+") as file:
        for group in file.values():
            del group[lacking]
    reads, error = read_all(path)
    assert not reads
    assert "no raw signal" in error


@every_format
def test_a_truncated_file_gives_only_whole_reads_and_then_an_error(tmp_path, name):
    reads = noise_reads([300] * 6)
    data = WRITERS[name](tmp_path / name, reads).read_bytes()
    cuts = np.random.default_rng(0).integers(1, len(data), 40).tolist()
    for size in [*cuts, len(data) - 5, len(data) - 1]:
        if name.endswith("slow5") and data[size - 1] == ord("\n"):
            continue  # Text has no end marker: this is a whole file with fewer reads.
        (tmp_path / name).write_bytes(data[:size])
        found, error = read_all(tmp_path / name)
        assert "truncated" in error or size < 20
        assert list(map(content, found)) == list(map(content, reads[: len(found)]))
    assert len(found) == {"blow5": 6, "slow5": 5}.get(name.rpartition(".")[2], 0)


@every_format
@pytest.mark.filterwarnings("error")
def test_random_damage_gives_reads_or_a_one_line_error(tmp_path, name):
    path = WRITERS[name](tmp_path / name, noise_reads([900] * 4))
    data = path.read_bytes()
    noticed = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        damaged = bytearray(data)
        for at in rng.integers(len(data), size=rng.choice([1, 4, 16])):
            damaged[at : at + 2] = (rng.bytes(2), b"\xff\xff", b"\0\0")[rng.integers(3)]
        path.write_bytes(damaged)
        reads, error = read_all(path)
        noticed += bool(error) or any(read.fault for read in reads)
        if reads:
            assert {read.run for read in reads} <= set(survey(path).runs)
        assert all(read.signal.dtype == np.int16 and read.pa_scale > 0 for read in reads)
    assert noticed > 10


@one_of_each_format
def test_a_read_with_an_impossible_calibration_fails_alone(tmp_path, name):
    reads = by_id(noise_reads([60] * 3))
    reads[0] = replace(reads[0], pa_scale=math.inf)
    first, *others = read_file(WRITERS[name](tmp_path / name, reads))
    assert (first.read_id, first.run, len(first.signal)) == (reads[0].read_id, RUN, 0)
    assert "calibration" in first.fault
    assert list(map(content, others)) == list(map(content, reads[1:]))


@pytest.mark.parametrize("name", ["vbz.pod5", "gzip.fast5", "vbz.fast5", "zlib.blow5"])
def test_a_read_with_damaged_signal_fails_alone(tmp_path, name):
    reads = by_id(noise_reads([3000] * 3))
    path = WRITERS[name](tmp_path / name, reads)
    data = bytearray(path.read_bytes())
    if name.endswith("pod5"):
        at = data.index(pod5.vbz_compress_signal(reads[1].signal).tobytes())
    elif name.endswith("fast5"):
        with h5py.File(path) as file:
            at = file[f"read_{reads[1].read_id}/Raw/Signal"].id.get_chunk_info(0).byte_offset
    else:
        at = len(data) // 2
    data[at : at + 12] = bytes(12)
    path.write_bytes(data)
    found = list(read_file(path))
    assert [bool(read.fault) for read in found] == [False, True, False]
    assert list(map(content, found[::2])) == list(map(content, reads[::2]))


def test_a_damaged_blow5_length_is_an_error_after_the_reads_before_it(tmp_path):
    reads = noise_reads([100] * 3)
    data = bytearray(WRITERS["plain.blow5"](tmp_path / "a.blow5", reads).read_bytes())
    struct.pack_into("<Q", data, data.index(reads[1].read_id.encode()) - 10, 1 << 60)
    (tmp_path / "a.blow5").write_bytes(data)
    found, error = read_all(tmp_path / "a.blow5")
    assert len(found) == 1
    assert "length is damaged" in error


def test_a_pod5_that_shrinks_while_it_is_read_is_an_error(tmp_path):
    path = write_pod5(tmp_path / "a.pod5", noise_reads([1000] * 400))
    reads = read_file(path)
    next(reads)
    os.truncate(path, 1000)
    with pytest.raises(BadFileError, match="truncated while it was being read"):
        list(reads)


def test_when_hdf5_crashes_one_read_fails_and_the_rest_go_on(tmp_path):
    # Each read overfills the pipe, so the worker is never further than the next one.
    reads = by_id(noise_reads([600_000] * 4))
    stream = read_file(write_fast5(tmp_path / "a.fast5", reads, libver="latest"))
    found = [next(stream)]
    for child in psutil.Process().children():
        if child.is_running() and "fast5_worker" in " ".join(child.cmdline()):
            child.kill()
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    found += stream
    assert [read.read_id for read in found] == [read.read_id for read in reads]
    assert ["crashed" in read.fault for read in found] == [False, True, False, False]
    assert list(map(content, found[2:])) == list(map(content, reads[2:]))


def test_the_fast5_worker_ends_itself_when_a_step_spins_in_native_code():
    spin = "w._MAX_STEP_S = 0.1; w._attempt(sum, range(10**11))"
    assert run_python(f"import porecall.readers.fast5_worker as w; {spin}").returncode < 0


def test_fast5_files_can_be_read_side_by_side_or_left_half_read(tmp_path):
    sets = [by_id(noise_reads([100] * 3, seed=seed)) for seed in range(2)]
    paths = [write_fast5(tmp_path / f"{i}.fast5", reads) for i, reads in enumerate(sets)]
    next(read_file(paths[1]))
    pairs = zip(*map(read_file, paths), strict=True)
    assert [(a.read_id, b.read_id) for a, b in pairs] == [
        (a.read_id, b.read_id) for a, b in zip(*sets, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "needed"), [("vbz.pod5", "pyarrow"), ("gzip.fast5", ""), ("zlib.blow5", "")]
)
def test_a_format_loads_only_its_own_libraries(tmp_path, name, needed):
    code = (
        "import sys, porecall.writers, porecall.readers as r; list(r.read_file(sys.argv[1]));"
        "print(*{'pyarrow', 'pod5', 'h5py', 'pyslow5', 'pysam', 'pandas'} & set(sys.modules))"
    )
    result = run_python(code, WRITERS[name](tmp_path / name, noise_reads([50])))
    assert (result.stdout.strip(), result.stderr, result.returncode) == (needed, "", 0)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [folder / name for name in names]


def test_folders_are_searched_in_natural_order_for_signal_extensions_only(tmp_path):
    wanted = touch(tmp_path, "a/x.Fast5", "b.pod5/c.BLOW5", "r_2.pod5", "r_10.pod5", "s.slow5")
    touch(tmp_path, "a/x.fastq", "r_11.pod5.tmp", "._r_2.pod5", "s.slow5.idx")
    assert find_files([tmp_path]) == wanted


def test_each_file_is_found_once_whatever_the_links(tmp_path):
    first, second = touch(tmp_path, "in/a.pod5", "elsewhere/b.pod5")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    (tmp_path / "in/self").symlink_to("self")
    (tmp_path / "in/more").symlink_to(second.parent)
    (tmp_path / "in/soft.pod5").symlink_to(first)
    (tmp_path / "in/twin.pod5").hardlink_to(first)
    assert find_files([str(tmp_path / "in"), first, second]) == [first, tmp_path / "in/more/b.pod5"]


def test_a_dangling_link_is_found_so_that_it_gets_reported(tmp_path):
    (tmp_path / "gone.pod5").symlink_to("nowhere")
    (path,) = find_files([tmp_path])
    assert "No such file" in read_all(path)[1]


def test_wrong_inputs_are_usage_errors(tmp_path):
    (notes,) = touch(tmp_path, "notes.txt")
    for path, cause in (
        (tmp_path / "missing.pod5", "missing.pod5: No such file"),
        (notes, "notes.txt: not named as"),
        (tmp_path, "no POD5, FAST5, SLOW5 or BLOW5 file in"),
        ("", "name of an input is empty"),
    ):
        with pytest.raises(UsageError, match=cause):
            find_files([path])


def test_an_unreadable_folder_or_file_is_never_passed_over(tmp_path):
    touch(tmp_path, "in/locked/b.pod5")
    write_pod5(tmp_path / "in/a.pod5", noise_reads([50])).chmod(0)
    tmp_path.chmod(0o755)
    (tmp_path / "in/locked").chmod(0)
    code = """
import os, porecall.readers as r, porecall.readers.pod5
if not os.getuid():
    os.setuid(65534)  # Root can read anything.
for attempt in (lambda: r.find_files(["in"]), lambda: r.survey("in/a.pod5")):
    try:
        attempt()
    except Exception as error:
        print(type(error).__name__, error)
"""
    lines = run_python(code, cwd=tmp_path).stdout.splitlines()
    (tmp_path / "in/locked").chmod(0o755)
    assert lines == [
        "UsageError cannot read in/locked: Permission denied",
        "BadFileError in/a.pod5: Permission denied",
    ]


def test_a_process_that_ends_just_after_opening_a_pod5_file_ends_cleanly(r9_file):
    code = f"from porecall.readers import survey; survey({str(r9_file)!r})"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(16)]
    assert [process.wait() for process in processes] == [0] * 16
