"""A network as a CPU runs it: ONNX Runtime stages, with kernels between them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from porecall_server.lowering.functions import TRANSFORMER_LAYER
from porecall_server.lowering.int8 import BYTES_SUFFIX, Int8Graph, LstmNode, Node, Ranges, TokenNode
from porecall_server.runtime import open_session

#: One segment's tensors, by name.
Tensors = dict[str, NDArray[Any]]


class _RuntimeStage:
    """Runs segment by segment, so that a segment's wide tensors stay in cache."""

    def __init__(
        self,
        nodes: Sequence[onnx.NodeProto],
        constants: Mapping[str, TensorProto],
        network: onnx.ModelProto,
        needed_later: set[str],
    ) -> None:
        made = {name for node in nodes for name in node.output}
        used = {name for node in nodes for name in node.input if name} - made
        self._inputs = sorted(used - constants.keys())
        self._outputs = sorted(made & needed_later)
        self._kept = needed_later - made
        declared = {tensor.name: tensor for tensor in network.graph.input}
        opsets = {entry.domain: entry.version for entry in network.opset_import}
        model = helper.make_model(
            helper.make_graph(
                nodes,
                "stage",
                [declared.get(name) or _declare(name) for name in self._inputs],
                [helper.make_empty_tensor_value_info(name) for name in self._outputs],
            ),
            opset_imports=[
                helper.make_opsetid(*entry) for entry in (opsets | {"com.microsoft": 1}).items()
            ],
            functions=network.functions,
            ir_version=8,
        )
        for name in used & constants.keys():
            model.graph.initializer.add().CopyFrom(constants[name])
        self._session = open_session(model)

    def __call__(self, batch: Iterable[Tensors]) -> Iterator[Tensors]:
        for tensors in batch:
            values = self._session.run(
                self._outputs, {name: tensors[name] for name in self._inputs}
            )
            yield _only(tensors, self._kept) | dict(zip(self._outputs, values, strict=True))


class _TokenStage:
    """Runs segment by segment: one has tokens enough to share the cost of reading the weights."""

    def __init__(self, nodes: Sequence[TokenNode], needed_later: set[str]) -> None:
        self._nodes = nodes
        self._needed_later = needed_later

    def __call__(self, batch: Iterable[Tensors]) -> Iterator[Tensors]:
        for tensors in batch:
            for position, node in enumerate(self._nodes):
                made = node.layer(tensors[node.input[0]][:, 0])[:, None]
                inputs_to_come = {later.input[0] for later in self._nodes[position + 1 :]}
                tensors = _only(
                    tensors | {node.output[0]: made}, self._needed_later | inputs_to_come
                )
            yield tensors


class _LstmStage:
    """Runs the whole batch together, so that each step reads the weights once."""

    def __init__(self, nodes: Sequence[LstmNode], needed_later: set[str]) -> None:
        self._nodes = nodes
        self._needed_later = needed_later

    def __call__(self, batch: Iterable[Tensors]) -> Iterator[Tensors]:
        segments = list(batch)
        joined: Tensors = {}
        for position, node in enumerate(self._nodes):
            source = node.input[0]
            lengths = np.array([len(tensors[self._nodes[0].input[0]]) for tensors in segments])
            if source not in joined:
                joined[source] = np.concatenate([tensors[source][:, 0] for tensors in segments])
            joined[node.output[0]] = node.layer(joined[source], lengths)
            inputs_to_come = {later.input[0] for later in self._nodes[position + 1 :]}
            joined = _only(joined, self._needed_later | inputs_to_come)
        for tensors, end, length in zip(segments, np.cumsum(lengths), lengths, strict=True):
            own = {name: rows[end - length : end, None] for name, rows in joined.items()}
            yield _only(tensors, self._needed_later) | own


class CpuNetwork:
    """Maps each segment's inputs to its outputs, whatever else is in the batch. Thread-safe."""

    def __init__(
        self,
        network: onnx.ModelProto,
        ranges: Ranges,
        output: str | Sequence[str] = "scores",
        precision: str = "int8",
    ) -> None:
        lowered: Sequence[Node] = network.graph.node
        constants = {tensor.name: tensor for tensor in network.graph.initializer}
        if precision == "int8":
            graph = Int8Graph(network.graph, ranges)
            lowered, constants = graph.nodes, graph.constants
        needed = {output} if isinstance(output, str) else set(output)
        self._stages: list[_LstmStage | _TokenStage | _RuntimeStage] = []
        live = _live_nodes(lowered, needed)
        widths = [node.layer.units for node in live if isinstance(node, LstmNode)]
        #: What a batch holds at once: the first LSTM's input, and the input and output of another.
        self.bytes_per_step = 3 * max(widths, default=1)
        #: In fp32 and in a transformer, each segment is slow and runs alone.
        self.gains_from_batches = precision == "int8" and not any(
            node.op_type == TRANSFORMER_LAYER for node in network.graph.node
        )
        for kind, group in groupby(reversed(live), type):
            nodes: list[Any] = list(group)[::-1]
            if kind is LstmNode:
                self._stages.insert(0, _LstmStage(nodes, needed))
            elif kind is TokenNode:
                self._stages.insert(0, _TokenStage(nodes, needed))
            else:
                self._stages.insert(0, _RuntimeStage(nodes, constants, network, needed))
            needed = needed.union(*(node.input for node in nodes))
            needed = needed.difference(*(node.output for node in nodes))

    def __call__(self, batch: Iterable[Tensors]) -> Iterable[Tensors]:
        """Lazily: a segment's last layers run only when its outputs are asked for."""
        for stage in self._stages:
            batch = stage(batch)
        return batch


def _live_nodes(nodes: Sequence[Node], outputs: set[str]) -> list[Node]:
    needed, live = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            live.append(node)
    return live[::-1]


def _declare(name: str) -> onnx.ValueInfoProto:
    kind = TensorProto.UINT8 if name.endswith(BYTES_SUFFIX) else TensorProto.FLOAT
    return helper.make_tensor_value_info(name, kind, [None] * 3)


def _only(tensors: Tensors, names: set[str]) -> Tensors:
    return {name: value for name, value in tensors.items() if name in names}
