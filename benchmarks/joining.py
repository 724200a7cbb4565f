"""Compares the Causalcall paper's joining of segments by overlaps with stitching by moves.

python benchmarks/joining.py MODEL.onnx READS.pod5 REFERENCE.fasta
"""

import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from porecall.readers import read_file
from porecall.segments import Segment, prepare, stitch
from porecall_models.calling import call_segments
from porecall_models.evaluation.evaluate import evaluate_calls
from porecall_models.overlap_join import join_by_overlaps
from porecall_server.lowering.cpu import CpuNetwork
from porecall_server.model_file import read_model

PAPER_SEGMENT_SAMPLES, PAPER_STEP_SAMPLES = 512, 128


def main(model_path: Path, reads_path: Path, reference: Path) -> None:
    model = read_model(model_path)
    network = CpuNetwork(model.network, model.card.int8_ranges)
    short = replace(
        model.card,
        segment_samples=PAPER_SEGMENT_SAMPLES,
        overlap_samples=PAPER_SEGMENT_SAMPLES - PAPER_STEP_SAMPLES,
    )

    def by_overlaps(prepared):
        signal = prepared.read.signal
        last = max(len(signal) - PAPER_SEGMENT_SAMPLES, prepared.first_sample)
        segments = [
            Segment(signal[at : at + PAPER_SEGMENT_SAMPLES], prepared.shift, prepared.scale)
            for at in range(prepared.first_sample, last + PAPER_STEP_SAMPLES, PAPER_STEP_SAMPLES)
        ]
        calls = call_segments(network, short, segments)
        return join_by_overlaps([call.bases.decode() for call in calls])

    def by_moves(prepared):
        return stitch(prepared, call_segments(network, prepared.card, prepared.segments())).bases

    reads = list(read_file(reads_path))
    by_moves(prepare(reads[0], model.card))
    for title, card, join in (
        ("overlaps, the paper's segments", short, by_overlaps),
        ("moves, the paper's segments", short, by_moves),
        ("moves, the card's segments", model.card, by_moves),
    ):
        started = time.process_time()
        text = "".join(f">{read.read_id}\n{join(prepare(read, card))}\n" for read in reads)
        rate = sum(len(read.signal) for read in reads) / (time.process_time() - started)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "calls.fasta").write_text(text)
            result = evaluate_calls(Path(folder, "calls.fasta"), reference)
        print(
            f"{title}: {result.accuracy.median_identity_percent:.2f}% identity, "
            f"{result.totals.matched_bases:,} matched bases, {rate:,.0f} samples/s"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
