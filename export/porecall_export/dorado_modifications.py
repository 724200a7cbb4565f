"""Converts one of Dorado's modified-base models to an ONNX graph and a card.

`porecall_server.tasks.modifications` says what the graph takes and gives.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall_export.dorado_layers import Convolution
from porecall_export.graph import GraphBuilder, Weights, ints
from porecall_export.modifications_check import choose_precision, real_calls, simulated_calls
from porecall_export.modifications_config import Layers, read_modifications_config
from porecall_export.tensor_file import read_tensor
from porecall_server.model_file import write_model
from porecall_server.tasks.modifications import LEVELS


def import_model(
    folder: Path, store: Path, calibration_reads: Path | None = None, fp32: bool = False
) -> ModelCard:
    """Put the model in the store under its folder's name, replacing any of that name."""
    network, card = convert(folder)
    if not fp32:
        real = calibration_reads and real_calls(calibration_reads, card, store)
        card = choose_precision(network, card, real or simulated_calls(network, card))
    write_model(store / f"{card.name}.onnx", network, card)
    return card


def convert(folder: Path) -> tuple[onnx.ModelProto, ModelCard]:
    try:
        layers, card = read_modifications_config(folder)
        return _Converter(folder, layers, card).network(), card
    except ModelError as error:
        raise ModelError(f"cannot import {folder}: {error}") from None


class _Converter:
    def __init__(self, folder: Path, layers: Layers, card: ModelCard) -> None:
        assert card.modifying
        self._folder, self._layers, self._modifying = folder, layers, card.modifying
        self._classes = card.decoding.scores_per_step
        self._graph = GraphBuilder()
        self._unread = {path.name for path in folder.glob("[!.]*.tensor")}
        self._unread.discard("refine_kmer_levels.tensor")

    def network(self) -> onnx.ModelProto:
        graph, layers, modifying = self._graph, self._layers, self._modifying
        signal = self._convolve(graph.signal, "sig", layers.signal)
        codes = graph.node("Cast", "kmers", to=TensorProto.INT32)
        one_hot = graph.node("Reshape", graph.node("Gather", np.eye(5, 4), codes), ints(0, 0, -1))
        kmers = self._convolve(
            graph.node("Transpose", one_hot, perm=[0, 2, 1]), "seq", layers.kmers
        )
        joint = graph.node("Concat", signal, kmers, axis=1)
        logits = self._by_chunk(joint) if modifying.chunk_samples else self._by_window(joint)
        if modifying.level_base is not None:
            graph.constant(self._weights("refine_kmer_levels", 4**modifying.kmer_bases), LEVELS)
        if self._unread:
            raise ModelError(f"config.toml has no layer for {min(self._unread)}")
        network = graph.finish(graph.node("Softmax", logits, axis=1), self._classes)
        declare = helper.make_tensor_value_info
        chunked = modifying.chunk_samples > 0
        kmer_shape: list[str | int] = ["batch", "columns", modifying.kmer_bases]
        network.graph.input.append(declare("kmers", TensorProto.UINT8, kmer_shape))
        places = (
            {"sites": ("sites", 2), "origins": ("batch",)} if chunked else {"sites": ("sites",)}
        )
        network.graph.input.extend(
            declare(name, TensorProto.INT64, places[name]) for name in places
        )
        scores = declare("scores", TensorProto.FLOAT, ["sites", self._classes])
        network.graph.output[0].CopyFrom(scores)
        return network

    def _by_chunk(self, joint: str) -> str:
        """Score every step of each chunk, and pick those of the sites."""
        graph, layers = self._graph, self._layers
        x = graph.to_sequence(self._convolve(joint, "merge", layers.merge))
        x = self._linear(self._lstm(self._lstm(x, 1), 2), layers.lstm_size)
        x = graph.node("Transpose", x, perm=[1, 0, 2])
        return graph.node("GatherND", graph.node("Reshape", x, ints(0, -1, self._classes)), "sites")

    def _by_window(self, joint: str) -> str:
        """Cut each site's window out of the row only when the layers can share no more."""
        graph, layers = self._graph, self._layers
        shared = [layer for layer in layers.merge if layer.stride == 1]
        steps = _steps(self._modifying.window_samples, [*layers.signal, *shared])
        x = graph.node("Squeeze", self._convolve(joint, "merge", shared), ints(0))
        places = graph.node("Add", "sites", np.arange(steps)[:, None])
        x = graph.node("Gather", graph.node("Transpose", x, perm=[1, 0]), places)
        if layers.lstm_size:
            # Only the last step's output is used, and that is the second LSTM's first.
            x = graph.node("Slice", self._lstm(x, 1), ints(steps - 1), ints(steps), ints(0))
            x = self._linear(self._lstm(x, 2), layers.lstm_size)
        else:
            own = layers.merge[len(shared) :]
            x = self._convolve(
                graph.node("Transpose", x, perm=[1, 2, 0]), "merge", own, len(shared)
            )
            x = graph.node("Reshape", x, ints(0, 1, -1))
            x = self._linear(x, own[-1].size * _steps(steps, own))
        return graph.node("Reshape", x, ints(-1, self._classes))

    def _convolve(self, x: str, stack: str, layers: Sequence[Convolution], done: int = 0) -> str:
        for number, layer in enumerate(layers, done + 1):
            name, padding = f"{stack}_conv{number}", layer.padding or 0
            weight = self._weights(f"{name}.weight", layer.size, layer.insize, layer.winlen)
            bias = self._weights(f"{name}.bias", layer.size)
            x = self._graph.conv(x, weight, bias, (padding, padding), layer.stride)
            x = self._graph.activation(x, layer.activation)
        return x

    def _lstm(self, x: str, number: int) -> str:
        size, name = self._layers.lstm_size, f"lstm{number}"
        inputs, hidden = (self._weights(f"{name}.weight_{of}h_l0", 4 * size, size) for of in "ih")
        one, other = (self._weights(f"{name}.bias_{of}h_l0", 4 * size) for of in "ih")
        x = self._graph.lstm(x, inputs, hidden, one + other, reverse=number == 2)
        return self._graph.activation(x, "swish") if self._layers.swish_after_lstm else x

    def _linear(self, x: str, inputs: int) -> str:
        classes, outputs = self._classes, self._classes * self._layers.upsampling
        weight, bias = (
            self._weights("fc.weight", classes, inputs),
            self._weights("fc.bias", classes),
        )
        if outputs:  # Nothing lies between the two linear layers, so they fold into one.
            second = self._weights("linear_up.linear.weight", outputs, classes)
            weight = second @ weight
            bias = second @ bias + self._weights("linear_up.linear.bias", outputs)
        return self._graph.linear(x, weight, bias)

    def _weights(self, name: str, *shape: int) -> Weights:
        self._unread.discard(f"{name}.tensor")
        return read_tensor(self._folder / f"{name}.tensor", shape)


def _steps(steps: int, layers: Sequence[Convolution]) -> int:
    """What convolutions with no padding leave of so many steps."""
    for layer in layers:
        steps = (steps - layer.winlen) // layer.stride + 1
    if steps < 1:
        raise ModelError("its window is too short for its convolutions")
    return steps
