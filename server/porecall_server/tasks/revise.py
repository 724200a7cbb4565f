"""The revising task: a stretch of a called read in; bases, qualities and moves out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from porecall.card import CrfDecoding, MergeDecoding, ModelCard
from porecall.errors import ModelError
from porecall.revising.stretches import Draft, Stretch, moves_near
from porecall.segments import Segment, SegmentCall
from porecall.wire import Cause, Fault
from porecall_server.arrays import Floats
from porecall_server.base_codes import encode, kmer_codes, spell
from porecall_server.lowering.cpu import CpuNetwork, Tensors
from porecall_server.revising import lattice, windows
from porecall_server.revising.events import steadied
from porecall_server.revising.evidence import Evidence, gather
from porecall_server.revising.paths import FLAT, Prior, gene_prior, sweep
from porecall_server.revising.placing import FLANK_BASES, KMER_BASES, Part, Placed, place, tabulate
from porecall_server.tasks.basecall import calibrated

FRAMES_NAME = "frames"
MISFIT = Fault(Cause.MISFIT, "the call does not fit its signal")
#: No edit reaches a stretch's outermost bases, so they have no shares to go by.
_UNJUDGED_ERROR = 0.2
#: An alignment may lay an error to any base nearby, and a doubtful stretch has more errors than
#: its edits show.
_BLAME, _UNSEEN_SHARE = (0.05, 0.1, 0.15, 0.4, 0.15, 0.1, 0.05), 0.15


@dataclass(frozen=True, eq=False)
class Prepared:
    stretch: Stretch
    placed: Placed


class ReviseTask(ABC):
    def __init__(self, card: ModelCard, pore: Floats) -> None:
        self._card, self._pore = card, pore

    def example(self) -> Stretch:
        bases = np.random.default_rng(0).integers(4, size=60, dtype=np.uint8)
        levels = self._pore[kmer_codes(bases, KMER_BASES, FLANK_BASES), 0]
        segment = Segment((100 * levels).repeat(10).astype(np.int16), 0.0, 100.0)
        return Stretch(segment, Draft(spell(bases), b"", 10 * np.arange(len(bases))))

    def prepare(self, stretch: Stretch) -> Prepared | Fault:
        draft = self._leading(stretch)
        placed = place(stretch.segment, encode(draft.bases), draft.starts, self._pore)
        return Prepared(stretch, placed) if placed else MISFIT

    @abstractmethod
    def inputs(self, prepared: Prepared) -> Tensors: ...

    @abstractmethod
    def answer(self, prepared: Prepared, outputs: Tensors) -> SegmentCall | Fault: ...

    def _leading(self, stretch: Stretch) -> Draft:
        """The call that is aligned to the signal."""
        return stretch.call

    def _call(
        self, stretch: Stretch, bases: NDArray[np.uint8], errors: NDArray[Any], steps: NDArray[Any]
    ) -> SegmentCall | Fault:
        moves = moves_near(steps, -(-len(stretch.signal) // self._card.stride))
        if moves is None:
            return MISFIT
        qualities = calibrated(errors, self._card.quality)
        return SegmentCall(spell(bases), qualities, moves.tobytes())


class OnePassTask(ReviseTask):
    """Calls the stretch afresh on its fitted scale, and has a judge weigh edits to that call."""

    def __init__(self, card: ModelCard, pore: Floats, judge: Part, prior: Prior) -> None:
        super().__init__(card, pore)
        self._judge, self._prior = judge, prior

    def _leading(self, stretch: Stretch) -> Draft:
        return stretch.second_opinion or stretch.call

    def inputs(self, prepared: Prepared) -> Tensors:
        # Half a step out of line with the first call, so that the two err less alike.
        signal, stride = steadied(prepared.placed), self._card.stride
        padded = np.pad(signal, (0, stride // 2 + -len(signal) % stride))[stride // 2 :]
        return {"signal": padded[None, None]}

    def evidence(self, stretch: Stretch, outputs: Tensors) -> Evidence | None:
        decoding, stride, scores = self._card.decoding, self._card.stride, outputs["scores"]
        expected = -(-len(stretch.signal) // stride), 1, decoding.scores_per_step
        if scores.shape != expected or not isinstance(decoding, CrfDecoding):
            raise ModelError(f"the network's {scores.shape} scores do not fit its card")
        return gather(stretch, scores.reshape(len(scores), -1), decoding, stride, self._pore)

    def answer(self, prepared: Prepared, outputs: Tensors) -> SegmentCall | Fault:
        evidence = self.evidence(prepared.stretch, outputs)
        return self.verdict(prepared.stretch, evidence) if evidence else MISFIT

    def verdict(self, stretch: Stretch, evidence: Evidence) -> SegmentCall | Fault:
        edits = evidence.edits
        log_odds = self._judge(evidence.features) if len(edits) else np.empty(0)
        log_odds = log_odds.reshape(len(edits)).astype(np.float64)
        shares = sweep(self._prior, evidence.backbone, edits, log_odds)[0]
        bases, errors, origins = lattice.consensus(evidence.backbone, edits, shares)
        errors[: lattice.MARGIN] = errors[-lattice.MARGIN :] = _UNJUDGED_ERROR
        errors = np.convolve(errors, _BLAME, "same") + _UNSEEN_SHARE * errors.mean()
        return self._call(stretch, bases, errors, evidence.steps[origins])


class WindowTask(ReviseTask):
    """NanoReviser: labels each called base from a window of events about it."""

    def inputs(self, prepared: Prepared) -> Tensors:
        decoding, revising = self._card.decoding, self._card.revising
        assert isinstance(decoding, MergeDecoding)
        assert revising
        sites = prepared.stretch.call.sites if revising.takes_sites else b""
        events = windows.event_rows(prepared.placed, sites)
        return {"events": windows.about(events, np.arange(len(events)), decoding.window_events)}

    def answer(self, prepared: Prepared, outputs: Tensors) -> SegmentCall | Fault:
        placed = prepared.placed
        bases, errors, origins = windows.merge(placed.bases, outputs["scores"][0])
        steps = placed.alignment.bounds[origins] // self._card.stride
        return self._call(prepared.stretch, bases, errors, steps)


def open_reviser(network: onnx.ModelProto, card: ModelCard) -> ReviseTask:
    """Beside `scores`, the graph maps `kmers` to `pore`, and may map `evidence` to `log_odds`.

    It may also hold the constant `frames`, which gives a prior over genes.
    """

    def part(source: str, output: str) -> Part:
        run = CpuNetwork(network, card.int8_ranges, output)
        return lambda rows: next(iter(run([{source: rows[None]}])))[output][0]

    pore = tabulate(part("kmers", "pore"))
    if isinstance(card.decoding, MergeDecoding):
        return WindowTask(card, pore)
    frames = next((one for one in network.graph.initializer if one.name == FRAMES_NAME), None)
    prior = gene_prior(numpy_helper.to_array(frames)) if frames else FLAT
    return OnePassTask(card, pore, part("evidence", "log_odds"), prior)
