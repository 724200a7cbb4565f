"""Builds a `Run` from MinKNOW's metadata, which every format stores under much the same keys."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from porecall.reads import EPOCH, Run

_MAX_SAMPLE_RATE_HZ = 1_000_000
_PLACEHOLDERS = frozenset({"", ".", "none", "unknown", "not_set"})
# A protocol is named like sequencing/sequencing_MIN106_DNA:FLO-MIN106:SQK-LSK109, and before 2018
# like NC_48Hr_Sequencing_Run_FLO-MIN106_SQK-LSK108.py.
_PROTOCOL_KEYS = ("protocol_name", "exp_script_name")
_FLOW_CELL = re.compile(r"FLO[-_][A-Z]{3}[A-Z0-9]+(-ECO)?", re.IGNORECASE)
_KIT = re.compile(r"(SQK|VSK)[-_][A-Z0-9]+(-[A-Z0-9]+)*", re.IGNORECASE)
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(\.\d+)?Z?(?:([+-]\d\d):?(\d\d))?")
#: All that `run_from` looks for.
RUN_KEYS = (
    *_PROTOCOL_KEYS,
    *("flow_cell_product_code", "flowcell_type", "sequencing_kit", "flow_cell_id", "sample_id"),
    *("protocol_run_id", "acquisition_id", "run_id", "experiment_name", "protocol_group_id"),
    *("system_name", "host_product_serial_number", "hostname", "sequencer_position", "device_id"),
    *("protocol_start_time", "acquisition_start_time", "exp_start_time"),
)

#: A brief survey stops after this many single-read FAST5 files, since each costs half as much to
#: survey as to read, and a run may have millions.
BRIEF_FILES = 100

#: Tells from its id whether a read is wanted.
Keep = Callable[[str], bool]


@dataclass(frozen=True)
class Survey:
    """What a file's metadata says of it."""

    runs: tuple[Run, ...]
    #: None where only reading the whole file would tell.
    reads: int | None
    #: Whether a brief survey stopped early, so that reading may meet other runs.
    is_partial: bool = False


def run_from(sample_rate_hz: float, fields: Mapping[str, str]) -> Run:
    """`fields` joins the context tags, the tracking id and, in POD5, the run's own columns."""
    if not 1 <= sample_rate_hz <= _MAX_SAMPLE_RATE_HZ:
        raise ValueError(f"impossible sample rate ({sample_rate_hz:g} Hz)")
    texts = {key: fields.get(key, "").strip() for key in RUN_KEYS}

    def first(*keys: str) -> str:
        values = [texts[key] for key in keys]
        return next((value for value in values if value not in ("", ".")), "")

    def product(pattern: re.Pattern[str], *keys: str) -> str:
        stated = (first(key) for key in keys if first(key).lower() not in _PLACEHOLDERS)
        implied = (found[0] for key in _PROTOCOL_KEYS if (found := pattern.search(first(key))))
        return next(stated, "") or next(implied, "")

    def time(*keys: str) -> datetime:
        return next((t for key in keys if (t := parse_time(first(key))) > EPOCH), EPOCH)

    return Run(
        sample_rate_hz=round(sample_rate_hz),
        flow_cell_code=product(_FLOW_CELL, "flow_cell_product_code", "flowcell_type"),
        kit=product(_KIT, "sequencing_kit"),
        run_id=first("protocol_run_id", "acquisition_id", "run_id"),
        acquisition_id=first("acquisition_id", "run_id"),
        flow_cell_id=first("flow_cell_id"),
        sample_id=first("sample_id"),
        experiment_id=first("experiment_name", "protocol_group_id"),
        system_name=first("system_name", "host_product_serial_number", "hostname"),
        position=first("sequencer_position", "device_id"),
        protocol_start=time("protocol_start_time", "acquisition_start_time", "exp_start_time"),
        acquisition_start=time("acquisition_start_time", "exp_start_time", "protocol_start_time"),
    )


def parse_time(text: str) -> datetime:
    """RFC 3339 or seconds since 1970, to the millisecond as POD5 keeps it. Else `EPOCH`."""
    try:
        if parts := _ISO_TIME.fullmatch(text):
            # Python 3.10 takes neither a Z nor a fraction of any length.
            seconds, fraction, hours, minutes = parts.groups("")
            zone = f"{hours}:{minutes}" if hours else "+00:00"
            exact = f"{seconds}.{fraction[1:4]:0<3}{zone}"
            return datetime.fromisoformat(exact).astimezone(timezone.utc)
        return EPOCH + timedelta(milliseconds=round(float(text) * 1000))
    except (ValueError, OverflowError):
        return EPOCH
