"""A modified-base network in int8, which computes only the steps that its sites need."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall.modifications.sites import Places
from porecall_server.arrays import Bytes
from porecall_server.lowering.cpu import Tensors
from porecall_server.lowering.int8 import pack_lstm
from porecall_server.modifications.convolution import Convolution, ConvolutionLayer
from porecall_server.quantise import HIDDEN_GRID, Grid

_HIDDEN_VALUES = ((np.arange(256) - HIDDEN_GRID.zero_point) * HIDDEN_GRID.step).astype(np.float32)
#: What swish makes of an LSTM's output lies between -0.269 and 0.731.
_SWISH_GRID = Grid(np.array([1 / 254], np.float32), 69)


class Int8SiteNetwork:
    """Convolutions of the signal and of the k-mers, one of both, two LSTMs and a linear layer.

    The graph must list them in that order, with a Cast before the k-mers' and a Concat after.
    """

    #: It runs excerpt by excerpt, as each has rows enough of its own.
    gains_from_batches = False
    bytes_per_step = 1

    def __init__(self, graph: onnx.GraphProto, card: ModelCard) -> None:
        assert card.modifying
        self._modifying, self._classes = card.modifying, card.decoding.scores_per_step
        self._stride = card.stride
        constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        kinds = [node.op_type for node in graph.node]
        if [kinds.count(kind) for kind in ("Cast", "Concat", "LSTM", "MatMul")] != [1, 1, 2, 1]:
            raise ModelError("this kind of modified-base network runs only in fp32")

        def convolutions(first: int, end: int) -> list[tuple[ConvolutionLayer, Grid]]:
            places = (at for at in range(first, end) if kinds[at] == "Conv")
            return [
                (_layer(graph.node[at], kinds[at + 1], constants), grid(graph.node[at]))
                for at in places
            ]

        def grid(node: onnx.NodeProto) -> Grid:
            return Grid.covering(card.int8_ranges[node.input[0]])

        cast, concat, product = map(kinds.index, ("Cast", "Concat", "MatMul"))
        forward, backward = (node for node in graph.node if node.op_type == "LSTM")
        signal, kmers = convolutions(0, cast), convolutions(cast, concat)
        ((merge, joint),) = convolutions(concat, len(kinds))
        halves = np.split(joint.step, [len(signal[-1][0].bias)])
        self._signal = _branch(signal, Grid(halves[0], joint.zero_point), one_hot=False)
        self._kmers = _branch(kmers, Grid(halves[1], joint.zero_point), one_hot=True)
        self._merge = Convolution(merge, joint, grid(forward))

        swish = "Sigmoid" in kinds[kinds.index("LSTM") :]
        self._values = _HIDDEN_VALUES / (1 + np.exp(-_HIDDEN_VALUES)) if swish else _HIDDEN_VALUES
        between = _SWISH_GRID if swish else HIDDEN_GRID
        self._activated = np.rint(self._values / between.step + between.zero_point).astype(np.uint8)
        self._forward = pack_lstm(forward, constants.__getitem__, grid(forward))
        self._backward = pack_lstm(backward, constants.__getitem__, between)
        self._weight, self._bias = (constants[graph.node[product + at].input[1]] for at in (0, 1))

    def __call__(self, batch: Iterable[Tensors]) -> Iterator[Tensors]:
        return ({"scores": self._scores(inputs)} for inputs in batch)

    def _scores(self, inputs: Tensors) -> NDArray[np.float32]:
        signal = reduce(_apply, self._signal, inputs["signal"].swapaxes(1, 2))
        joint = np.concatenate([signal, reduce(_apply, self._kmers, inputs["kmers"])], axis=2)
        sites = inputs["sites"]
        if self._modifying.chunk_samples:
            sequences = self._merge_chunks(joint, inputs["origins"])
            # The linear layer may give several of the output's steps for each of its own.
            steps, parts = np.divmod(sites[:, 1], len(self._bias) // self._classes)
            rows = sites[:, 0]
        else:
            sequences, rows = self._merge_windows(joint, sites), np.arange(len(sites))
            steps, parts = np.full_like(sites, sequences.shape[1] - 1), np.zeros_like(sites)
        hidden = self._values.take(self._recur(sequences, rows, steps))
        logits = np.einsum("su,uc->sc", hidden, self._weight) + self._bias
        logits = logits.reshape(len(sites), -1, self._classes)[np.arange(len(sites)), parts]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)

    def _merge_windows(self, joint: Bytes, first_steps: Places) -> Bytes:
        length = len(_inner([*self._signal, self._merge], self._modifying.window_samples))
        needed, places = np.unique(first_steps[:, None] + np.arange(length), return_inverse=True)
        merged: Bytes = self._merge.at(joint, 0, needed)
        return merged[places.reshape(-1, length)]

    def _merge_chunks(self, joint: Bytes, origins: Places) -> Bytes:
        """Where chunks overlap, a step that sees the padding of neither is computed once."""
        size, length = self._modifying.chunk_samples, self._merge.steps(joint.shape[1])
        of_signal = _inner([*self._signal, self._merge], size)
        of_kmers = _inner([*self._kmers, self._merge], size // self._modifying.kmer_samples)
        steps = np.arange(length)
        shared = np.isin(steps, of_signal) & np.isin(steps, of_kmers)
        samples = origins[:, None] + steps * self._stride * self._merge.stride
        keys = np.where(shared, samples, -1 - np.arange(samples.size).reshape(samples.shape))
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        merged: Bytes = self._merge.at(joint, *np.divmod(firsts, length))
        return merged[places.reshape(-1, length)]

    def _recur(self, sequences: Bytes, rows: Places, steps: Places) -> Bytes:
        """The second LSTM's output at each site. It runs back only as far as a row's first site."""
        count, length, _ = sequences.shape
        flat = np.ascontiguousarray(sequences).reshape(count * length, -1)
        hidden = self._forward(flat, np.full(count, length))
        firsts = steps[rows.searchsorted(np.arange(count))]
        tails = hidden[(np.arange(length) >= firsts[:, None]).ravel()]
        hidden = self._backward(self._activated.take(tails), length - firsts)
        places: Places = np.cumsum(length - firsts)[rows] - length + steps
        return hidden[places]


def _apply(x: NDArray[Any], convolution: Convolution) -> NDArray[Any]:
    return convolution(x)


def _inner(layers: Sequence[Convolution], columns: int) -> range:
    """The steps that the layers make of so many columns with no help from padding."""
    return reduce(lambda steps, layer: layer.inner(steps), layers, range(columns))


def _layer(node: onnx.NodeProto, activation: str, constants: Tensors) -> ConvolutionLayer:
    options = {attribute.name: attribute.ints[0] for attribute in node.attribute}
    weight, bias = (constants[name] for name in node.input[1:])
    swish = activation == "Sigmoid"
    return ConvolutionLayer(weight, bias, options["strides"], options["pads"], swish)


def _branch(
    layers: Sequence[tuple[ConvolutionLayer, Grid]], output_grid: Grid, one_hot: bool
) -> list[Convolution]:
    """Only the last layer is wide enough to gain from int8."""
    grids = [*[None] * (len(layers) - 1), layers[-1][1], output_grid]
    return [
        Convolution(layer, grids[at], grids[at + 1], one_hot and at == 0)
        for at, (layer, _) in enumerate(layers)
    ]
