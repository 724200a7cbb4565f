"""Writes `Read`s as signal files, through the formats' own libraries."""

import uuid
from datetime import UTC, datetime

import numpy as np

from porecall.reads import Read, Run
from porecall_models.simulate.pod5_file import write_pod5

__all__ = ["RUN", "noise_reads", "write_blow5", "write_fast5", "write_pod5"]

RUN = Run(
    sample_rate_hz=5000,
    flow_cell_code="FLO-MIN114",
    kit="SQK-LSK114",
    run_id="5f0c1c52-8d5e-4a0e-9c55-0d7b2a6e41aa",
    acquisition_id="9b1e44c07a3d4f6e8a2b5c7d9e0f1a2b3c4d5e6f",
    flow_cell_id="FAX00001",
    sample_id="sample_1",
    experiment_id="experiment_1",
    system_name="bench",
    protocol_start=datetime(2024, 5, 6, 7, 8, 9, 123000, UTC),
    acquisition_start=datetime(2024, 5, 6, 7, 11, 30, 456000, UTC),
)
END_REASONS = ["unknown", "mux_change", "unblock_mux_change", "signal_positive", "signal_negative"]


def noise_reads(lengths, run=RUN, seed=0):
    """Reads of the given lengths, with every field set and noise for a signal."""
    rng = np.random.default_rng(seed)
    return [
        Read(
            read_id=str(uuid.UUID(bytes=rng.bytes(16), version=4)),
            signal=rng.normal(500, 70, length).astype(np.int16),
            run=run,
            pa_offset=float(rng.integers(-20, 20)),
            pa_scale=0.1875,
            channel=1 + i % 512,
            mux=1 + i % 4,
            number=100 + i,
            start_sample=10_000 * (i + 1),
            end_reason="signal_positive",
            pore_type="not_set",
            minknow_events=length // 10,
            open_pore_pa=220.5,
        )
        for i, length in enumerate(lengths)
    ]


def _tracking(run):
    return {
        "run_id": run.acquisition_id,
        "protocol_run_id": run.run_id,
        "flow_cell_id": run.flow_cell_id,
        "flow_cell_product_code": run.flow_cell_code,
        "sample_id": run.sample_id,
        "protocol_group_id": run.experiment_id,
        "hostname": run.system_name,
        "protocol_start_time": run.protocol_start.isoformat(),
        "exp_start_time": run.acquisition_start.isoformat(),
    }


def _context(run):
    return {"sequencing_kit": run.kit, "sample_frequency": str(run.sample_rate_hz)}


def write_blow5(path, reads, record_compression="zlib", signal_compression="svb-zd"):
    """A path that ends in .slow5 gets the text form."""
    import pyslow5

    reads = list(reads)
    groups = {run: i for i, run in enumerate(dict.fromkeys(read.run for read in reads))}
    file = pyslow5.Open(str(path), "w", rec_press=record_compression, sig_press=signal_compression)
    for run, group in groups.items():
        header = {key: value or "." for key, value in (_tracking(run) | _context(run)).items()}
        assert file.write_header(header, read_group=group, end_reason_labels=END_REASONS) == 0
    for read in reads:
        record, optional = file.get_empty_record(aux=True)
        record.update(
            read_id=read.read_id,
            read_group=groups[read.run],
            digitisation=8192.0,
            offset=read.pa_offset,
            range=read.pa_scale * 8192,
            sampling_rate=float(read.run.sample_rate_hz),
            len_raw_signal=len(read.signal),
            signal=read.signal,
        )
        optional.update(
            channel_number=str(read.channel),
            median_before=200.0,
            read_number=read.number,
            start_mux=read.mux,
            start_time=read.start_sample,
            end_reason=END_REASONS.index(read.end_reason or "unknown"),
            num_minknow_events=read.minknow_events,
            open_pore_level=read.open_pore_pa,
        )
        assert file.write_record(record, optional) == 0
    file.close()
    return path


def write_fast5(path, reads, vbz=False, single=False, **options):
    """Reads come back in the order of their ids, which is how HDF5 lists groups.

    With the option libver="latest", only the HDF5 library can read the file.
    """
    import h5py
    import vbz_h5py_plugin  # noqa: F401

    compression = {"compression": 32020, "compression_opts": (0, 2, 1, 1)}
    if not vbz:
        compression = {"compression": "gzip", "compression_opts": 1}
    reasons = h5py.enum_dtype({name: i for i, name in enumerate(END_REASONS)}, "u1")

    def annotate(group, values):
        for key, value in values.items():
            group.attrs[key] = np.bytes_(value.encode()) if isinstance(value, str) else value

    with h5py.File(path, "w", **options) as file:
        shared = {}
        for read in reads:
            group = file.create_group("UniqueGlobalKey" if single else f"read_{read.read_id}")
            raw = file.create_group(
                f"Raw/Reads/Read_{read.number}" if single else f"{group.name}/Raw"
            )
            raw.create_dataset("Signal", data=read.signal, maxshape=(None,), **compression)
            raw.attrs.create(
                "end_reason", END_REASONS.index(read.end_reason or "unknown"), dtype=reasons
            )
            annotate(group, {"pore_type": read.pore_type})
            annotate(
                raw,
                {
                    "read_id": read.read_id,
                    "read_number": read.number,
                    "start_mux": read.mux,
                    "start_time": read.start_sample,
                    "num_minknow_events": read.minknow_events,
                    "open_pore_level": read.open_pore_pa,
                },
            )
            annotate(
                group.create_group("channel_id"),
                {
                    "channel_number": str(read.channel),
                    "digitisation": 8192.0,
                    "offset": read.pa_offset,
                    "range": read.pa_scale * 8192,
                    "sampling_rate": float(read.run.sample_rate_hz),
                },
            )
            for name, values in (("tracking_id", _tracking), ("context_tags", _context)):
                if (read.run, name) in shared:
                    group[name] = shared[read.run, name]
                else:
                    shared[read.run, name] = group.create_group(name)
                    annotate(group[name], values(read.run))
    return path
