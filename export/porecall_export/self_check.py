"""Lets an imported basecaller run in int8 only if its calls then agree with those of fp32.

Any rounding tips near ties, and a model meets more of those where it is less sure, as on synthetic
signal. So the bases that differ are weighed against the errors that fp32's qualities expect.
"""

import logging
from collections.abc import Sequence

import numpy as np
import onnx
from msgspec.structs import replace

from porecall.card import ModelCard
from porecall.segments import Segment, SegmentCall
from porecall_export.calibrate import running_layers
from porecall_server.agreement import edit_distance
from porecall_server.kernels.linear import NoKernel
from porecall_server.lowering.cpu import CpuNetwork
from porecall_server.tasks.basecall import BasecallTask

log = logging.getLogger(__name__)

#: Bases that differ for each expected error: in the median segment, and in all together. Real
#: models that lose nothing to int8 reach 0.18 and 0.25. With 5-bit weights, 0.44 and 0.46 or more.
_USUAL_LIMIT, _OVERALL_LIMIT = 0.3, 0.45


def with_safe_precision(
    network: onnx.ModelProto, card: ModelCard, segments: Sequence[Segment]
) -> ModelCard:
    """Take a card with its int8 ranges, and give it with its precision."""
    task = BasecallTask(card)

    def calls(precision: str) -> list[SegmentCall]:
        run = CpuNetwork(network, card.int8_ranges, precision=precision)
        return list(map(task.answer, segments, run(map(task.inputs, segments))))

    with running_layers(card.name):
        exact = calls("fp32")
        try:
            rounded = calls("int8")
        except NoKernel as reason:
            log.warning("%s will run in fp32, which is slow: in int8, %s", card.name, reason)
            return replace(card, precision="fp32")
    edits = np.array([edit_distance(a.bases, b.bases) for a, b in zip(exact, rounded, strict=True)])
    errors = np.array([np.sum(0.1 ** (np.frombuffer(c.qualities, np.uint8) / 10)) for c in exact])
    bases = sum(len(call.bases) for call in exact)
    finding = (
        f"on the calibration signal, int8 changes {edits.sum() / bases:.1%} of its bases, "
        f"and it expects {errors.sum() / bases:.1%} to be wrong"
    )
    if np.median(edits / errors) <= _USUAL_LIMIT and edits.sum() <= _OVERALL_LIMIT * errors.sum():
        log.info("%s runs in int8: %s", card.name, finding)
        return replace(card, precision="int8")
    log.warning("%s will run in fp32, which is slow: %s", card.name, finding)
    return replace(card, precision="fp32")
