"""The GPU's float16 graph, run on the CPU.

ONNX Runtime's CPU kernels work in float32, and skip the rounding between two of them. So each node
gets a session of its own, and every tensor between nodes is really rounded.
"""

import numpy as np
from onnx import helper

from porecall.segments import prepare, stitch
from porecall_models.calling import call_segments
from porecall_models.evaluation.evaluate import evaluate_calls
from porecall_server.lowering.fp16 import Fp16Graph
from porecall_server.runtime import open_session


class Fp16Network:
    """Used as a `CpuNetwork` is. A batch's segments are padded to one length."""

    def __init__(self, network, stride, spare_units=0):
        self._graph, self._stride = Fp16Graph(network, stride), stride
        self._spare_units = spare_units

    def __call__(self, batch):
        signals, unit = [each["signal"][0, 0] for each in batch], self._graph.unit_samples
        steps = np.array([len(signal) // self._stride for signal in signals], np.int32)
        length = (-(-max(map(len, signals)) // unit) + self._spare_units) * unit
        signal, valid = np.zeros((2, len(signals), 1, length), np.float16)
        for row, own in enumerate(signals):
            signal[row, 0, : len(own)] = own
            valid[row, 0, : len(own) + -len(own) % unit] = 1
        tensors = {"signal": signal, "valid": valid, "steps": steps}
        for node in self._graph.model.graph.node:
            feed = {name: tensors[name] for name in node.input if name in tensors}
            tensors.update(zip(node.output, self._session(node, feed).run(None, feed), strict=True))
        scores = tensors["scores"]
        assert scores.dtype == np.float16
        return [{"scores": scores[:n, [row]].astype(np.float32)} for row, n in enumerate(steps)]

    def _session(self, node, feed):
        whole, kind = self._graph.model, helper.np_dtype_to_tensor_dtype
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(n, kind(x.dtype), x.shape) for n, x in feed.items()],
            list(map(helper.make_empty_tensor_value_info, node.output)),
            [tensor for tensor in whole.graph.initializer if tensor.name in node.input],
        )
        model = helper.make_model(
            graph, opset_imports=whole.opset_import, functions=whole.functions, ir_version=8
        )
        return open_session(model)


def accuracy(network, card, reads, reference, folder, batch_reads=8):
    """Of the reads as this network calls them."""
    with (folder / "calls.fa").open("w") as output:
        for at in range(0, len(reads), batch_reads):
            prepared = [prepare(read, card) for read in reads[at : at + batch_reads]]
            segments = [segment for each in prepared for segment in each.segments()]
            calls = iter(call_segments(network, card, segments))
            for each in prepared:
                call = stitch(each, [next(calls) for _ in each.spans])
                print(f">{each.read.read_id}\n{call.bases}", file=output)
    return evaluate_calls(folder / "calls.fa", reference).accuracy
