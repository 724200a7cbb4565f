"""Made-up outcomes, for testing what is done with calls without a model."""

from dataclasses import replace

import numpy as np

from porecall.card import CtcDecoding, ModelCard, PicoampScaling
from porecall.reads import Call, Outcome, Record, State
from porecall.writers import Header, OutputOptions, open_output
from porecall.writers.options import plan
from signal_files import RUN, noise_reads

CARD = ModelCard(
    name="made_up@v1.0.0",
    chemistry="dna_r10.4.1_e8.2_400bps_5khz",
    sample_rate_hz=5000,
    scaling=PicoampScaling(),
    stride=5,
    segment_samples=1000,
    overlap_samples=100,
    decoding=CtcDecoding(),
)
HEADER = Header(((RUN, CARD),), "basecall-client reads.pod5 -o calls.bam")


def called_outcomes(lengths, run=RUN):
    """Random calls of so many bases, at 10 samples a base after a stall of 10."""
    rng = np.random.default_rng(0)
    outcomes = []
    for read, length in zip(noise_reads([10 + 10 * n for n in lengths], run), lengths, strict=True):
        call = Call(
            bases=rng.choice(np.frombuffer(b"ACGT", np.uint8), length).tobytes().decode(),
            qualities=rng.integers(5, 51, length, np.uint8),
            starts=10 + 10 * np.arange(length),
            first_sample=10,
            end_sample=len(read.signal),
            model=CARD,
            shift_pa=93.5,
            scale_pa=23.25,
        )
        record = Record(read.read_id, State.WRITTEN, call)
        outcomes.append(Outcome(replace(read, file_name="reads.pod5"), (record,)))
    return outcomes


def uncalled(state, reason, seed=1):
    (read,) = noise_reads([20], seed=seed)
    return Outcome(read, (Record(read.read_id, state, reason=reason),))


def write_all(outcomes, path, header=HEADER, **options):
    with open_output(plan(OutputOptions(path, **options)), header) as output:
        for outcome in outcomes:
            output.write(outcome)
    return path
