"""Writes reads to a POD5 file."""

import math
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pod5

from porecall.errors import PorecallError
from porecall.reads import Read, Run


def write_pod5(path: Path, reads: Iterable[Read]) -> Path:
    """Write a new file. Each read's id must be a UUID."""
    try:
        _write(path, reads)
    except RuntimeError as error:
        raise PorecallError(f"cannot write the POD5 file; is the disk full? ({error})") from error
    return path


def _write(path: Path, reads: Iterable[Read]) -> None:
    run_info = cache(_run_info)
    with pod5.Writer(path, software_name="porecall") as writer:
        for read in reads:
            reason = pod5.EndReasonEnum[read.end_reason.upper() or "UNKNOWN"]
            writer.add_read(
                pod5.Read(
                    read_id=uuid.UUID(read.read_id),
                    pore=pod5.Pore(read.channel, read.mux, read.pore_type),
                    calibration=pod5.Calibration(read.pa_offset, read.pa_scale),
                    read_number=read.number,
                    start_sample=read.start_sample,
                    median_before=math.nan,
                    end_reason=pod5.EndReason.from_reason_with_default_forced(reason),
                    run_info=run_info(read.run),
                    num_minknow_events=read.minknow_events,
                    open_pore_level=read.open_pore_pa,
                    signal=read.signal,
                )
            )


def _run_info(run: Run) -> pod5.RunInfo:
    return pod5.RunInfo(
        acquisition_id=run.acquisition_id,
        acquisition_start_time=run.acquisition_start,
        adc_max=4095,
        adc_min=-4096,
        context_tags={},
        experiment_name=run.experiment_id,
        flow_cell_id=run.flow_cell_id,
        flow_cell_product_code=run.flow_cell_code,
        protocol_name="",
        protocol_run_id=run.run_id,
        protocol_start_time=run.protocol_start,
        sample_id=run.sample_id,
        sample_rate=run.sample_rate_hz,
        sequencing_kit=run.kit,
        sequencer_position=run.position,
        sequencer_position_type="",
        software="porecall",
        system_name=run.system_name,
        system_type="",
        tracking_id={},
    )
