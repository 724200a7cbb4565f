"""The modified-base task: an excerpt of a called read in; each site's probabilities out.

The network takes `signal`, float32 [rows, 1, columns]; `kmers`, uint8 [rows, columns, bases], with
4 for no base; and `sites`, int64. It gives `scores`, [sites, 1 + codes].

A model with chunks also declares `origins`, int64 [rows], which no node reads: with the rows laid
from these samples on, any that overlap are alike there. A lowering may use that to save work.
"""

from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from porecall.card import ModelCard
from porecall.errors import ModelError
from porecall.modifications.excerpts import Excerpt, Gauge
from porecall.modifications.sites import place_windows
from porecall.segments import Segment
from porecall.wire import Cause, Fault
from porecall_server.arrays import Floats
from porecall_server.base_codes import encode
from porecall_server.modifications.layout import Layout, lay_chunks, lay_windows
from porecall_server.modifications.levels import expected_levels, fit_levels

#: The constant in a model's graph that holds the level of each k-mer.
LEVELS = "levels"
NO_BASE = 4

Prepared = tuple[Excerpt, Layout]


def level_table(network: onnx.ModelProto) -> Floats | None:
    named = (tensor for tensor in network.graph.initializer if tensor.name == LEVELS)
    return next(map(onnx.numpy_helper.to_array, named), None)


class ModificationsTask:
    def __init__(self, network: onnx.ModelProto, card: ModelCard) -> None:
        assert card.modifying
        self._card, self._modifying = card, card.modifying
        self._table = level_table(network)
        if (self._table is None) != (card.modifying.level_base is None):
            raise ModelError("its card and its graph disagree about a table of levels")

    def example(self) -> Excerpt:
        bases, starts = b"ACGT" * 3, 6 * np.arange(12)
        signal = np.arange(72, dtype=np.int16) % 7
        gauge = Gauge(bases, signal[starts])
        return Excerpt(Segment(signal, 3.0, 2.0), bases, starts, starts[5:6], gauge)

    def prepare(self, excerpt: Excerpt) -> Prepared | Fault:
        modifying, stride, limit = self._modifying, self._card.stride, self._card.segment_samples
        sites, samples = excerpt.site_samples, len(excerpt.signal)
        starts, first_sites = place_windows(sites, modifying)
        if len(starts) * modifying.window_samples > limit:
            return Fault(Cause.INVALID, f"the sites' windows add up to more than {limit} samples")
        if self._table is not None and not excerpt.gauge.bases:
            return Fault(Cause.INVALID, f"{self._card.name} needs a gauge with each excerpt")
        if modifying.chunk_samples:
            return excerpt, lay_chunks(starts, first_sites, sites, samples, modifying, stride)
        return excerpt, lay_windows(starts, modifying.window_samples, stride)

    def inputs(self, prepared: Prepared) -> dict[str, NDArray[Any]]:
        excerpt, layout = prepared
        modifying, samples = self._modifying, len(excerpt.signal)
        slope, offset = self._rescaling(excerpt)
        signal = excerpt.signal.take(layout.samples, mode="clip") * np.float32(slope)
        signal += np.float32(offset)
        signal[(layout.samples < 0) | (layout.samples >= samples)] = 0
        neighbours = modifying.before_bases, modifying.after_bases
        bases = np.pad(encode(excerpt.bases), neighbours, constant_values=NO_BASE)
        # The first base also has any signal before its start.
        lengths = np.diff(excerpt.starts[1:], prepend=0, append=samples)
        base_at = np.repeat(np.arange(len(lengths)), lengths).take(layout.kmer_samples, mode="clip")
        kmers = sliding_window_view(bases, modifying.kmer_bases).take(base_at, axis=0)
        return {"signal": signal[:, None], "kmers": kmers, **layout.places}

    def answer(self, prepared: Prepared, outputs: dict[str, NDArray[Any]]) -> bytes:
        scores = outputs["scores"]
        expected = len(prepared[0].site_samples), self._card.decoding.scores_per_step
        if scores.shape != expected or not np.isfinite(scores).all():
            raise ModelError(f"the network's scores are not {expected} finite numbers")
        return bytes(np.minimum(scores[:, 1:] * 256, 255).astype(np.uint8).tobytes())

    def _rescaling(self, excerpt: Excerpt) -> tuple[float, float]:
        """The network sees raw samples times the first, plus the second."""
        shift, scale, gauge = excerpt.segment.shift, excerpt.segment.scale, excerpt.gauge
        slope, offset = 1.0, 0.0
        if self._table is not None:
            expected = expected_levels(encode(gauge.bases), self._table, self._modifying)
            seen = (gauge.signal - np.float32(shift)) / np.float32(scale)
            slope, offset = fit_levels(seen, expected[: len(seen)])
        return slope / scale, offset - slope * shift / scale
