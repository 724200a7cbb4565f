"""`basecall-server` with an engine that costs next to nothing: one base for each 10 samples.

It offers the real models' cards. Bases and qualities follow from the signal, so a segment that is
lost, doubled or swapped shows. Other arguments go to the server.
"""

import argparse
import os
import time

import numpy as np

from porecall.command import run_command
from porecall.segments import SegmentCall
from porecall_server import cli
from porecall_server.engine import Engine

#: With --fragile, a segment that holds this sample kills the server.
POISON = -12345
_BASES, _QUALITIES = b"ACGT" * 64, bytes(5 + level % 37 for level in range(256))


class StandInModel:
    pool, least_batch_samples = "cpu", 1

    def __init__(self, card, batch_samples, given):
        self.card, self.batch_samples, self._given = card, batch_samples, given
        self._stall_s = given.stall_s

    def run(self, segments):
        if self._given.fragile and any(POISON in segment.signal for segment in segments):
            os._exit(70)
        stall_s, self._stall_s = self._stall_s, 0
        time.sleep(stall_s + sum(len(segment.signal) for segment in segments) / self._given.rate)
        return [self._call(segment.signal) for segment in segments]

    def _call(self, signal):
        stride = self.card.stride
        steps_a_base = max(1, round(10 / stride))
        low_bytes = signal[:: stride * steps_a_base].astype(np.uint8).tobytes()
        moves = (b"\1".ljust(steps_a_base, b"\0") * len(low_bytes))[: -(-len(signal) // stride)]
        return SegmentCall(low_bytes.translate(_BASES), low_bytes.translate(_QUALITIES), moves)


def main(argv):
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rate", type=float, default=np.inf, help="samples a second a thread")
    parser.add_argument("--stall-s", type=float, default=0, help="a pause in the first batch")
    parser.add_argument("--load-s", type=float, default=0, help="how long a model takes to load")
    parser.add_argument("--fragile", action="store_true")
    given, rest = parser.parse_known_args(argv)

    class StandInEngine(Engine):
        def open(self, stored):
            time.sleep(given.load_s)
            return StandInModel(
                stored.card, self.batch_segments * stored.card.segment_samples, given
            )

    return cli.main(rest, StandInEngine)


if __name__ == "__main__":
    run_command(main)
