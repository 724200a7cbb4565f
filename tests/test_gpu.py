"""The GPU's path without a GPU: in Numba's simulator, and compiled to PTX."""

import os
import subprocess
import sys
from dataclasses import replace

import grpc
import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from simulated_gpu import PROGRAM, SimulatedDevice, cuda  # isort: skip

from dorado_models import PA_SCALING, R10_HAC, sublayer_config, v5_layers, write_dorado_model
from porecall import Basecaller, wire
from porecall.card import CrfDecoding
from porecall.errors import UsageError
from porecall.segments import Segment, prepare
from porecall.v1 import basecaller_pb2 as pb
from porecall_export.dorado import import_model
from porecall_server import cli
from porecall_server.agreement import synthetic_reads
from porecall_server.decoders import crf_cuda
from porecall_server.decoders.crf import decode_crf
from porecall_server.engine import run_batch
from porecall_server.gpu import device, model, opening
from porecall_server.gpu.choice import DeviceChoice, has_driver
from porecall_server.gpu.worker import Gpu
from porecall_server.lowering.fp16 import Fp16Graph
from porecall_server.model_file import read_model
from porecall_server.runtime import open_session
from porecall_server.store import bundled_models
from porecall_server.tasks.basecall import BasecallTask
from processes import Server, client, run

without_gpu = pytest.mark.skipif(has_driver(), reason="this machine has an NVIDIA driver")


@pytest.fixture(scope="module")
def short_store(tmp_path_factory):
    """A model whose segments have 16 steps, since the simulator takes milliseconds for each."""
    folder = tmp_path_factory.mktemp("short")
    config = PA_SCALING.replace("= 1200", "= 96").replace("= 120", "= 12")
    write_dorado_model(folder / R10_HAC, config=config + sublayer_config(v5_layers()))
    import_model(folder / R10_HAC, folder)
    return folder


@pytest.fixture(scope="module")
def short_model(short_store):
    return read_model(short_store / f"{R10_HAC}.onnx")


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.setattr(opening, "has_driver", lambda: True)
    monkeypatch.setattr(device, "find_devices", lambda numbers: [SimulatedDevice()])


def fp16_scores(file, segment):
    """From the GPU's graph, with no padding and no batch."""
    signal = BasecallTask(file.card).inputs(segment)["signal"].astype(np.float16)
    steps = np.array([signal.size // file.card.stride], np.int32)
    session = open_session(Fp16Graph(file.network, file.card.stride).model)
    return session.run(None, {"signal": signal, "valid": np.ones_like(signal), "steps": steps})[0]


def assert_decoded_as_on_the_cpu(decoding, scores, lengths):
    bounds = np.append(0, np.cumsum(lengths)).astype(np.int32)
    letters, errors = np.full(bounds[-1], 255, np.uint8), np.empty(bounds[-1], np.float32)
    forms = crf_cuda.scratch_forms(decoding, len(lengths), len(scores))
    scratch = [cuda.to_device(np.full(shape, 77, dtype)) for shape, dtype in forms]
    crf_cuda.decode(decoding, scores, bounds, scratch, letters, errors, cuda.stream())
    for row, length in enumerate(lengths):
        own = scores[:length, row].astype(np.float32)
        bases, rates, moves = decode_crf(own, decoding.stay_score, decoding.beam_width)
        found = slice(bounds[row], bounds[row + 1])
        assert (letters[found] > 0).tolist() == (moves > 0).tolist()
        assert letters[found][moves > 0].tobytes() == bases.tobytes()
        np.testing.assert_allclose(errors[found][moves > 0], rates, atol=1e-5)


@pytest.mark.parametrize(
    ("state_len", "beam_width", "lengths"),
    [
        (3, 1, [9, 40, 1]),
        (3, 8, [9, 40, 1]),
        (3, 64, [8]),
        (4, 8, [14, 2]),
        (5, 1, [5]),
        (5, 8, [6]),
    ],
)
def test_the_decoder_calls_as_the_cpus_does_even_through_ties(state_len, beam_width, lengths):
    shape = max(lengths), len(lengths), 4 ** (state_len + 1)
    scores = np.random.default_rng(0).normal(-1, 3, shape).clip(-5, 5).astype(np.float16)
    scores[2, 0, :4] = np.nan, np.inf, -np.inf, 60_000
    assert_decoded_as_on_the_cpu(CrfDecoding(state_len, 2.0, beam_width), scores, lengths)


@pytest.mark.parametrize("beam_width", [1, 8])
def test_the_decoder_calls_a_trained_networks_scores_as_the_cpus_does(r9_reads, beam_width):
    file = read_model(next(m.path for m in bundled_models() if m.card.tier == "default"))
    whole = prepare(max((one.read for one in r9_reads), key=lambda r: len(r.signal)), file.card)
    scores = fp16_scores(file, whole.segments()[0])[100:160]
    decoding = CrfDecoding(file.card.decoding.state_len, file.card.decoding.stay_score, beam_width)
    assert_decoded_as_on_the_cpu(decoding, scores, [len(scores)])


def test_a_batch_of_several_passes_gives_each_segment_the_call_that_it_has_alone(short_model):
    random = np.random.default_rng(0)
    segments = [
        Segment(random.integers(300, 700, samples, np.int16), 480.0 + samples, 90.0)
        for samples in (50, 96, 1, 7, 250, 91, 13, 60, 12)
    ]
    calls = model.GpuModel(short_model, [Gpu(SimulatedDevice(), None)], 2).run(segments)
    task = BasecallTask(short_model.card)
    for segment, call in zip(segments, calls, strict=True):
        scores = fp16_scores(short_model, segment).astype(np.float32)
        assert call == task.answer(segment, {"scores": scores})


@pytest.mark.parametrize(
    ("asked", "memory_bytes", "rows"),
    [(None, 10**8, 16), (50, 10**8, 50), (200, 10**8, 100), (50, 350_000, 10)],
)
def test_a_pass_is_the_smallest_that_is_fast_or_as_asked_and_fits_in_memory(
    short_model, monkeypatch, asked, memory_bytes, rows
):
    def timed(network, segments):
        if len(segments) > 128:
            raise RuntimeError("the arena is full")
        return [], max(len(segments), 16)

    monkeypatch.setattr(model._Network, "_pass", timed)
    monkeypatch.setattr(model, "MOST_ROWS", 512)
    gpu_model = model.GpuModel(short_model, [Gpu(SimulatedDevice(), memory_bytes)], asked)
    assert gpu_model.pass_samples == rows * short_model.card.segment_samples


def test_a_pass_that_no_longer_fits_is_halved_and_stays_so(short_model, monkeypatch):
    sizes = []

    def cramped(network, segments):
        sizes.append(len(segments))
        if len(sizes) > 1 and len(segments) > 4:
            raise RuntimeError("the arena is full")
        return segments, 1

    monkeypatch.setattr(model._Network, "_pass", cramped)
    gpu_model = model.GpuModel(short_model, [Gpu(SimulatedDevice(), None)], 8)
    segments = [Segment(np.zeros(96, np.int16), 0.0, 1.0) for _ in range(8)]
    assert run_batch(gpu_model, segments) == run_batch(gpu_model, segments) == segments
    assert sizes == [8, 8, 4, 4, 4, 4]


def test_a_lost_gpu_ends_the_server_so_that_clients_send_their_work_again(monkeypatch, caplog):
    gpu = Gpu(SimulatedDevice(), None)
    monkeypatch.setattr(os, "_exit", sys.exit)
    with pytest.raises(SystemExit), gpu.lane() as lane:
        lane.stream.synchronize = lambda: 1 / 0
    assert "has failed" in caplog.text


def test_a_server_with_gpus_runs_crf_models_there_and_others_on_the_cpu(short_store, r9_reads):
    options = "--models", short_store, "--device", "cuda:0,1", "--batchsize", 2
    with Server(*options, program=PROGRAM) as server:
        with grpc.insecure_channel(server.address, wire.CHANNEL_OPTIONS) as channel:
            offer = pb.ListModelsResponse.FromString(
                channel.unary_unary(f"/{wire.SERVICE}/ListModels")(b"")
            )
        precisions = {each.name: each.fingerprint.split("-")[1] for each in offer.models}
        assert precisions[R10_HAC] == "fp16"
        assert offer.device.count("simulated") == 2
        r10_read = next(synthetic_reads(5000))
        for name, read in (R10_HAC, r10_read), ("causalcall_r9.4.1@v1", r9_reads[0].read):
            with Basecaller(name, server=server.address) as caller:
                (outcome,) = caller.call([replace(read, signal=read.signal[:400])])
            assert outcome.records[0].call.bases
            assert f"loaded {name} in {precisions[name]}" in server.log
        assert precisions["causalcall_r9.4.1@v1"] == "int8"


@pytest.mark.usefixtures("simulated")
def test_check_passes_a_right_device_and_fails_a_wrong_one(short_store, capsys, monkeypatch):
    monkeypatch.setattr("porecall_server.check._TIMING_S", 0)
    arguments = [
        "--check",
        f"--models={short_store}",
        f"--default-model={R10_HAC}",
        "--batchsize=1",
    ]
    assert cli.main(arguments) == 0
    device_line, _, row, _ = capsys.readouterr().out.splitlines()
    assert "cuda:0 (simulated" in device_line
    assert row.split()[1:5] == ["cuda", "fp16", "100.00%", "100.00%"]
    monkeypatch.setattr(crf_cuda, "_ALPHABET", tuple(b"ACTG"))
    assert cli.main(arguments) == 1
    assert "FAILED: agreement" in capsys.readouterr().out


@pytest.mark.usefixtures("simulated")
def test_a_gpu_that_fails_is_an_error_if_asked_for_and_a_warning_if_not(monkeypatch, caplog):
    def fail(device, graph):
        raise RuntimeError("libcudnn.so.9:\n cannot open")

    def open_engine(text):
        return cli.open_engine(cli.parser().parse_args(["--device", text]))

    monkeypatch.setattr(SimulatedDevice, "open_session", fail)
    with pytest.raises(UsageError, match=r"--device cuda: libcudnn\.so\.9: cannot open"):
        open_engine("cuda")
    engine = open_engine("auto")
    assert "cuda" not in engine.workers
    assert "taking the CPU, since the GPU cannot be used: libcudnn" in caplog.text


@pytest.mark.parametrize(
    ("text", "numbers"), [("CUDA", ()), ("cuda:all", ()), ("cuda:1, 0,1", (0, 1)), ("auto", ())]
)
def test_devices_are_named_as_in_dorado(text, numbers):
    assert DeviceChoice.parse(text).numbers == numbers


@pytest.mark.parametrize(
    ("text", "cause"),
    [("metal", "takes auto, cpu"), pytest.param("cuda:0", "no NVIDIA driver", marks=without_gpu)],
)
def test_a_device_that_cannot_be_had_gives_one_line(r9_file, tmp_path, text, cause):
    for result in (
        run("basecall-server", "--device", text, status=2),
        client(r9_file, "-o", tmp_path / "calls.bam", "--device", text, status=2),
    ):
        (line,) = result.stderr.splitlines()
        assert cause in line


_COMPILE = """
from types import SimpleNamespace
from numba import cuda
from numba.cuda.types import boolean, float16, float32, int16, int32, int64, uint8
from porecall_server.decoders.crf_cuda import backward, beam, forward, spell
from porecall_server.gpu.model import normalise

cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(7, 5))
halves, bounds, behind, path = float16[:, :, ::1], int32[::1], float32[:, :, ::1], int32[:, ::1]
for kernel, *types in (
    (normalise, int16[::1], bounds, float32[::1], int64, halves, halves),
    (backward, halves, bounds, float32, behind),
    (forward, halves, bounds, float32, behind, boolean, uint8[:, :, ::1], path),
    (beam, halves, bounds, float32, behind, int32[:, :, ::1], path),
    (spell, bounds, behind, path, uint8[::1], float32[::1]),
):
    ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(types), cc=(7, 5))
    print(".entry" in ptx, ".f64" in ptx)
"""


def test_the_kernels_compile_for_a_real_gpu_and_the_wide_ones_use_no_float64():
    result = subprocess.run([sys.executable, "-c", _COMPILE], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["True False"] * 3 + ["True True"] * 2, result.stderr
