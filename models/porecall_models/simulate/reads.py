"""Simulates R9.4.1 reads of a genome, each with the truth about it."""

import re
import uuid
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from porecall.errors import UsageError
from porecall.readers.sequence_files import reverse_complement
from porecall.reads import Read, Run
from porecall_models.simulate.current import strand_current
from porecall_models.simulate.pore import Pore, bundled_pore
from porecall_server.base_codes import spell

SAMPLE_RATE_HZ = 4000
SHORTEST_READ_BASES = 20
_CHANNELS = 512
#: Lengths follow a gamma distribution of this shape, as a sheared library's roughly do.
_LENGTH_SHAPE = 3.0
#: A MinION's range in picoamperes over its 8,192 steps.
_PA_SCALE = float(np.float32(1467.6 / 8192))
_MEAN_WAIT_SAMPLES = 5 * SAMPLE_RATE_HZ


@dataclass(frozen=True, eq=False)
class SimulatedRead:
    read: Read
    #: The true sequence: genome[contig][start:end], or its reverse complement.
    bases: str
    #: Where each base starts in the signal. Before the first lies the stall.
    starts: NDArray[np.int64]
    contig: str
    start: int
    end: int
    reverse: bool


def random_genome(bases: int = 100_000, seed: int = 0) -> dict[str, str]:
    codes = np.random.default_rng(seed).integers(4, size=bases, dtype=np.uint8)
    return {"simulated": spell(codes).decode()}


def simulate_reads(
    genome: Mapping[str, str],
    count: int,
    *,
    mean_bases: int = 4000,
    runs: int = 1,
    seed: int = 0,
    pore: Pore | None = None,
) -> Iterator[SimulatedRead]:
    """Yield `count` reads from both strands of `genome`, dealt out among `runs` runs.

    No read crosses a letter other than A, C, G or T. A larger `count` only adds reads.
    """
    pore = pore or bundled_pore()
    stretches = [
        (name, *match.span())
        for name, bases in genome.items()
        for match in re.finditer(f"[ACGTacgt]{{{SHORTEST_READ_BASES},}}", bases)
    ]
    if not stretches:
        raise UsageError(f"the genome has no {SHORTEST_READ_BASES} bases of A, C, G and T in a row")
    ends = np.cumsum([end - start for _, start, end in stretches])
    # Everything that shapes the reads seeds them, so that different sets never share read ids.
    checksums = [zlib.crc32(bases.upper().encode()) for bases in genome.values()]
    rng = np.random.default_rng([seed, mean_bases, runs, *checksums])
    flow_cells = [_FlowCell(rng, day) for day in range(runs)]
    for index in range(count):
        contig, first, last = stretches[ends.searchsorted(rng.integers(ends[-1]), side="right")]
        length = int(rng.gamma(_LENGTH_SHAPE, mean_bases / _LENGTH_SHAPE))
        length = min(max(length, SHORTEST_READ_BASES), last - first)
        start = int(rng.integers(first, last - length + 1))
        reverse = bool(rng.integers(2))
        bases = genome[contig][start : start + length].upper()
        bases = reverse_complement(bases) if reverse else bases
        current, starts = strand_current(bases, pore, rng)
        read = flow_cells[index % runs].record(current, len(bases), rng)
        yield SimulatedRead(read, bases, starts, contig, start, start + length, reverse)


class _FlowCell:
    """One run's channels, each with its calibration and its clock."""

    def __init__(self, rng: np.random.Generator, day: int) -> None:
        started = datetime(2020, 1, 1, 9, tzinfo=UTC) + timedelta(days=day)
        self._run = Run(
            sample_rate_hz=SAMPLE_RATE_HZ,
            flow_cell_code="FLO-MIN106",
            kit="SQK-LSK109",
            run_id=_random_uuid(rng),
            acquisition_id=rng.bytes(20).hex(),
            flow_cell_id=f"SIM{rng.integers(100_000):05}",
            sample_id="simulated",
            experiment_id="simulated",
            system_name="porecall",
            protocol_start=started,
            acquisition_start=started + timedelta(minutes=5),
        )
        self._median_pa = rng.uniform(75, 90)
        self._offsets = rng.integers(0, 40, _CHANNELS)
        self._muxes = rng.integers(1, 5, _CHANNELS)
        self._free_at_sample = np.zeros(_CHANNELS, np.int64)
        self._read_counts = np.zeros(_CHANNELS, np.int64)

    def record(self, current: NDArray[np.float32], bases: int, rng: np.random.Generator) -> Read:
        """Digitise `current`, which is on the levels' scale, on a random channel."""
        channel = int(rng.integers(_CHANNELS))
        median_pa = self._median_pa * rng.uniform(0.95, 1.05)
        deviation_pa = median_pa * rng.uniform(0.14, 0.16)
        offset = float(self._offsets[channel])
        signal = current * (deviation_pa / _PA_SCALE) + (median_pa / _PA_SCALE - offset)
        start = int(self._free_at_sample[channel] + rng.exponential(_MEAN_WAIT_SAMPLES))
        self._free_at_sample[channel] = start + len(signal)
        self._read_counts[channel] += 1
        return Read(
            read_id=_random_uuid(rng),
            signal=np.rint(signal).astype(np.int16),
            run=self._run,
            pa_offset=offset,
            pa_scale=_PA_SCALE,
            channel=channel + 1,
            mux=int(self._muxes[channel]),
            number=int(self._read_counts[channel]),
            start_sample=start,
            end_reason="signal_positive",
            minknow_events=bases,
        )


def _random_uuid(rng: np.random.Generator) -> str:
    return str(uuid.UUID(bytes=rng.bytes(16), version=4))
