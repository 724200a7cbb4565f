"""A transformer encoder as an ONNX function, which works in any floating-point type.

Each layer has windowed attention with rotary positions and a SwiGLU feed-forward part. After each
part come a DeepNorm residual and RMS normalisation.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from onnx import FunctionProto, TensorProto

from porecall.card import MAX_SEGMENT_SAMPLES
from porecall_export.graph import GraphBuilder, Weights, ints
from porecall_server.kernels.transformer import NORM_EPSILON
from porecall_server.lowering.functions import DOMAIN, SEGMENT_SAMPLES, TRANSFORMER_LAYER

#: Queries that share one stretch of keys. That is longer than the window by as many.
_BLOCK_TOKENS = 64
#: Added to the logit of a key that is out of reach. Twice this fits in fp16.
_MASKED = -20000.0


class LayerWeights(NamedTuple):
    """Matrices are [outputs, inputs], as in PyTorch."""

    #: Gives the queries, then the keys, then the values.
    to_heads: Weights
    from_heads: Weights
    bias: Weights
    first_gain: Weights
    #: Gives the values, then their gates.
    to_hidden: Weights
    from_hidden: Weights
    second_gain: Weights


def whole_tokens(graph: GraphBuilder, token_samples: int) -> str:
    """The signal, padded with zeros to a whole number of tokens."""
    samples = graph.node("Shape", graph.signal, start=2)
    missing = graph.node("Mod", graph.node("Sub", ints(0), samples), ints(token_samples))
    return graph.node("Pad", graph.signal, graph.node("Concat", ints(*[0] * 5), missing, axis=0))


def encoder(
    graph: GraphBuilder,
    x: str,
    layers: Iterable[LayerWeights],
    *,
    token_samples: int,
    head_size: int,
    window: tuple[int, int],
    alpha: float,
    rotary_base: float,
) -> str:
    """Add the layers on [tokens, batch, width]. `window` counts tokens before and after."""
    graph.define(_layer(head_size))
    samples = graph.node("Shape", graph.signal, start=2, output=SEGMENT_SAMPLES)
    rounded_up = graph.node("Add", samples, ints(token_samples - 1))
    lengths = graph.node("Div", rounded_up, ints(token_samples))
    speeds = rotary_base ** -(np.arange(0, head_size, 2) / head_size)
    angles = np.outer(np.arange(MAX_SEGMENT_SAMPLES // token_samples + 1), speeds)
    shared = [*map(graph.constant, (alpha, np.cos(angles), np.sin(angles), ints(*window)))]
    for weights in layers:
        x = graph.node(TRANSFORMER_LAYER, x, lengths, *weights, *shared, domain=DOMAIN)
    return x


def unfold(graph: GraphBuilder, x: str, width: int, stride: int) -> str:
    """Cut each token's channels into steps of `width`, and drop the steps that are all padding."""
    by_segment = graph.node(
        "Reshape", graph.node("Transpose", x, perm=[1, 0, 2]), ints(0, -1, width)
    )
    steps = graph.node("Div", graph.node("Shape", graph.signal, start=2), ints(stride))
    kept = graph.node("Slice", by_segment, ints(0), steps, ints(1))
    return graph.node("Transpose", kept, perm=[1, 0, 2])


def _layer(head_size: int) -> FunctionProto:
    body = GraphBuilder()
    node = body.node

    def normalised(added: str, kept: str, gain: str) -> str:
        # Squares could overflow fp16.
        x = node("Cast", node("Add", added, node("Mul", kept, "alpha")), to=TensorProto.FLOAT)
        mean = node("ReduceMean", node("Mul", x, x), axes=[1])
        x = node("Div", x, node("Sqrt", node("Add", mean, NORM_EPSILON)))
        return node("Mul", node("CastLike", x, gain), gain)

    shape, rows = node("Shape", "x"), node("Flatten", "x", axis=2)
    by_head = node("Concat", node("Shape", "x", end=2), ints(3, -1, head_size), axis=0)
    heads = node("Reshape", node("Gemm", rows, "to_heads", transB=1), by_head)
    attended = _attention(body, node("Transpose", heads, perm=[2, 1, 3, 0, 4]), head_size)
    attended = node("Flatten", node("Transpose", attended, perm=[2, 0, 1, 3]), axis=2)
    rows = normalised(node("Gemm", attended, "from_heads", "bias", transB=1), rows, "first_gain")
    value, gate = body.several(2, "Split", node("Gemm", rows, "to_hidden", transB=1), axis=1)
    hidden = node("Mul", value, body.activation(gate, "swish"))
    rows = normalised(node("Gemm", hidden, "from_hidden", transB=1), rows, "second_gain")
    inputs = "x", "lengths", *LayerWeights._fields, "alpha", "cosines", "sines", "window"
    return body.as_function(TRANSFORMER_LAYER, inputs, node("Reshape", rows, shape))


def _attention(body: GraphBuilder, heads: str, head_size: int) -> str:
    """Map [3, batch, heads, tokens, head_size] to the same without its first axis."""
    node = body.node
    queries, keys, values = (node("Gather", heads, part) for part in range(3))
    tokens = node("Shape", "x", end=1)
    cosines, sines = (node("Slice", table, ints(0), tokens) for table in ("cosines", "sines"))

    def rotated(x: str) -> str:
        a, b = body.several(2, "Split", x, axis=3)
        first = node("Sub", node("Mul", a, cosines), node("Mul", b, sines))
        return node(
            "Concat", first, node("Add", node("Mul", a, sines), node("Mul", b, cosines)), axis=3
        )

    def mask(places: str, low: str, high: str) -> str:
        within = node("And", node("GreaterOrEqual", places, low), node("Less", places, high))
        return node("CastLike", node("Where", within, 0.0, _MASKED), heads)

    # Each block's queries and keys, by their offset from its start.
    before, after = (node("Gather", "window", side) for side in range(2))
    query_offsets = np.arange(_BLOCK_TOKENS, dtype=np.int64)
    key_offsets = node("Range", node("Neg", before), node("Add", after, _BLOCK_TOKENS), 1)
    starts = node("Unsqueeze", node("Range", 0, node("Squeeze", tokens), _BLOCK_TOKENS), ints(1))
    query_places, key_places = (node("Add", starts, each) for each in (query_offsets, key_offsets))

    def in_blocks(x: str, places: str) -> str:
        held = node("Max", node("Min", places, node("Sub", tokens, 1)), 0)
        return node("Gather", x, held, axis=2)

    queries = node("Mul", rotated(queries), node("CastLike", head_size**-0.5, heads))
    keys = node("Transpose", in_blocks(rotated(keys), key_places), perm=[0, 1, 2, 4, 3])
    logits = node("MatMul", in_blocks(queries, query_places), keys)
    distances = node("Sub", key_offsets, query_offsets[:, None])
    logits = node("Add", logits, mask(distances, node("Neg", before), node("Add", after, 1)))
    lengths = node("Reshape", "lengths", ints(-1, 1, 1, 1, 1))
    logits = node(
        "Add", logits, mask(node("Unsqueeze", key_places, ints(1)), body.constant(0), lengths)
    )
    attended = node("MatMul", node("Softmax", logits, axis=4), in_blocks(values, key_places))
    return node(
        "Slice", node("Reshape", attended, ints(0, 0, -1, head_size)), ints(0), tokens, ints(2)
    )
