"""The client's command and Python API, against real servers."""

import csv
import os
import pty
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import edlib
import numpy as np
import psutil
import pysam
import pytest

import porecall
from dorado_models import R10_HAC
from processes import Server, client, fastq_records, start, wait_until
from signal_files import RUN, noise_reads, write_blow5, write_fast5, write_pod5


@pytest.fixture(scope="module")
def caller(server):
    with porecall.Basecaller(server=server.address) as caller:
        yield caller


def spelled(outcomes):
    return [(c.bases, c.qualities.tobytes(), c.starts.tobytes()) for o in outcomes for c in o.calls]


def test_with_no_set_up_the_command_calls_r9_reads_accurately(tmp_path, r9_file, r9_reads):
    result = client(r9_file.parent, "-o", tmp_path / "calls.fastq")
    records = fastq_records(tmp_path / "calls.fastq")
    assert [record[0] for record in records] == [one.read.read_id for one in r9_reads]
    pairs = zip(r9_reads, records, strict=True)
    errors = sum(edlib.align(one.bases, record[1], "HW")["editDistance"] for one, record in pairs)
    assert errors < 0.16 * sum(len(one.bases) for one in r9_reads)
    assert "model porecall_r9.4.1@v2 for dna_r9.4.1_e8" in result.stderr
    assert "24 reads: 24 written" in result.stderr
    assert not result.stdout
    assert [path.name for path in tmp_path.iterdir() if path.name[0] != "."] == ["calls.fastq"]


def test_moves_put_each_base_where_it_is_in_the_signal(caller, r9_reads):
    one = max(r9_reads, key=lambda one: len(one.bases))
    ((call,),) = (outcome.calls for outcome in caller.call([one.read]))
    words = {at: one.bases[at : at + 14] for at in range(len(one.bases) - 14)}
    found = [(at, call.bases.find(word)) for at, word in words.items() if word in call.bases]
    offsets = [call.starts[called + 7] - one.starts[true + 7] for true, called in found]
    assert len(offsets) > 100
    assert np.quantile(np.abs(offsets), 0.9) < 80


def test_calls_do_not_depend_on_batch_threads_order_or_other_clients(caller, store, r9_reads):
    reads = [one.read for one in r9_reads[:12]] + noise_reads([70, 1210, 1216, 9000])
    alone = spelled(next(caller.call([read])) for read in reads)
    assert len(alone) >= 15
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: spelled(caller.call(reads)), range(6))) == [alone] * 6
    assert spelled(caller.call(reads[::-1]))[::-1] == alone
    with (
        Server("--models", store, "--threads", 3, "--batchsize", 1, "--queue-samples", 1) as small,
        porecall.Basecaller(server=small.address) as other,
    ):
        assert spelled(other.call(reads)) == alone


def test_every_format_gives_the_same_calls_and_each_chemistry_its_model(tmp_path, server, r9_reads):
    reads = sorted([r9_reads[0].read, *noise_reads([2000, 3000])], key=lambda read: read.read_id)
    results = []
    for write, name in (write_pod5, "a.POD5"), (write_blow5, "a.blow5"), (write_fast5, "a.fast5"):
        bam = tmp_path / f"{name}.bam"
        client(write(tmp_path / name, reads), "--server", server.address, "-o", bam)
        with pysam.AlignmentFile(bam, check_sq=False) as file:
            results.append([(r.query_name, r.query_sequence, r.get_tag("RG")) for r in file])
    assert results[0] == results[1] == results[2]
    assert {group.split("_", 1)[1] for *_, group in results[0]} == {R10_HAC, "porecall_r9.4.1@v2"}


def test_bad_files_and_reads_are_named_and_the_rest_is_called(tmp_path, server, r9_file):
    (folder := tmp_path / "in").mkdir()
    (folder / "cut.pod5").write_bytes(r9_file.read_bytes()[:9000])
    (folder / "empty.fast5").touch()
    (folder / "notes.txt").touch()
    good, flat, short, wild = noise_reads([2000, 2000, 9, 2000])
    (rna,) = noise_reads(
        [900],
        replace(
            RUN, sample_rate_hz=4000, flow_cell_code="FLO-MIN004RA", kit="", acquisition_id="rna"
        ),
        1,
    )
    reads = [replace(flat, signal=flat.signal * 0), short, replace(wild, pa_scale=0.0), rna, good]
    write_pod5(folder / "mixed.pod5", reads)
    out, summary = tmp_path / "out.fastq", tmp_path / "summary.txt"
    log = client(
        folder, "--server", server.address, "-o", out, "--summary", summary, status=3
    ).stderr
    assert [record[0] for record in fastq_records(out)] == [good.read_id]
    rows = list(csv.DictReader(summary.read_text().splitlines(), delimiter="\t"))
    assert [row["state"] for row in rows] == ["filtered", "filtered", "failed", "failed", "written"]
    for words in (
        "cut.pod5: ",
        "empty.fast5: the file is empty",
        "no model for rna004",
        "calibration",
    ):
        assert words in log
    assert "5 reads: 1 written" in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "hac"], "400bps_5khz at 5000 Hz, and the reads are of dna_r9.4.1_e8"),
        (["--model", "nothing"], "there is no model 'nothing'"),
        (["--model", "no/where"], "there is no model at"),
        (["--ignore-chemistry"], "needs --model"),
        (["missing.pod5"], "missing.pod5"),
        ([""], "the name of an input is empty"),
        (["/dev/null"], "not named as"),
        (["-o", "calls.txt"], "cannot tell the format"),
        (["--server", "http://a:b"], "not an address"),
        (["--no-such-flag"], "--help"),
    ],
)
def test_wrong_usage_gets_one_line_and_no_output(tmp_path, server, r9_file, arguments, message):
    usual = r9_file, "--server", server.address, "-o", "calls.bam"
    (line,) = client(*usual, *arguments, status=2, cwd=tmp_path).stderr.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_the_chemistry_can_be_ignored_and_calls_can_go_to_stdout(server, r9_file):
    flags = "--model", "hac", "--ignore-chemistry", "--emit-fastq"
    lines = client(r9_file, "--server", server.address, "-o", "-", *flags).stdout.splitlines()
    assert len(lines) == 4 * 24
    assert f"basecall_model_version_id={R10_HAC}" in lines[0]


def test_a_private_server_takes_a_model_file_or_a_dorado_folder(caller, store, dorado_folder):
    reads = noise_reads([3000])
    for path in store / f"{R10_HAC}.onnx", dorado_folder:
        with porecall.Basecaller(path, threads=1) as private:
            assert spelled(private.call(reads)) == spelled(caller.call(reads))
    with pytest.raises(porecall.UsageError, match="closed"):
        next(private.call(reads))


def test_a_damaged_model_gets_one_line(tmp_path, r9_file):
    (tmp_path / "bad.onnx").write_bytes(b"not a model")
    result = client(r9_file, "--model", "bad.onnx", "-o", "a.bam", status=2, cwd=tmp_path)
    assert result.stderr.count("\n") == 1
    assert "bad.onnx: it is damaged or not ONNX" in result.stderr


def test_an_absent_and_a_silent_server_are_each_reported_with_their_address(tmp_path, r9_file):
    with socket.socket() as absent, socket.create_server(("127.0.0.1", 0)) as silent:
        absent.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (absent, silent)]
        clients = [
            start("basecall-client", r9_file, "--server", address, "-o", tmp_path / f"{index}.bam")
            for index, address in enumerate(addresses)
        ]
        logs = [process.communicate(timeout=120)[1] for process in clients]
    assert [process.returncode for process in clients] == [1, 1]
    assert f"{addresses[0]}: nothing is listening" in logs[0]
    assert f"{addresses[1]}: it gave no answer" in logs[1]
    assert not list(tmp_path.iterdir())


def test_proxy_settings_do_not_capture_the_traffic(server, r9_file):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = {"grpc_proxy": proxy, "no_proxy": "", "no_grpc_proxy": ""}
        assert client(r9_file, "--server", server.address, "-o", "-", "--emit-sam", env=env).stdout


@pytest.mark.parametrize("folder", ["short", "long" * 30], ids=["unix socket", "loopback"])
def test_a_killed_client_leaves_no_server_and_no_socket(tmp_path_factory, r9_file, folder):
    (temporary := tmp_path_factory.mktemp("t") / folder).mkdir()
    reader, writer = os.pipe()  # Never read, so the client blocks while its server is running.
    env = os.environ | {"TMPDIR": str(temporary)}
    process = start(
        "basecall-client", r9_file, "-o", "-", "--emit-sam", "--emit-moves", stdout=writer, env=env
    )
    assert process.stderr.readline().startswith("model ")
    (child,) = psutil.Process(process.pid).children()
    process.kill()
    process.communicate()
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert not list(temporary.iterdir())
    os.close(reader)
    os.close(writer)


def test_a_closed_log_does_not_stop_the_job(tmp_path, server, r9_file):
    process = start("basecall-client", r9_file, "--server", server.address, "-o", tmp_path / "a.fq")
    process.stderr.close()
    assert (process.wait(120), len(fastq_records(tmp_path / "a.fq"))) == (0, 24)


def test_in_the_api_a_later_read_without_a_model_fails_and_a_first_one_raises(caller):
    good, rna = *noise_reads([900]), *noise_reads([900], porecall.Run(4000, "FLO-MIN004RA"))
    assert [bool(outcome.calls) for outcome in caller.call([good, rna, good])] == [
        True,
        False,
        True,
    ]
    with pytest.raises(porecall.UsageError, match="no model for rna004"):
        next(caller.call([rna]))


def test_a_terminal_shows_a_progress_bar(tmp_path, server, r9_file):
    screen, terminal = pty.openpty()
    arguments = r9_file, "--server", server.address, "-o", tmp_path / "a.bam"
    env = os.environ | {"TERM": "xterm"}
    assert start("basecall-client", *arguments, stderr=terminal, env=env).wait(120) == 0
    assert "24/24" in os.read(screen, 1 << 16).decode(errors="replace")


def test_the_api_calls_files_and_arrays_as_the_command_does(tmp_path, caller, r9_file, r9_reads):
    totals = caller.call_files(r9_file, tmp_path / "calls.fastq")
    bases = [record[1] for record in fastq_records(tmp_path / "calls.fastq")]
    assert (totals.ok, totals.reads, totals.bases) == (True, 24, len("".join(bases)))
    assert [o.calls[0].bases for o in caller.call(porecall.read_files(r9_file))] == bases

    read = r9_reads[0].read
    current_pa = (read.signal + read.pa_offset) * read.pa_scale
    run = porecall.Run(4000, kit="SQK-LSK109")
    arrays = [porecall.Read.from_picoamps("a", pa, run) for pa in (current_pa, [np.nan] * 99)]
    good, bad = caller.call(arrays)
    assert edlib.align(good.calls[0].bases, bases[0])["editDistance"] < 0.04 * len(bases[0])
    assert bad.records[0].state is porecall.State.FAILED


def test_reads_before_a_failing_source_are_still_delivered(caller):
    def source():
        yield from noise_reads([900] * 3)
        raise OSError("gone")

    outcomes = []
    with pytest.raises(OSError, match="gone"):
        outcomes.extend(caller.call(source()))
    assert len(spelled(outcomes)) == 3


@pytest.mark.parametrize(("has_steps", "most"), [(False, 40), (True, 200)])
def test_an_endless_source_is_read_only_a_window_ahead_and_can_be_left(caller, has_steps, most):
    (read,), taken = noise_reads([50_000]), []
    threads = threading.active_count()
    endless = (taken.append(1) or read for _ in iter(int, 1))
    outcomes = caller.call(endless, steps=porecall.Steps(trim=has_steps, split=has_steps))
    next(outcomes)
    assert len(taken) < most
    outcomes.close()
    wait_until(lambda: threading.active_count() <= threads)
