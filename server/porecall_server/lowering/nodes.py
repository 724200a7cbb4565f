"""Reads and makes the ONNX nodes of a graph that is being lowered."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def name_inputs(
    label: str, inputs: Sequence[str | ArrayLike]
) -> tuple[list[str], list[onnx.TensorProto]]:
    """A name for each input, and a new constant for each that is not a tensor's name."""
    names = [x if isinstance(x, str) else f"{label}.{i}" for i, x in enumerate(inputs)]
    values = ((name, x) for name, x in zip(names, inputs, strict=True) if not isinstance(x, str))
    return names, [numpy_helper.from_array(np.asarray(x), name) for name, x in values]
