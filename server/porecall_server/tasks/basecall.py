"""The basecalling task: a segment of raw signal in; bases, qualities and moves out."""

import numpy as np
from numpy.typing import NDArray

from porecall.card import CrfDecoding, CtcDecoding, ModelCard, Quality
from porecall.errors import ModelError
from porecall.segments import Segment, SegmentCall
from porecall_server.decoders.crf import decode_crf
from porecall_server.decoders.ctc import decode_ctc

MIN_PHRED, MAX_PHRED = 1, 50


def network_input(
    signal: NDArray[np.int16], shift: float, scale: float, stride: int
) -> dict[str, NDArray[np.float32]]:
    """Normalise, and pad with zeros to a whole number of steps."""
    padded = np.zeros((1, 1, len(signal) + -len(signal) % stride), np.float32)
    scaled = np.subtract(signal, np.float32(shift), out=padded[0, 0, : len(signal)])
    scaled /= np.float32(scale)
    return {"signal": padded}


def calibrated(errors: NDArray[np.floating], quality: Quality) -> bytes:
    """A decoder's error rates as Phred values, through the card's curve."""
    raw = -10 * np.log10(np.maximum(errors, 1e-6))
    phred = np.interp(raw, quality.raw, quality.calibrated).clip(MIN_PHRED, MAX_PHRED) + 0.5
    return bytes(phred.astype(np.uint8))


class BasecallTask:
    def __init__(self, card: ModelCard) -> None:
        self._card = card

    def example(self) -> Segment:
        return Segment(np.arange(8 * self._card.stride, dtype=np.int16) % 7, 3.0, 2.0)

    def prepare(self, segment: Segment) -> Segment:
        return segment

    def inputs(self, segment: Segment) -> dict[str, NDArray[np.float32]]:
        return network_input(segment.signal, segment.shift, segment.scale, self._card.stride)

    def answer(self, segment: Segment, outputs: dict[str, NDArray[np.float32]]) -> SegmentCall:
        decoding, quality = self._card.decoding, self._card.quality
        expected = -(-len(segment.signal) // self._card.stride), 1, decoding.scores_per_step
        scores = outputs["scores"]
        if scores.shape != expected:
            raise ModelError(
                f"the network gave {scores.shape} scores, and its card says {expected}"
            )
        scores = scores.reshape(len(scores), -1)
        if isinstance(decoding, CrfDecoding):
            bases, errors, moves = decode_crf(scores, decoding.stay_score, decoding.beam_width)
        elif isinstance(decoding, CtcDecoding):
            bases, errors, moves = decode_ctc(scores, decoding.beam_width)
        else:
            raise ModelError("its card has a reviser's decoding")
        return SegmentCall(bases.tobytes(), calibrated(errors, quality), moves.tobytes())
