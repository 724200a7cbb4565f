"""Times `hac` on a GPU, beside PyTorch's fp16 cuDNN forward pass of the same layers on that GPU.

python benchmarks/gpu.py MODEL.onnx [--device cuda:0]

Both get full segments, overlaps included. porecall's time covers scaling, the copies, the network,
decoding and qualities. PyTorch's covers the network alone, on signal that is on the GPU already,
with random weights, at its best batch size. `--device cpu` tries the script without a GPU.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from porecall_server.check import runs_a_second
from porecall_server.lowering.nodes import attributes
from porecall_server.model_file import read_model


def samples_a_second(run, samples, seconds, threads=1):
    run()
    return samples * runs_a_second(run, threads, seconds)


def ours(given):
    from porecall.segments import Segment
    from porecall_server import cli
    from porecall_server.store import describe

    options = cli.parser().parse_args(["--device", given.device, "--threads", "1"])
    engine = cli.open_engine(options)
    model = engine.open(describe(given.model))
    length = model.card.segment_samples
    count = 2 * model.pass_samples // length if model.pool == "cuda" else engine.batch_segments
    noise = np.random.default_rng(0).normal(0, 100, (count, length)).astype(np.int16)
    batch = [Segment(signal, 0.0, 100.0) for signal in noise]
    threads = engine.workers[model.pool]
    return engine.device, samples_a_second(
        lambda: model.run(batch), noise.size, given.seconds, threads
    )


def torch_layers(network):
    from torch import nn

    shapes = {tensor.name: list(tensor.dims) for tensor in network.graph.initializer}
    convolutions, lstms, linears = nn.Sequential(), nn.ModuleList(), nn.Sequential()
    for node in network.graph.node:
        options = attributes(node)
        if node.domain:
            raise SystemExit("this compares models of plain LSTMs only")
        if node.op_type == "Conv":
            outputs, inputs, taps = shapes[node.input[1]]
            layer = nn.Conv1d(inputs, outputs, taps, options["strides"][0], options["pads"][0])
            convolutions.extend([layer, nn.SiLU()])
        elif node.op_type == "LSTM":
            lstms.append(nn.LSTM(shapes[node.input[1]][2], options["hidden_size"]))
        elif node.op_type == "MatMul":
            linears.append(nn.Linear(*shapes[node.input[1]], bias=False))
    return nn.ModuleList([convolutions, lstms, linears])


def pytorch(given):
    import torch

    file, on_gpu = read_model(given.model), given.device != "cpu"
    place = {"device": given.device, "dtype": torch.half if on_gpu else torch.float}
    convolutions, lstms, linears = torch_layers(file.network).to(**place)
    torch.backends.cudnn.benchmark = True

    @torch.inference_mode()
    def forward():
        x = convolutions(signal).permute(2, 0, 1)
        for lstm in lstms:
            x = lstm(x.flip(0))[0]
        linears(x)[0, 0, 0].item()  # Reading a score waits for the GPU.

    rates = {}
    for rows in (64, 128, 256, 512, 1024) if on_gpu else (8,):
        signal = torch.randn(rows, 1, file.card.segment_samples, **place)
        try:
            rates[rows] = samples_a_second(forward, signal.numel(), given.seconds)
        except torch.OutOfMemoryError:
            break
    return max(rates.items(), key=lambda item: item[1])


def apart(measure, given):
    """In a process of its own, so that each has the whole GPU and its own CUDA libraries."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, given).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--seconds", type=float, default=10)
    given = parser.parse_args()
    device, rate = apart(ours, given)
    print(f"porecall on {device}: {rate / 1e6:.2f} M samples/s", flush=True)
    rows, torch_rate = apart(pytorch, given)
    print(f"PyTorch, {rows} segments a batch: {torch_rate / 1e6:.2f} M samples/s")
    print(f"porecall is {rate / torch_rate:.2f} times as fast")


if __name__ == "__main__":
    main()
